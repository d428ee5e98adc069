"""Making the splits that a store lacks.

A clip's split follows from a hash of its content, so it does not depend on the seed, on ids or on
the clips added later. Only a class that the hash would split unevenly is evened out.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

HELD_OUT = 0.15
"""The share for dev, and that for test."""
SLACK = 0.4
"""How far a class's share may stray from that, as a fraction of it."""


def complete_splits(
    given: Sequence[str | None], labels: Sequence[Hashable], ties: Sequence[Sequence[str | None]]
) -> list[str]:
    """Give every clip a split.

    Each of `ties` has a key for every clip, or None. Clips that share a key stay together.
    Without dev or test clips in `given`, they are drawn from its training clips too.
    """
    lacking = [name for name in ("test", "dev") if name not in given]
    if not lacking and None not in given:
        return [split or "" for split in given]
    # Where only test or dev is given, the unassigned clips are meant for training.
    unassigned_shares = ["test", "dev"] if "train" in given else lacking
    splits = list(given)
    strata: dict[tuple[tuple[str, ...], Hashable], list[tuple[float, list[int]]]] = defaultdict(
        list
    )
    for position, members in _groups(ties):
        known = [split for row in members if (split := given[row])]
        if held := [split for split in known if split != "train"]:
            for row in members:
                splits[row] = given[row] or Counter(held).most_common(1)[0][0]
        else:
            classes = {labels[row] for row in members}
            shares = tuple(lacking if known else unassigned_shares)
            strata[shares, classes.pop() if len(classes) == 1 else None].append((position, members))
    for (shares, _), groups in strata.items():
        groups.sort()
        drawn = _draw([(position, len(members)) for position, members in groups], shares)
        for split, (_, members) in zip(drawn, groups, strict=True):
            for row in members:
                splits[row] = split
    return [split or "train" for split in splits]


def _groups(ties: Sequence[Sequence[str | None]]) -> list[tuple[float, list[int]]]:
    """Each group's place in [0, 1), and its clips."""
    count, edges = len(ties[0]), []
    keys: dict[tuple[int, str], int] = {}
    for number, tie in enumerate(ties):
        for row, key in enumerate(tie):
            if key is not None:
                edges.append((row, keys.setdefault((number, key), row)))
    graph = coo_array((np.ones(len(edges)), np.array(edges).reshape(-1, 2).T), (count, count))
    members = defaultdict(list)
    for row, group in enumerate(connected_components(graph, directed=False)[1]):
        members[group].append(row)

    def position(rows: list[int]) -> float:
        # Named by its first tie, a speaker's group stays put as the speaker gains clips.
        names = ([key for row in rows if (key := tie[row]) is not None] for tie in ties)
        digest = hashlib.sha256(min(next(filter(None, names))).encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48

    return [(position(rows), rows) for rows in members.values()]


def _draw(groups: list[tuple[float, int]], shares: Sequence[str]) -> list[str]:
    """Given each group's position and size, in order: dev takes the highest, test the lowest."""
    total, splits = sum(size for _, size in groups), ["train"] * len(groups)
    least, most = (max(round(total * HELD_OUT * (1 + slack)), 1) for slack in (-SLACK, SLACK))
    for name, direction in (("dev", -1), ("test", 1)):
        free = [at for at, split in enumerate(splits) if split == "train"][::direction]
        if name not in shares or len(free) < 2:
            continue
        taken = 0
        for at in free[:-1]:
            position, size = groups[at]
            if taken >= least and (position if name == "test" else 1 - position) >= HELD_OUT:
                break
            if taken + size <= most:
                splits[at], taken = name, taken + size
        if not taken:  # every group is too large
            splits[min(free, key=lambda at: groups[at][1])] = name
    return splits
