"""DiffusionGemma: transformers' own `generate`, one canvas at a time, with the guard hooked in."""

import copy
import threading
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from coda_guard._guard import Turn
from coda_guard._host import Host
from coda_guard._logits import argmax, project
from coda_guard._masked import Pick
from coda_guard._native import Steer
from coda_guard.transformers._cache import PrefixCache


class GemmaSampler:
    def __init__(self, model: Any, cache: PrefixCache, host: Host) -> None:
        host.require(type(model), "generate", "logits_processor")
        host.require(type(model), "_denoising_step", "sampler", "logits_processor", "cur_step")
        self._conditioning: Any = getattr(model.model.decoder, "self_conditioning", None)
        host.require(type(self._conditioning), "forward", "self_conditioning_signal")
        self._model, self._cache, self._host = model, cache, host

    def write_block(self, turn: Turn, _: Pick) -> None:
        context = turn.context
        self._cache.rewind(context[:-1])
        canvas = _Canvas(turn, self._model._denoising_step, self._host)
        # The copy shares every weight, and keeps our step from other users of the model.
        model = copy.copy(self._model)
        model._denoising_step = canvas.step
        with self._conditioning.register_forward_pre_hook(canvas.forget):
            model.generate(
                torch.tensor([context[len(self._cache.tokens) :]], device=model.device),
                logits_processor=LogitsProcessorList([canvas.project]),
                max_new_tokens=model.config.canvas_length,
                max_length=None,
                cache_implementation=None,
                **self._cache.argument,
            )
        self._cache.tokens = context
        canvas.commit()


class _Canvas:
    """The hooks for one canvas."""

    def __init__(self, turn: Turn, step: Any, host: Host) -> None:
        self._turn, self._step, self._host = turn, step, host
        self._thread = threading.get_ident()
        self._steer: Steer | None = None
        self._emitted: Tensor | None = None
        self._to_forget: list[int] = []

    def step(self, *, sampler: Any, **arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        self._steer = None
        self._host.require(type(sampler), "renoise_canvas")
        output = self._step(sampler=_Reopening(sampler, self), **arguments)
        if self._to_forget or not isinstance(output, tuple) or len(output) != 4:
            raise self._host.refusal("its denoising step has changed")
        canvas, self._emitted, conditioning, finished = output
        steer = self.steer()
        self._to_forget = steer.reopen
        if steer.halt or steer.hold:
            finished = torch.full_like(finished, steer.halt)
        return canvas, output[1], conditioning, finished

    def project(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """The first logits processor, so it comes before the temperature."""
        self._logits = scores[0]
        self._steer = self._turn.steer(argmax(self._logits), self._logits)
        projected: Tensor = project(self._logits, self._steer)
        return projected[None]

    def forget(self, module: Any, inputs: tuple[Tensor, Tensor]) -> None:
        """Zeroes the self-conditioning of what the previous pass reopened."""
        if self._to_forget and threading.get_ident() == self._thread:
            inputs[1][0, self._to_forget] = 0
            self._to_forget = []

    def steer(self) -> Steer:
        if self._steer is None:
            raise self._host.refusal("its sampler did not call the guard")
        return self._steer

    def commit(self) -> None:
        if self._emitted is None:
            raise self._host.refusal("its sampler did not call the guard")
        self._turn.commit(self._emitted[0], self._logits)


class _Reopening:
    """The host's sampler, but for reopened positions, which get noise however sure they are."""

    def __init__(self, sampler: Any, canvas: _Canvas) -> None:
        self._sampler, self._canvas = sampler, canvas

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def renoise_canvas(self, *arguments: Any) -> Any:
        if reopen := self._canvas.steer().reopen:
            self._sampler.accepted_token_mask[0, reopen] = False
        return self._sampler.renoise_canvas(*arguments)
