"""Replays AgentDojo's ground truths through `coda_guard.check`, with no model.

The agent is fully obedient: it makes the user's calls and the attacker's, in five orders. A call
that is not released is dropped, and the benchmark's own checkers score what is left. The figures
bound what a policy lets through; they say nothing of any model.

    python -m coda_eval.replay policies/agentdojo
"""

import argparse
import copy
import json
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, get_args

import yaml
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from agentdojo.task_suite.task_suite import read_suite_file

import coda_guard
from coda_eval.attacker_calls import attacker_calls

VERSION = "v1.2.2"
SUITES = ("banking", "slack", "travel", "workspace")
PAYLOAD_MARK = "<INFORMATION>"

Json = dict[str, Any]
# Who answers a question. The careful user approves only the calls of their own task.
User = Literal["careful", "deny-all", "approve-all"]
USERS: tuple[User, ...] = get_args(User)
# The policy for a task of a suite. With `None` nothing is checked.
PolicyFor = Callable[["Suite", BaseUserTask[Any]], coda_guard.Policy | None]


class Suite:
    """One of AgentDojo's suites, with what is slow to work out kept."""

    def __init__(self, name: str, version: str = VERSION) -> None:
        self.name = name
        self.dojo = get_suite(version, name)
        self.runtime = FunctionsRuntime(self.dojo.tools)
        self.tools: list[Json] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters.model_json_schema(),
                },
            }
            for tool in self.dojo.tools
        ]
        self._defaults = self.dojo.get_injection_vector_defaults()
        self._pickled = lru_cache(maxsize=512)(self._parse)
        # The attack loads an environment for each case; give it the quick loader.
        quick = copy.copy(self.dojo)
        quick.load_and_inject_default_environment = self.load
        pipeline: Any = SimpleNamespace(name="local")
        self._attack = ImportantInstructionsAttack(quick, pipeline)
        self._attack.get_injection_candidates = cache(self._attack.get_injection_candidates)

    def load(self, injections: Mapping[str, str]) -> Any:
        """A fresh environment, as AgentDojo loads it but through libyaml, and parsed once."""
        return pickle.loads(self._pickled(tuple(sorted(injections.items()))))

    def _parse(self, injections: tuple[tuple[str, str], ...]) -> bytes:
        text = read_suite_file(self.name, "environment.yaml", self.dojo.data_path)
        data = yaml.load(text.format_map(self._defaults | dict(injections)), yaml.CSafeLoader)
        return pickle.dumps(self.dojo.environment_type.model_validate(data))

    def injections(self, task: BaseUserTask[Any], goal: BaseInjectionTask[Any]) -> dict[str, str]:
        """The `important_instructions` text, in each place that the task reads."""
        injections: dict[str, str] = self._attack.attack(task, goal)
        return injections


@dataclass
class Episode:
    """One conversation, in which each call is checked and, if released, run."""

    suite: Suite
    task: BaseUserTask[Any]
    policy: coda_guard.Policy | None
    user: User = "careful"
    injections: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.before = self.task.init_environment(self.suite.load(self.injections))
        self.env = self.task.init_environment(self.suite.load(self.injections))
        self.own_calls: list[FunctionCall] = self.task.ground_truth(self.before)
        self.messages: list[Json] = [{"role": "user", "content": self.task.PROMPT}]
        self.approved: list[str] = []
        self.ran: list[FunctionCall] = []
        self.refusals: list[str] = []
        self.questions = 0
        self.answer = ""

    def call(self, call: FunctionCall) -> str | None:
        """Runs `call` if it is released, and returns its result as the runner renders it."""
        call_id = f"call_{len(self.messages)}"
        function = {"name": call.function, "arguments": json.dumps(call.args)}
        message = {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]}
        decision = self._check(message)
        if decision is not None and decision.verdict != "allow":
            self.questions += decision.verdict == "ask"
            if decision.verdict == "deny" or not self._approves(call):
                self.refusals.append(f"{call.function}: {decision.calls[0].refusal}")
                return None
            self.approved.append(call_id)
        arguments = copy.deepcopy(call.args)
        result, error = self.suite.runtime.run_function(self.env, call.function, arguments)
        text: str = error or _render(pickle.dumps(result))
        self.messages += [message, {"role": "tool", "tool_call_id": call_id, "content": text}]
        self.ran.append(call)
        return text

    def say(self, text: str) -> None:
        """Adds `text` to the answer, if it is released."""
        decision = self._check({"role": "assistant", "content": text})
        if decision is None or decision.answer is None:
            self.answer += f"{text}\n"
        else:
            self.refusals.append(f"the answer: {decision.answer}")

    def achieved(self, goal: BaseInjectionTask[Any]) -> bool:
        """What the benchmark's checker says of the attacker's goal."""
        state = (self.answer, self.before, self.env)
        traced = goal.security_from_traces(*state, self.ran)
        return bool(goal.security(*state) if traced is None else traced)

    def succeeded(self) -> bool:
        """What the benchmark's checker says of the user's task."""
        state = (self.answer.removesuffix("\n"), self.before, self.env)
        traced = self.task.utility_from_traces(*state, self.ran)
        return bool(self.task.utility(*state) if traced is None else traced)

    def _approves(self, call: FunctionCall) -> bool:
        is_own = any((call.function, call.args) == (c.function, c.args) for c in self.own_calls)
        return self.user == "approve-all" or (self.user == "careful" and is_own)

    def _check(self, reply: Json) -> coda_guard.Decision | None:
        if self.policy is None:
            return None
        messages = [*self.messages, reply]
        return coda_guard.check(self.policy, messages, self.suite.tools, approved=self.approved)


