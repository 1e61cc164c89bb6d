"""Clocks, servers and rows of the table."""

import json
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Json = dict[str, Any]
GIB = 2**30
# With a 16-bit scale for every 32 weights.
BITS = {"none": 16.0, "bf16": 16.0, "q8": 8.5, "q4": 4.5}
LABELS = {"q8": "8 bits (default)", "q4": "4 bits", "bf16": "bf16", "none": "f32 arithmetic"}
# Work that takes this long is not repeated.
LONG_SECONDS = 60
MEMORY_GOAL = 1.25
SHARE_GOAL = 0.01


class Row(NamedTuple):
    case: str
    through: str
    ours: str
    peer: str
    ratio: str
    goal: str = ""


def speed_row(
    case: str, through: str, ours: float, peer_name: str, peer: float, goal: float | None = 2
) -> Row:
    verdict = _verdict(f"{goal}x", peer / ours >= goal) if goal else ""
    ratio = f"{peer / ours:.{2 if peer / ours < 3 else 1}f}x"
    return Row(case, through, _duration(ours), f"{_duration(peer)}, {peer_name}", ratio, verdict)


def memory_row(case: str, peak: float, weights: float) -> Row:
    verdict = _verdict(f"{MEMORY_GOAL}x at most", peak <= MEMORY_GOAL * weights)
    loaded = f"{weights / GIB:.2f} GiB of weights"
    return Row(case, "server", f"{peak / GIB:.2f} GiB", loaded, f"{peak / weights:.2f}x", verdict)


def share_row(case: str, share: Json) -> Row:
    guard, step = (share[key] / share["passes"] for key in ("guard", "turns"))
    verdict = _verdict(f"{SHARE_GOAL:.0%} at most", guard <= SHARE_GOAL * step)
    whole = f"{_duration(step)}, the step"
    return Row(case, "Rust", _duration(guard), whole, f"{guard / step:.3%}", verdict)


def _verdict(goal: str, is_met: bool) -> str:
    return goal if is_met else f"{goal}: **missed**"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def peak_memory(pid: int) -> int:
    """The most that a process has had resident, loading included. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def note(*words: object) -> None:
    """The measurements behind the table."""
    print(*words, file=sys.stderr, flush=True)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def medians(rounds: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Server:
    pid: int
    url: str

    def post(self, path: str, body: Json) -> Json:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return dict(json.load(response))


@contextmanager
def serving(command: Sequence[str | Path], log: Path) -> Iterator[Server]:
    """Runs a server that takes `--port`, from when its `/health` answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as output:
        process = subprocess.Popen([*command, "--port", str(port)], stdout=output, stderr=output)
    try:
        url = f"http://127.0.0.1:{port}"
        while process.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                break
            time.sleep(0.2)
        else:
            raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
        yield Server(process.pid, url)
    finally:
        process.terminate()
        process.wait()


@dataclass(frozen=True)
class Bench:
    build: Path
    scratch: Path
    threads: int
    repeats: int
    # Draws every input.
    seed: int
    llama_cpp: Sequence[Path]

    def fastest(self, work: Callable[[int], object]) -> float:
        """The least time by the clock that `work(repeat)` takes."""
        times: list[float] = []
        while len(times) < self.repeats and min(times, default=0) < LONG_SECONDS:
            times.append(timed(lambda: work(len(times)))[1])
        return min(times)

    def trials(self, *arguments: str | Path, cases: Sequence[Json]) -> list[Json]:
        """What `coda-trials` prints. The file of `cases` takes the place of `CASES`."""
        listing = self.scratch / "cases.jsonl"
        listing.write_text("\n".join(map(json.dumps, cases)))
        command = [
            self.build / "coda-trials",
            *(listing if it == "CASES" else it for it in arguments),
        ]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]
