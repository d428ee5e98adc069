"""Classifiers on a fused feature."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class CosineHead(nn.Module):
    """logit_c = gamma * cos(z, W_c)."""

    def __init__(self, width: int, classes: int, gamma: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, width).uniform_(-1, 1) / width**0.5)
        self.gamma = gamma

    def forward(self, features: Tensor) -> Tensor:
        # In half precision the logits of confident clips would tie.
        with torch.autocast(features.device.type, enabled=False):
            return self.gamma * F.linear(F.normalize(features.float()), F.normalize(self.weight))


class LinearHead(nn.Linear):
    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


def perceptron(*widths: int, dropout: float) -> nn.Sequential:
    """Linear maps with ReLU and dropout between them."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])
