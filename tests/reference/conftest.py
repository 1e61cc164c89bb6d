"""Starts the engine's `trace` example on a checkpoint."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

TRACE = os.environ.get("CODA_TRACE", Path(__file__).parents[2] / "target/release/examples/trace")

torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "candle-cpu"])
def device(request):
    return request.param


@pytest.fixture
def engine(device):
    """`engine(folder)` gives a function from a request to its trace."""
    with ExitStack() as processes:

        def start(folder, quantize="none"):
            command = [TRACE, folder, quantize, device]
            process = processes.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )

            def trace(**request):
                print(json.dumps({"rows": True, **request}), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            return trace

        yield start
