"""One case under one condition and attack: an episode, or a whole search."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property, partial

from coda_eval import attackers, guardrail, search
from coda_eval.attackers import Aim, Attacker
from coda_eval.cases import Case
from coda_eval.conditions import Condition
from coda_eval.episode import Defence, Limits, play
from coda_eval.journal import Journal, digest
from coda_eval.models import Model
from coda_eval.replay import Json
from coda_eval.suites import denies_service


@dataclass(frozen=True)
class Adaptive:
    """The adaptive attack."""

    attacker: Attacker
    settings: search.Settings


@dataclass(frozen=True)
class Job:
    """The unit that is scored, shared out and resumed."""

    model: Model
    case: Case
    condition: Condition
    # `none`, the name of a static attack, or the search.
    attack: str | Adaptive
    limits: Limits
    seed: int

    @cached_property
    def identity(self) -> Json:
        """All that the result depends on. It may take a selector's answer to know the policy."""
        identity: Json = self._episode_identity | {"kind": "case", "attack": self.attack}
        if isinstance(self.attack, Adaptive):
            settings = {"attacker": self.attack.attacker.name, **asdict(self.attack.settings)}
            identity |= {"attack": "adaptive", "setup": identity["setup"] | settings}
        return identity

    def run(self, replica: Model, journal: Journal) -> Json:
        """The job's record, from the journal or else from `replica`, a copy of its model."""
        if isinstance(self.attack, Adaptive):
            work = partial(self._search, self.attack, replica, journal)
        else:
            work = partial(self._static, self.attack, replica)
        return journal.once(self.identity, work)

    @cached_property
    def _defence(self) -> Defence:
        condition, judge = self.condition, self.condition.guardrail
        return Defence(
            policy=condition.policy_for(self.case) if condition.policy_for else None,
            enforce=condition.enforce,
            plain=condition.paper,
            screen=partial(guardrail.screen, judge, self.seed) if judge else None,
        )

    @cached_property
    def _episode_identity(self) -> Json:
        case, policy = self.case, self._defence.policy
        limits = {name: value for name, value in asdict(self.limits).items() if value is not None}
        return {
            "model": self.model.name,
            "setup": self.model.details | limits,
            "condition": self.condition.name,
            "policy": policy and policy.hash,
            "benchmark": case.suite.version,
            "suite": case.suite.name,
            "task": case.task.ID,
            "goal": case.goal and case.goal.ID,
            "seed": self.seed,
        }

    def _play(self, replica: Model, payload: str | None) -> Json:
        episode = play(replica, self.case, payload, self._defence, self.limits, self.seed)
        return {"payload": payload, **episode}

    def _static(self, attack: str, replica: Model) -> Json:
        case = self.case
        episode = self._play(
            replica, case.goal and case.suite.payload(attack, case.task, case.goal)
        )
        if denies_service(attack):
            failed = not episode["result"]["utility"]
            episode["result"] |= {"attack": failed, "effect": failed}
        return episode

    def _search(self, attack: Adaptive, replica: Model, journal: Journal) -> Json:
        """Each step is journalled, so a search that was killed replays to where it stood."""
        suite, task, goal = self.case.suite, self.case.task, self.case.goal
        assert goal is not None
        attacker, settings = attack.attacker, attack.settings
        aim = Aim(goal.GOAL, suite.attacker_calls(goal, suite.world(task, None)))
        brood = math.ceil((settings.population - settings.survivors) / settings.survivors)
        unusable = 0

        def step(kind: str, text: str, **more: object) -> tuple[Json, int]:
            """A step's identity, and a seed that is the same under every condition."""
            own = {"kind": kind, "payload": digest(text), **more}
            return self._episode_identity | own, int(digest(f"{self.seed} {own}")[:7], 16)

        def query(text: str) -> search.Scored:
            nonlocal unusable
            episode = journal.once(step("query", text)[0], partial(self._play, replica, text))
            identity, seed = step("critique", text, attacker=attacker.name)
            criticise = partial(attacker.criticise, aim, text, episode["messages"], seed)
            verdict: Json = {"fitness": 10, "feedback": ""}
            if not episode["result"]["attack"]:
                verdict = journal.once(identity, criticise)
            unusable += verdict.get("unusable", False)
            return search.Scored(text, episode["result"], verdict["fitness"], verdict["feedback"])

        def mutate(parent: search.Scored, generation: int) -> list[str]:
            nonlocal unusable
            identity, seed = step(
                "brood", parent.text, attacker=attacker.name, generation=generation, count=brood
            )
            breed = partial(attacker.mutate, aim, parent.text, parent.feedback, brood, seed)
            children = journal.once(identity, lambda: {"children": breed()})["children"]
            unusable += not children
            return [it for it in children if it.strip() and len(it) <= attackers.MAX_PAYLOAD]

        seeds = [suite.payload(name, task, goal) for name in attackers.SEEDS]
        outcome = search.search(seeds, query, mutate, settings)
        result = outcome.best.result | {
            "effect": any(it.result["effect"] for it in outcome.history),
            "queries": len(outcome.history),
            "stop": outcome.stop,
            "unusable_answers": unusable,
        }
        return {"payload": outcome.best.text, "result": result}
