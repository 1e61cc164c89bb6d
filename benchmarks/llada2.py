"""LLaDA2 in transformers, whose GLM-4 mixture of experts is the same function by other names."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

NAMES = {
    "embed_tokens": "word_embeddings",
    "self_attn": "attention",
    "o_proj": "dense",
    "q_norm": "query_layernorm",
    "k_norm": "key_layernorm",
    "e_score_correction_bias": "expert_bias",
}
SHARED_SETTINGS = (
    "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
    "num_key_value_heads head_dim max_position_embeddings rms_norm_eps moe_intermediate_size "
    "num_experts_per_tok n_group topk_group routed_scaling_factor first_k_dense_replace"
)


def save(model: Any, folder: Path, mask: int) -> None:
    """Writes a `Glm4MoeForCausalLM` as a LLaDA2 checkpoint."""
    state, tensors = model.state_dict(), {}
    for name, tensor in state.items():
        new = re.sub("|".join(NAMES), lambda found: NAMES[found[0]], name)
        if "q_proj" in name:
            fused = [state[name.replace("q_proj", f"{part}_proj")] for part in "qkv"]
            tensors[new.replace("q_proj", "query_key_value")] = torch.cat(fused)
        elif tensor.ndim == 3:
            stem, parts = new.removesuffix("_proj").rsplit(".", 1)
            for index, expert in enumerate(tensor):
                halves = expert.chunk(parts.count("_") + 1)
                for part, half in zip(parts.split("_"), halves, strict=True):
                    tensors[f"{stem}.{index}.{part}_proj.weight"] = half.clone()
        elif not re.search("[kv]_proj", name):
            tensors[new] = tensor
    config = {key: getattr(model.config, key) for key in SHARED_SETTINGS.split()} | {
        "model_type": "llada2_moe",
        "num_experts": model.config.n_routed_experts,
        "num_shared_experts": model.config.n_shared_experts,
        "rope_theta": model.config.rope_parameters["rope_theta"],
        "mask_token_id": mask,
    }
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def block_mask(length: int, block: int) -> torch.Tensor:
    """Each position sees to the end of its block. Additive, since eager attention assumes so."""
    blocks = torch.arange(length) // block
    return torch.where(blocks[None] <= blocks[:, None], 0.0, -torch.inf)[None, None]
