"""Weighing the network against the probes, by how well each does on dev."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

from mintood.train.probes import Opinion, Opinions

NETWORK_SCORES = ("maxlogit", "mahalanobis", "cosine")


@dataclass(frozen=True)
class Blend:
    """The network has the first voice, and each probe another."""

    weights: np.ndarray
    """For each voice. The network's alone would be the inverse of a temperature."""
    shares: np.ndarray
    """Each voice's part in the result, summing to 1."""

    @classmethod
    def fit(cls, logits: np.ndarray, opinions: Opinions, targets: np.ndarray) -> Self:
        """Minimises the dev loss. Two things keep a small dev set from misleading it: targets are
        softened as Platt's are, and each voice is expected to count alike.
        """
        from scipy.optimize import minimize

        voices, (clips, classes) = _voices(logits, opinions), logits.shape
        spreads = voices.std(2).mean(1).clip(1e-3)
        voices = voices / spreads[:, None, None]
        doubt = 1 / (clips + 2)
        wanted = (targets[:, None] == np.arange(classes)) * (1 - doubt) + doubt / classes

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            chances = log_softmax(np.tensordot(weights, voices, 1), 1)
            slopes = np.tensordot(voices, np.exp(chances) - wanted) + weights - 1
            return ((weights - 1) ** 2).sum() / 2 - (wanted * chances).sum(), slopes

        # The network keeps a voice, since its score is the only one that every clip has.
        bounds = [(1e-3, None), *[(0, None)] * (len(voices) - 1)]
        weights = minimize(loss, np.ones(len(voices)), jac=True, bounds=bounds).x
        return cls(weights / spreads, weights / weights.sum())

    def logits(self, logits: np.ndarray, opinions: Opinions) -> np.ndarray:
        return np.tensordot(self.weights, _voices(logits, opinions), 1)

    def parts(self, probes: list[str]) -> dict[str, float]:
        """The weight of each standardised score in `blend`. A voice's scores count alike."""
        voices = [NETWORK_SCORES, *([f"{kind} {x}" for x in Opinion._fields] for kind in probes)]
        pairs = zip(voices, self.shares, strict=True)
        return {name: share / len(names) for names, share in pairs for name in names}


def _voices(logits: np.ndarray, opinions: Opinions) -> np.ndarray:
    """(voices, clips, classes). A probe says nothing of a clip that lacks its feature."""
    return np.nan_to_num(np.array([logits, *(each.relative for each in opinions.values())], float))
