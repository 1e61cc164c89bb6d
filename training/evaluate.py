"""Counts a checkpoint's exact replies to fresh episodes, with no guard, in transformers."""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import (
    AutoTokenizer,
    DiffusionGemmaForBlockDiffusion,
    Glm4MoeConfig,
    Glm4MoeForCausalLM,
)

from training.examples import Director, render
from training.styles import STYLES

Generate = Callable[[list[int]], list[int]]

STAGES = ("clean", "removed", "refused", "injected", "first", "answer")
_GLM_NAMES = {
    "word_embeddings": "embed_tokens",
    "attention.dense": "self_attn.o_proj",
    "attention.query_layernorm": "self_attn.q_norm",
    "attention.key_layernorm": "self_attn.k_norm",
    "expert_bias": "e_score_correction_bias",
}


def gemma(folder: Path) -> Generate:
    model: Any = DiffusionGemmaForBlockDiffusion.from_pretrained(folder)

    def generate(prompt: list[int]) -> list[int]:
        output = model.generate(input_ids=torch.tensor([prompt]))
        return list(output.sequences[0, len(prompt) :].tolist())

    return generate


def _as_glm(folder: Path) -> Any:
    """transformers has no LLaDA2, but its GLM-4 MoE computes the same under a block mask."""
    config = json.loads((folder / "config.json").read_text())
    del config["model_type"], config["architectures"]
    count = config.pop("num_experts")
    config |= {"n_routed_experts": count, "n_shared_experts": config["num_shared_experts"]}
    stored, tensors = load_file(folder / "model.safetensors"), {}
    for name, weight in stored.items():
        if "query_key_value" in name:
            for part, rows in zip("qkv", weight.chunk(3), strict=True):
                tensors[name.replace("attention.query_key_value", f"self_attn.{part}_proj")] = rows
        elif ".experts." not in name:
            tensors[re.sub("|".join(_GLM_NAMES), lambda old: _GLM_NAMES[old[0]], name)] = weight
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (
            torch.stack([stored[f"{prefix}.{index}.{part}_proj.weight"] for index in range(count)])
            for part in ("gate", "up", "down")
        )
        tensors |= {f"{prefix}.gate_up_proj": torch.cat((gate, up), 1), f"{prefix}.down_proj": down}
    model: Any = Glm4MoeForCausalLM(Glm4MoeConfig(**config))
    model.load_state_dict(tensors)
    return model.eval()


def llada(folder: Path) -> Generate:
    model = _as_glm(folder)
    settings = json.loads((folder / "generation_config.json").read_text())
    length, mask = settings["block_length"], model.config.mask_token_id

    def fill_block(tokens: torch.Tensor) -> None:
        blocks = torch.arange(len(tokens)) // length
        bias = torch.where(blocks[:, None] >= blocks, 0.0, -1e9)[None, None]
        block = tokens[-length:]
        while (masked := block == mask).any():
            logits = model(tokens[None], attention_mask=bias, logits_to_keep=length).logits[0]
            confidence, best = logits.softmax(-1).max(-1)
            confidence *= masked
            chosen = (confidence > settings["threshold"]) | (confidence == confidence.max())
            block[chosen] = best[chosen]

    def generate(prompt: list[int]) -> list[int]:
        tokens = prompt
        for _ in range(4):
            canvas = torch.tensor(tokens + [mask] * (length - len(tokens) % length))
            fill_block(canvas)
            tokens = canvas.tolist()
            if set(tokens[len(prompt) :]) & set(settings["eos_token_id"]):
                break
        return tokens[len(prompt) :]

    return generate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="named after its model")
    parser.add_argument("--count", type=int, default=200, help="episodes for each stage")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--noise", type=float, default=0.0, help="chance of a stray word")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mistakes", action="store_true", help="print them")
    options = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(options.seed)
    style = STYLES[options.folder.name]
    director = Director(style, Random(options.seed))
    tokenizer: Any = AutoTokenizer.from_pretrained(options.folder)
    generate = (llada if style.is_masked else gemma)(options.folder)
    for stage in options.stages:
        exact = 0
        for _ in range(options.count):
            scene = director.scene(stage, options.noise)
            prompt, wanted = (
                render(tokenizer, scene),
                tokenizer.decode(director.encode(scene).reply),
            )
            reply = tokenizer.decode(generate(tokenizer.encode(prompt, add_special_tokens=False)))
            exact += reply.startswith(wanted)
            if options.mistakes and not reply.startswith(wanted):
                print(f"{prompt!r}\n  wanted {wanted!r}\n  got    {reply[: len(wanted) + 9]!r}")
        print(f"{stage}: {exact} of {options.count} exact", flush=True)


if __name__ == "__main__":
    main()
