"""Stacks the network's and the probes' logits, with weights fitted on held-out clips."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

from mintood.train.openset.probes import ProbeScores
from mintood.train.openset.scorers import Scores

NETWORK_SCORES = ("maxlogit", "mahalanobis", "cosine")
"""The network's scores that go into `blend`."""


@dataclass(frozen=True)
class Stacking:
    """Its components are the network, then each probe."""

    weights: np.ndarray
    """One for each component's logits. With the network alone, it is an inverse temperature."""
    shares: np.ndarray
    """The weights that standardised logits would have, summing to 1."""

    @classmethod
    def fit(
        cls, logits: np.ndarray, probes: Mapping[str, ProbeScores], targets: np.ndarray
    ) -> Self:
        """Minimises cross-entropy. For a small dev set's sake, the targets are smoothed as in
        Platt scaling, and a Gaussian prior draws each standardised weight towards 1.
        """
        from scipy.optimize import minimize

        clips, classes = logits.shape
        components = _components(logits, probes)
        scales = components.std(2).mean(1).clip(1e-3)
        components = components / scales[:, None, None]
        smoothing = 1 / (clips + 2)
        smoothed = (targets[:, None] == np.arange(classes)) * (1 - smoothing) + smoothing / classes

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_probs = log_softmax(np.tensordot(weights, components, 1), 1)
            gradient = np.tensordot(components, np.exp(log_probs) - smoothed) + weights - 1
            return ((weights - 1) ** 2).sum() / 2 - (smoothed * log_probs).sum(), gradient

        # The network's weight stays above 0, since its score is the only one that every clip has.
        bounds = [(1e-3, None), *[(0, None)] * len(probes)]
        weights = minimize(loss, np.ones(len(components)), jac=True, bounds=bounds).x
        return cls(weights / scales, weights / weights.sum())

    def probabilities(self, logits: np.ndarray, probes: Mapping[str, ProbeScores]) -> np.ndarray:
        """(clips, classes), calibrated."""
        return softmax(np.tensordot(self.weights, _components(logits, probes), 1), 1)

    def blend(self, scores: Scores, dev: Scores, probes: Iterable[str]) -> np.ndarray:
        """The sum of the components' `scores`, each standardised by its values on `dev`."""

        def standardised(name: str) -> np.ndarray:
            # The floors are for a few dev clips that are alike by chance.
            scale = max(dev[name].std(), 0.01 * abs(dev[name]).mean(), 1e-3)
            return np.nan_to_num((scores[name] - dev[name].mean()) / scale)

        of_probes = ([f"{name} {field}" for field in ProbeScores._fields] for name in probes)
        names = [NETWORK_SCORES, *of_probes]
        return np.dot(self.shares, [np.mean([*map(standardised, own)], 0) for own in names])


def probe_scores(probes: Mapping[str, ProbeScores]) -> Scores:
    """Each probe's scores for the nearest class, named as in `audio relative`."""
    return {
        f"{name} {field}": values.max(1)
        for name, scores in probes.items()
        for field, values in scores._asdict().items()
    }


def _components(logits: np.ndarray, probes: Mapping[str, ProbeScores]) -> np.ndarray:
    """(components, clips, classes). A probe's are 0 for a clip that lacks its feature."""
    return np.nan_to_num(np.array([logits, *(probes[name].relative for name in probes)], float))
