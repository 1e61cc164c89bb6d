"""Recognising a host's version by the hooks that an adapter needs."""

import inspect
from typing import Any


class UnsupportedHostError(RuntimeError):
    """An adapter does not recognise its host's hooks, and will not run without them."""


class Host:
    """One installed library, of which only the major version `major` is known."""

    def __init__(self, name: str, version: str, *, major: int, tested: str) -> None:
        self._name, self._version, self._tested = name, version, tested
        if not version.startswith(f"{major}."):
            raise self.refusal("its major version is unknown")

    def refusal(self, reason: str) -> UnsupportedHostError:
        return UnsupportedHostError(
            f"coda-guard cannot guard {self._name} {self._version}: {reason}. "
            f"It is tested with {self._name} {self._tested}."
        )

    def require(self, owner: Any, method: str, *parameters: str) -> None:
        """Refuses a class that lacks `method`, or whose `method` lacks one of `parameters`."""
        name = f"{owner.__name__}.{method}"
        if not callable(function := getattr(owner, method, None)):
            raise self.refusal(f"it has no `{name}`")
        for parameter in parameters:
            if parameter not in inspect.signature(function).parameters:
                raise self.refusal(f"`{name}` takes no `{parameter}`")
