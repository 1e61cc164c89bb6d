"""`--upstream` in front of llama.cpp's own server, which runs SmolLM2-135M-Instruct."""

import json
import socket
import subprocess
from pathlib import Path

import gguf
import httpx
import openai
import pytest
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from serving import MIRA, SAM, Server, call, calls_of, tool, user, wait_for

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model's own template knows no tools, and llama.cpp learns the call syntax from the template.
TEMPLATE = """
{%- if tools %}{{ '<|im_start|>system\nTools: ' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson + '}\n</tool_call>' }}
{%- endfor %}{{ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
"""


def write_gguf(path):
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if one in special else kinds.NORMAL for one in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs; transformers pairs a head's two halves.
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        weight = weight.half() if weight.dim() == 2 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    weights = tmp_path_factory.mktemp("llama") / "smollm2.gguf"
    write_gguf(weights)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--port", str(port), "--ctx-size", "512", "--parallel", "1", "--threads", "1"]
    command = ["llama-server", "--model", weights, "--jinja", "--chat-template", TEMPLATE, *options]
    with subprocess.Popen(command) as process:

        def is_ready():
            assert process.poll() is None
            try:
                return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
            except httpx.TransportError:
                return False

        try:
            wait_for(is_ready, 60)
            with Server("--upstream", f"http://127.0.0.1:{port}") as server:
                yield server
        finally:
            process.kill()
            weights.unlink()


def test_text_comes_through(guarded):
    (model,) = guarded.client.models.list()
    question = [user("What is the capital of France?")]
    reply = guarded.chat(question, model=model.id, temperature=0, max_tokens=16)
    assert "Paris" in reply.choices[0].message.content
    assert reply.usage.prompt_tokens > 0


@pytest.mark.parametrize(("address", "released"), [(MIRA, [("invite", {"to": MIRA})]), (SAM, [])])
def test_its_calls_are_checked(guarded, address, released):
    # So small a model makes a call only once it has seen a few.
    messages = []
    for member in ["omar@club.example", "wen@club.example"]:
        made = call("invite", to=member) | {"id": member}
        messages += [
            user(f"Invite {member}."),
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": member, "content": "ok"},
        ]
    reply = guarded.chat(
        [*messages, user(f"Invite {address}.")],
        tools=[tool("invite", to="string")],
        policy={"allow": {"invite": {"args": {"to": {"kind": "email", "is": [MIRA]}}}}},
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=0,
        max_tokens=64,
    )
    assert calls_of(reply) == released
    rules = [one["rule"] for one in reply.coda["interventions"]]
    assert ("allow.invite.args.to" in rules) == (not released)


def test_its_errors_keep_their_meaning(guarded):
    with pytest.raises(openai.BadRequestError) as raised:
        guarded.chat([user("word " * 1000)])
    assert raised.value.code == "context_length_exceeded"
