"""What the encoders share: their interface, and batches with little padding."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from mintood.runtime.hardware import BatchLimit, Hardware

Pending = Callable[[], Sequence[np.ndarray]]
"""Waits for the device, and gives an array of (steps, width) for each piece of a batch."""


class Encoder(Protocol):
    """Several threads may call one at once."""

    hardware: Hardware
    limit: BatchLimit

    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending: ...


def similar_lengths(lengths: Sequence[int], most_steps: int) -> Iterator[list[int]]:
    """Group positions so that no group is more than a fifth padding, or holds over `most_steps`."""
    group: list[int] = []
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        if group:
            padded = lengths[group[0]] * (len(group) + 1)
            if padded > most_steps or lengths[at] < 0.8 * lengths[group[0]]:
                yield group
                group = []
        group.append(at)
    if group:
        yield group


def in_order(parts: list[tuple[list[int], Callable[[], np.ndarray]]], steps: list[int]) -> Pending:
    """Undo `similar_lengths`, given each group's padded result and each piece's true length."""

    def wait() -> list[np.ndarray]:
        rows = {at: row for group, get in parts for at, row in zip(group, get(), strict=True)}
        return [rows[at][:length] for at, length in enumerate(steps)]

    return wait
