"""What are the unknowns? Sorting rejected clips into groups that may be intents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from mintood.runtime.terminal import printable
from mintood.train.decisions import Prediction
from mintood.train.gaussians import class_means, prepared

MOST_CLIPS_TO_LINK = 2000
"""Linking takes the square of this in memory. Further clips join the nearest group."""
MOST_GROUPS = 50
CLIPS_A_GROUP = 3
"""On average, at the least."""
EXAMPLES = 3


def find_groups(views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's group, from 1 for the largest, and its cosine to that group's centre.

    Each of `views` is (clips, width), and they count alike.
    """
    units = [prepared(view, unit=True) for view in views]
    points = prepared(np.hstack([prepared(each - each.mean(0), True) for each in units]), True)
    sample = points[np.random.default_rng(0).permutation(len(points))[:MOST_CLIPS_TO_LINK]]
    cosines = points @ prepared(class_means(sample, _linked(sample)), unit=True).T
    nearest = cosines.argmax(1)
    places = np.argsort(np.argsort(-np.bincount(nearest), kind="stable"))
    return places[nearest] + 1, cosines.max(1)


def _linked(points: np.ndarray) -> np.ndarray:
    """Ward's tree, cut where the groups stand apart best."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform
    from sklearn.metrics import euclidean_distances, silhouette_score

    most = min(len(points) // CLIPS_A_GROUP, MOST_GROUPS)
    if most < 2:
        return np.zeros(len(points), int)
    distances = euclidean_distances(points)
    tree = linkage(squareform(distances, checks=False), "ward")
    merit = partial(silhouette_score, distances, metric="precomputed")
    cuts = [fcluster(tree, count, "maxclust") for count in range(2, most + 1)]
    return max(cuts, key=lambda cut: merit(cut) if cut.max() > 1 else -1)


def describe_groups(predictions: Iterable[Prediction]) -> Iterator[str]:
    """Lines that show each group by its most typical transcripts, or else by its clips' ids."""
    groups = defaultdict(list)
    for each in predictions:
        if each.group:
            groups[each.group].append(each)
    if not groups:
        yield "No clip was rejected, so there is nothing to group."
    for number, members in sorted(groups.items()):
        members.sort(key=lambda each: -(each.typicality or 0))
        yield f"Group {number}: {len(members):,} clip{'s' * (len(members) > 1)}"
        for words in [*dict.fromkeys(each.transcript or each.id for each in members)][:EXAMPLES]:
            yield "    " + printable(" ".join(words[:200].split()))
