"""One threshold for all classes: a quantile of the dev scores, by split conformal prediction."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit


class CoverageInterval(NamedTuple):
    """The percentage of new known clips that a threshold accepts, with a 90% interval."""

    dev_clips: int
    expected: float
    low: float
    high: float


def threshold(dev: np.ndarray, accept: float, extrapolate: bool) -> float:
    """The highest threshold that a new known clip passes with probability `accept` or more.

    `dev` is sorted. If it has too few scores for that, the threshold is the lowest of them, or
    with `extrapolate` Student's prediction bound if that is lower.
    """
    if accept == 1:
        return -math.inf
    value = dev[_rank(len(dev), accept) - 1]
    if is_extrapolated(len(dev), accept, extrapolate):
        deviations = stdtrit(len(dev) - 1, accept) * math.sqrt(1 + 1 / len(dev))
        value = min(value, dev.mean() - deviations * dev.std(ddof=1))
    return float(value)


def coverage_interval(dev_clips: int, accept: float, extrapolate: bool) -> CoverageInterval:
    """What `threshold` really accepts, over all dev sets of this size."""
    rank = _rank(dev_clips, accept)
    expected = 1 - rank / (dev_clips + 1)
    low, high = betaincinv(dev_clips + 1 - rank, rank, [0.05, 0.95])
    if is_extrapolated(dev_clips, accept, extrapolate):
        expected, high = accept, 1
    shares = (1, 1, 1) if accept == 1 else (expected, low, high)
    return CoverageInterval(dev_clips, *(100 * float(share) for share in shares))


def is_extrapolated(dev_clips: int, accept: float, extrapolate: bool) -> bool:
    return extrapolate and dev_clips > 1 and has_too_few(dev_clips, accept)


def is_broken(promise: CoverageInterval, accepted: int, clips: int) -> bool:
    """Whether so few of some known `clips` were accepted that they are surely unlike dev's."""
    at_most = betaincinv(accepted + 1, clips - accepted, 0.95) if accepted < clips else 1
    return bool(100 * at_most < promise.low)


def has_too_few(dev_clips: int, accept: float) -> bool:
    """Whether even the lowest dev score would accept less than `accept`."""
    return dev_clips / (dev_clips + 1) < accept < 1


def percentile_rank(dev: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From 0 to 1 among the sorted `dev` scores. Past either end the order is kept."""
    inside = np.interp(scores, dev, np.linspace(0, 1, len(dev)))
    return inside + (scores - scores.clip(dev[0], dev[-1])) / (np.ptp(dev) or 1)


def _rank(dev_clips: int, accept: float) -> int:
    """A new clip is as likely to take any rank among n dev clips, hence n + 1."""
    return min(max(math.floor((dev_clips + 1) * (1 - accept) + 1e-9), 1), dev_clips)
