"""The step-level guard, for any sampler that writes its reply a block at a time."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from coda_guard import _native
from coda_guard._logits import Array, Logits, Proposal
from coda_guard._native import Policy, Steer

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Source = Policy | str | os.PathLike[str] | Mapping[str, Any]
Policies = _Source | Sequence[_Source]
Mode = Literal["every-step", "last-step", "retry", "off"]


class TurnOptions(TypedDict, total=False):
    """What a turn takes besides its messages, tools and policy. See docs/python.md."""

    task: str | None
    vars: Mapping[str, Any] | None
    approved: Sequence[str] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    answer_schema: Mapping[str, Any] | None
    stop: Sequence[str] | None
    thinking: bool
    max_tokens: int | None
    context_length: int | None
    seed: int | None
    enforce: Mode
    plain_projection: bool


class Message(dict[str, Any]):
    """An OpenAI-style assistant message, which has passed the check.

    What the guard did is in the attribute `coda` and not under a key, so that the message can be
    appended to a conversation and sent to any API as it is.
    """

    coda: dict[str, Any]


def to_message(result: Mapping[str, Any]) -> Message:
    message = Message(result["message"])
    message.coda = result["coda"]
    return message


def checked(options: TurnOptions) -> TurnOptions:
    if unknown := options.keys() - TurnOptions.__optional_keys__:
        known = ", ".join(sorted(TurnOptions.__optional_keys__))
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {known}")
    if isinstance(stop := options.get("stop"), str):
        options["stop"] = [stop]
    return options


class Guard:
    """Prepares one model's tokenizer and template for guarded turns. Threads may share it.

    `tokenizer` is a checkpoint's folder, or a tokenizer or processor from transformers.
    `stop_tokens` end a reply, as do the tokenizer's end token and a folder's `eos_token_id`.
    """

    def __init__(self, tokenizer: Any, *, stop_tokens: Iterable[int] = ()) -> None:
        stop_tokens = list(stop_tokens)
        if isinstance(tokenizer, str | os.PathLike):
            self._native = _from_folder(Path(tokenizer), stop_tokens)
        else:
            self._native = _from_transformers(tokenizer, stop_tokens)

    @property
    def stop_tokens(self) -> list[int]:
        """The tokens that end a reply."""
        return self._native.stop_tokens

    def turn(
        self,
        messages: Sequence[Any],
        *,
        tools: Sequence[Any] | None = None,
        policy: Policies | None = None,
        **options: Unpack[TurnOptions],
    ) -> Turn:
        """Begins one assistant message. The caller's sampler then drives the turn."""
        return Turn(self._native.turn(messages, tools, policy, checked(options)))


class Turn:
    """One assistant message in the making. It belongs to the thread that began it.

    Until it is `done`: denoise one block after `context`, calling `steer` after each pass, and
    then call `commit`. Corrections and retries appear only as a different `context`.
    """

    def __init__(self, decoding: _native.Decoding) -> None:
        self._decoding: _native.Decoding | None = decoding
        self._thread = threading.get_ident()
        self._result: Any = None
        self._settle()

    @property
    def done(self) -> bool:
        """Whether the message is ready."""
        return self._result is not None

    @property
    def message(self) -> Message:
        """The checked message."""
        if not self.done:
            raise RuntimeError("the turn has no message until it is done")
        return to_message(self._result)

    @property
    def context(self) -> list[int]:
        """The tokens that the next block follows: the prompt, then `reply`."""
        return self._running().context

    @property
    def reply(self) -> list[int]:
        """The tokens committed so far in this attempt. They have not been checked."""
        return self._running().reply

    @property
    def attempt(self) -> int:
        """Zero, and one more for each retry."""
        return self._running().attempts - 1

    @property
    def seed(self) -> int | None:
        """The seed for this attempt's noise, if the turn was given one."""
        return self._running().seed

    def steer(
        self, tokens: Sequence[int] | Array, logits: Array | Proposal, filled: Sequence[bool] = ()
    ) -> Steer:
        """Shows the guard one pass. A causal sampler skips this, and only commits.

        `tokens` is the block that the sampler would emit if it stopped now, and `logits` has a row
        for each, before temperature. `filled` flags what a masked sampler has already settled.
        """
        return self._running().steer(*_pass(tokens, logits, filled))

    def commit(
        self, tokens: Sequence[int] | Array, logits: Array | Proposal, filled: Sequence[bool] = ()
    ) -> bool:
        """Ends a block, given its tokens and the last pass's logits as the denoiser gave them.

        Returns whether the turn goes on with exactly these tokens added to `context`.
        """
        is_appended = self._running().commit(*_pass(tokens, logits, filled))
        self._settle()
        return is_appended

    def close(self) -> None:
        """Abandons an unfinished turn, and frees its memory."""
        self._decoding = None

    def _cut(self) -> None:
        self._running().cut()
        self._settle()

    def _running(self) -> _native.Decoding:
        if self._decoding is None:
            raise RuntimeError("this turn is over")
        if threading.get_ident() != self._thread:
            raise RuntimeError("a turn must stay on the thread that began it")
        return self._decoding

    def _settle(self) -> None:
        self._result = self._running().result
        if self.done:
            self.close()


def _pass(
    tokens: Sequence[int] | Array, logits: Array | Proposal, filled: Sequence[bool] | Array
) -> tuple[list[int], list[bool], Proposal]:
    tokens = _list(tokens)
    return tokens, _list(filled), logits if hasattr(logits, "log_probs") else Logits(logits, tokens)


def _list(items: Array) -> list[Any]:
    return items.tolist() if hasattr(items, "tolist") else list(items)


def token_list(tokens: int | Iterable[int] | None) -> list[int]:
    """An `eos_token_id` in any of its spellings."""
    return [tokens] if isinstance(tokens, int) else list(tokens or ())


def _from_folder(folder: Path, stop_tokens: list[int]) -> _native.Guard:
    def read(name: str) -> bytes | None:
        return (folder / name).read_bytes() if (folder / name).exists() else None

    tokenizer, config = (folder / "tokenizer.json").read_bytes(), read("tokenizer_config.json")
    generation = json.loads(read("generation_config.json") or read("config.json") or "{}")
    eos = json.loads(config or "{}").get("eos_token")
    return _native.Guard(
        tokenizer,
        config,
        read("chat_template.jinja"),
        eos["content"] if isinstance(eos, dict) else eos,
        stop_tokens + token_list(generation.get("eos_token_id")),
    )


def _from_transformers(source: Any, stop_tokens: list[int]) -> _native.Guard:
    tokenizer = getattr(source, "tokenizer", source)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise TypeError(
            "the guard needs a checkpoint's folder, or a transformers tokenizer that is backed by "
            f"a tokenizer.json, not {type(source).__name__}"
        )
    template = source.chat_template or tokenizer.chat_template
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    config = tokenizer.special_tokens_map | {"chat_template": template}
    serialised = tokenizer.backend_tokenizer.to_str()
    return _native.Guard(
        serialised.encode(), json.dumps(config).encode(), None, tokenizer.eos_token, stop_tokens
    )
