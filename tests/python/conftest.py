import pytest
import torch

pytest.register_assert_rewrite("office")
torch.set_num_threads(1)
