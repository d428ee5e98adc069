"""Clustering rejected clips into groups that may be intents."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mintood.train.openset.gaussians import class_means, l2_normalize

MAX_CLIPS_TO_LINK = 2000
"""Linking takes the square of this in memory. Further clips join the nearest group."""
MAX_GROUPS = 50
CLIPS_PER_GROUP = 3
"""On average, at the least."""


def find_groups(views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's group, from 1 for the largest, and its cosine to that group's centre.

    Each of `views` is (clips, width), and they count alike.
    """
    units = [l2_normalize(view) for view in views]
    points = l2_normalize(np.hstack([l2_normalize(view - view.mean(0)) for view in units]))
    sample = points[np.random.default_rng(0).permutation(len(points))[:MAX_CLIPS_TO_LINK]]
    cosines = points @ l2_normalize(class_means(sample, _ward_clusters(sample))).T
    nearest = cosines.argmax(1)
    ranks = np.argsort(np.argsort(-np.bincount(nearest), kind="stable"))
    return ranks[nearest] + 1, cosines.max(1)


def _ward_clusters(points: np.ndarray) -> np.ndarray:
    """Ward's tree, cut at the best silhouette."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform
    from sklearn.metrics import euclidean_distances, silhouette_score

    max_groups = min(len(points) // CLIPS_PER_GROUP, MAX_GROUPS)
    if max_groups < 2:
        return np.zeros(len(points), int)
    distances = euclidean_distances(points)
    tree = linkage(squareform(distances, checks=False), "ward")
    silhouette = partial(silhouette_score, distances, metric="precomputed")
    cuts = [fcluster(tree, count, "maxclust") for count in range(2, max_groups + 1)]
    return max(cuts, key=lambda cut: silhouette(cut) if cut.max() > 1 else -1)
