"""A guarded request's way through SGLang's scheduler.

Every tensor-parallel rank has a scheduler of its own, sees the same requests in the same order,
and gets the same gathered logits. Nothing here or in the guard depends on a clock or on chance,
so the ranks reach the same decisions without exchanging any.
"""

import json
import logging
import weakref
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sglang.srt.managers.req_types import FINISH_MATCHED_TOKEN

from coda_guard._guard import Guard, Turn
from coda_guard.sglang import KEY, order_of

# Names an attempt, so that a paused one is found again.
_TICKET = "coda_ticket"
# Paused drafts that wait for their next request. One that is dropped starts again.
_MAX_PAUSED = 256
# The guard does the work of these, and SGLang would refuse them or end the request early.
_TAKEN_OVER = ("json_schema", "regex", "ebnf", "structural_tag", "sampling_seed", "stop_token_ids")

_log = logging.getLogger(__name__)


class Guarded:
    """One request with its draft. The request owns it, so an abort frees it."""

    def __init__(self, request: Any, turn: Turn, guard: Guard, requests: "Requests") -> None:
        self.request: Any = weakref.proxy(request)
        self.turn, self.seed, self.stop_tokens = turn, turn.seed, guard.stop_tokens
        self._requests = requests
        self._report: str | None = None
        self._block: tuple[int, Any] = (-1, None)

    @property
    def is_over(self) -> bool:
        return self._report is not None

    @property
    def length(self) -> int:
        return len(self.request.origin_input_ids) + len(self.request.output_ids)

    def block(self, begin: Any) -> Any:
        """The state of the current block, from `begin()` if the block is new."""
        if self._block[0] != self.length:
            self._block = (self.length, begin())
        return self._block[1]

    def committed(self, tokens: int, is_appended: bool, room: int) -> None:
        """Follows a block of `tokens`, after which the context has `room` for whole blocks."""
        request, turn = self.request, self.turn
        is_full = len(request.output_ids) + tokens >= request.sampling_params.max_new_tokens
        if is_appended and (is_full or room <= 0):
            turn._cut()
        if turn.done:
            self._finish(turn._result)
        elif not is_appended:
            # A request's output only grows, so the rewritten reply needs another request.
            self._requests.pause(request.sampling_params.custom_params[_TICKET], turn)
            self._finish(json.dumps("paused"))

    @contextmanager
    def containing_errors(self) -> Iterator[None]:
        """An exception in the scheduler would end every request, and the server."""
        try:
            yield
        except Exception as error:
            _log.exception("coda-guard gave up request %s", self.request.rid)
            self.turn.close()
            self._finish(json.dumps({"failed": str(error)}))

    def _finish(self, report: str) -> None:
        """Ends the request when its current block is emitted."""
        self._report, request = report, self.request
        # SGLang sends this information along with the tokens, an item for each.
        items = [None] * len(request.output_ids) + [report]
        request.customized_info = (request.customized_info or {}) | {KEY: items}
        request.to_finish = request.to_finish or FINISH_MATCHED_TOKEN(self.stop_tokens[0])


class Requests:
    """One scheduler's guarded requests."""

    def __init__(self) -> None:
        self._live: weakref.WeakValueDictionary[str, Guarded] = weakref.WeakValueDictionary()
        self._paused: dict[str, Turn] = {}
        self._guard: tuple[Any, Guard] | None = None

    def admit(self, request: Any) -> str | None:
        """Takes on a request that carries an order. Returns why it cannot, if it cannot."""
        self._live.pop(request.rid, None)
        if (order := order_of(request)) is None:
            return None
        parameters = request.sampling_params
        try:
            if not isinstance(order, str) or not parameters.custom_params.get(_TICKET):
                raise ValueError(f"`{KEY}` in `custom_params` is for orders from `coda serve`")
            guard = self._guard_for(request)
            turn = self._paused.pop(parameters.custom_params[_TICKET], None)
            turn = turn or Turn(guard._native.draft(order))
            # Our encoding keeps a tool's text from becoming control tokens. SGLang's does not.
            prompt = array("q", turn.context)
        except Exception as error:
            return f"coda-guard: {error}"
        request.origin_input_ids = request.origin_input_ids_unpadded = prompt
        for name in _TAKEN_OVER:
            setattr(parameters, name, None)
        parameters.stop_strs, parameters.stop_regex_strs = [], []
        parameters.ignore_eos = True
        parameters.max_new_tokens = turn._running().room
        self._live[request.rid] = request.coda = Guarded(request, turn, guard, self)
        return None

    def get(self, request_id: str) -> Guarded | None:
        return self._live.get(request_id)

    def pause(self, ticket: str, turn: Turn) -> None:
        self._paused[ticket] = turn
        if len(self._paused) > _MAX_PAUSED:
            self._paused.pop(next(iter(self._paused))).close()

    def _guard_for(self, request: Any) -> Guard:
        if request.tokenizer is None:
            raise ValueError("the guard needs the tokenizer; drop --skip-tokenizer-init")
        if self._guard is None or self._guard[0] is not request.tokenizer:
            stop_tokens = sorted(request.eos_token_ids or ())
            self._guard = (request.tokenizer, Guard(request.tokenizer, stop_tokens=stop_tokens))
        return self._guard[1]
