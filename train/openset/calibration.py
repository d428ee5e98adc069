"""All that is fitted for deciding on unknown, for the clips that have one set of modalities."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.train.openset import scorers
from mintood.train.openset.blend import Blend
from mintood.train.openset.gaussians import class_means
from mintood.train.openset.network_blend import NETWORK_SCORES, NetworkBlend, probe_scores
from mintood.train.openset.probes import ProbeScores
from mintood.train.openset.rule import DecisionRule
from mintood.train.openset.scorers import Outputs, Scores, Statistics
from mintood.train.openset.thresholds import quantile
from mintood.train.openset.thresholds.cost import CostClips, Costs
from mintood.train.openset.thresholds.per_class import Outcomes

Value = TypeVar("Value")


class Labelled(NamedTuple):
    outputs: Outputs
    targets: np.ndarray


class Unknown(NamedTuple):
    """Some labelled unknowns, and the share of all labelled clips that are such."""

    outputs: Outputs
    share: float


@dataclass(frozen=True)
class Calibration:
    dev_scores: Scores
    """Held-out known clips' scores, sorted. The model can be asked for just these scores."""
    blend: Blend | NetworkBlend
    statistics: Statistics = field(default_factory=dict)
    class_means: np.ndarray | None = None
    outcomes: Mapping[str, Outcomes] = field(default_factory=dict)
    """For `train` and `dev`. A model without them has no thresholds by class."""
    extrapolates: bool = True
    """Whether too few dev clips give a threshold below all their scores."""
    cached_thresholds: dict[str, np.ndarray] = field(default_factory=dict)
    cost_clips: Mapping[str, CostClips] = field(default_factory=dict)
    """For each scorer that has unknown clips to set a threshold against."""
    live_scores: Scores = field(default_factory=dict)
    """If it was calibrated again, those that thresholds rest on in the place of `dev_scores`."""
    sharpness: float = 1.0
    """And the power that the probabilities are then raised to."""

    @classmethod
    def fit(
        cls,
        statistics: Statistics,
        train: Labelled,
        dev: Labelled,
        unknown: Unknown | None,
        seed: int,
    ) -> Self:
        """For a network. `statistics` are of the training clips."""
        blend = NetworkBlend.fit(dev.outputs.logits, dev.targets)
        scores = scorers.score_outputs(dev.outputs, statistics, scorers.SCORERS)
        dev_scores = {name: np.sort(values) for name, values in scores.items()}
        scores["blend"] = blend.score(scores, dev_scores, ())
        dev_scores["blend"] = np.sort(scores["blend"])
        costs = {}
        if unknown:
            others = scorers.score_outputs(unknown.outputs, statistics, scorers.SCORERS)
            others["blend"] = blend.score(others, dev_scores, ())
            is_right = dev.outputs.logits.argmax(1) == dev.targets
            costs = {x: CostClips(scores[x], others[x], is_right, unknown.share) for x in scores}
        means = class_means(train.outputs.features, train.targets)
        rng = np.random.default_rng(seed)
        outcomes = {"train": Outcomes.of(*train, means, rng), "dev": Outcomes.of(*dev, means, rng)}
        return cls(dev_scores, blend, statistics, means, outcomes, cost_clips=costs)

    def with_blend(self, blend: Blend, held_out: CostClips) -> Self:
        costs = {**self.cost_clips, "blend": held_out} if len(held_out.unknown) else {}
        scores = self.dev_scores | {"blend": np.sort(held_out.known)}
        return replace(self, blend=blend, dev_scores=scores, cost_clips=costs)

    def score(
        self, outputs: Outputs, probes: Mapping[str, ProbeScores], only: str | None
    ) -> Scores:
        """Every score of the network's, or `only` one and those that it is made from."""
        is_own_blend = isinstance(self.blend, NetworkBlend) and only in ("blend", None)
        names = {only, *NETWORK_SCORES * is_own_blend} if only else self.dev_scores.keys()
        scores = scorers.score_outputs(outputs, self.statistics, self.dev_scores.keys() & names)
        if isinstance(self.blend, NetworkBlend) and is_own_blend and "blend" in self.dev_scores:
            blend = self.blend.score(scores | probe_scores(probes), self.dev_scores, probes)
            return {"blend": blend} | scores
        return scores

    def held_out(self, rule: DecisionRule) -> np.ndarray:
        """The sorted scores that the rule's threshold is set on."""
        if rule.scorer not in self.dev_scores:
            raise _not_saved(f"--scorer {rule.scorer}")
        return (self.live_scores or self.dev_scores)[rule.scorer]

    def threshold(self, rule: DecisionRule) -> float:
        """The one for all classes."""
        held_out = self.held_out(rule)
        if rule.threshold == "quantile":
            return quantile.threshold(held_out, rule.accept, self.extrapolates)
        if rule.threshold != "cost":
            return float(rule.threshold)
        if rule.scorer not in self.cost_clips:
            raise MintoodError(
                f"--threshold cost needs unknown clips, and this model has none for {rule.scorer}. "
                "Train it with some labelled UNK, or give some to mintood-calibrate."
            )
        return self.cost_clips[rule.scorer].threshold(Costs.parse(rule.costs), rule.unknown_share)

    def coverage(self, rule: DecisionRule) -> quantile.CoverageInterval:
        return quantile.coverage_interval(len(self.held_out(rule)), rule.accept, self.extrapolates)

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
        parts = self.blend.parts() if isinstance(self.blend, Blend) else {"stacking": self.blend}
        groups |= {name: vars(part) for name, part in parts.items()}
        groups |= {"dev": self.dev_scores, "thresholds": self.cached_thresholds}
        groups |= {f"cost_{name}": vars(clips) for name, clips in self.cost_clips.items()}
        groups["live"] = self.live_scores
        plain: dict[str, Any] = {"extrapolates": self.extrapolates, "sharpness": self.sharpness}
        plain |= {} if self.class_means is None else {"class_means": self.class_means}
        return plain | {f"{group}.{k}": v for group in groups for k, v in groups[group].items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        groups = by_prefix(arrays)
        kinds = [kind for kind in scorers.statistics_types() if kind.__name__ in groups]
        splits = [split for split in ("train", "dev") if f"outcomes_{split}" in groups]
        return cls(
            groups["dev"],
            Blend.from_parts(groups) if "stack" in groups else NetworkBlend(**groups["stacking"]),
            {kind: kind(**groups[kind.__name__]) for kind in kinds},
            arrays.get("class_means"),
            {split: Outcomes(**groups[f"outcomes_{split}"]) for split in splits},
            bool(arrays["extrapolates"]),
            groups.get("thresholds", {}),
            {x: CostClips(**groups[f"cost_{x}"]) for x in groups["dev"] if f"cost_{x}" in groups},
            groups.get("live", {}),
            float(arrays.get("sharpness", 1)),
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
