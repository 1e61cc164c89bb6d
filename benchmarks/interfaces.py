"""coda as users call it: through the server, from Python and on the command line."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import coda_guard
from benchmarks import conversation
from benchmarks.measure import Bench, Json, serving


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
    engine = coda_guard.Engine(model, quantize=quantize)

    def take(request: Json) -> Spent:
        message = engine.generate(**request)
        return Spent(message.coda["prompt_tokens"], message.coda["passes"], message)

    return take


def command(
    bench: Bench, model: str | Path, episode: conversation.Episode, max_tokens: int, *more: str
) -> list[Json]:
    """Runs `coda run` for up to three turns, loading included, and returns each one's usage."""
    files = {name: bench.scratch / f"{name}.json" for name in ("mcp", "policy", "audit")}
    results = {name: result for name, _, result in episode.steps}
    script = str(Path(__file__).with_name("office.py"))
    arguments = [script, json.dumps(conversation.TOOLS), json.dumps(results)]
    office = {"command": sys.executable, "args": ["-P", *arguments]}
    files["mcp"].write_text(json.dumps({"mcpServers": {"office": office}}))
    files["policy"].write_text(json.dumps(episode.policy))
    files["audit"].unlink(missing_ok=True)
    options = files | {"model": model, "system": conversation.system(0), "max-tokens": max_tokens}
    flags = [*(f"--{name}={value}" for name, value in options.items()), "--max-steps=3", *more]
    run = subprocess.run(
        [bench.build / "coda", "run", episode.task, *flags], capture_output=True, text=True
    )
    # Status 4 is a limit of tokens or turns.
    if run.returncode not in (0, 4):
        raise SystemExit(f"`coda run` failed:\n{run.stderr}")
    records = map(json.loads, files["audit"].read_text().splitlines())
    return [record["usage"] for record in records if record["event"] == "turn"]
