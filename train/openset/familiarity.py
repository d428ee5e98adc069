"""The `blend` score: how familiar a clip's intent is, from the frozen classifiers' scores.

It is a weighted sum of standardised signals. Sound and picture change with the microphone, room and
face, so they count only for what they add to the words in telling the classes apart, and then by
how clearly they point to one class, never by their distance from the training clips.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit

from mintood.train.openset.gaussians import floored_deviation
from mintood.train.openset.ridge import size_effect
from mintood.train.openset.rule import OOD
from mintood.train.openset.stacking import Views, fit_views, weighted_logits

TOP_LOGIT, NEAREST, DENSITY, MEAN_COSINE, CLARITY, LEARNT = range(6)
"""The signals: four of the words, one of the media, and then one for each view, which is low where
it sees a labelled unknown.
"""
WORDS_WEIGHTS = np.array([0.72, 0.13, 0.15, 0])
MAX_DENSITY = 5
"""In deviations. Where all training sentences follow one pattern, any other is far past it."""
PRIOR_SLOPE, PRIOR_STRENGTH = 1.5, 3.0
"""Labelled unknowns move the weights from their usual ones, as log-odds for each deviation."""
MAX_LIFT = 0.75
"""How far above its usual score a clip can get for being unlike the labelled unknowns."""
DOMAIN_EDGE, DOMAIN_SLOPE = -1.9, 3.0
"""Below this mean cosine, in deviations, a clip's score is under 0, and falls at this slope."""
USUAL_SIZE_SLOPE = -3.0
NOTHING_READ = -10.0


