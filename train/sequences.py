"""Sequences of different lengths: padded to handle, packed to compute on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mintood.runtime.hardware import send


@dataclass(frozen=True)
class Sequences:
    """One modality of a batch. Lengths stay on the host, so that nothing waits for the device."""

    values: Tensor
    """(clips, steps, width), with at least one step."""
    lengths: np.ndarray
    """0 for a clip that lacks the modality."""

    @cached_property
    def mask(self) -> Tensor:
        """(clips, steps), true at real steps."""
        return send(np.arange(self.values.shape[1]) < self.lengths[:, None], self.values.device)

    @property
    def present(self) -> Tensor:
        return self.mask[:, 0]

    def with_values(self, values: Tensor) -> "Sequences":
        return replace(self, values=values)

    def zero_padded(self) -> "Sequences":
        return self.with_values(self.values * self.mask[..., None])

    def only(self, clips: np.ndarray) -> "Sequences":
        """As if the clips where `clips` is false lacked this modality."""
        return replace(self, lengths=self.lengths * clips).zero_padded()

    def mean(self) -> Tensor:
        """(clips, width) over the real steps; zeros where there are none."""
        return self.zero_padded().values.sum(1) / self.mask.sum(1, keepdim=True).clamp(min=1)

    @classmethod
    def join(cls, parts: Sequence["Sequences"]) -> "Sequences":
        """The clips of several batches, as one."""
        steps = max(part.values.shape[1] for part in parts)
        padded = [F.pad(part.values, (0, 0, 0, steps - part.values.shape[1])) for part in parts]
        return cls(torch.cat(padded), np.concatenate([part.lengths for part in parts]))


Inputs = dict[str, Sequences]
"""By modality."""


class Packing:
    """Lays short sequences end to end in rows as long as the longest, so that a transformer spends
    almost nothing on padding. `mask` keeps each sequence's attention to itself.
    """

    def __init__(self, sequences: Sequences) -> None:
        lengths, (clips, steps) = sequences.lengths, sequences.values.shape[:2]
        # Rounded, because matrix libraries compile and keep a kernel for every new shape.
        self.row = max(-(-int(lengths.max()) // 8) * 8, 8)
        starts, rows = _best_fit(lengths.tolist(), self.row)
        real = np.arange(steps) < lengths[:, None]
        slots = (starts[:, None] + np.arange(steps)) * real
        sources, owners = np.zeros(rows * self.row, int), np.full(rows * self.row, -1)
        sources[slots[real]], owners[slots[real]] = np.flatnonzero(real), real.nonzero()[0]

        device, self._sequences = sequences.values.device, sequences
        self._slots, self._sources = send(slots.ravel(), device), send(sources, device)
        owner = send(owners, device).view(rows, 1, self.row)
        self.mask = owner[..., None] == owner[..., None, :]
        """(rows, 1, row, row), true where a step may attend to another."""
        self.positions = (self._sources % steps).view(rows, self.row)
        self._shape = clips, steps

    def pack(self, values: Tensor) -> Tensor:
        """From (clips, steps, width) to (rows, row, width)."""
        return values.flatten(0, 1).index_select(0, self._sources).unflatten(0, (-1, self.row))

    def unpack(self, packed: Tensor) -> Sequences:
        values = packed.flatten(0, 1).index_select(0, self._slots).unflatten(0, self._shape)
        return self._sequences.with_values(values * self._sequences.mask[..., None])


def _best_fit(lengths: list[int], row: int) -> tuple[np.ndarray, int]:
    """Where each sequence starts, counting through all rows, and the number of rows."""
    starts, free = np.zeros(len(lengths), int), [row]
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        fits = [(room, number) for number, room in enumerate(free) if room >= lengths[at]]
        if not fits:
            free.append(row)
        room, number = min(fits, default=(row, len(free) - 1))
        starts[at] = number * row + row - room
        free[number] -= lengths[at]
    return starts, len(free)
