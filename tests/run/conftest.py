import pytest
from running import Bench
from serving import Scripted


@pytest.fixture(scope="session")
def model():
    """An upstream server that says what a test dictates."""
    with Scripted() as scripted:
        yield scripted
        scripted.shutdown()


@pytest.fixture
def bench(tmp_path, model):
    return Bench(tmp_path, model)
