"""Attention from one modality to another."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.runtime.hardware import to_device
from mintood.train.networks.transformer import Dropouts, Layer, check_heads, init_xavier, sinusoids
from mintood.train.sequences import Sequences


def resize(before: int, after: int) -> nn.Module:
    """A linear map, unless the widths already agree."""
    return nn.Identity() if before == after else nn.Linear(before, after)


def never_empty(sequences: Sequences) -> Sequences:
    """A clip that lacks the modality gets one step of zeros: a softmax needs a key."""
    return Sequences(sequences.zero_padded().values, np.maximum(sequences.lengths, 1))


class CrossLayer(Layer):
    """A transformer layer whose keys and values may come from other sequences."""

    def __init__(self, width: int, heads: int, dropouts: Dropouts, pre_norm: bool) -> None:
        check_heads(width, heads)
        super().__init__(width, heads, 4 * width, dropouts, pre_norm)

    def forward(
        self,
        states: Tensor,
        mask: Tensor | None,
        keys: Tensor | None = None,
        values: Tensor | None = None,
    ) -> Tensor:
        """Sequences are (clips, steps, width). `values` are the `keys` unless given."""
        if keys is None:
            return super().forward(states, mask)
        if self.pre_norm:
            keys = self.norm1(keys)
            values = keys if values is None else self.norm1(values)
            states = states + self._cross(mask, self.norm1(states), keys, values)
            return states + self._feed_forward(self.norm2(states))
        values = keys if values is None else values
        states = self.norm1(states + self._cross(mask, states, keys, values))
        return self.norm2(states + self._feed_forward(states))

    def _cross(self, mask: Tensor | None, *sources: Tensor) -> Tensor:
        maps = zip(sources, self.qkv.weight.chunk(3), self.qkv.bias.chunk(3), strict=True)
        query, key, value = (
            F.linear(*args).unflatten(2, (self.heads, -1)).transpose(1, 2) for args in maps
        )
        return self._attention(query, key, value, mask=mask)


class Stack(nn.Module):
    """MulT's pre-norm transformer, with sinusoidal positions and a closing LayerNorm.

    Query i sees keys up to i + |queries - keys|, counting the clip's own steps, so self-attention
    is causal. With `scaled`, inputs are first multiplied by the root of the width.
    """

    def __init__(
        self,
        width: int,
        layers: int,
        heads: int,
        dropouts: Dropouts,
        input_dropout: float,
        scaled: bool,
    ) -> None:
        super().__init__()
        self.scale = math.sqrt(width) if scaled else 1.0
        self.layers = nn.ModuleList(CrossLayer(width, heads, dropouts, True) for _ in range(layers))
        init_xavier(self.layers)
        self.dropout, self.norm = nn.Dropout(input_dropout), nn.LayerNorm(width)

    def forward(
        self, queries: Sequences, keys: Sequences | None = None, values: Sequences | None = None
    ) -> Tensor:
        """(clips, query steps, width), meaningless at padding. No clip may be empty."""
        mask, states = _look_ahead(queries, keys or queries), self._placed(queries.values)
        sources = [self._placed(source.values) for source in (keys, values) if source]
        for layer in self.layers:
            states = layer(states, mask, *sources)
        return self.norm(states)

    def _placed(self, values: Tensor) -> Tensor:
        _, steps, width = values.shape
        return self.dropout(self.scale * values + sinusoids(steps, width, values.device))


def _look_ahead(queries: Sequences, keys: Sequences) -> Tensor:
    """(clips, 1, query steps, key steps), true where a query may see a key."""
    reach = np.arange(queries.values.shape[1]) + np.abs(queries.lengths - keys.lengths)[:, None]
    last = to_device(np.minimum(reach, keys.lengths[:, None] - 1), keys.values.device)
    return torch.arange(keys.values.shape[1], device=last.device) <= last[:, None, :, None]
