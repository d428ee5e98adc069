"""What the encoders share: their interface, and batches with little padding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from mintood.runtime.hardware import BatchLimit, Hardware

Pending = Callable[[], Sequence[np.ndarray]]
"""Waits for the device, and gives an array of (steps, width) for each piece of a batch."""


class Encoder(Protocol):
    """Built from its model's folder, its `Config` in the recipe, and the hardware.

    It encodes pieces of clips, and several threads may call it at once. By its input, it also has:

    - frames: `frame_format`, a `FrameFormat`. Each frame is a piece. With `face_arrays`, it has
      `halves_width` too.
    - sound: `windows(samples)`, which cuts a clip's 16 kHz samples into pieces.
    - transcript: `tokenize(transcripts)`, which gives each one's only piece, empty for no words.
    """

    hardware: Hardware
    limit: BatchLimit
    """The most pieces in one call."""
    max_tokens: int | None = None

    def unreadable(self, transcripts: Iterable[str]) -> set[str]:
        """The transcripts in a script that it does not know."""
        return set()

    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending: ...


def similar_lengths(lengths: Sequence[int], max_steps: int) -> Iterator[list[int]]:
    """Group positions so that no group is more than a fifth padding, or holds over `max_steps`."""
    group: list[int] = []
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if group:
            padded = lengths[group[0]] * (len(group) + 1)
            if padded > max_steps or lengths[i] < 0.8 * lengths[group[0]]:
                yield group
                group = []
        group.append(i)
    if group:
        yield group


def in_order(groups: list[tuple[list[int], Callable[[], np.ndarray]]], steps: list[int]) -> Pending:
    """Undo `similar_lengths`, given each group's padded result and each piece's true length."""

    def wait() -> list[np.ndarray]:
        rows = {i: row for group, get in groups for i, row in zip(group, get(), strict=True)}
        return [rows[i][:length] for i, length in enumerate(steps)]

    return wait
