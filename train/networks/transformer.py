"""One transformer layer, in BERT's form and in the frame encoders'."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.runtime.errors import UsageError


@dataclass(frozen=True)
class Dropouts:
    attention: float = 0.0
    inner: float = 0.0
    residual: float = 0.0


class Layer(nn.Module):
    """Self-attention and a feed-forward block: pre-norm with ReLU, or post-norm with GELU."""

    def __init__(
        self,
        width: int,
        heads: int,
        inner: int,
        dropouts: Dropouts,
        pre_norm: bool,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.heads, self.dropouts, self.pre_norm = heads, dropouts, pre_norm
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)

    def forward(self, states: Tensor, mask: Tensor | None) -> Tensor:
        """`states` is (rows, steps, width); `mask` as in scaled_dot_product_attention."""
        if self.pre_norm:
            states = states + self._attend(self.norm1(states), mask)
            return states + self._feed_forward(self.norm2(states))
        states = self.norm1(states + self._attend(states, mask))
        return self.norm2(states + self._feed_forward(states))

    def _attend(self, states: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = self.qkv(states).unflatten(2, (3, self.heads, -1)).unbind(2)
        return self._attention(*(x.transpose(1, 2) for x in (query, key, value)), mask=mask)

    def _attention(
        self, query: Tensor, key: Tensor, value: Tensor, *, mask: Tensor | None
    ) -> Tensor:
        """From three of (rows, heads, steps, head width) to (rows, steps, width)."""
        rate = self.dropouts.attention if self.training else 0.0
        attended = F.scaled_dot_product_attention(query, key, value, mask, rate)
        return self._drop(self.out(attended.transpose(1, 2).flatten(2)), self.dropouts.residual)

    def _feed_forward(self, states: Tensor) -> Tensor:
        inner = (F.relu if self.pre_norm else F.gelu)(self.up(states))
        return self._drop(self.down(self._drop(inner, self.dropouts.inner)), self.dropouts.residual)

    def _drop(self, values: Tensor, rate: float) -> Tensor:
        return dropout(values, rate) if self.training and rate else values


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU, torch spends 64 random bits on each value. Here those serve four."""
    if values.is_cuda or rate == 1:
        return F.dropout(values, rate)
    bits = torch.empty(math.ceil(values.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: values.numel()].view(values.shape)
    return values * (draws >= int((rate - 0.5) * 2**16)).to(values.dtype) / (1 - rate)


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise UsageError(f"A width of {width} cannot be shared among {heads} heads.")


def init_xavier(layers: nn.Module) -> None:
    for module in layers.modules():
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
            nn.init.zeros_(module.bias)


@lru_cache(64)
def sinusoids(steps: int, width: int, device: torch.device) -> Tensor:
    """(steps, width) as in tensor2tensor: sines, then cosines, counting positions from 1."""
    half = width // 2
    rates = torch.exp(torch.arange(half, device=device) * -(math.log(10_000) / max(half - 1, 1)))
    angles = torch.arange(1, steps + 1, device=device)[:, None] * rates
    return F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))
