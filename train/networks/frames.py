"""From a clip's video or audio steps to one vector."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from mintood.train.networks.transformer import Dropouts, Layer, check_heads, init_xavier, sinusoids
from mintood.train.sequences import Packing, Sequences


class Standardiser(nn.Module):
    """Scales each stored dimension by its mean and deviation over training steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean: Tensor
        self.scale: Tensor
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, batches: Iterable[Sequences]) -> None:
        steps = torch.cat([batch.values[batch.mask] for batch in batches]).float()
        if len(steps) > 1:
            deviation, mean = torch.std_mean(steps, 0)
            self.mean.copy_(mean)
            # The floor keeps a nearly constant dimension from becoming pure rounding noise.
            self.scale.copy_(1 / deviation.clamp(min=0.05 * deviation.mean() + 1e-6))

    def forward(self, frames: Sequences) -> Sequences:
        values = torch.addcmul(-self.mean * self.scale, frames.values, self.scale)
        return frames.with_values(values.mul_(frames.mask[..., None]))


class FrameEncoder(nn.Module):
    """A pre-norm transformer, a mean over time, and a linear map to `out`.

    With `width`, steps are first projected to that width; without, they are scaled by the root
    of their own, as in the paper.
    """

    def __init__(
        self, stored: int, width: int | None, out: int, layers: int, heads: int, mask_padding: bool
    ) -> None:
        super().__init__()
        self.narrow = nn.Linear(stored, width) if width else None
        self.width, self.mask_padding = width or stored, mask_padding
        check_heads(self.width, heads)
        dropouts = Dropouts(inner=0.1, residual=0.2)
        self.layers = nn.ModuleList(
            Layer(self.width, heads, 4 * self.width, dropouts, pre_norm=True) for _ in range(layers)
        )
        init_xavier(self.layers)
        self.norm, self.project = nn.LayerNorm(self.width), nn.Linear(self.width, out)

    def forward(self, frames: Sequences) -> Tensor:
        steps, device = frames.values.shape[1], frames.values.device
        lengths = frames.lengths if self.mask_padding else np.full_like(frames.lengths, steps)
        packing = Packing(Sequences(frames.values, lengths))
        states = packing.pack(frames.values)
        positions = sinusoids(steps, self.width, device)[packing.positions]
        if not self.mask_padding:  # the authors' code gives a step of zeros no position
            positions = positions * (states[..., :1] != 0)
        states = self.narrow(states) if self.narrow else states * math.sqrt(self.width)
        states = states + positions
        for layer in self.layers:
            states = layer(states, packing.mask)
        return self.project(packing.unpack(self.norm(states)).mean())
