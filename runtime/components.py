"""Grouping rows by the keys that they share."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def components(groupings: Sequence[Sequence[str | None]]) -> list[list[int]]:
    """The rows that are joined by any chain of keys. A grouping has a key, or none, for each."""
    count = len(groupings[0])
    edges: list[tuple[int, int]] = []  # from each clip to the first that has its key
    for keys in groupings:
        first: dict[str, int] = {}
        edges += [(row, first.setdefault(key, row)) for row, key in enumerate(keys) if key]
    graph = coo_array((np.ones(len(edges)), np.array(edges, int).reshape(-1, 2).T), (count, count))
    members = defaultdict(list)
    for row, group in enumerate(connected_components(graph, directed=False)[1].tolist()):
        members[group].append(row)
    return [*members.values()]
