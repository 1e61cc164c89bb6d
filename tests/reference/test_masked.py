"""LLaDA2 and block-diffusion Qwen3 against transformers' layers under a block mask.

transformers has neither model. Its GLM-4 mixture of experts computes LLaDA2's function under other
names, and SDAR is Qwen3. The threshold sampler is written out here, with no cache.
"""

import pytest
import torch
from random_models import VOCABULARY, assert_close, edit_json, prompt, randomise
from transformers import Glm4MoeConfig, Glm4MoeForCausalLM, Qwen3Config, Qwen3ForCausalLM

from benchmarks.llada2 import block_mask, save

MASK = VOCABULARY - 1
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-6,
}
ROUTER = {
    "moe_intermediate_size": 40,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 1,
}


def llada2(folder):
    rope = {"rope_type": "default", "rope_theta": 600.0, "partial_rotary_factor": 0.5}
    config = Glm4MoeConfig(
        **SIZES, **ROUTER, n_routed_experts=16, use_qk_norm=True, rope_parameters=rope
    )
    model = randomise(Glm4MoeForCausalLM(config))
    model.lm_head.weight *= 5
    save(model, folder, MASK)
    return model


def qwen3(folder, **config):
    model = randomise(Qwen3ForCausalLM(Qwen3Config(**SIZES)))
    model.lm_head.weight *= 5
    model.save_pretrained(folder)
    edit_json(folder / "config.json", mask_token_id=MASK, **config)
    return model


def logits(model, tokens, block):
    result = model(torch.tensor([tokens]), attention_mask=block_mask(len(tokens), block)).logits[0]
    result[:, MASK] = -torch.inf
    return result


def sample(model, tokens, count, block, threshold, edit_threshold=None):
    """The reply, each pass's open positions with their logits, and how many edits were made."""
    done, passes, edits = list(tokens), [], 0
    while len(done) < len(tokens) + count:
        current, spare = torch.full([block - len(done) % block], MASK), 16
        while spare:
            scores = logits(model, done + current.tolist(), block)[len(done) :]
            confidence, best = scores.softmax(-1).max(-1)
            masked = current == MASK
            passes.append((masked.nonzero().flatten().tolist(), scores[masked]))
            changed = masked & (confidence > threshold)
            if masked.any():
                changed[(confidence * masked).argmax()] = True
            else:
                spare -= 1
            if edit_threshold is not None:
                edited = ~masked & (best != current) & (confidence > edit_threshold)
                edits += int(edited.sum())
                changed |= edited
            current = torch.where(changed, best, current)
            if MASK not in current and (edit_threshold is None or not changed.any()):
                break
        done += current.tolist()
    return done[len(tokens) :][:count], passes, edits


def assert_same_steps(trace, reply, passes):
    assert len(trace["passes"]) == len(passes)
    for ours, (positions, scores) in zip(trace["passes"], passes, strict=True):
        if positions:
            assert_close([ours["rows"][position] for position in positions], scores)
    assert trace["tokens"] == reply


@pytest.mark.parametrize(
    ("name", "thresholds"), [("LLaDA2.0-mini", [0.95]), ("LLaDA2.1-mini", [0.7, 0.5])]
)
def test_llada2(name, thresholds, engine, tmp_path):
    model = llada2(tmp_path / name)
    trace = engine(tmp_path / name)
    # The second prompt parts from the first inside a block, so that block is read again.
    for tokens, count, cached in [(prompt(85), 40, 0), (prompt(85)[:50] + prompt(4, 1), 10, 32)]:
        reply, passes, edits = sample(model, tokens, count, 32, *thresholds)
        ours = trace(prompt=tokens, max_tokens=count)
        assert_same_steps(ours, reply, passes)
        assert ours["cached_tokens"] == cached
        assert (edits > 0) == ("2.1" in name)


@pytest.mark.parametrize(
    ("kind", "block", "threshold"), [("sdar", 4, 0.85), ("qwen3", 8, 0.95), ("a2d-qwen3", 8, 0.95)]
)
@pytest.mark.parametrize("length", [2, 24, 37])
def test_block_diffusion_on_qwen3(kind, block, threshold, length, engine, tmp_path):
    model = qwen3(tmp_path, model_type=kind, block_size=block)
    reply, passes, _ = sample(model, prompt(length), 14, block, threshold)
    assert_same_steps(engine(tmp_path)(prompt=prompt(length), max_tokens=14), reply, passes)
