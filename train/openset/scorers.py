"""How familiar a clip is to the network. Every score is higher for known intents.

A scorer is a function of `Outputs` under `@scorer`. What it needs to know of the
training clips is a dataclass of arrays with a `fit`, and is saved with the model.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from mintood.runtime.errors import MintoodError
from mintood.train.openset.gaussians import l2_normalize, squared_distances, whiten

Scorer = Callable[..., np.ndarray]
Scores = dict[str, np.ndarray]
"""By name, one for each clip."""
Statistics = Mapping[type, Any]
"""Fitted ones, by their class."""
SCORERS: dict[str, tuple[Scorer, Any]] = {}


class Outputs(NamedTuple):
    """A network's, with a row for each clip. Scorers get them in float64."""

    features: np.ndarray
    logits: np.ndarray

    def take(self, rows: np.ndarray) -> "Outputs":
        return Outputs(self.features[rows], self.logits[rows])


class LastLayer(NamedTuple):
    """logits = weight @ feature + bias."""

    weight: np.ndarray
    bias: np.ndarray


class TrainingClips(NamedTuple):
    """What statistics are fitted on."""

    features: np.ndarray
    logits: np.ndarray
    targets: np.ndarray
    last_layer: LastLayer | None = None
    """None for a cosine head."""
    unit_features: bool = False
    shrinkage: float | None = None
    """`unit_features` and `shrinkage` are settings."""


@dataclass(frozen=True)
class Gaussians:
    """One for each class, with a covariance in common."""

    normalize: np.ndarray
    """Whether features are first scaled to unit length."""
    whitening: np.ndarray
    """(width, rank), such that whitening @ whitening.T is the covariance's pseudo-inverse."""
    centres: np.ndarray
    """The class means, whitened."""

    @classmethod
    def fit(cls, train: TrainingClips) -> Self:
        points = _normalized(train.features, train.unit_features)
        return cls(np.array(train.unit_features), *whiten(points, train.targets, train.shrinkage))

    def whitened(self, features: np.ndarray) -> np.ndarray:
        return _normalized(features, self.normalize) @ self.whitening


@dataclass(frozen=True)
class Subspace:
    """The training features' K leading directions about `origin`, for K classes."""

    normalize: np.ndarray
    origin: np.ndarray
    directions: np.ndarray
    vim_scale: np.ndarray
    """The mean of the largest logit, over the mean of the residual."""

    @classmethod
    def fit(cls, train: TrainingClips) -> Self:
        normalize = np.array(train.last_layer is None)
        origin = np.zeros(train.features.shape[1])
        if train.last_layer:
            origin = -np.linalg.pinv(train.last_layer.weight.astype(float)) @ train.last_layer.bias
        offsets = _normalized(train.features, normalize) - origin
        count = min(train.logits.shape[1], len(origin) - 1)
        directions = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1][:, :count].copy()
        mean_residual = max(_outside(offsets, directions).mean(), 1e-12)
        scale = train.logits.max(1).mean(dtype=float) / mean_residual
        return cls(normalize, origin, directions, np.array([scale]))


def scorer(function: Scorer) -> Scorer:
    """Register a function under its name. The type of any second argument is its statistics."""
    _, *statistics = signature(function, eval_str=True).parameters.values()
    SCORERS[function.__name__.lower()] = function, statistics[0].annotation if statistics else None
    return function


@scorer
def mahalanobis(outputs: Outputs, gaussians: Gaussians) -> np.ndarray:
    """Minus the least squared distance to a class mean (Lee et al., 2018)."""
    return -squared_distances(gaussians.whitened(outputs.features), gaussians.centres).min(1)


@scorer
def cosine(outputs: Outputs, gaussians: Gaussians) -> np.ndarray:
    """The greatest cosine to a class mean, whitened and about the mean of the classes."""
    middle = gaussians.centres.mean(0)
    points = l2_normalize(gaussians.whitened(outputs.features) - middle)
    return (points @ l2_normalize(gaussians.centres - middle).T).max(1)


@scorer
def energy(outputs: Outputs) -> np.ndarray:
    """Liu et al., 2020."""
    return logsumexp(outputs.logits, 1)


@scorer
def msp(outputs: Outputs) -> np.ndarray:
    """The maximum softmax probability (Hendrycks and Gimpel, 2017)."""
    return softmax(outputs.logits, 1).max(1)


@scorer
def maxlogit(outputs: Outputs) -> np.ndarray:
    """Hendrycks et al., 2022."""
    return outputs.logits.max(1)


@scorer
def residual(outputs: Outputs, subspace: Subspace) -> np.ndarray:
    """Minus the feature's length outside the subspace (Wang et al., 2022)."""
    offsets = _normalized(outputs.features, subspace.normalize) - subspace.origin
    return -_outside(offsets, subspace.directions)


@scorer
def vim(outputs: Outputs, subspace: Subspace) -> np.ndarray:
    """Virtual-logit matching (Wang et al., 2022)."""
    return energy(outputs) + subspace.vim_scale * residual(outputs, subspace)


def statistics_types() -> list[Any]:
    return [*dict.fromkeys(kind for _, kind in SCORERS.values() if kind)]


def fit_statistics(train: TrainingClips) -> Statistics:
    return {kind: kind.fit(train) for kind in statistics_types()}


def score_outputs(outputs: Outputs, statistics: Statistics, names: Container[str]) -> Scores:
    outputs = Outputs(*(array.astype(float) for array in outputs))
    scores = {}
    for name, (score, kind) in SCORERS.items():
        if name in names:
            scores[name] = score(outputs, statistics[kind]) if kind else score(outputs)
            if scores[name].shape != (len(outputs.logits),) or not np.isfinite(scores[name]).all():
                raise MintoodError(f"The scorer {name} must give one finite value for each clip.")
    return scores


def _normalized(features: np.ndarray, normalize: np.ndarray | bool) -> np.ndarray:
    return l2_normalize(features) if normalize else np.asarray(features, float)


def _outside(offsets: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.linalg.norm(offsets - offsets @ directions @ directions.T, axis=1)
