"""All that is fitted for deciding on unknown, for the clips that have one set of modalities."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.train.openset import scorers
from mintood.train.openset.gaussians import class_means
from mintood.train.openset.probes import ProbeScores
from mintood.train.openset.rule import DecisionRule
from mintood.train.openset.scorers import Outputs, Scores, Statistics
from mintood.train.openset.stacking import NETWORK_SCORES, Stacking, probe_scores
from mintood.train.openset.thresholds import quantile
from mintood.train.openset.thresholds.per_class import Outcomes

Value = TypeVar("Value")


class Labelled(NamedTuple):
    outputs: Outputs
    targets: np.ndarray


@dataclass(frozen=True)
class Calibration:
    statistics: Statistics
    stacking: Stacking
    dev_scores: Scores
    """Sorted. The model can be asked for just these scores."""
    class_means: np.ndarray | None
    outcomes: Mapping[str, Outcomes]
    """For `train` and `dev`. A model that was saved without them has no thresholds by class."""
    extrapolates: bool
    """Whether too few dev clips give a threshold below all their scores."""
    cached_thresholds: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        statistics: Statistics,
        train: Labelled,
        dev: Labelled,
        probes: Mapping[str, ProbeScores],
        seed: int,
    ) -> Self:
        """`statistics` are of the training clips, and `probes` has the dev clips' scores."""
        stacking = Stacking.fit(dev.outputs.logits, probes, dev.targets)
        scores = scorers.score_outputs(dev.outputs, statistics, scorers.SCORERS)
        scores |= probe_scores(probes)
        dev_scores = {name: np.sort(values[~np.isnan(values)]) for name, values in scores.items()}
        dev_scores["blend"] = np.sort(stacking.blend(scores, dev_scores, probes))
        means = class_means(train.outputs.features, train.targets)
        rng = np.random.default_rng(seed)
        outcomes = {"train": Outcomes.of(*train, means, rng), "dev": Outcomes.of(*dev, means, rng)}
        return cls(statistics, stacking, dev_scores, means, outcomes, len(dev.targets) > 1)

    @property
    def dev_clips(self) -> int:
        return len(self.dev_scores["msp"])

    def score(
        self, outputs: Outputs, probes: Mapping[str, ProbeScores], only: str | None
    ) -> Scores:
        """Every score that `--scorer` can name, or `only` one and those that it is made from."""
        names = NETWORK_SCORES if only == "blend" else [only] if only else self.dev_scores
        scores = scorers.score_outputs(outputs, self.statistics, self.dev_scores.keys() & names)
        if "blend" not in self.dev_scores or only not in ("blend", None):
            return scores
        blend = self.stacking.blend(scores | probe_scores(probes), self.dev_scores, probes)
        return {"blend": blend} | scores

    def threshold(self, rule: DecisionRule) -> float:
        """The one for all classes."""
        if rule.scorer not in self.dev_scores:
            raise _not_saved(f"--scorer {rule.scorer}")
        return quantile.threshold(self.dev_scores[rule.scorer], rule.accept, self.extrapolates)

    def coverage(self, accept: float) -> quantile.CoverageInterval:
        return quantile.coverage_interval(self.dev_clips, accept, self.extrapolates)

    def class_thresholds(self, rule: DecisionRule) -> np.ndarray:
        if self.class_means is None:
            raise _not_saved(f"--threshold {rule.threshold}")
        key = f"{rule.threshold} {rule.threshold_split} {rule.ties} {rule.threshold_cap}"
        if key not in self.cached_thresholds:
            outcomes = self.outcomes[rule.threshold_split]
            self.cached_thresholds[key] = outcomes.thresholds(len(self.class_means), rule)
        return self.cached_thresholds[key]

    def to_arrays(self) -> dict[str, Any]:
        groups: Any = {kind.__name__: vars(fitted) for kind, fitted in self.statistics.items()}
        groups |= {f"outcomes_{split}": vars(saved) for split, saved in self.outcomes.items()}
        groups |= {"stacking": vars(self.stacking), "dev": self.dev_scores}
        groups |= {"thresholds": self.cached_thresholds}
        plain = {"class_means": self.class_means, "extrapolates": self.extrapolates}
        return plain | {f"{group}.{k}": v for group in groups for k, v in groups[group].items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        groups = by_prefix(arrays)
        kinds = [kind for kind in scorers.statistics_types() if kind.__name__ in groups]
        splits = [split for split in ("train", "dev") if f"outcomes_{split}" in groups]
        return cls(
            {kind: kind(**groups[kind.__name__]) for kind in kinds},
            Stacking(**groups["stacking"]),
            groups["dev"],
            arrays.get("class_means"),
            {split: Outcomes(**groups[f"outcomes_{split}"]) for split in splits},
            bool(arrays["extrapolates"]) and len(groups["dev"]["msp"]) > 1,
            groups.get("thresholds", {}),
        )


def by_prefix(named: Mapping[str, Value]) -> dict[str, dict[str, Value]]:
    """Group values that were saved as `PREFIX.NAME`."""
    groups: dict[str, dict[str, Value]] = defaultdict(dict)
    for key, value in named.items():
        prefix, _, name = key.partition(".")
        groups[prefix][name] = value
    return dict(groups)


def _not_saved(option: str) -> MintoodError:
    return MintoodError(f"This model was saved without what {option} needs. Train it again.")
