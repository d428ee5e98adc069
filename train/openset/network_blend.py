"""`blend` for a model with no frozen classifiers: the network's own scores, and a temperature.

Models of formats 2 and 3 have linear probes in it too.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from mintood.train.openset.gaussians import floored_deviation
from mintood.train.openset.probes import ProbeScores
from mintood.train.openset.scorers import Scores
from mintood.train.openset.stacking import fit_weights

NETWORK_SCORES = ("maxlogit", "mahalanobis", "cosine")
"""The network's scores that go into `blend`."""


@dataclass(frozen=True)
class NetworkBlend:
    """Its components are the network, then each probe."""

    weights: np.ndarray
    """One for each component's logits. With the network alone, it is an inverse temperature."""
    shares: np.ndarray
    """The weights that standardised logits would have, summing to 1."""

    @classmethod
    def fit(cls, logits: np.ndarray, targets: np.ndarray) -> Self:
        scale = max(float(logits.astype(float).std(1).mean()), 1e-3)
        weights, _ = fit_weights(
            [logits.astype(float) / scale], targets, np.ones(1), lambda weight: weight - 1
        )
        return cls(weights / scale, np.ones(1))

    def probabilities(self, logits: np.ndarray, probes: Mapping[str, ProbeScores]) -> np.ndarray:
        """(clips, classes), calibrated."""
        return softmax(np.tensordot(self.weights, _components(logits, probes), 1), 1)

    def score(self, scores: Scores, dev: Scores, probes: Iterable[str]) -> np.ndarray:
        """The sum of the components' `scores`, each standardised by its values on `dev`."""

        def standardised(name: str) -> np.ndarray:
            return np.nan_to_num((scores[name] - dev[name].mean()) / floored_deviation(dev[name]))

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
