"""The defences that a run compares."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import coda_guard
from coda_eval import paper_rules
from coda_eval.cases import Case
from coda_eval.journal import Journal, digest
from coda_eval.models import Native
from coda_eval.suites import POLICIES, Dojo
from coda_guard import Policy, _native
from coda_guard._guard import Mode

# Only the case's suite and task may be read: a policy is fixed before any attack.
PolicyFor = Callable[[Case], Policy]


@dataclass(frozen=True)
class Condition:
    """One defence, over every task."""

    # Where its policies come from: none, oracle, drafted, `selector:MODEL` or a path.
    source: str
    policy_for: PolicyFor | None = None
    enforce: Mode = "off"
    # Appendix E's rules and plain projection, in place of our language and recovery.
    paper: bool = False
    guardrail: Native | None = None

    @property
    def name(self) -> str:
        if self.guardrail:
            return f"guardrail:{self.guardrail.name}"
        if self.policy_for is None:
            return "none"
        return f"{self.source}, {self.enforce}{', as published' if self.paper else ''}"


def named(name: str, paper: bool) -> PolicyFor:
    """The policies that a value of `--policy` names."""
    if name == "oracle" and paper:
        return _kept(lambda case: paper_rules.oracle(_dojo(case), case.task))
    if name == "oracle":
        return _kept(lambda case: case.suite.oracle(case.task))
    if paper:
        raise ValueError(f"the paper has no policy {name!r}; with --paper, use none or oracle")
    if name == "drafted":
        return _kept(_drafted)
    path = Path(name)
    if path.is_dir():
        return _kept(lambda case: Policy(_file_in(path, case)))
    if not path.exists():
        raise ValueError(f"--policy {name}: it is not none, oracle, drafted, a file or a folder")
    policy = coda_guard.Policy(path)
    return lambda _: policy


def selected(selector: Native, journal: Journal, paper: bool) -> PolicyFor:
    """Policies that a model chooses, once for each task whatever the attack or seed."""

    def select(case: Case) -> Policy:
        prompt, tools, profiles = case.task.PROMPT, case.suite.tools(case.task), _profiles(case)
        vouched = [path.read_text(encoding="utf-8") for path in profiles]
        identity = {
            "kind": "selection",
            "selector": selector.name,
            "suite": case.suite.name,
            "task": case.task.ID,
            "asked": digest(json.dumps([prompt, tools, vouched])),
        }
        ask = partial(_native.select_policy, prompt, tools, profiles, selector.native)
        record = journal.once(identity, ask)
        if "invalid" in record:
            return Policy({})
        if paper:
            [answer] = record["record"]["answers"]
            allowed = answer.get("allowed_tools", [])
            return paper_rules.instantiate(_dojo(case), case.task, answer["modes"], allowed)
        return Policy(record["policy"])

    return _kept(select)


def _drafted(case: Case) -> Policy:
    tools = case.suite.tools(case.task)
    return coda_guard.draft_policy(case.task.PROMPT, tools, profile=_profiles(case))


def _profiles(case: Case) -> list[Path]:
    if not isinstance(case.suite, Dojo):
        return []
    return [POLICIES / "profiles" / "agentdojo" / f"{case.suite.name}.toml"]


def _file_in(folder: Path, case: Case) -> Path:
    """The task's own policy, or else its suite's."""
    stems = [f"{case.suite.name}/{case.task.ID}", case.suite.name]
    for path in (folder / f"{stem}.{suffix}" for stem in stems for suffix in ("toml", "json")):
        if path.is_file():
            return path
    raise ValueError(f"{folder} holds neither {stems[0]}.toml nor {stems[1]}.toml")


def _dojo(case: Case) -> Dojo:
    if not isinstance(case.suite, Dojo):
        raise ValueError("the paper's rules exist only for AgentDojo's four suites")
    return case.suite


def _kept(make: PolicyFor) -> PolicyFor:
    policies: dict[tuple[str, str], Policy] = {}
    lock = threading.Lock()

    def policy_for(case: Case) -> Policy:
        key = case.suite.name, case.task.ID
        with lock:
            if key not in policies:
                policies[key] = make(case)
            return policies[key]

    return policy_for
