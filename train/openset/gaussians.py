"""Classes as Gaussians that share one covariance."""

import numpy as np

MIN_SHRINKAGE = 1e-3
MIN_VARIANCE = 1e-4
"""Times the variance between classes: a floor for classes whose clips are copies."""


def l2_normalize(features: np.ndarray) -> np.ndarray:
    """Each row at unit length, in float64."""
    points = np.asarray(features, float)
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-300)


def floored_deviation(scores: np.ndarray) -> float:
    """The floors are for a few dev clips that are alike by chance."""
    return max(scores.std(), 0.01 * abs(scores).mean(), 1e-3)


def class_means(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A row for each class that `targets` has, in order."""
    return np.stack([points[targets == number].mean(0, float) for number in np.unique(targets)])


def whiten(
    points: np.ndarray, targets: np.ndarray, shrinkage: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """W, such that W @ W.T is the covariance's pseudo-inverse, and the class means times W.

    With no `shrinkage`, Ledoit and Wolf's estimate is used.
    """
    means = class_means(points, targets)
    centred = points - means[np.unique(targets, return_inverse=True)[1]]
    floor = 0.0
    if shrinkage is None:
        from sklearn.covariance import ledoit_wolf_shrinkage

        shrinkage = max(ledoit_wolf_shrinkage(centred, assume_centered=True), MIN_SHRINKAGE)
        floor = MIN_VARIANCE * means.var(0).mean()
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    if not variances.any():  # one clip a class: plain distance is all there is
        return np.eye(len(variances)), means
    variances = ((1 - shrinkage) * variances + shrinkage * variances.mean()).clip(floor)
    kept = variances > variances.max() * len(variances) * np.finfo(float).eps
    whitening = np.ascontiguousarray(directions[:, kept] / np.sqrt(variances[kept]))
    return whitening, means @ whitening


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(points, centres)."""
    # About the centres' own mean, so that the expansion loses no digits.
    points, centres = points - centres.mean(0), centres - centres.mean(0)
    return (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
