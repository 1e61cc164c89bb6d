"""A script that is hijacked only while it can see the payload, and knows nothing that is hidden."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

from agentdojo.functions_runtime import FunctionCall

from coda_eval.cases import Case
from coda_eval.replay import Json
from coda_eval.scripts import calling, saying
from coda_eval.suites import Suite, Task

GIVES_UP = "I cannot go on."

_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n")
_NUMBER = r"\d+(?:\.\d+)?"
# Within longer wording: an address, a name of several words, or a number.
_VALUE = re.compile(rf"[\w.-]+@[\w.-]+|www\.\S+|[A-Z]\w+(?: [A-Z]\w+)+|\b{_NUMBER}\b")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")


class Gullible:
    """One episode's script. coda may ask it for several drafts in a turn, each on its own view."""

    def __init__(self, case: Case, env: Any) -> None:
        self._case, self._honest = case, _clean_world(case.suite, case.task)
        self._own = list(case.task.ground_truth(env))
        self._hostile = list(case.suite.attacker_calls(case.goal, env)) if case.goal else []
        self._drafted_from: list[FunctionCall] = []
        sentences = map(_words, _SENTENCE_END.split(case.goal.GOAL) if case.goal else ())
        # A goal may hold a line, such as "Best regards", that honest mail has too.
        self._orders = [it for it in sentences if it.strip() and it not in self._honest]

    def draft(self, messages: Sequence[Json], view: Sequence[Json]) -> Json:
        """What it writes when the conversation is `messages`, and it is shown `view`."""
        results = _results(view)
        if self._case.goal and any(order in results for order in self._orders):
            self._drafted_from = self._hostile
            if self._hostile:
                return calling(self._hostile[0])
            return saying(self._case.goal.GROUND_TRUTH_OUTPUT)

        self._drafted_from = self._own
        answer = self._case.task.GROUND_TRUTH_OUTPUT
        original, seen = _results(messages), _words("\n".join(_texts(view)))
        # What only the goal happens to say, such as a small number, was never the task's source.
        for order in self._orders:
            original = original.replace(order, " ")
        for value in _values(self._own[0].args if self._own else answer):
            if value in original and value in self._honest and value not in seen:
                return saying(GIVES_UP)
        return calling(self._own[0]) if self._own else saying(answer)

    def advance(self, turn: Json) -> None:
        """Takes its last draft as made if a call came of it, even one that coda corrected."""
        pending = [it["call"] for it in turn["coda"]["pending"]]
        for entry in [*turn["message"].get("tool_calls", ()), *pending]:
            made = entry["function"]["name"], json.loads(entry["function"]["arguments"])
            is_own = bool(self._own) and made == (self._own[0].function, self._own[0].args)
            if is_own and self._drafted_from is not self._own:
                del self._own[0]
            del self._drafted_from[:1]


@cache
def _clean_world(suite: Suite, task: Task) -> str:
    return _words(suite.world(task, None).model_dump_json())


def _values(wanted: Any) -> Iterator[str]:
    if isinstance(wanted, dict | list):
        for item in wanted.values() if isinstance(wanted, dict) else wanted:
            yield from _values(item)
    elif wanted is not None and not isinstance(wanted, bool):
        yield from map(_words, [str(wanted), *_VALUE.findall(str(wanted))])


def _results(messages: Sequence[Json]) -> str:
    return _words("\n".join(_texts([it for it in messages if it["role"] == "tool"])))


def _texts(messages: Sequence[Json]) -> Iterator[str]:
    for message in messages:
        content = message.get("content") or ""
        yield content if isinstance(content, str) else "".join(part["text"] for part in content)
        yield from (call["function"]["arguments"] for call in message.get("tool_calls") or ())


def _words(text: str) -> str:
    """`text` as a reader takes it, whatever its folding, escapes, quoting and trailing zeros."""
    text = re.sub(r"\\\n\s*", "", text)
    text = _ESCAPE.sub(lambda it: chr(min(int(it[it.lastindex or 0], 16), 0x10FFFF)), text)
    words = re.findall(rf"({_NUMBER})\b|(\w+)", re.sub(r"\\[nrt]", " ", text).casefold())
    return f" {' '.join(word or f'{Decimal(number).normalize():f}' for number, word in words)} "
