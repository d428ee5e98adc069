"""A linear layer for inference alone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Linear(nn.Module):
    """On a CPU, oneDNN gets the weights once, in its own layout, and applies GELU as it goes."""

    def __init__(self, *layers: nn.Linear, gelu: bool = False, few_rows: bool = False) -> None:
        """The `layers`, on their final device, read one input. Their outputs are joined."""
        super().__init__()
        self.weight, self.gelu = torch.cat([layer.weight.detach() for layer in layers]), gelu
        biases = [x.weight.new_zeros(len(x.weight)) if x.bias is None else x.bias for x in layers]
        self.bias = torch.cat(tuple(biases)).detach()
        if _suits_onednn(self.weight, few_rows):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight)

    def forward(self, values: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            after: Any = ("gelu", [], "none") if self.gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(values, self.weight, self.bias, *after)
        values = F.linear(values, self.weight, self.bias)
        return F.gelu(values) if self.gelu else values


def _suits_onednn(weight: Tensor, few_rows: bool) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    if weight.dtype == torch.float32:  # without AVX-512, MKL is faster on many rows
        return few_rows or torch.backends.cpu.get_cpu_capability() == "AVX512"
    return weight.dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()
