"""Muon for the matrices inside the layers, Adam for the rest."""

import torch
from torch import Tensor

from training.network import Network


def optimizers(network: Network) -> list[torch.optim.Optimizer]:
    """Both take the same learning rate."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in network.named_parameters():
        is_inner = weight.dim() == 2 and not name.endswith(("embeddings", "head", "router"))
        (matrices if is_inner else others).append(weight)
    return [
        torch.optim.Muon(matrices, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0, fused=True),
    ]
