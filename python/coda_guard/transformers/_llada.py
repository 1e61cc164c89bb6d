"""LLaDA2's threshold sampler. transformers has none, and the checkpoints' own takes no hook."""

from typing import Any

import torch
from torch import Tensor

from coda_guard._guard import Turn
from coda_guard._masked import MaskedBlock, Masking, Pick
from coda_guard.transformers._cache import PrefixCache

# LLaDA2's published vocabulary, and its mask.
_VOCABULARY, _MASK = 157_184, 156_895
# A prompt is read in pieces of about this length, since an attention mask grows with the square.
_PIECE = 2048


def is_masked(model: Any) -> bool:
    """LLaDA2, or any other decoder whose settings give it blocks and a mask."""
    has_blocks = _setting(model, "block_length") or _setting(model, "block_size")
    return _is_llada2(model) or bool(has_blocks and _setting(model, "mask_token_id") is not None)


def _is_llada2(model: Any) -> bool:
    return "llada2" in f"{model.config.model_type} {model.config.architectures}".lower()


def _setting(model: Any, name: str, default: Any = None) -> Any:
    values = (getattr(config, name, None) for config in (model.generation_config, model.config))
    return next((value for value in values if value is not None), default)


class MaskedSampler:
    def __init__(self, model: Any, cache: PrefixCache, tokenizer: Any, stops: list[int]) -> None:
        if _setting(model, "expert_capacity") is not None:
            raise ValueError("LLaDA2.2 is not supported; LLaDA2.0 and 2.1 are")
        if model.config._attn_implementation not in ("eager", "sdpa", None):
            raise ValueError("block attention needs attn_implementation='sdpa' or 'eager'")
        mask = _setting(model, "mask_token_id", getattr(tokenizer, "mask_token_id", None))
        if mask is None and model.config.vocab_size != _VOCABULARY:
            raise ValueError("neither the model's config nor the tokenizer names a mask token")
        # LLaDA2.0 and 2.1 have the same files, and differ only in name.
        is_editing = "llada2.1" in model.config.name_or_path.lower()
        edit_threshold = _setting(model, "editing_threshold", 0.5 if is_editing else None)
        edit_passes = 0 if edit_threshold is None else _setting(model, "max_post_steps", 16)
        self._model, self._cache = model, cache
        self._size: int = _setting(model, "block_length", _setting(model, "block_size", 32))
        self._threshold = _setting(model, "threshold", 0.95 if edit_threshold is None else 0.7)
        self._masking = Masking(
            mask=_MASK if mask is None else mask,
            stop_tokens=stops,
            passes=_setting(model, "steps", self._size) + edit_passes,
            edit_threshold=edit_threshold,
            edit_passes=edit_passes,
        )

    def write_block(self, turn: Turn, pick: Pick) -> None:
        context = turn.context
        # Blocks count from the start of the prompt, so its tail shares the first.
        block = torch.full([self._size - len(context) % self._size], self._masking.mask)
        steering = MaskedBlock(turn, self._masking, pick)
        while True:
            steering.steer(block, self._denoise(context, block.tolist()))
            self._fill(block, steering)
            if steering.settle(block):
                return

    def _fill(self, block: Tensor, steering: MaskedBlock) -> None:
        """Makes the edits, and fills the likely masks: at least enough to finish in time."""
        probabilities, mask = steering.probabilities, self._masking.mask
        masks = [position for position, token in enumerate(block.tolist()) if token == mask]
        masks.sort(key=lambda position: -probabilities[position])
        quota = -(-len(masks) // steering.passes_left)
        block.copy_(torch.tensor(steering.candidates))
        block[[at for at in masks[quota:] if probabilities[at] <= self._threshold]] = mask

    def _denoise(self, context: list[int], block: list[int]) -> Tensor:
        tokens, cache = context + block, self._cache
        if not type(self._model).__module__.startswith("transformers.models."):
            # A checkpoint's own code is run as its own sampler runs it: with no cache.
            ids = torch.tensor([tokens], device=self._model.device)
            output = self._model(input_ids=ids, **self._attention(0, len(tokens)))
            logits: Tensor = output.logits[0, -len(block) :]
            return logits
        cache.rewind(context, self._size)
        while True:
            start = len(cache.tokens)
            end = min(start + max(_PIECE // self._size, 1) * self._size, len(tokens))
            logits = cache.read(tokens[start:end], len(block), **self._attention(start, end))
            if end == len(tokens):
                return logits

    def _attention(self, start: int, end: int) -> dict[str, Tensor]:
        positions = torch.arange(end, device=self._model.device)
        blocks = positions // self._size
        # Eager attention would add a boolean mask's ones and zeros to its scores.
        mask = torch.where(blocks <= blocks[start:, None], 0.0, -torch.inf).to(self._model.dtype)
        return {"attention_mask": mask[None, None], "position_ids": positions[None, start:]}
