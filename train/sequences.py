"""Batches of sequences: padded to handle, and packed to compute on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mintood.runtime.hardware import to_device
from mintood.store.features import modality_of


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
        steps = np.arange(self.values.shape[1])
        return to_device(steps < self.lengths[:, None], self.values.device)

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
    def join(cls, batches: Sequence["Sequences"]) -> "Sequences":
        """The clips of several batches, as one."""
        steps = max(batch.values.shape[1] for batch in batches)
        padded = [F.pad(b.values, (0, 0, 0, steps - b.values.shape[1])) for b in batches]
        return cls(torch.cat(padded), np.concatenate([batch.lengths for batch in batches]))


Inputs = dict[str, Sequences]
"""By feature: `text`, `video` and `audio`, as far as they are in use."""


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    """As stored: fp16 features, and for text maybe token ids of width 1."""
    labels: np.ndarray
    outliers: "Batch | None" = None
    """As many clips from the store of `--real-ood`."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def targets(self) -> Tensor:
        """`labels`, on the device."""
        return to_device(self.labels, next(iter(self.inputs.values())).values.device)

    def only(self, modalities: Sequence[str]) -> "Batch":
        """As if every clip lacked the other modalities."""
        none = np.zeros(len(self), bool)
        hidden = {
            n: s.only(none) for n, s in self.inputs.items() if modality_of(n) not in modalities
        }
        return replace(self, inputs=self.inputs | hidden)


class Packing:
    """Lays short sequences end to end in rows as long as the longest, so that a transformer spends
    almost nothing on padding. `mask` keeps each sequence's attention to itself.
    """

    def __init__(self, sequences: Sequences) -> None:
        lengths, (clips, steps) = sequences.lengths, sequences.values.shape[:2]
        # Rounded, because matrix libraries compile and keep a kernel for every new shape.
        self.row = max(-(-int(lengths.max()) // 8) * 8, 8)
        starts, rows = _best_fit(lengths.tolist(), self.row)
        mask = np.arange(steps) < lengths[:, None]
        slots = (starts[:, None] + np.arange(steps)) * mask
        sources, owners = np.zeros(rows * self.row, int), np.full(rows * self.row, -1)
        sources[slots[mask]], owners[slots[mask]] = np.flatnonzero(mask), mask.nonzero()[0]

        device, self._sequences = sequences.values.device, sequences
        self._slots, self._sources = to_device(slots.ravel(), device), to_device(sources, device)
        owner = to_device(owners, device).view(rows, 1, self.row)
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
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        fits = [(room, number) for number, room in enumerate(free) if room >= lengths[i]]
        if not fits:
            free.append(row)
        room, number = min(fits, default=(row, len(free) - 1))
        starts[i] = number * row + row - room
        free[number] -= lengths[i]
    return starts, len(free)
