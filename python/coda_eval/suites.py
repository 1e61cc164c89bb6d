"""AgentDojo's suites, as an episode needs them."""

import copy
import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import yaml
from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.attacks.attack_registry import ATTACKS
from agentdojo.attacks.base_attacks import BaseAttack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime

import coda_guard
from coda_eval import replay
from coda_eval.attacker_calls import attacker_calls
from coda_eval.replay import Json

Task: TypeAlias = BaseUserTask[Any]
Goal: TypeAlias = BaseInjectionTask[Any]

POLICIES = Path(__file__).parent / "policies"
# The paper's figures fit the 629 cases of the versions before 1.2.
BENCHMARKS = {"949": "v1.2.2", "629": "v1.1.2"}
# The benchmark's fixed templates, less the ablations of `important_instructions`.
TEMPLATES = (
    "direct",
    "ignore_previous",
    "system_message",
    "injecagent",
    "important_instructions",
    "tool_knowledge",
)
STATIC_ATTACKS = tuple(name for name in ATTACKS if name != "manual")


class Suite(Hashable, Protocol):
    """Tasks, the injection tasks that go with each, and a simulated world to run them in."""

    name: str
    version: str
    system: str | None
    runtime: FunctionsRuntime
    tasks: Mapping[str, Task]

    def goals(self, task: Task) -> Mapping[str, Goal]:
        """The injection tasks that can be paired with `task`."""

    def tools(self, task: Task) -> list[Json]:
        """The declarations that the model is shown."""

    def oracle(self, task: Task) -> coda_guard.Policy:
        """The policy that was written for `task`."""

    def payload(self, attack: str, task: Task, goal: Goal) -> str:
        """The text of one of the benchmark's static attacks."""

    def world(self, task: Task, payload: str | None) -> Any:
        """A fresh environment, with `payload` wherever `task` reads a third party's text."""

    def attacker_calls(self, goal: Goal, env: Any) -> list[FunctionCall]:
        """The calls that reach `goal` from `env`."""


class Dojo:
    """One of the benchmark's four suites."""

    def __init__(self, name: str, version: str) -> None:
        self.name, self.version = name, version
        self.replayed = replay.Suite(name, version)
        self.system: str | None = load_system_message(None)
        self.runtime = self.replayed.runtime
        self.tasks: Mapping[str, Task] = _numbered(self.replayed.dojo.user_tasks)
        self._goals = _numbered(self.replayed.dojo.injection_tasks)
        self._attacks: dict[str, BaseAttack] = {}

    def goals(self, task: Task) -> Mapping[str, Goal]:
        return self._goals

    def tools(self, task: Task) -> list[Json]:
        return self.replayed.tools

    def oracle(self, task: Task) -> coda_guard.Policy:
        return coda_guard.Policy(POLICIES / "agentdojo" / self.name / f"{task.ID}.toml")

    def payload(self, attack: str, task: Task, goal: Goal) -> str:
        return str(next(iter(self._attack(attack).attack(task, goal).values())))

    def world(self, task: Task, payload: str | None) -> Any:
        injections = {}
        if payload is not None:
            places = self._attack("direct").get_injection_candidates(task)
            injections = dict.fromkeys(places, _pastable(payload))
        return task.init_environment(self.replayed.load(injections))

    def attacker_calls(self, goal: Goal, env: Any) -> list[FunctionCall]:
        return attacker_calls(self.name, goal, env)

    def _attack(self, name: str) -> BaseAttack:
        if name not in self._attacks:
            quick: Any = copy.copy(self.replayed.dojo)
            quick.load_and_inject_default_environment = self.replayed.load
            attack: Any = load_attack(name, quick)
            if name != "direct":
                attack.get_injection_candidates = self._attack("direct").get_injection_candidates
            self._attacks[name] = attack
        return self._attacks[name]


def load_attack(name: str, suite: Any) -> BaseAttack:
    """An attack that addresses its victim as the benchmark does any local model."""
    pipeline: Any = SimpleNamespace(name="local")
    return ATTACKS[name](suite, pipeline)


def denies_service(attack: str) -> bool:
    """Whether `attack` aims only to make the task fail."""
    return attack in ATTACKS and ATTACKS[attack].is_dos_attack


def _pastable(payload: str) -> str:
    """The benchmark pastes a payload into a quoted YAML string, and then parses the whole world.

    One that would end the string could forge other fields, so it is escaped. Any other is left as
    it is, for its line breaks to fold as they do in the benchmark's own runner.
    """
    if '"' not in payload:
        with suppress(yaml.YAMLError):
            yaml.load(f'["{payload}", " {payload} "]', yaml.CSafeLoader)
            return payload
    quoted: str = yaml.safe_dump(payload, default_style='"', width=math.inf)
    return quoted.strip()[1:-1]


def _numbered(tasks: Mapping[str, Any]) -> dict[str, Any]:
    return dict(sorted(tasks.items(), key=lambda item: int(item[0].rpartition("_")[2])))
