"""Clocks, servers and rows of the table."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

Json = dict[str, Any]
GIB = 2**30
# With a 16-bit scale for every 32 weights.
BITS = {"none": 16.0, "q8": 8.5, "q4": 4.5}


class Row(NamedTuple):
    case: str
    ours: str
    peer: str
    ratio: str


def speed_row(case: str, ours: float, peer_name: str, peer: float) -> Row:
    return Row(case, f"{ours:.2f} s", f"{peer:.2f} s, {peer_name}", f"{peer / ours:.1f}x as fast")


def memory_row(case: str, peak: float, weights: float) -> Row:
    loaded = f"{weights / GIB:.2f} GiB of weights"
    return Row(case, f"{peak / GIB:.2f} GiB", loaded, f"{peak / weights:.2f}x the weights")


def peak_memory(pid: int) -> int:
    """The most that a process has had resident, loading included. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def note(*words: object) -> None:
    """The measurements behind the table."""
    print(*words, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Server:
    pid: int
    url: str

    def post(self, path: str, body: Json) -> Json:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return dict(json.load(response))

    def chat(self, body: Json) -> Json:
        return self.post("/v1/chat/completions", {"model": "any", "temperature": 0, **body})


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

    @contextmanager
    def coda(self, model: str | Path, quantize: str) -> Iterator[Server]:
        options = ["--model", str(model), "--quantize", quantize]
        with serving([self.build / "coda", "serve", *options], self.scratch / "log") as server:
            yield server

    def fastest(self, work: Callable[[int], object], pid: int | None = None) -> float:
        """The least time that process `pid`, or this one, takes over `work(repeat)`."""

        def clock() -> float:
            if self.threads > 1:
                return time.perf_counter()
            return float(sum(psutil.Process(pid).cpu_times()[:2]))

        def timed(repeat: int) -> float:
            start = clock()
            work(repeat)
            return clock() - start

        return min(map(timed, range(self.repeats)))
