import pytest
import torch

pytest.register_assert_rewrite("office")
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption(
        "--episodes", type=int, default=12, help="how many to run on each pocket model"
    )
