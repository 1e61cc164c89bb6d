"""A key-value cache that follows a turn's context through corrections and retries."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from coda_guard._host import Host


class PrefixCache:
    """The model's states for `tokens`."""

    def __init__(self, model: Any, host: Host) -> None:
        self._model, self._host = model, host
        self._parameters = inspect.signature(type(model).forward).parameters
        self.tokens: list[int] = []
        self._states: Any = None

    @property
    def argument(self) -> dict[str, Any]:
        """The states, under the name that this version's models give them."""
        if self._states is None:
            self._states = DynamicCache(config=self._model.config.get_text_config(decoder=True))
        for name in ("cache", "past_key_values"):
            if name in self._parameters:
                return {name: self._states}
        raise self._host.refusal(f"{type(self._model).__name__} takes no key-value cache")

    def rewind(self, wanted: list[int], block: int = 1) -> None:
        """Forgets everything but whole blocks at the start of `wanted`."""
        keep = min(len(self.tokens), len(wanted))
        if self.tokens[:keep] != wanted[:keep]:
            keep = next(at for at in range(keep) if self.tokens[at] != wanted[at])
        keep -= keep % block
        if keep == len(self.tokens):
            return
        if keep and all(self._can_crop(layer) for layer in self._states.layers):
            self._states.crop(keep - len(self.tokens))
            del self.tokens[keep:]
        else:
            self.tokens, self._states = [], None

    def read(self, tokens: list[int], rows: int, **inputs: Tensor) -> Tensor:
        """Runs a decoder-only model on more tokens, and returns the last `rows` of its logits."""
        last = {"logits_to_keep": rows} if "logits_to_keep" in self._parameters else {}
        ids = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=ids, use_cache=True, **self.argument, **last, **inputs)
        self.tokens += tokens
        logits: Tensor = output.logits[0, -rows:]
        return logits

    @contextmanager
    def cleared_on_error(self) -> Iterator[None]:
        """An interrupted pass leaves some layers longer than others."""
        try:
            yield
        except BaseException:
            self.tokens, self._states = [], None
            raise

    def _can_crop(self, layer: Any) -> bool:
        # A full window has dropped older states, and a recurrent layer never had them.
        if type(layer).__name__ == "DynamicSlidingWindowLayer":
            return bool(len(self.tokens) < layer.sliding_window)
        return type(layer).__name__ == "DynamicLayer"
