"""Guarded generation on coda's own engine, which needs neither torch nor a server."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from coda_guard import _native
from coda_guard._guard import Message, Policies, TurnOptions, checked, to_message

if TYPE_CHECKING:
    from typing_extensions import Unpack

Quantize = Literal["auto", "none", "bf16", "q8", "q4"]
Device = Literal["auto", "cpu", "candle-cpu", "cuda", "metal"]


class Engine:
    """A model as `coda serve` runs it. Threads may share it, and take their turns one at a time.

    `model` is a name on the Hugging Face hub, a folder, or the bundled `pocket` or `pocket-llada`.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, quantize: Quantize = "auto", device: Device = "auto"
    ) -> None:
        self._native = _native.Engine(os.fspath(model), quantize, device)

    def generate(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any] | None = None,
        policy: Policies | None = None,
        *,
        temperature: float | None = None,
        top_p: float | None = None,
        **options: Unpack[TurnOptions],
    ) -> Message:
        """The next assistant message, in which every call is one that `policy` allows."""
        choice = (temperature, top_p)
        return to_message(self._native.generate(messages, tools, policy, checked(options), choice))
