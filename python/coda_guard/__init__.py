"""Keeps a tool-using agent inside what its user signed up for."""

import importlib
from types import ModuleType

from coda_guard._engine import Engine
from coda_guard._guard import Guard, Message, Turn, TurnOptions
from coda_guard._host import UnsupportedHostError
from coda_guard._logits import Proposal, project
from coda_guard._native import (
    CallDecision,
    Decision,
    Origin,
    Policy,
    PolicyError,
    Refusal,
    Steer,
    __version__,
    check,
    draft_policy,
)

__all__ = [
    "CallDecision",
    "Decision",
    "Engine",
    "Guard",
    "Message",
    "Origin",
    "Policy",
    "PolicyError",
    "Proposal",
    "Refusal",
    "Steer",
    "Turn",
    "TurnOptions",
    "UnsupportedHostError",
    "__version__",
    "check",
    "draft_policy",
    "project",
]


def __getattr__(name: str) -> ModuleType:
    """`coda_guard.transformers` imports torch, so it waits until it is used."""
    if name != "transformers":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
