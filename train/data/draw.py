"""Drawing dev and test clips, a group at a time.

A group's split follows from a hash of its name, so it does not depend on the seed, on the clips'
order or on those added later. Only a class that the hash would split unevenly is evened out.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from mintood.runtime.components import components
from mintood.train.data.groups import Keys

HELD_OUT = 0.15
"""The share for dev, and that for test."""
SLACK = 0.4
"""How far a class's share may stray from that, as a fraction of it."""


class _Group(NamedTuple):
    position: float
    """From 0 to 1. Dev takes the highest, and test the lowest."""
    rows: list[int]
    classes: Counter[Hashable]


def complete_splits(
    given: Keys,
    labels: Sequence[Hashable],
    groupings: Sequence[Keys],
    names: Sequence[Keys],
    wanted: tuple[str, ...] = ("test", "dev"),
) -> list[str]:
    """Give every clip a split. Clips that share a key in any of `groupings` stay together.

    A group is named by the first of `names` in which it has a key. If `given` lacks a split
    that is `wanted`, its clips are drawn from its training clips too.
    """
    lacking = tuple(name for name in wanted if name not in given)
    # Where only test or dev is given, the unassigned clips are meant for training.
    for_unassigned = wanted if "train" in given else lacking
    given = inherit_splits(given, groupings)
    splits = [split or "train" for split in given]
    strata: dict[tuple[tuple[str, ...], Hashable], list[_Group]] = defaultdict(list)
    for members in components(groupings):
        if not (rows := [row for row in members if splits[row] == "train"]):
            continue
        known = any(given[row] for row in rows)
        classes = Counter(labels[row] for row in rows)
        stratum = next(iter(classes)) if len(classes) == 1 else None
        group = _Group(_position(rows, names), rows, classes)
        strata[lacking if known else for_unassigned, stratum].append(group)

    in_train = Counter(labels[row] for row, split in enumerate(splits) if split == "train")
    for drawn, stratum in sorted(strata, key=lambda key: (key[1] is None, key[0])):
        groups = sorted(strata[drawn, stratum], key=lambda group: group[:2])
        for split, group in zip(_draw(groups, drawn, in_train), groups, strict=True):
            for row in group.rows:
                splits[row] = split
    return splits


def inherit_splits(given: Keys, groupings: Sequence[Keys]) -> Keys:
    """Unassigned clips join the dev or test clips of their group, unless it has training clips."""
    if None not in given or not {"dev", "test"} & set(given):
        return given
    splits = list(given)
    for members in components(groupings):
        known = Counter(split for row in members if (split := given[row]))
        if known and "train" not in known:
            for row in members:
                splits[row] = given[row] or known.most_common(1)[0][0]
    return splits


def _position(rows: list[int], names: Sequence[Keys]) -> float:
    keys = ([key for row in rows if (key := column[row]) is not None] for column in names)
    digest = hashlib.sha256(min(next(filter(None, keys))).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def _draw(groups: list[_Group], wanted: Sequence[str], in_train: Counter[Hashable]) -> list[str]:
    """The splits of groups in order of position. `in_train` counts each class's training clips."""
    total = sum(len(group.rows) for group in groups)
    splits = ["train"] * len(groups)
    min_clips, max_clips = (max(round(total * HELD_OUT * x), 1) for x in (1 - SLACK, 1 + SLACK))

    def can_leave(at: int) -> bool:
        return all(in_train[label] > count for label, count in groups[at].classes.items())

    def take(at: int, split: str) -> int:
        splits[at] = split
        in_train.subtract(groups[at].classes)
        return len(groups[at].rows)

    for name, direction in (("dev", -1), ("test", 1)):
        free = [i for i, split in enumerate(splits) if split == "train"][::direction]
        if name not in wanted or len(free) < 2:
            continue
        taken = 0
        for i in free[:-1]:
            position, rows, _ = groups[i]
            if taken >= min_clips and (position if name == "test" else 1 - position) >= HELD_OUT:
                break
            if taken + len(rows) <= max_clips and can_leave(i):
                taken += take(i, name)
        if not taken and (able := [*filter(can_leave, free)]):  # every group is too large
            take(min(able, key=lambda i: len(groups[i].rows)), name)
    return splits
