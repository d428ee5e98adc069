"""How familiar a clip is. Every score is higher for known intents, and is computed in float64."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from mintood.train.gaussians import prepared, squared_distances, whiten


class LastLayer(NamedTuple):
    """logits = weight @ feature + bias."""

    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class Scores:
    """What the scores need to know of the training features."""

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
        whitening, centres = whiten(prepared(features, unit), targets, shrinkage)
        origin = np.zeros(features.shape[1])
        if last_layer:
            origin = -np.linalg.pinv(last_layer.weight.astype(float)) @ last_layer.bias
        offsets = prepared(features, last_layer is None) - origin
        leading = min(logits.shape[1], features.shape[1] - 1)
        principal = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1][:, :leading].copy()
        scale = logits.max(1).mean(dtype=float) / max(_residual(offsets, principal).mean(), 1e-12)
        flags = np.array([unit, last_layer is None])
        return cls(flags, whitening, centres, origin, principal, np.array([scale]))

    def __call__(self, features: np.ndarray, logits: np.ndarray) -> dict[str, np.ndarray]:
        logits = logits.astype(float)
        points, middle = prepared(features, self.unit[0]) @ self.whitening, self.centres.mean(0)
        distances = squared_distances(points, self.centres)
        cosines = prepared(points - middle, True) @ prepared(self.centres - middle, True).T
        residual = _residual(prepared(features, self.unit[1]) - self.origin, self.principal)
        energy = logsumexp(logits, 1)
        return {
            "mahalanobis": -distances.min(1),  # Lee et al., 2018
            "energy": energy,  # Liu et al., 2020
            "msp": softmax(logits, 1).max(1),  # Hendrycks and Gimpel, 2017
            "maxlogit": logits.max(1),  # Hendrycks et al., 2022
            "residual": -residual,  # Wang et al., 2022
            "vim": energy - self.vim_scale * residual,  # the same
            "cosine": cosines.max(1),
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Scores":
        return cls(*(arrays[field.name] for field in fields(cls)))


def _residual(offsets: np.ndarray, principal: np.ndarray) -> np.ndarray:
    return np.linalg.norm(offsets - offsets @ principal @ principal.T, axis=1)
