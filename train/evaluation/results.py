"""What a model made of its test clips, as arrays. Those of several folds can be pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mintood.train.data.dataset import Dataset
from mintood.train.evaluation.copies import test_copies
from mintood.train.model import Model
from mintood.train.openset.calibration import by_prefix
from mintood.train.openset.decisions import Decisions, decide, rankings
from mintood.train.openset.rule import OOD, DecisionRule

FAST_RULES: dict[str, dict[str, Any]] = {
    "quantile": {"threshold": "quantile"},
    "nt": {"threshold": "nt", "ties": "smallest"},
    "nt-largest": {"threshold": "nt", "ties": "largest"},
    "pareto": {"threshold": "pareto"},
    "adb": {"threshold": "adb"},
}
"""Every run is tested under these. NSGA-II takes seconds, and is left to the runs that use it."""


@dataclass(frozen=True)
class TestResults:
    """Each array has an entry for each test clip."""

    rows: np.ndarray
    truth: np.ndarray
    decisions: Decisions
    intents_alone: np.ndarray
    """Those that it would have without its speaker's other clips."""
    weights: np.ndarray
    """(clips, modalities)."""
    by_scorer: Mapping[str, np.ndarray]
    """Each on one scale for all clips."""
    by_rule: Mapping[str, np.ndarray]
    """The class that each rule decides on."""
    is_copy: np.ndarray
    is_readable: np.ndarray
    features: np.ndarray
    """With no columns in cross-validation, where each fold has features of its own."""

    @classmethod
    def of(cls, model: Model, dataset: Dataset) -> Self:
        settings, rows = model.settings, dataset.test
        dataset = replace(dataset, modalities=model.shape.modalities)
        present = model.presence(dataset.data)[rows]
        model.warn_if_dev_is_small(present, settings)
        usual = FAST_RULES if model.networks else {"quantile": FAST_RULES["quantile"]}
        rules = {name: replace(settings, **changes) for name, changes in usual.items()}
        rules.setdefault(settings.threshold, settings)
        subsets = [subset for subset in model.by_modalities(present) if subset]
        as_percentiles = bool(settings.folds) or (settings.scores_by_case and len(subsets) > 1)
        parts = []
        for chunk in model.forward(dataset.data, rows):
            parts.append(
                {
                    **_named("decisions", decide(chunk.groups, settings)._asdict()),
                    **_named("scorer", rankings(chunk.groups, as_percentiles)),
                    **_named("rule", {x: decide(chunk.groups, rules[x]).classes for x in rules}),
                    "weights": model.modality_weights(chunk),
                    "features": chunk.inferred.features[:, : 0 if settings.folds else None],
                }
            )
        facts = {"rows": rows, "truth": dataset.targets[rows], "is_copy": test_copies(dataset)}
        arrays = _joined(parts) | facts | {"is_readable": present.any(1)}
        alone = arrays["decisions.intents"]
        if model.reads_speakers:
            chunks = model.forward(dataset.data, rows, settings.scorer, alone=True)
            alone = np.concatenate([chunk.probabilities.argmax(1) for chunk in chunks])
        return cls.from_arrays(arrays | {"intents_alone": alone})

    def ranking(self, rule: DecisionRule) -> np.ndarray:
        """The score that decides."""
        return self.decisions.scores if rule.is_by_class else self.by_scorer[rule.scorer]

    def renumbered(self, labels: Sequence[str], dataset: Dataset) -> Self:
        """From a fold's `labels`, which may lack a rare class, to those of the whole `dataset`."""
        places = {label: number for number, label in enumerate(dataset.labels)}
        numbers = np.array([*map(places.__getitem__, labels), OOD])
        return replace(
            self,
            truth=dataset.targets[self.rows],
            decisions=self.decisions._replace(intents=numbers[self.decisions.intents]),
            intents_alone=numbers[self.intents_alone],
            by_rule={name: numbers[classes] for name, classes in self.by_rule.items()},
        )

    @classmethod
    def pooled(cls, folds: Sequence["TestResults"]) -> Self:
        """In the store's order."""
        arrays = _joined([fold.to_arrays() for fold in folds])
        order = arrays["rows"].argsort()
        return cls.from_arrays({name: array[order] for name, array in arrays.items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        arrays |= _named("decisions", self.decisions._asdict())
        return arrays | _named("scorer", self.by_scorer) | _named("rule", self.by_rule)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        groups, plain = by_prefix(arrays), {x: arrays[x] for x in arrays if "." not in x}
        decisions = Decisions(**groups["decisions"])
        return cls(decisions=decisions, by_scorer=groups["scorer"], by_rule=groups["rule"], **plain)


def _named(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
