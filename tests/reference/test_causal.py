"""Llama, Qwen2 and Qwen3 against transformers."""

import pytest
import torch
from random_models import VOCABULARY, assert_close, edit_json, error, prompt, randomise
from transformers import AutoConfig, AutoModelForCausalLM

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0}
VARIANTS = {
    "llama": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4}),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "qwen2": ("qwen2", {"rope_parameters": LINEAR}),
    "qwen2-sliding": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 40}),
}


def build(variant):
    kind, options = VARIANTS[variant]
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "eos_token_id": None,
    }
    return randomise(
        AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | options))
    )


def compared(model, tokens, trace):
    """The engine's rows for its reply, and the reference's."""
    logits = model(torch.tensor([tokens + trace["tokens"][:-1]])).logits[0, len(tokens) - 1 :]
    return [commit["rows"][0] for commit in trace["commits"]], logits


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_agree_across_turns(variant, engine, tmp_path):
    model = build(variant)
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    trace = engine(tmp_path)
    first = prompt(530)
    # Sliding layers have forgotten the start by then.
    rewinds = {450: 450, 45: 0 if "sliding" in variant else 45}
    retries = [(first[:at] + prompt(7, seed=1), cached) for at, cached in rewinds.items()]
    for tokens, cached in [(first, 0), *retries]:
        reply = trace(prompt=tokens, max_tokens=8)
        rows, logits = compared(model, tokens, reply)
        assert_close(rows, logits)
        assert reply["tokens"] == logits.argmax(-1).tolist()
        assert reply["cached_tokens"] == cached


def test_logits_agree_where_the_reply_copies_the_prompt(engine, tmp_path):
    model = build("llama")
    model.save_pretrained(tmp_path)
    tokens = prompt(60)
    forced = [*tokens[10:30], 5, *tokens[31:40]]
    reply = engine(tmp_path)(prompt=tokens, max_tokens=len(forced), forced=forced)
    assert reply["tokens"] == forced
    assert_close(*compared(model, tokens, reply))


def test_the_older_spelling_of_rope_settings(engine, tmp_path):
    model = build("llama3")
    model.save_pretrained(tmp_path)
    scaling = {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    edit_json(tmp_path / "config.json", ["rope_parameters"], rope_scaling=scaling, rope_theta=5000)
    assert_close(*compared(model, prompt(90), engine(tmp_path)(prompt=prompt(90), max_tokens=2)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_files(dtype, engine, device, tmp_path):
    build("qwen3").to(dtype).save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    reply = engine(tmp_path)(prompt=prompt(40), max_tokens=4)
    multiplies_in_bf16 = (device, dtype) == ("candle-cpu", torch.bfloat16)
    assert error(*compared(model, prompt(40), reply)) < (0.15 if multiplies_in_bf16 else 1e-3)


@pytest.mark.parametrize(
    ("quantize", "least", "most"), [("bf16", 1e-3, 0.15), ("q8", 1e-3, 0.3), ("q4", 0.3, 3.0)]
)
def test_quantised_logits_stay_near(quantize, least, most, engine, tmp_path):
    model = build("qwen3")
    model.save_pretrained(tmp_path)
    reply = engine(tmp_path, quantize)(prompt=prompt(40), max_tokens=4)
    assert least < error(*compared(model, prompt(40), reply)) < most
