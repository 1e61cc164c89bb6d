import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[1] / "python"))
pytest.register_assert_rewrite("office", "scheduler")
torch.set_num_threads(1)

if any(metadata.distributions(name="sglang")):
    from sglang.srt.plugins import load_plugins

    load_plugins()
else:
    # .ci/checks/sglang.sh installs it, and fails if no test is found.
    collect_ignore_glob = ["*.py"]


@pytest.fixture(scope="session")
def host():
    from front import Host

    return Host()


@pytest.fixture(scope="session")
def coda(host):
    from front import Coda

    with Coda(host) as running:
        yield running


def pytest_addoption(parser):
    parser.addoption("--whole-server", metavar="OPTIONS", help="launch SGLang with these")
