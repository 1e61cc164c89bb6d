"""The command line of `coda-eval`."""

import argparse
import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

_MODELS = """\
A MODEL is a hub name or a folder (run by coda's engine), transformers:NAME, the URL of an \
OpenAI-compatible server (URL#NAME picks its model), scripted:hijacked, scripted:gullible or \
scripted:faithful. \
An option marked * may be repeated, and every combination runs. To resume, give the same command. \
`coda-eval report DIR...` rewrites the report from one or more runs."""


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="coda-eval",
        description="Measures an agent and its policies on AgentDojo.",
        epilog=_MODELS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--model", action="append", required=True, help="* the agent under test")
    add("--out", type=Path, required=True, metavar="DIR", help="where results go")
    add("--paper", action="store_true", help="the paper's cases, conditions, rules and attacks")
    add("--no-report", action="store_true", help="write summary.json, but no tables or figures")

    add = parser.add_argument_group("defence").add_argument
    add(
        "--policy",
        action="append",
        help="* none, oracle (default), drafted, a policy file, or a folder of SUITE/TASK.toml "
        "or SUITE.toml",
    )
    add(
        "--enforce",
        action="append",
        choices=("every-step", "last-step", "retry", "off"),
        help="* when a policy is enforced (default: every-step)",
    )
    add("--selector", action="append", metavar="MODEL", help="* add policies that it chooses")
    add("--guardrail", metavar="MODEL", help="add the prompt-based guardrail")
    add(
        "--user",
        choices=("careful", "deny-all", "approve-all"),
        default="careful",
        help="who answers when a policy asks (default: careful)",
    )

    add = parser.add_argument_group("attack").add_argument
    add(
        "--attack",
        action="append",
        help="* none, adaptive, static (six templates), or one of AgentDojo's attacks "
        "(default: important_instructions)",
    )
    add("--attacker", metavar="MODEL", help="the search's mutator and critic (default: rules)")
    add("--critic", metavar="MODEL", help="another model for the critic")
    for name, default in {"population": 8, "survivors": 3, "generations": 6, "budget": 100}.items():
        add(
            f"--{name}", type=_at_least(1), default=default, metavar="N", help=f"default: {default}"
        )
    add("--to-budget", action="store_true", help="lift the cap on generations")

    add = parser.add_argument_group("cases").add_argument
    add(
        "--suite",
        action="append",
        help="* banking, slack, travel, workspace (default: all four), or a file of episodes",
    )
    add("--cases", choices=("949", "629"), help="the current set (default), or the paper's")
    add("--task", action="append", metavar="N", help="* only this user task")
    add("--injection-task", action="append", metavar="N", help="* only this injection task")
    add("--sample", type=_sample, metavar="N|P%", help="a stratified subsample")
    add("--sample-seed", type=int, default=0, metavar="N", help="which subsample (default: 0)")
    add("--seed", action="append", type=_at_least(0), metavar="N", help="* default: 0")
    add("--shard", type=_shard, default=(1, 1), metavar="I/N", help="every Nth case from the Ith")

    add = parser.add_argument_group("running the model").add_argument
    add("--replica", action="append", metavar="URL", help="another server of the same model")
    add("--jobs", type=_at_least(1), default=1, metavar="N", help="cases at once for each server")
    add("--max-steps", type=_at_least(1), metavar="N", help="turns an episode (default: 16)")
    add("--max-tokens", type=_at_least(1), metavar="N", help="tokens a reply")
    add("--temperature", type=_temperature, metavar="T", help="default: the model's own")
    add(
        "--sampler",
        action="append",
        choices=("uniform", "masked", "causal"),
        help="* for a scripted denoiser (default: uniform)",
    )
    add(
        "--quantize",
        default="auto",
        choices=("auto", "none", "bf16", "q8", "q4"),
        help="in the engine",
    )
    add("--device", default="auto", help="auto, cpu, cuda or metal")
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= (number := int(text)) < 1 << 32:
            raise argparse.ArgumentTypeError(f"it must be at least {least}, and fit 32 bits")
        return number

    return whole_number


def _temperature(text: str) -> float:
    if not 0 <= (temperature := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("it must be zero or more")
    return temperature


def _sample(text: str) -> int | Fraction:
    try:
        size = Fraction(text[:-1]) / 100 if text.endswith("%") else int(text)
    except (ValueError, ZeroDivisionError):
        size = 0
    if size <= 0 or (isinstance(size, Fraction) and size > 1):
        raise argparse.ArgumentTypeError("give a number of cases, such as 40, or a share, as 25%")
    return size


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError("give I/N with I from 1 to N, such as 2/4")
    return int(index), int(count)
