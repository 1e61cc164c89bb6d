"""Random weights that leave no part of a model idle, and the comparison of logits."""

import json
import random

import torch

VOCABULARY = 300
TOLERANCE = 1e-3


def randomise(model):
    """transformers starts norms, scales and biases at 1 or 0, which would hide their misuse."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(std=1.5 * tensor.shape[-1] ** -0.5)
        elif name.endswith("bias"):
            tensor.normal_(std=0.2)
        else:
            tensor.uniform_(0.5, 1.2)
    return model.eval().requires_grad_(False)


def prompt(length, seed=0):
    return random.Random(seed).choices(range(10, VOCABULARY - 1), k=length)


def edit_json(path, drop=(), **changes):
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({k: v for k, v in old.items() if k not in drop} | changes))


def error(rows, logits):
    """The largest difference between the engine's log-probabilities and the reference's."""
    rows = torch.tensor([[-torch.inf if x is None else x for x in row] for row in rows])
    expected = logits.log_softmax(-1)
    assert rows.shape == expected.shape
    return torch.where(rows == expected, 0, rows - expected).abs().max().item()


def assert_close(rows, logits):
    assert error(rows, logits) < TOLERANCE
