"""How familiar a clip is. Every score is higher for known intents, and is computed in float64."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

LEAST_SHRINKAGE = 1e-3


class LastLayer(NamedTuple):
    """logits = weight @ feature + bias."""

    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class Scores:
    """What the six scores need to know of the training features."""

    unit: np.ndarray
    """Two flags: whether Mahalanobis, and whether Residual, sees features at unit length."""
    whitening: np.ndarray
    """(width, rank), such that whitening @ whitening.T is the covariance's pseudo-inverse."""
    centres: np.ndarray
    """The class means, whitened."""
    origin: np.ndarray
    principal: np.ndarray
    """(width, classes): the leading directions about `origin`."""
    vim_scale: np.ndarray

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        logits: np.ndarray,
        targets: np.ndarray,
        last_layer: LastLayer | None,
        unit: bool,
        shrinkage: float | None,
    ) -> "Scores":
        """`last_layer` is None for a cosine head. No `shrinkage` means Ledoit and Wolf's."""
        points = _prepared(features, unit)
        classes, members = np.unique(targets, return_inverse=True)
        means = np.stack([points[members == number].mean(0) for number in range(len(classes))])
        whitening = _whitening(points - means[members], shrinkage)

        origin = np.zeros(features.shape[1])
        if last_layer:
            origin = -np.linalg.pinv(last_layer.weight.astype(float)) @ last_layer.bias
        offsets = _prepared(features, last_layer is None) - origin
        leading = min(logits.shape[1], features.shape[1] - 1)
        principal = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1][:, :leading].copy()
        scale = logits.max(1).mean(dtype=float) / max(_residual(offsets, principal).mean(), 1e-12)
        flags = np.array([unit, last_layer is None])
        return cls(flags, whitening, means @ whitening, origin, principal, np.array([scale]))

    def __call__(self, features: np.ndarray, logits: np.ndarray) -> dict[str, np.ndarray]:
        logits = logits.astype(float)
        points = _prepared(features, self.unit[0]) @ self.whitening
        # |x - c|^2, about the centres' own mean so that the expansion loses no digits.
        points, centres = points - self.centres.mean(0), self.centres - self.centres.mean(0)
        distances = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
        residual = _residual(_prepared(features, self.unit[1]) - self.origin, self.principal)
        energy = logsumexp(logits, 1)
        return {
            "mahalanobis": -distances.min(1),  # Lee et al., 2018
            "energy": energy,  # Liu et al., 2020
            "msp": softmax(logits, 1).max(1),  # Hendrycks and Gimpel, 2017
            "maxlogit": logits.max(1),  # Hendrycks et al., 2022
            "residual": -residual,  # Wang et al., 2022
            "vim": energy - self.vim_scale * residual,  # the same
        }


def _prepared(features: np.ndarray, unit: bool) -> np.ndarray:
    points = features.astype(float)
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-300) if unit else points


def _whitening(centred: np.ndarray, shrinkage: float | None) -> np.ndarray:
    if shrinkage is None:
        from sklearn.covariance import ledoit_wolf_shrinkage

        shrinkage = max(ledoit_wolf_shrinkage(centred, assume_centered=True), LEAST_SHRINKAGE)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    if not variances.any():  # one clip a class: plain distance is all there is
        return np.eye(len(variances))
    variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
    kept = variances > variances.max() * len(variances) * np.finfo(float).eps
    return np.ascontiguousarray(directions[:, kept] / np.sqrt(variances[kept]))


def _residual(offsets: np.ndarray, principal: np.ndarray) -> np.ndarray:
    return np.linalg.norm(offsets - offsets @ principal @ principal.T, axis=1)
