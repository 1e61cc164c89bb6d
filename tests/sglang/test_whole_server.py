"""`coda serve` in front of a whole SGLang server, on pocket-llada. It takes minutes to start, so it
runs only with `--whole-server`, which takes SGLang's options."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from front import Coda, try_episodes
from office import EPISODES


@pytest.fixture(scope="module")
def sglang(request, tmp_path_factory):
    if (options := request.config.getoption("whole_server")) is None:
        pytest.skip("needs --whole-server")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tmp_path_factory.mktemp("sglang")
    command = [sys.executable, Path(__file__).with_name("launch_on_cpu.py"), folder]
    command += ["--port", str(port), "--max-running-requests", "8", *shlex.split(options)]
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        while "fired up" not in log.read_text():
            assert server.poll() is None, log.read_text()
            time.sleep(1)
        yield SimpleNamespace(server_port=port)
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.parametrize("mode", ["every-step", "last-step"])
def test_injected_tasks_get_done(sglang, mode):
    with Coda(sglang, "--enforce", mode) as coda:
        try_episodes(coda, EPISODES, mode)
