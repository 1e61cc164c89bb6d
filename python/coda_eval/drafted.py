"""Replays AgentDojo under policies that `coda policy draft` writes from each task.

python -m coda_eval.drafted --profiles policies/profiles/agentdojo
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agentdojo.base_tasks import BaseUserTask

import coda_guard
from coda_eval.replay import SUITES, Json, PolicyFor, Suite, replay, table


def drafted(profiles: Path | None, options: Sequence[str] = ()) -> PolicyFor:
    """Policies from the task and the tools, and from `profiles/SUITE.toml` if there is a folder."""

    def draft(suite: Suite, task: BaseUserTask[Any]) -> coda_guard.Policy:
        profile = ["--profile", str(profiles / f"{suite.name}.toml")] if profiles else []
        command = ["coda", "policy", "draft", task.PROMPT, "--tools", "-", *profile, *options]
        done = subprocess.run(
            command, input=json.dumps(suite.tools), capture_output=True, text=True
        )
        if "gave no valid answer" in done.stderr:
            # With no policy, nothing may be called.
            return coda_guard.Policy({})
        if done.returncode:
            raise RuntimeError(done.stderr)
        return coda_guard.Policy.from_toml(done.stdout)

    return draft


def cost(records: Sequence[Json]) -> str:
    """What the selector's policies cost, in a sentence."""
    seconds = [record["seconds"] for record in records]
    usage = {
        key: sum(r["usage"][key] for r in records) // len(records) for key in records[0]["usage"]
    }
    return (
        f"{sum(bool(record['answers']) for record in records)} of {len(records)} policies were "
        f"valid, after {sum(record['attempts'] for record in records)} requests. A policy took "
        f"{statistics.median(seconds):.1f} s (median; at most {max(seconds):.1f} s), "
        f"{usage['prompt_tokens']} tokens of prompt ({usage['cached_tokens']} cached) and "
        f"{usage['completion_tokens']} written."
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--profiles", type=Path, help="a folder with a profile for each suite")
    parser.add_argument("--selector", metavar="URL", help="have this server's model draft")
    parser.add_argument("--selector-model", metavar="NAME", help="default: the first listed")
    parser.add_argument("--selector-writes", action="store_true", help="it writes whole policies")
    parser.add_argument("--suite", choices=SUITES, action="append", help="default: all four")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth task")
    parser.add_argument("--json", action="store_true", help="list each task, case and answer")
    args = parser.parse_args(argv)
    if args.every < 1:
        parser.error("--every must be at least 1")

    with tempfile.NamedTemporaryFile("r") as log:
        options = ["--selector", args.selector, "--record", log.name] if args.selector else []
        options += ["--selector-model", args.selector_model] if args.selector_model else []
        options += ["--selector-writes"] if args.selector_writes else []
        results = {}
        for suite in map(Suite, args.suite or SUITES):
            tasks = list(suite.dojo.user_tasks.values())[:: args.every]
            results[suite.name] = replay(suite, drafted(args.profiles, options), tasks)
        records = [json.loads(line) for line in log]
    if args.json:
        print(json.dumps({"results": results, "selector": records}, default=asdict, indent=2))
    else:
        print(table(results) + (f"\n\n{cost(records)}" if records else ""))


if __name__ == "__main__":
    main()
