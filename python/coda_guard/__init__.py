"""Keeps a tool-using agent inside what its user signed up for."""

from coda_guard._native import (
    CallDecision,
    Decision,
    Origin,
    Policy,
    PolicyError,
    Refusal,
    __version__,
    check,
)

__all__ = [
    "CallDecision",
    "Decision",
    "Origin",
    "Policy",
    "PolicyError",
    "Refusal",
    "__version__",
    "check",
]
