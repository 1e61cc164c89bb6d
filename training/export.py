"""Writes a trained state as a checkpoint in Hugging Face layout."""

import argparse
import json
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion

from training import network as size
from training.episodes import Json
from training.network import Layer, Network
from training.state import load
from training.styles import STYLES, Style

CONTEXT = 4096
# transformers always builds a vision tower. This one is as small as can be, and untrained.
_VISION = {
    "model_type": "gemma4_vision",
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "patch_size": 2,
    "position_embedding_size": 4,
}


def _experts(layer: Layer) -> tuple[Tensor, Tensor, Tensor]:
    """The gate, up and down matrices, stacked by expert."""
    shape = (size.EXPERTS, size.EXPERT)
    down = torch.unflatten(layer.expert_down, 1, shape).transpose(0, 1)
    return (
        torch.unflatten(layer.expert_gate, 0, shape),
        torch.unflatten(layer.expert_up, 0, shape),
        down,
    )


def _gemma_layer(layer: Layer) -> dict[str, Tensor]:
    gate, up, down = _experts(layer)
    ones = torch.ones(size.HIDDEN)
    # One setting gives the width of self-conditioning and of this, which trains narrower.
    spare = torch.zeros(size.HIDDEN - size.DENSE, size.HIDDEN)
    weights = {
        "input_layernorm": layer.before_attention,
        "self_attn.q_proj": layer.query,
        "self_attn.k_proj": layer.key,
        "self_attn.v_proj": layer.value,
        "self_attn.o_proj": layer.output,
        "self_attn.q_norm": layer.query_gain,
        "self_attn.k_norm": layer.key_gain,
        "post_attention_layernorm": layer.after_attention,
        "pre_feedforward_layernorm": layer.before_dense,
        "pre_feedforward_layernorm_2": layer.before_dense,
        "mlp.gate_proj": torch.cat((layer.gate, spare)),
        "mlp.up_proj": torch.cat((layer.up, spare)),
        "mlp.down_proj": torch.cat((layer.down, spare.T), 1),
        "router.proj": layer.router,
        "post_feedforward_layernorm_1": ones,
        "post_feedforward_layernorm_2": ones,
        "post_feedforward_layernorm": layer.after_both,
    }
    return {
        **{f"{name}.weight": weight for name, weight in weights.items() if weight is not None},
        "router.scale": ones * size.HIDDEN**0.5,
        "router.per_expert_scale": torch.ones(size.EXPERTS),
        "experts.gate_up_proj": torch.cat((gate, up), 1),
        "experts.down_proj": down,
        "layer_scalar": torch.ones(1),
    }


def _gemma(network: Network, style: Style, ids: Json) -> tuple[Json, Json, dict[str, Tensor]]:
    text = {
        **_shared_sizes(network),
        **ids,
        "dtype": "float32",
        "intermediate_size": size.HIDDEN,
        "global_head_dim": size.HEAD,
        "num_global_key_value_heads": size.HEADS,
        "top_k_experts": size.CHOSEN,
        "hidden_activation": "gelu_pytorch_tanh",
        "final_logit_softcapping": size.SOFTCAP,
        "sliding_window": size.WINDOW,
        "layer_types": ["sliding_attention"] * (size.LAYERS - 1) + ["full_attention"],
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": size.THETA},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": size.THETA,
                "partial_rotary_factor": 0.5,
            },
        },
        "model_type": "diffusion_gemma_text",
    }
    config = {
        "architectures": ["DiffusionGemmaForBlockDiffusion"],
        "model_type": "diffusion_gemma",
        "dtype": "float32",
        "canvas_length": style.canvas,
        "tie_word_embeddings": True,
        "text_config": text,
        "vision_config": _VISION,
    }
    generation = {
        "max_new_tokens": 3 * style.canvas,
        "max_denoising_steps": 48,
        "sampler_config": {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.1},
        "t_max": 0.8,
        "t_min": 0.4,
        "stability_threshold": 1,
        "confidence_threshold": 0.005,
    }
    decoder: dict[str, Tensor] = {
        "embed_tokens.weight": network.embeddings,
        "norm.weight": network.final_gain,
        "self_conditioning.pre_norm.weight": network.hint_gain,
        "self_conditioning.gate_proj.weight": network.hint_gate,
        "self_conditioning.up_proj.weight": network.hint_up,
        "self_conditioning.down_proj.weight": network.hint_down,
    }
    for index, layer in enumerate(network.stack):
        decoder |= {f"layers.{index}.{name}": one for name, one in _gemma_layer(layer).items()}
    torch.manual_seed(0)
    blank = DiffusionGemmaForBlockDiffusion(DiffusionGemmaConfig(**json.loads(json.dumps(config))))
    tensors = {
        name: weight
        for name, weight in blank.state_dict().items()
        if "vision" in name or name.endswith("layer_scalar")
    }
    tensors |= {f"model.decoder.{name}": weight for name, weight in decoder.items()}
    return config, generation, tensors


