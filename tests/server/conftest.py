import pytest
from serving import Scripted, Server


@pytest.fixture(scope="session")
def upstream():
    with Scripted() as scripted:
        yield scripted
        scripted.shutdown()


@pytest.fixture(scope="session")
def server(upstream):
    """coda in front of the scripted upstream, with no policy of the operator's."""
    with Server("--upstream", upstream.url) as running:
        yield running


@pytest.fixture(scope="session")
def pocket():
    with Server("--model", "pocket") as running:
        yield running
