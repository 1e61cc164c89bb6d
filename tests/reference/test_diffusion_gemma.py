"""DiffusionGemma against transformers' own `generate`, given the same noise."""

import json
import random
from unittest.mock import patch

import pytest
import torch
from random_models import VOCABULARY, assert_close, error, prompt, randomise
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion, LogitsProcessorList

CANVAS = 12
WINDOW = 16
STEPS = 6
GLOBAL = {"global_head_dim": 48, "num_global_key_value_heads": 1}
NOISE = [draw() for draw in [random.Random(0).random] for _ in range(4000)]


def build(folder, sharpness, steps=STEPS, **generation):
    text = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 72,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "sliding_window": WINDOW,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "num_experts": 6,
        "top_k_experts": 2,
        "moe_intermediate_size": 40,
    }
    vision = {"hidden_size": 8, "num_hidden_layers": 0, "position_embedding_size": 2}
    config = DiffusionGemmaConfig(
        text_config=text | GLOBAL, vision_config=vision, canvas_length=CANVAS
    )
    model = randomise(DiffusionGemmaForBlockDiffusion(config))
    model.model.decoder.norm.weight *= sharpness
    # At full gain the loop through self-conditioning is chaotic: f32 drifts from f64 as well.
    model.model.decoder.self_conditioning.down_proj.weight *= 0.1
    for layer in model.model.decoder.layers:
        layer.self_attn.q_norm.weight *= 0.3
    model.generation_config.update(max_denoising_steps=steps, **generation)
    model.save_pretrained(folder)
    return model


def generate(model, tokens, max_tokens, steers=()):
    """The reply, and each pass's logits. `steers` answer the first passes, as a hook would."""
    numbers, passes = iter(NOISE), []

    def uniforms():
        return torch.tensor([[next(numbers)] for _ in range(CANVAS)], dtype=torch.float64)

    def randint(low, high, size, device):
        randint.last = (uniforms() * high).long().view(size)
        return randint.last

    def multinomial(probabilities, num_samples):
        cumulative = probabilities.double().cumsum(-1)
        return torch.searchsorted(cumulative, uniforms() * cumulative[:, -1:], right=True)

    def last_steer():
        return steers[len(passes) - 1] if 0 < len(passes) <= len(steers) else {}

    def project(input_ids, scores):
        passes.append(scores[0].clone())
        for position, weights in last_steer().get("rows", []):
            scores[0, position] = -1e4
            for token, weight in weights:
                scores[0, position, token] = weight
        return scores

    def renoise(module, args, kwargs):
        reopened = last_steer().get("reopen", [])
        kwargs["decoder_input_ids"][0, reopened] = randint.last[0, reopened]

    def forget(module, args):
        args[1][0, last_steer().get("reopen", [])] = 0

    model.model.decoder.register_forward_pre_hook(renoise, with_kwargs=True)
    model.model.decoder.self_conditioning.register_forward_pre_hook(forget)
    with patch("torch.randint", randint), patch("torch.multinomial", multinomial):
        output = model.generate(
            torch.tensor([tokens]),
            max_new_tokens=max_tokens,
            logits_processor=LogitsProcessorList([project]),
        )
    return output.sequences[0, len(tokens) :].tolist(), passes


def assert_same_steps(trace, reply, passes):
    assert len(trace["passes"]) == len(passes)
    for ours, logits in zip(trace["passes"], passes, strict=True):
        assert_close(ours["rows"], logits)
        assert ours["tokens"] == logits.argmax(-1).tolist()
    assert trace["tokens"] == reply


@pytest.fixture
def run(engine, tmp_path):
    """Starts the engine on the saved model, with no stop token."""

    def start(quantize="none"):
        path = tmp_path / "generation_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"eos_token_id": []}))
        trace = engine(tmp_path, quantize)
        return lambda tokens, **request: trace(prompt=tokens, noise=NOISE, **request)

    return start


