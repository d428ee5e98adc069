"""`--limit`: a few clips that stand for all."""

import zlib
from collections import Counter
from collections.abc import Sequence

from mintood.extract.sources.rows import Row
from mintood.store.record import Record

TRAIN_PER_HELD_OUT = 3


def spread(clips: Sequence[Row | Record], count: int, in_order: bool = True) -> list[int]:
    """The positions of `count` clips, taking each label in turn, and within it mostly train.

    They are drawn by id, so a larger count takes the same ones and more.
    """
    drawn = sorted(range(len(clips)), key=lambda at: zlib.crc32(ascii(clips[at].id).encode()))
    in_split, in_label = Counter[object](), Counter[object]()

    def place_in_label(at: int) -> int:
        label, split = clips[at].label, clips[at].split
        in_split[label, split] += 1
        return in_split[label, split] * (TRAIN_PER_HELD_OUT if split in ("dev", "test") else 1)

    def turn(at: int) -> tuple[int, bool]:
        label = clips[at].label
        in_label[label] += 1
        return in_label[label], label is None

    chosen = sorted(sorted(drawn, key=place_in_label), key=turn)[:count]
    return sorted(chosen) if in_order else chosen