def _llada_layer(layer: Layer) -> dict[str, Tensor]:
    # Training pairs dimension i with i + 16 and turns 8 pairs; LLaDA2 puts those 16 first.
    order = torch.arange(size.HEAD).view(4, -1)[[0, 2, 1, 3]].flatten()
    query, key = (
        torch.unflatten(weight, 0, (size.HEADS, -1))[:, order].flatten(0, 1)
        for weight in (layer.query, layer.key)
    )
    assert layer.value is not None
    weights = {
        "input_layernorm": layer.before_attention,
        "attention.query_key_value": torch.cat((query, key, layer.value)),
        "attention.dense": layer.output,
        # LLaDA2 scales attention scores down, and training does not.
        "attention.query_layernorm": layer.query_gain[order] * size.HEAD**0.25,
        "attention.key_layernorm": layer.key_gain[order] * size.HEAD**0.25,
        "post_attention_layernorm": layer.before_dense,
        "mlp.gate": layer.router,
        "mlp.shared_experts.gate_proj": layer.gate,
        "mlp.shared_experts.up_proj": layer.up,
        "mlp.shared_experts.down_proj": layer.down,
    }
    for part, stacked in zip(("gate", "up", "down"), _experts(layer), strict=True):
        weights |= {f"mlp.experts.{index}.{part}_proj": one for index, one in enumerate(stacked)}
    tensors = {f"{name}.weight": weight for name, weight in weights.items()}
    return tensors | {"mlp.gate.expert_bias": torch.zeros(size.EXPERTS)}


def _llada(network: Network, style: Style, ids: Json) -> tuple[Json, Json, dict[str, Tensor]]:
    config = {
        "architectures": ["LLaDA2MoeModelLM"],
        "model_type": "llada2_moe",
        "dtype": "float32",
        **_shared_sizes(network),
        **ids,
        "intermediate_size": size.DENSE,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
        "use_bias": False,
        "use_qkv_bias": False,
        "use_qk_norm": True,
        "rope_theta": size.THETA**0.5,
        "partial_rotary_factor": 0.5,
        "first_k_dense_replace": 0,
        "num_experts_per_tok": size.CHOSEN,
        "num_shared_experts": size.DENSE // size.EXPERT,
        "n_group": size.GROUPS,
        "topk_group": size.KEPT_GROUPS,
        "score_function": "sigmoid",
        "norm_topk_prob": True,
        "routed_scaling_factor": size.ROUTED_SCALE,
        "moe_router_enable_expert_bias": True,
    }
    generation = {"block_length": style.canvas, "steps": style.canvas, "threshold": 0.95}
    tensors: dict[str, Tensor] = {
        "model.word_embeddings.weight": network.embeddings * size.HIDDEN**0.5,
        "model.norm.weight": network.final_gain,
        "lm_head.weight": network.head,
    }
    for index, layer in enumerate(network.stack):
        prefix = f"model.layers.{index}"
        tensors |= {f"{prefix}.{name}": one for name, one in _llada_layer(layer).items()}
    return config, generation, tensors


def _shared_sizes(network: Network) -> Json:
    return {
        "vocab_size": len(network.embeddings),
        "max_position_embeddings": CONTEXT,
        "hidden_size": size.HIDDEN,
        "num_hidden_layers": size.LAYERS,
        "num_attention_heads": size.HEADS,
        "num_key_value_heads": size.HEADS,
        "head_dim": size.HEAD,
        "num_experts": size.EXPERTS,
        "moe_intermediate_size": size.EXPERT,
        "rms_norm_eps": size.EPSILON,
    }


def export(state: Path, folder: Path) -> None:
    name, vocabulary, network = load(state)
    style = STYLES[name]
    tokenizer = style.tokenizer()
    if tokenizer.get_vocab() != vocabulary:
        raise SystemExit(f"{state} was trained with another vocabulary; train from it with --start")
    ids = {f"{role}_id": vocabulary[token] for role, token in style.special.items()}
    config, generation, tensors = (_llada if style.is_masked else _gemma)(network, style, ids)
    generation["eos_token_id"] = [vocabulary[token] for token in style.stops]
    generation["pad_token_id"] = ids["pad_token_id"]
    tokenizer.model_max_length = CONTEXT
    tokenizer.save_pretrained(folder)
    for file, content in (("config.json", config), ("generation_config.json", generation)):
        (folder / file).write_text(json.dumps(content, indent=2) + "\n")
    copies = {name: weight.detach().contiguous().clone() for name, weight in tensors.items()}
    (folder / "model.safetensors").write_bytes(save(copies, {"format": "pt"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    export(options.state, options.folder)


if __name__ == "__main__":
    main()
