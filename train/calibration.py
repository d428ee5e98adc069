"""What turns outputs into decisions, for the clips that have one set of modalities."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from mintood.runtime.errors import MintoodError
from mintood.train.blend import Blend
from mintood.train.probes import Opinions
from mintood.train.scores import Scores
from mintood.train.settings import Settings
from mintood.train.thresholds import Evidence


class Promise(NamedTuple):
    """The share of new known clips that a threshold accepts, in percent."""

    dev_clips: int
    expected: float
    low: float
    high: float
    """Nine dev sets in ten give a threshold whose true share lies between the two."""


@dataclass(frozen=True)
class Calibration:
    scores: Scores
    blend: Blend
    dev: dict[str, np.ndarray]
    """Each score of the dev clips, sorted. A probe's are named as in `audio relative`."""
    centres: np.ndarray | None = None
    """The classes' mean features."""
    evidence: dict[str, Evidence] = field(default_factory=dict)
    """For `train` and `dev`."""
    fitted: dict[str, np.ndarray] = field(default_factory=dict)
    """The thresholds for each class that have been asked for so far."""
    extrapolates: bool = False
    """Whether too few dev clips give a threshold below them all. Not in formats 1 and 2."""

    @property
    def dev_clips(self) -> int:
        return len(self.dev["msp"])

    def scored(
        self, features: np.ndarray, logits: np.ndarray, opinions: Opinions
    ) -> dict[str, np.ndarray]:
        """Every score, the probes' among them."""
        found = self.scores(features, logits)
        for kind, opinion in opinions.items():
            found |= {f"{kind} {name}": each.max(1) for name, each in opinion._asdict().items()}
        if "blend" in self.dev:
            found["blend"] = self.blended(found, list(opinions))
        return {name: found[name] for name in self.dev or found}

    def blended(self, found: dict[str, np.ndarray], probes: list[str]) -> np.ndarray:
        def standardised(name: str) -> np.ndarray:
            dev = self.dev[name]
            # A few dev clips may be alike by chance.
            spread = max(dev.std(), 0.01 * abs(dev).mean(), 1e-3)
            return np.nan_to_num((found[name] - dev.mean()) / spread)

        parts = self.blend.parts(probes)
        return np.dot(list(parts.values()), [standardised(name) for name in parts])

    def threshold(self, scorer: str, accept: float) -> float:
        """The highest threshold that a new known clip passes with probability `accept` or more."""
        if scorer not in self.dev:
            raise _too_old(f"--scorer {scorer}")
        if accept == 1:
            return -math.inf
        scores, clips = self.dev[scorer], self.dev_clips
        threshold = scores[self._rank(accept) - 1]
        if self.is_extrapolated(accept):  # Student's prediction bound
            reach = stdtrit(clips - 1, accept) * math.sqrt(1 + 1 / clips)
            threshold = min(threshold, scores.mean() - reach * scores.std(ddof=1))
        return float(threshold)

    def is_extrapolated(self, accept: float) -> bool:
        """Whether even the lowest dev score would accept too few, and a lower one is taken."""
        clips = self.dev_clips
        return self.extrapolates and clips > 1 and clips / (clips + 1) < accept < 1

    def promise(self, accept: float) -> Promise:
        clips, rank = self.dev_clips, self._rank(accept)
        above = clips + 1 - rank
        shares = above / (clips + 1), *betaincinv(above, rank, [0.05, 0.95])
        if self.is_extrapolated(accept):
            shares = accept, shares[1], 1
        return Promise(clips, *(100 * float(1 if accept == 1 else each) for each in shares))

    def class_thresholds(self, rule: Settings) -> np.ndarray:
        if self.centres is None:
            raise _too_old(f"--threshold {rule.threshold}")
        key = f"{rule.threshold} {rule.threshold_split} {rule.ties} {rule.threshold_cap}"
        if key not in self.fitted:
            evidence = self.evidence[rule.threshold_split]
            self.fitted[key] = evidence.thresholds(len(self.centres), rule)
        return self.fitted[key]

    def standing(self, scorer: str, scores: np.ndarray) -> np.ndarray:
        """Where scores stand among the dev clips', from 0 to 1: a scale that all cases share."""
        ranked = self.dev[scorer]
        inside = np.interp(scores, ranked, np.linspace(0, 1, len(ranked)))
        # Past either end the order is kept, so that no ties arise.
        return inside + (scores - scores.clip(ranked[0], ranked[-1])) / (np.ptp(ranked) or 1)

    def _rank(self, accept: float) -> int:
        """A new clip is as likely to take any rank among n dev clips, hence n + 1. With too few
        clips for the promise, it is the lowest.
        """
        clips = self.dev_clips
        return min(max(math.floor((clips + 1) * (1 - accept) + 1e-9), 1), clips)

    def to_arrays(self) -> dict[str, np.ndarray]:
        groups = {"dev": self.dev, "blend": vars(self.blend), "fitted": self.fitted}
        groups |= {f"on{split}": vars(each) for split, each in self.evidence.items()}
        named = {f"{group}_{name}": x for group in groups for name, x in groups[group].items()}
        named |= {"means": np.asarray(self.centres), "extrapolates": np.array(self.extrapolates)}
        return self.scores.to_arrays() | named

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Calibration":
        def group(prefix: str) -> dict[str, np.ndarray]:
            pairs = ((name.partition("_"), array) for name, array in arrays.items())
            return {name: array for (head, _, name), array in pairs if head == prefix}

        scores = Scores.from_arrays(arrays)
        if "temperature" in arrays:  # format 1
            return cls(scores, Blend(1 / arrays["temperature"], np.ones(1)), group("dev"))
        evidence = {split: Evidence(**group(f"on{split}")) for split in ("train", "dev")}
        blend = Blend(**group("blend"))
        rest = evidence, group("fitted"), bool(arrays.get("extrapolates", False))
        return cls(scores, blend, group("dev"), arrays["means"], *rest)


def _too_old(option: str) -> MintoodError:
    return MintoodError(f"A model of format 1 lacks what {option} needs. Train it again.")
