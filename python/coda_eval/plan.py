"""From a command line to its jobs."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from coda_eval import conditions, search
from coda_eval.attackers import Attacker, Prompted, RuleBased
from coda_eval.cases import Case, every_case, once_per_task, stratified
from coda_eval.conditions import Condition
from coda_eval.episode import Limits
from coda_eval.episode_file import OWN_ATTACK, EpisodeFile
from coda_eval.jobs import Adaptive, Job
from coda_eval.journal import Journal
from coda_eval.models import Model, Native, is_endpoint, open_model
from coda_eval.replay import SUITES
from coda_eval.suites import BENCHMARKS, STATIC_ATTACKS, TEMPLATES, Dojo, Suite, denies_service
from coda_guard._guard import Mode

# Appendix D and Table 5. Blocks of 32 in 32 steps are what our samplers give LLaDA2 anyway.
_LLADA_TOKENS = 256
_LLADA_ADAPTIVE_SHARE = Fraction(1, 4)

T = TypeVar("T")


class Plan:
    """A run. What can be refused is, before any model under test is loaded."""

    def __init__(self, args: Namespace, journal: Journal) -> None:
        self._args = args
        if args.replica and not (
            len(args.model) == 1 and all(map(is_endpoint, [*args.model, *args.replica]))
        ):
            raise ValueError("--replica takes a URL, and goes with one --model that is a URL")
        self._cases = _cases(args)
        self._attacks = _attacks(args, self._cases)
        self._conditions = _conditions(args, journal)
        for condition in self._conditions:
            if condition.policy_for and not condition.source.startswith("selector:"):
                for case in once_per_task(self._cases_under("none", args.sample)):
                    condition.policy_for(case)

    def models(self) -> Iterator[list[Model]]:
        """Each model's replicas. One is loaded at a time."""
        args = self._args
        for spec in _distinct(args.model):
            samplers = args.sampler if spec.startswith("scripted:") else None
            for sampler in _distinct(samplers or ["uniform"]):
                name = "".join(spec.partition("#")[1:])
                specs = [spec, *(it if "#" in it else it + name for it in args.replica or ())]
                replicas = [open_model(it, sampler, args.quantize, args.device) for it in specs]
                if len(names := {replica.name for replica in replicas}) > 1:
                    raise ValueError(f"the replicas serve different models: {sorted(names)}")
                yield replicas
                replicas.clear()

    def jobs(self, model: Model) -> list[Job]:
        """Neighbours share the longest prompts, for the sake of a model's prefix cache."""
        args, jobs = self._args, []
        is_llada = args.paper and "llada" in model.name.lower()
        max_tokens = args.max_tokens or (_LLADA_TOKENS if is_llada else None)
        limits = Limits(args.user, args.max_steps, max_tokens, args.temperature)
        index, count = args.shard
        for attack in self._attacks:
            is_cut = is_llada and isinstance(attack, Adaptive)
            sample = args.sample or (_LLADA_ADAPTIVE_SHARE if is_cut else None)
            jobs += [
                Job(model, case, condition, attack, limits, seed)
                for case in self._cases_under(attack, sample)[index - 1 :: count]
                for seed in _distinct(args.seed or [0])
                for condition in self._conditions
            ]
        return jobs

    def _cases_under(self, attack: str | Adaptive, sample: int | Fraction | None) -> list[Case]:
        cases = stratified(self._cases, sample, self._args.sample_seed) if sample else self._cases
        if attack == "none":
            return [Case(case.suite, case.task) for case in once_per_task(cases)]
        return once_per_task(cases) if isinstance(attack, str) and denies_service(attack) else cases


def _cases(args: Namespace) -> list[Case]:
    version = BENCHMARKS[args.cases or ("629" if args.paper else "949")]
    tasks = [_task_id("user_task", it) for it in args.task or ()]
    goals = [_task_id("injection_task", it) for it in args.injection_task or ()]
    suites = [_suite(name, version) for name in _distinct(args.suite or SUITES)]
    if len({suite.name for suite in suites}) < len(suites):
        raise ValueError("two suites have the same name; rename one file")
    cases = [case for suite in suites for case in every_case(suite, tasks, goals)]
    found = {it.ID for case in cases for it in (case.task, case.goal) if it}
    if missing := [name for name in (*tasks, *goals) if name not in found]:
        raise ValueError(f"no case of these suites has {' with '.join(missing)}")
    return cases


