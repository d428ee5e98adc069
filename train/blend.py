"""Weighing the network against the probes, by how well each does on dev."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

NETWORK_SCORES = {"maxlogit": 0.5, "mahalanobis": 0.25, "relative": 0.25}
"""The network's part in the `blend` score: half its classifier, half its features."""


@dataclass(frozen=True)
class Blend:
    """`voices` is (1 + probes, clips, classes): the network's logits, then each probe's."""

    weights: np.ndarray
    """For each voice. The network's alone would be the inverse of a temperature."""
    shares: np.ndarray
    """Each voice's part in the result, summing to 1."""

    @classmethod
    def fit(cls, voices: np.ndarray, targets: np.ndarray) -> Self:
        """Minimises the dev loss. Two things keep a small dev set from misleading it: targets are
        softened as Platt's are, and each voice is expected to count alike.
        """
        from scipy.optimize import minimize

        voices, (_, clips, classes) = np.nan_to_num(voices), voices.shape
        spreads = voices.std(2).mean(1).clip(1e-9)
        voices = voices / spreads[:, None, None]
        doubt = 1 / (clips + 2)
        wanted = np.eye(classes)[targets] * (1 - doubt) + doubt / classes

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            chances = log_softmax(np.tensordot(weights, voices, 1), 1)
            slopes = np.tensordot(voices, np.exp(chances) - wanted) + weights - 1
            return ((weights - 1) ** 2).sum() / 2 - (wanted * chances).sum(), slopes

        # The network keeps a voice, since its score is the only one that every clip has.
        bounds = [(1e-3, None), *[(0, None)] * (len(voices) - 1)]
        weights = minimize(loss, np.ones(len(voices)), jac=True, bounds=bounds).x
        return cls(weights / spreads, weights / weights.sum())

    def logits(self, voices: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, np.nan_to_num(voices), 1)

    def parts(self, probes: list[str]) -> dict[str, float]:
        """The weight of each standardised score in the `blend` score."""
        network = {name: part * self.shares[0] for name, part in NETWORK_SCORES.items()}
        return network | dict(zip(probes, self.shares[1:], strict=True))
