"""Casting the transformer layers' weights to half precision all at once.

Autocast would take an operation for each weight and another for its gradient, which is a sixth of
all those in a step. The result is the same.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mintood.train.networks.transformer import Layer


class HalfWeights:
    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        layers = (module for module in network.modules() if isinstance(module, Layer))
        linears = (x for layer in layers for x in layer.children() if isinstance(x, nn.Linear))
        self.dtype = dtype
        self.slots = [
            (vars(linear), name, weight)
            for linear in linears
            for name, weight in linear.named_parameters()
            if weight.requires_grad and weight.dtype != dtype
        ]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """For one forward pass, each copy hides its parameter behind an attribute of that name."""
        weights = [weight for *_, weight in self.slots]
        copies = _Cast.apply(self.dtype, *weights) if weights else ()
        for (attributes, name, _), copy in zip(self.slots, copies, strict=True):
            attributes[name] = copy
        try:
            yield
        finally:
            for attributes, name, _ in self.slots:
                del attributes[name]


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)  # the optimiser leaves an unused weight alone
        return tuple(_cast(weights, dtype))

    @staticmethod
    def backward(_: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        whole = iter(_cast([each for each in gradients if each is not None], torch.float32))
        return None, *(None if each is None else next(whole) for each in gradients)


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(copies, [*tensors])
    return copies
