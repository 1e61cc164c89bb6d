"""Loading a checkpoint of any supported family, with no code from the checkpoint."""

import json
import os
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor

# transformers has no LLaDA2, but its GLM-4 mixture of experts computes the same function.
_GLM_NAMES = {
    "word_embeddings": "embed_tokens",
    "attention": "self_attn",
    "dense": "o_proj",
    "query_layernorm": "q_norm",
    "key_layernorm": "k_norm",
    "expert_bias": "e_score_correction_bias",
}
_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "token")
_SHARED_SETTINGS = """
    architectures block_size dtype eos_token_id first_k_dense_replace head_dim hidden_act
    hidden_size intermediate_size mask_token_id max_position_embeddings moe_intermediate_size
    n_group norm_topk_prob num_attention_heads num_experts_per_tok num_hidden_layers
    num_key_value_heads pad_token_id rms_norm_eps routed_scaling_factor tie_word_embeddings
    topk_group use_qk_norm vocab_size
"""


def load(name_or_folder: str | os.PathLike[str], **options: Any) -> tuple[Any, Any]:
    """A model and its tokenizer. `options`, such as `device_map`, go to `from_pretrained`."""
    name = os.fspath(name_or_folder)
    hub = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
    settings, _ = transformers.PreTrainedConfig.get_config_dict(name, **hub)
    kind = settings.get("model_type", "")
    if kind.startswith("llada2_moe"):
        model = _load_llada2(name, settings, hub, options)
        return model, transformers.PreTrainedTokenizerFast.from_pretrained(name, **hub)
    is_gemma = kind == "diffusion_gemma"
    loader = "DiffusionGemmaForBlockDiffusion" if is_gemma else "AutoModelForCausalLM"
    model = getattr(transformers, loader).from_pretrained(name, **hub, **options)
    return model, transformers.AutoTokenizer.from_pretrained(name, **hub)


def _load_llada2(
    name: str, settings: dict[str, Any], hub: dict[str, Any], options: dict[str, Any]
) -> Any:
    if settings.get("expert_capacity") is not None:
        raise ValueError("LLaDA2.2 is not supported; LLaDA2.0 and 2.1 are")
    if settings.get("rope_scaling") or settings.get("score_function", "sigmoid") != "sigmoid":
        raise ValueError("LLaDA2 with `rope_scaling` or another `score_function` is not supported")
    shared = {key: settings[key] for key in _SHARED_SETTINGS.split() if key in settings}
    usual = {"use_qk_norm": True, "rms_norm_eps": 1e-6, "architectures": ["LLaDA2MoeModelLM"]}
    glm: Any = transformers.Glm4MoeForCausalLM
    config = glm.config_class(
        **(usual | shared),
        n_routed_experts=settings["num_experts"],
        n_shared_experts=settings["num_shared_experts"],
        rope_parameters={
            "rope_type": "default",
            "rope_theta": float(settings["rope_theta"]),
            "partial_rotary_factor": settings.get("partial_rotary_factor", 0.5),
        },
    )
    folder = Path(name)
    if not folder.is_dir():
        folder = Path(snapshot_download(name, allow_patterns=["*.safetensors", "*.json"], **hub))
    weights: dict[str, Tensor] = {}
    for shard in sorted(folder.glob("*.safetensors")):
        for key, weight in load_file(shard).items():
            weights |= _as_glm(key, weight, config)
    model, report = glm.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True, **options
    )
    if odd := {*report["missing_keys"], *report["unexpected_keys"]}:
        raise ValueError(f"{name} does not hold LLaDA2's weights: see `{min(odd)}`")
    model.config.name_or_path = name
    if (generation := folder / "generation_config.json").exists():
        for key, value in json.loads(generation.read_bytes()).items():
            setattr(model.generation_config, key, value)
    return model


def _as_glm(key: str, weight: Tensor, config: Any) -> dict[str, Tensor]:
    key = re.sub(r"\w+", lambda word: _GLM_NAMES.get(word[0], word[0]), key)
    if "query_key_value" not in key:
        return {key: weight}
    heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
    parts = torch.split(weight, [count * len(weight) // sum(heads) for count in heads])
    names = (key.replace("query_key_value", f"{letter}_proj") for letter in "qkv")
    return dict(zip(names, parts, strict=True))
