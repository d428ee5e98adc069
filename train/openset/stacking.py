"""The intent: the frozen classifiers' and the network's logits, stacked on held-out clips."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from mintood.train.openset.ridge import ViewScores

EQUAL_WORDS = 30.0
"""How firmly the views of the words are drawn to equal weights. Live traffic is noisier than the
training clips, and a view that adds nothing on those may matter then.
"""
PRIOR_MIX, PRIOR_CLIPS = np.array([0.8, 0.2]), 50
"""The frozen classifiers' and the network's weights, and the dev clips that this guess is worth."""
MIN_WEIGHT = 1e-4

Penalty = Callable[[np.ndarray], np.ndarray]
"""The gradient of a quadratic one."""


class Views(NamedTuple):
    """The frozen classifiers' scores for some clips, by the name of each one's view."""

    words: dict[str, ViewScores]
    media: dict[str, ViewScores]
    context: ViewScores | None = None
    centred: Mapping[str, ViewScores] = MappingProxyType({})
    """The media about their speaker's mean."""

    @property
    def own(self) -> dict[str, ViewScores]:
        """Those that read the clip alone."""
        return self.words | self.media

    def take(self, rows: np.ndarray) -> "Views":
        words, media, centred = (
            {name: scores.take(rows) for name, scores in views.items()}
            for views in (self.words, self.media, self.centred)
        )
        return Views(words, media, self.context and self.context.take(rows), centred)


class NetworkScores(NamedTuple):
    """Each has a row for each clip. Only those of dev clips are held out."""

    logits: np.ndarray
    familiarity: np.ndarray | None
    """Its `vim` score when it is shown the words alone."""


@dataclass(frozen=True)
class Stack:
    weights: np.ndarray
    """One for each view's logits, and the last for the network's."""
    shares: np.ndarray
    """The weights that standardised logits would have, summing to 1."""

    @classmethod
    def fit(
        cls,
        views: Sequence[ViewScores],
        words: int,
        targets: np.ndarray,
        on_dev: np.ndarray,
        network: np.ndarray | None,
    ) -> Self:
        """The views, of which the first `words` read the words, are weighed on all the clips.
        Their sum is then weighed against the `network`'s logits on the clips `on_dev`.
        """
        views = _as_log_odds(views)
        weights, _ = fit_views(views, words, targets)
        frozen, mix = weighted_logits(views, weights), np.array([1.0, 0.0])
        spreads = [*(_spread(view.logits) for view in views), 0.0]
        if on_dev.any():
            parts, prior = [frozen[on_dev]], mix[:1]
            if network is not None:
                spreads[-1] = _spread(network[on_dev])
                parts.append(network[on_dev] * _spread(frozen) / spreads[-1])
                prior = PRIOR_MIX
            found, _ = fit_weights(
                parts, targets[on_dev], prior, lambda w: PRIOR_CLIPS * (w - prior)
            )
            mix[: len(found)] = found
            mix[1] *= _spread(frozen) / (spreads[-1] or 1)
        weights = np.append(mix[0] * weights, mix[1])
        return cls(weights, weights * spreads / (weights @ spreads))

    def logits(self, views: Sequence[ViewScores], network: np.ndarray | None) -> np.ndarray:
        """(clips, classes), whose softmax is calibrated."""
        frozen = weighted_logits(_as_log_odds(views), self.weights[:-1])
        return frozen if network is None else frozen + self.weights[-1] * network


def fit_views(
    views: Sequence[ViewScores], words: int, targets: np.ndarray
) -> tuple[np.ndarray, float]:
    """The weights with the least cross-entropy, and its mean. The first `words` read the words."""
    spread = max(_spread(view.logits) for view in views)
    logits = [np.nan_to_num(view.logits) / spread for view in views]

    def penalty(weights: np.ndarray) -> np.ndarray:
        gradient = 0.1 * weights
        gradient[:words] += EQUAL_WORDS * (weights[:words] - weights[:words].sum() / max(words, 1))
        return gradient

    weights, loss = fit_weights(logits, targets, np.zeros(len(views)), penalty)
    return weights / spread, loss


def weighted_logits(views: Sequence[ViewScores], weights: np.ndarray) -> np.ndarray:
    """A view adds nothing for a clip that lacks it."""
    total = np.zeros(views[0].logits.shape)
    for view, weight in zip(views, weights, strict=True):
        total += weight * np.nan_to_num(view.logits)
    return total


def _as_log_odds(views: Sequence[ViewScores]) -> list[ViewScores]:
    """A regression's outputs are near probabilities, and may be below 0. This is near their log."""
    return [view._replace(logits=np.arcsinh(view.logits / 0.2)) for view in views]


def _spread(logits: np.ndarray) -> float:
    deviations = logits.std(1)
    return max(np.nansum(deviations) / max(np.isfinite(deviations).sum(), 1), 1e-6)


def fit_weights(
    components: Sequence[np.ndarray], targets: np.ndarray, centre: np.ndarray, penalty: Penalty
) -> tuple[np.ndarray, float]:
    """Positive weights for the components' logits, and their mean cross-entropy.

    `penalty` is 0 at `centre`. The targets are smoothed as in Platt scaling.
    """
    from scipy.optimize import minimize

    logits = np.array(components, float)
    clips, classes = logits.shape[1:]
    smoothing = 1 / (clips + 2)
    smoothed = (targets[:, None] == np.arange(classes)) * (1 - smoothing) + smoothing / classes

    def cross_entropy(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax(np.tensordot(weights, logits, 1), 1)
        return -(smoothed * log_probs).sum(), np.tensordot(logits, np.exp(log_probs) - smoothed)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), pull = cross_entropy(weights), penalty(weights)
        return value + pull @ (weights - centre) / 2, gradient + pull

    start = np.full(len(logits), 1 / len(logits))
    weights = minimize(loss, start, jac=True, bounds=[(MIN_WEIGHT, None)] * len(logits)).x
    return weights, cross_entropy(weights)[0] / clips