@pytest.mark.parametrize("length", [3, WINDOW - 1, WINDOW, 3 * WINDOW + 5])
@pytest.mark.parametrize("sharpness", [1, 5])
def test_two_canvases_take_the_same_steps(length, sharpness, run, tmp_path):
    model = build(tmp_path, sharpness)
    trace = run()(prompt(length), max_tokens=2 * CANVAS)
    assert_same_steps(trace, *generate(model, prompt(length), 2 * CANVAS))


def test_both_stop_early_on_the_same_pass(run, tmp_path):
    model = build(tmp_path, 6, steps=48, confidence_threshold=0.2, t_min=0.2, t_max=0.7)
    for layer in model.model.decoder.layers:
        layer.post_attention_layernorm.weight *= 0.2
        layer.post_feedforward_layernorm.weight *= 0.2
    model.save_pretrained(tmp_path)
    reply, passes = generate(model, prompt(20), 2 * CANVAS)
    assert 4 <= len(passes) < 48
    assert_same_steps(run()(prompt(20), max_tokens=2 * CANVAS), reply, passes)


def test_projection_and_reopening_reach_self_conditioning(run, tmp_path):
    model = build(tmp_path, 3)
    steers = [
        {"rows": [[2, [[40, -0.4], [290, -1.1]]], [3, [[7, 0.0]]]], "reopen": [4, 5, 11]},
        {"rows": [[0, [[9, 0.0]]]], "reopen": [0]},
    ]
    trace = run()(prompt(20), max_tokens=CANVAS, steers=steers)
    assert_same_steps(trace, *generate(model, prompt(20), CANVAS, steers))


def test_a_retry_rewinds_the_cache_past_the_window(run, tmp_path):
    model = build(tmp_path, 3)
    trace, retry = run(), prompt(70)[:30] + prompt(4, seed=1)
    trace(prompt(70), max_tokens=2 * CANVAS)
    again = trace(retry, max_tokens=CANVAS)
    assert again["cached_tokens"] == 30
    assert_same_steps(again, *generate(model, retry, CANVAS))


def test_sliding_layers_forget_what_lies_far_behind(run, tmp_path):
    model, trace = build(tmp_path, 3), run()
    long = prompt(40 * WINDOW)
    # The first rewind ends at the last position whose window is still kept, and the next before it.
    for length, cached in [(40 * WINDOW, 0), (25 * WINDOW, 25 * WINDOW), (25 * WINDOW - 1, 0)]:
        reply = trace(long[:length], max_tokens=CANVAS)
        assert reply["cached_tokens"] == cached
        assert_same_steps(reply, *generate(model, long[:length], CANVAS))


def test_the_published_spelling_of_global_layers(run, tmp_path):
    model = build(tmp_path, 3)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["text_config"]["per_layer_config"]
    config["text_config"] |= GLOBAL
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_steps(run()(prompt(20), max_tokens=CANVAS), *generate(model, prompt(20), CANVAS))


@pytest.mark.parametrize(("quantize", "most"), [("bf16", 0.06), ("q8", 0.25)])
def test_fewer_bits_stay_near_with_and_without_self_conditioning(quantize, most, run, tmp_path):
    # A row at a time: rounding may tip a token to another expert.
    model = build(tmp_path, 1)
    # Only the surest position keeps its draw, and rounding cannot change this one's.
    steers = [{"rows": [[0, [[40, -0.4], [290, -1.1]]]]}]
    passes = run(quantize)(prompt(20), max_tokens=CANVAS, steers=steers)["passes"]
    expected_passes = generate(model, prompt(20), CANVAS, steers)[1]
    for ours, logits in zip(passes[:2], expected_passes, strict=False):
        rows = zip(ours["rows"], logits, strict=True)
        errors = [error([row], expected[None]) for row, expected in rows]
        assert 1e-3 < sorted(errors)[CANVAS // 2] < most