@dataclass(frozen=True)
class Familiarity:
    view_weights: np.ndarray
    """The words' views are stacked among themselves, and so are the media's."""
    media_share: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    """Of each signal, over the held-out known clips."""
    weights: np.ndarray
    """One for each signal, such that their sum has a deviation of 1."""
    offsets: np.ndarray
    """For each class: how much lower its clips score, for its size alone."""
    network_share: Any = 0.0
    network_centre: Any = 0.0
    network_scale: Any = 1.0
    """How much of the top logit's place the network's score takes, and its mean and deviation."""

    @classmethod
    def fit(cls, views: Views, targets: np.ndarray, sizes: np.ndarray) -> Self:
        """On held-out clips, the labelled unknowns among them. `sizes` are the classes'."""
        is_known = targets != OOD
        view_weights, share = _weigh_views(views.take(is_known), targets[is_known])
        signals, _ = _signals(views, view_weights, share)
        known = np.ma.masked_invalid(signals[is_known])
        centre = known.mean(0).filled(0)
        # Without a floor, the slightest change would stand out among clips that are much alike.
        scale = known.std(0).filled(1).clip(0.03 * abs(centre) + 0.01)
        scale[DENSITY] = max(known.std(0).filled(1)[DENSITY], 2e-4)
        signals = _standardised(signals, centre, scale)
        weights = np.zeros(signals.shape[1])
        weights[:LEARNT] = _usual_weights(share)
        if not is_known.all():
            limits = [1 - share] * len(views.words) + [share] * len(views.media)
            weights = _learn_weights(signals, is_known, weights, np.array(limits))
        weights /= max((signals[is_known] @ weights).std(), 0.1 * weights.sum())
        offsets = size_effect(
            signals[is_known] @ weights, targets[is_known], sizes, USUAL_SIZE_SLOPE
        )
        return cls(view_weights, np.array(share), centre, scale, weights, offsets)

    def with_network(self, share: float, dev_scores: np.ndarray) -> Self:
        scale = floored_deviation(dev_scores)
        return replace(
            self, network_share=share, network_centre=dev_scores.mean(), network_scale=scale
        )

    def score(self, views: Views, network: np.ndarray | None) -> np.ndarray:
        """`network` is its score for each clip's words."""
        raw, signals, classes = self._read(views, network)
        scores = signals @ self.weights
        if self.weights[LEARNT:].any():
            scores = np.minimum(scores, _ceiling(signals, float(self.media_share)))
        return np.where(np.isnan(raw).all(1), NOTHING_READ, scores - self.offsets[classes])

    def media_parts(self, views: Views) -> dict[str, np.ndarray]:
        """What each view of the media adds to the score. They share clarity by their weights."""
        if not views.media:
            return {}
        parts, words = self._read(views, None)[1] * self.weights, len(views.words)
        shares = self.view_weights[words:] / self.view_weights[words:].sum()
        return {
            name: share * parts[:, CLARITY] + parts[:, LEARNT + words + number]
            for number, (name, share) in enumerate(zip(views.media, shares, strict=True))
        }

    def _read(self, views: Views, network: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """The signals, raw and standardised, and each clip's likeliest class."""
        raw, classes = _signals(views, self.view_weights, float(self.media_share))
        signals = _standardised(raw, self.centre, self.scale)
        if network is not None:
            standardised = (network - self.network_centre) / self.network_scale
            signals[:, TOP_LOGIT] += self.network_share * (standardised - signals[:, TOP_LOGIT])
        return raw, signals, classes


def _usual_weights(media_share: float) -> np.ndarray:
    return np.append((1 - media_share) * WORDS_WEIGHTS, media_share)


def _ceiling(signals: np.ndarray, media_share: float) -> np.ndarray:
    """Learning some unknowns must not blind a model to other kinds: intents that it was not
    taught, and words from another domain, which have no near neighbour either.
    """
    usual = signals[:, :LEARNT] @ _usual_weights(media_share)
    in_domain = signals[:, MEAN_COSINE] + (signals[:, NEAREST] + 1).clip(0)
    return np.minimum(
        usual + MAX_LIFT, DOMAIN_SLOPE * ((1 - media_share) * in_domain - DOMAIN_EDGE)
    )


def _standardised(signals: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    signals = np.nan_to_num((signals - centre) / scale)
    signals[:, DENSITY] = signals[:, DENSITY].clip(-MAX_DENSITY, MAX_DENSITY)
    return signals


def _weigh_views(views: Views, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Their weights, and the media's share of all that they tell of the classes."""
    words, media = [*views.words.values()], [*views.media.values()]
    if not (words and media):
        return fit_views(words + media, len(words), targets)[0], float(bool(media))
    of_words, without_media = fit_views(words, len(words), targets)
    of_media, _ = fit_views(media, 0, targets)
    _, with_media = fit_views(words + media, len(words), targets)
    by_chance = math.log(words[0].logits.shape[1])
    share = (without_media - with_media) / max(by_chance - with_media, 1e-6)
    return np.append(of_words, of_media), min(max(share, 0), 1)


def _signals(views: Views, weights: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """(clips, signals), with NaN for a view that a clip lacks; and each clip's likeliest class."""
    words, media = [*views.words.values()], [*views.media.values()]
    unknown = np.stack([view.unknown for view in words + media], 1)
    log_odds = -np.arcsinh(unknown / 0.05)  # near enough, and defined below 0
    signals = np.column_stack([np.full((len(unknown), LEARNT), np.nan), log_odds])
    has_view, votes = np.isfinite(unknown), []
    if words:
        logits = weighted_logits(words, weights[: len(words)])
        signals[:, TOP_LOGIT] = np.where(has_view[:, : len(words)].any(1), logits.max(1), np.nan)
        signals[:, NEAREST], signals[:, MEAN_COSINE] = words[0].nearest, words[0].mean_cosine
        signals[:, DENSITY] = np.mean([view.density for view in words], 0)
        votes.append((1 - share) * logits)
    if media:
        logits = weighted_logits(media, weights[len(words) :])
        clarity = logits.max(1) / np.linalg.norm(logits, axis=1).clip(1e-12)
        signals[:, CLARITY] = np.where(has_view[:, len(words) :].any(1), clarity, np.nan)
        votes.append(share * logits)
    return signals, np.sum(votes, 0).argmax(1)


def _learn_weights(
    signals: np.ndarray, is_known: np.ndarray, usual: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Logistic regression of known against labelled unknown, with both sides weighing as much as
    the smaller. `shares` are those of each view's modality, which bound its weight.
    """
    from scipy.optimize import minimize

    counts = np.bincount(is_known)
    importance, signs = counts.min() / counts[is_known.astype(int)], 2 * is_known - 1
    inputs = np.column_stack([signals, np.ones(len(signals))]) * signs[:, None]
    prior = np.append(PRIOR_SLOPE * usual, 0)
    strength = np.append(np.full(len(usual), PRIOR_STRENGTH), 0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins, pull = inputs @ weights, strength * (weights - prior)
        value = importance @ np.logaddexp(0, -margins) + pull @ (weights - prior) / 2
        return value, pull - (importance * expit(-margins)) @ inputs

    # The usual signals keep some weight: they find the unknowns of other kinds.
    bounds = [(weight / 4, 3 * weight) for weight in prior[:LEARNT]]
    bounds += [*((0, 3 * share) for share in shares), (None, None)]
    return minimize(loss, prior, jac=True, bounds=bounds).x[:-1]
