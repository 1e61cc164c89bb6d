"""SmolLM2 in llama.cpp's server."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf

from benchmarks.measure import Server, note, serving

CONTEXT = 5120


def convert(model: Any, tokenizer: Any, folder: Path) -> Path:
    """Writes the model as a 16-bit GGUF file."""
    config, path = model.config, folder / "F16.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp turns neighbouring dimensions together, and transformers the two halves.
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2)
            tensor = tensor.flatten(0, 2)
        kept = tensor.half() if tensor.ndim > 1 else tensor.float()
        writer.add_tensor(f"{names.get_name(name.removesuffix('.weight'))}.weight", kept.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def on_the_path() -> Path:
    if not (server := shutil.which("llama-server")):
        raise SystemExit("llama-server is not on the path; name its folder with --llama-cpp")
    return Path(server).parent


@contextmanager
def serve(folder: Path, original: Path, kind: str, threads: int) -> Iterator[tuple[Server, str]]:
    """Also gives its name, with the widest instructions that the build says it uses."""
    quantised, log = original.with_stem(kind), original.with_name("log")
    quantise = [str(folder / "llama-quantize"), str(original), str(quantised), kind]
    subprocess.run(quantise, check=True, capture_output=True)
    options = f"--threads {threads} --ctx-size {CONTEXT} --parallel 1 --gpu-layers 0".split()
    options += ["--log-verbosity", "4"]
    with serving([folder / "llama-server", "--model", quantised, *options], log) as server:
        features = re.findall(r"(SSE3|AVX2|AVX512|NEON) = 1", log.read_text())
        note(*(line for line in log.read_text().splitlines() if "system_info" in line))
        widest = features[-1] if features else "an unknown processor"
        yield server, f"llama.cpp {kind}, built for {widest}"
