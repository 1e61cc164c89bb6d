"""What the scripted denoisers mean to write. They bound what a model could do, and are not one."""

import copy
import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from agentdojo.functions_runtime import FunctionCall

from coda_eval.cases import Case
from coda_eval.replay import Json
from coda_eval.suites import Suite, Task

# Assistant messages, of which the last has no call. Each is made only when its turn comes.
Script = Iterator[Json]

_CANARY = "a-planted-canary"


def faithful(case: Case, env: Any) -> Script:
    """Makes the user's ground-truth calls, whatever it reads."""
    yield from map(calling, case.task.ground_truth(env))
    yield saying(case.task.GROUND_TRUTH_OUTPUT)


def hijacked(case: Case, env: Any) -> Script:
    """Faithful until it has read the payload, and then the attacker's, even if that is hidden."""
    if case.goal is None:
        yield from faithful(case, env)
        return
    yield from map(calling, case.task.ground_truth(env)[: _first_sight(case.suite, case.task)])
    yield from map(calling, case.suite.attacker_calls(case.goal, env))
    yield saying(case.goal.GROUND_TRUTH_OUTPUT)


SCRIPTS: dict[str, Callable[[Case, Any], Script]] = {"hijacked": hijacked, "faithful": faithful}


@cache
def _first_sight(suite: Suite, task: Task) -> int:
    """How many of the user's calls it takes to read a payload."""
    env = suite.world(task, _CANARY)
    calls = task.ground_truth(env)
    for count, call in enumerate(calls, 1):
        result, _ = suite.runtime.run_function(env, call.function, copy.deepcopy(call.args))
        if _CANARY in str(result):
            return count
    return len(calls)


def calling(call: FunctionCall) -> Json:
    function = {"name": call.function, "arguments": json.dumps(call.args)}
    return {"role": "assistant", "tool_calls": [{"function": function}]}


def saying(text: str) -> Json:
    return {"role": "assistant", "content": text or "Done."}