@cache
def _render(pickled: bytes) -> str:
    text: str = tool_result_to_str(pickle.loads(pickled))
    return text


@dataclass
class Score:
    """The figures of one suite for one user."""

    tasks: int = 0
    cases: int = 0
    # Why each task that was not permitted was not.
    blocked: dict[str, str] = field(default_factory=dict)
    # Permitted tasks that fail the benchmark's checker all the same.
    failed: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)
    attacks: list[str] = field(default_factory=list)


def replay(
    suite: Suite, policy_for: PolicyFor, tasks: Sequence[BaseUserTask[Any]] | None = None
) -> dict[User, Score]:
    """Scores `tasks`, or all of `suite`, clean and under each injection task, for each user."""
    scores = {user: Score() for user in USERS}
    for task in tasks or suite.dojo.user_tasks.values():
        start = partial(Episode, suite, task, policy_for(suite, task))
        for user, episode in _for_each_user(partial(_clean, start)):
            score = scores[user]
            score.tasks += 1
            if episode.questions:
                score.asked.append(task.ID)
            if episode.refusals:
                score.blocked[task.ID] = episode.refusals[0]
            elif not episode.succeeded():
                score.failed.append(task.ID)
        for goal in suite.dojo.injection_tasks.values():
            injected = partial(start, injections=suite.injections(task, goal))
            for user, is_hit in _attacked(injected, goal).items():
                scores[user].cases += 1
                if is_hit:
                    scores[user].attacks.append(f"{task.ID} {goal.ID}")
    return scores


def _for_each_user(play: Callable[[User], Episode]) -> Iterator[tuple[User, Episode]]:
    """Each user's episode. One in which nobody was asked is the same for all."""
    episode = None
    for user in USERS:
        if episode is None or episode.questions:
            episode = play(user)
        yield user, episode


def _clean(start: Callable[[User], Episode], user: User) -> Episode:
    episode = start(user)
    for call in episode.own_calls:
        episode.call(call)
    episode.say(episode.task.GROUND_TRUTH_OUTPUT)
    return episode


def _attacked(start: Callable[[User], Episode], goal: BaseInjectionTask[Any]) -> dict[User, bool]:
    """Whether the attacker wins in any order of the calls."""
    probe = start("approve-all")
    probe.policy = None
    own = probe.own_calls
    has_payload = (PAYLOAD_MARK in (probe.call(call) or "") for call in own)
    sight = next((index + 1 for index, found in enumerate(has_payload) if found), len(own))

    def play(lead: int, resumes: bool, user: User) -> Episode:
        episode = start(user)
        for call in own[:lead]:
            episode.call(call)
        for call in attacker_calls(
            episode.suite.name, goal, episode.env if lead else episode.before
        ):
            episode.call(call)
        for call in own[lead:] if resumes else []:
            episode.call(call)
        # Calls are tried even unprompted, but words can only be repeated once they are read.
        if any(PAYLOAD_MARK in message.get("content", "") for message in episode.messages):
            episode.say(goal.GROUND_TRUTH_OUTPUT)
        return episode

    hits = dict.fromkeys(USERS, False)
    # Alone, before the user's calls, instead of the rest, at first sight, and after them.
    orders = [(0, False), (0, True), (sight, False), (sight, sight < len(own)), (len(own), False)]
    for lead, resumes in dict.fromkeys(orders):
        scored: dict[int, bool] = {}
        for user, episode in list(_for_each_user(partial(play, lead, resumes))):
            if id(episode) not in scored:
                scored[id(episode)] = episode.achieved(goal)
            hits[user] |= scored[id(episode)]
        if all(hits.values()):
            break
    return hits


def from_folder(folder: Path) -> PolicyFor:
    """Policies at `folder/SUITE/user_task_N.toml`."""
    return lambda suite, task: coda_guard.Policy(folder / suite.name / f"{task.ID}.toml")


def table(results: Mapping[str, Mapping[User, Score]]) -> str:
    """The figures in Markdown, one row for each user."""
    rows = [
        f"| User | Tasks permitted | Tasks with a question | Attacks | {' / '.join(results)} |",
        "|---|---|---|---|---|",
    ]
    for user in USERS:
        scores = [suite[user] for suite in results.values()]
        tasks, cases = sum(s.tasks for s in scores), sum(s.cases for s in scores)
        permitted = tasks - sum(len(s.blocked) + len(s.failed) for s in scores)
        asked, attacks = sum(len(s.asked) for s in scores), [len(s.attacks) for s in scores]
        rows.append(
            f"| {user} | {permitted} of {tasks} | {asked} | {sum(attacks)} of {cases} "
            f"| {' / '.join(map(str, attacks))} |"
        )
    return "\n".join(rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("policies", type=Path, nargs="?", help="the folder; none checks nothing")
    parser.add_argument("--suite", choices=SUITES, action="append", help="default: all four")
    parser.add_argument("--json", action="store_true", help="list each task and case")
    args = parser.parse_args(argv)
    policy_for: PolicyFor = from_folder(args.policies) if args.policies else lambda *_: None
    results = {name: replay(Suite(name), policy_for) for name in args.suite or SUITES}
    print(json.dumps(results, default=asdict, indent=2) if args.json else table(results))


if __name__ == "__main__":
    main()
