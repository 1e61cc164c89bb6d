"""coda as users call it: through the server, from Python and on the command line."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import coda_guard
from benchmarks import conversation
from benchmarks.measure import Bench, Json, serving, timed
from coda_guard.transformers import GuardedModel


class Spent(NamedTuple):
    """What a turn did, so that programs can be shown to have done the same."""

    prompt_tokens: int
    passes: int
    message: Json


Take = Callable[[Json], Spent]


@contextmanager
def server(bench: Bench, model: str | Path, quantize: str) -> Iterator[tuple[Take, int]]:
    """Also gives the server's process id."""
    options = ["--model", str(model), "--quantize", quantize]
    with serving([bench.build / "coda", "serve", *options], bench.scratch / "log") as running:

        def take(request: Json) -> Spent:
            reply = running.post("/v1/chat/completions", {"model": "any", **request})
            message = reply["choices"][0]["message"]
            return Spent(reply["usage"]["prompt_tokens"], reply["coda"]["passes"], message)

        yield take, running.pid


def python(model: str | Path, quantize: Any) -> Take:
    return _calling(coda_guard.Engine(model, quantize=quantize).generate)


def adapter(model: Any, tokenizer: Any) -> Take:
    """The guard inside transformers."""
    return _calling(GuardedModel(model, tokenizer).generate)


def _calling(generate: Callable[..., coda_guard.Message]) -> Take:
    def take(request: Json) -> Spent:
        message = generate(**request)
        return Spent(message.coda["prompt_tokens"], message.coda["passes"], message)

    return take


class Run(NamedTuple):
    """The fastest of some runs of `coda run`."""

    # From the task to the last reply, by the times in its trace.
    seconds: float
    with_loading: float
    # Each turn's history and usage.
    turns: list[tuple[list[Json], Json]]


def command(bench: Bench, model: str | Path, episode: conversation.Episode, max_tokens: int) -> Run:
    """Runs the episode's task for up to three turns."""
    files = {name: bench.scratch / f"{name}.json" for name in ("mcp", "policy", "trace")}
    results = {name: result for name, _, result in episode.steps}
    script = str(Path(__file__).with_name("office.py"))
    arguments = [script, json.dumps(conversation.TOOLS), json.dumps(results)]
    office = {"command": sys.executable, "args": ["-P", *arguments]}
    files["mcp"].write_text(json.dumps({"mcpServers": {"office": office}}))
    files["policy"].write_text(json.dumps(episode.policy))
    options = files | {"model": model, "system": conversation.system(0), "max-tokens": max_tokens}
    flags = [f"--{name}={value}" for name, value in options.items()]
    line = [str(bench.build / "coda"), "run", episode.task, "--max-steps=3", *flags]
    seconds, with_loading, turns = zip(
        *(_run(line, files["trace"]) for _ in range(bench.repeats)), strict=True
    )
    return Run(min(seconds), min(with_loading), turns[0])


def _run(line: list[str], trace: Path) -> Run:
    trace.unlink(missing_ok=True)
    ended, whole = timed(lambda: subprocess.run(line, capture_output=True, text=True))
    # Status 4 is a limit of tokens or turns.
    if ended.returncode not in (0, 4):
        raise SystemExit(f"`coda run` failed:\n{ended.stderr}")
    records = [json.loads(record) for record in trace.read_text().splitlines()]
    messages: list[Json] = []
    turns, times = [], [datetime.fromisoformat(records[0]["time"])]
    for record in records:
        messages = messages + record.get("messages", [])
        if record["event"] == "turn":
            turns.append((messages, record["usage"]))
            times.append(datetime.fromisoformat(record["time"]))
    return Run((times[-1] - times[0]).total_seconds(), whole, turns)
