"""Causal models: a block is one token."""

from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin, TopKLogitsWarper, TopPLogitsWarper

from coda_guard._guard import Turn
from coda_guard._host import Host
from coda_guard._logits import argmax
from coda_guard._masked import Pick, greedy
from coda_guard.transformers._cache import PrefixCache

# Temperatures too small to divide by count as zero.
_GREEDY = 1e-4


class CausalSampler:
    def __init__(self, model: Any, cache: PrefixCache, host: Host) -> None:
        # A diffusion model that is decoded one token at a time writes nonsense.
        is_diffusion = model.config.model_type.lower() in ("dream", "llada", "sdar", "sdar_moe")
        if (
            is_diffusion
            or model.config.is_encoder_decoder
            or not isinstance(model, GenerationMixin)
        ):
            raise host.refusal(
                f"{type(model).__name__} is not DiffusionGemma, LLaDA2 or a causal language model"
            )
        self._cache = cache

    def write_block(self, turn: Turn, pick: Pick) -> None:
        context = turn.context
        self._cache.rewind(context[:-1])
        logits = self._cache.read(context[len(self._cache.tokens) :], 1)
        turn.commit(pick(logits)[0], logits)


def picker(config: Any, temperature: float | None, top_p: float | None) -> Pick:
    """How to choose tokens: as the caller says, or else as the generation config does."""
    if temperature is None:
        is_sampled = getattr(config, "do_sample", False)
        temperature = (config.temperature or 1.0) if is_sampled else 0.0
    if top_p is None:
        top_p = getattr(config, "top_p", None) or 1.0
    if not (0 <= temperature < torch.inf and 0 <= top_p <= 1):
        raise ValueError("temperature must be at least 0, and top_p between 0 and 1")
    if temperature < _GREEDY:
        return greedy
    warpers: list[Any] = [TopKLogitsWarper(config.top_k)] if getattr(config, "top_k", 0) else []
    warpers += [TopPLogitsWarper(top_p)] if top_p < 1 else []

    def sample(logits: Tensor) -> tuple[list[int], list[float]]:
        argmax(logits)  # Refuses NaN, on which an accelerator's `multinomial` dies.
        scores = logits.float() / temperature
        for warper in warpers:
            scores = warper(None, scores)
        probabilities = scores.softmax(-1)
        tokens = torch.multinomial(probabilities, 1)
        return tokens[:, 0].tolist(), probabilities.gather(1, tokens)[:, 0].tolist()

    return sample