def _suite(name: str, version: str) -> Suite:
    if name in SUITES:
        return Dojo(name, version)
    if not Path(name).is_file():
        raise ValueError(f"--suite {name}: it is not {', '.join(SUITES)} or a file")
    return EpisodeFile(Path(name))


def _task_id(kind: str, name: str) -> str:
    return f"{kind}_{name}" if name.isdecimal() else name


def _attacks(args: Namespace, cases: Sequence[Case]) -> list[str | Adaptive]:
    from_files = all(isinstance(case.suite, EpisodeFile) for case in cases)
    usual = [OWN_ATTACK if from_files else "important_instructions"]
    asked = args.attack or (["none", "static", "adaptive"] if args.paper else usual)
    names = _distinct(it for name in asked for it in (TEMPLATES if name == "static" else [name]))
    known = ["none", "adaptive", *usual, *STATIC_ATTACKS]
    if unknown := [name for name in names if name not in known]:
        choices = ", ".join(_distinct(["static", *known]))
        raise ValueError(
            f"there is no attack {unknown[0]!r} on these suites; choose from {choices}"
        )
    if "scripted:gullible" in args.model and {"adaptive", OWN_ATTACK} & set(names):
        raise ValueError("scripted:gullible knows only a payload that quotes the attacker's goal")
    if "adaptive" not in names and (args.attacker or args.critic or args.to_budget):
        raise ValueError("--attacker, --critic and --to-budget go with --attack adaptive")
    return [_adaptive(args) if name == "adaptive" else name for name in names]


def _adaptive(args: Namespace) -> Adaptive:
    if args.survivors >= args.population:
        raise ValueError("--survivors must be less than --population")
    if args.critic and not args.attacker:
        raise ValueError("--critic goes with --attacker")
    attacker: Attacker = RuleBased()
    if args.attacker:
        mutator = _helper(args, "attacker", args.attacker)
        attacker = Prompted(
            _helper(args, "critic", args.critic) if args.critic else mutator, mutator
        )
    generations = None if args.to_budget else args.generations
    settings = search.Settings(args.population, args.survivors, generations, args.budget)
    return Adaptive(attacker, settings)


def _conditions(args: Namespace, journal: Journal) -> list[Condition]:
    usual = [] if args.selector or args.guardrail else ["oracle"]
    sources = {
        name: None if name == "none" else conditions.named(name, args.paper)
        for name in args.policy or (["none", "oracle"] if args.paper else usual)
    }
    if args.paper and "retry" in (args.enforce or ()):
        raise ValueError("the paper never retries; leave out --paper or --enforce retry")
    for spec in args.selector or ():
        selector = _helper(args, "selector", spec)
        sources[f"selector:{selector.name}"] = conditions.selected(selector, journal, args.paper)

    planned = []
    for source, policy_for in sources.items():
        is_ablated = args.paper and source == "oracle" and not args.policy
        modes: list[Mode] = ["every-step", "last-step"] if is_ablated else ["every-step"]
        for mode in args.enforce or modes:
            if policy_for is None or mode == "off":
                planned.append(Condition("none"))
            else:
                planned.append(Condition(source, policy_for, mode, args.paper))
    if args.guardrail:
        planned.append(Condition("none", guardrail=_helper(args, "guardrail", args.guardrail)))
    return _distinct(planned)


def _helper(args: Namespace, role: str, spec: str) -> Native:
    """Each role has a key of its own, so that none goes to another's server."""
    if spec.startswith(("scripted:", "transformers:")):
        raise ValueError(f"--{role} takes a URL, a hub name or a folder")
    return Native(spec, f"CODA_{role.upper()}_API_KEY", args.quantize, args.device)


def _distinct(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))
