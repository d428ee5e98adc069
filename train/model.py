"""A trained model: its networks, probes and calibrations, from features to predictions."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import Hardware
from mintood.runtime.labels import normalize_label
from mintood.store import Recipe
from mintood.store.feature_set import FeatureSet
from mintood.store.features import modality_of, ordered_modalities
from mintood.train.data.dataset import presence
from mintood.train.method import Method, ModalitySet, Shape
from mintood.train.openset.calibration import Calibration
from mintood.train.openset.decisions import Decisions, Scored, score_empty
from mintood.train.openset.probes import Probe
from mintood.train.openset.rule import OOD, UNKNOWN, DecisionRule
from mintood.train.openset.scorers import Outputs
from mintood.train.openset.thresholds.quantile import has_too_few
from mintood.train.predictions import Prediction
from mintood.train.settings import Settings
from mintood.train.training.calibrate import score_probes
from mintood.train.training.inference import Inferred, infer, loader_for

log = logging.getLogger(__name__)

CLIPS_PER_CHUNK = 8192
LOGITS_PER_CHUNK = 2_000_000
"""With many classes, fewer clips are scored at a time."""
MIN_CLIPS_FOR_THREADS = 64

_blas = cache(lambda: ThreadpoolController().select(user_api="blas"))


class Chunk(NamedTuple):
    """All that any decision rule needs to know of some clips."""

    rows: np.ndarray
    inferred: Inferred
    groups: list[Scored]


@dataclass(frozen=True)
class Model:
    networks: Sequence[Method]
    """One, or the members of an ensemble."""
    probes: Mapping[str, Probe]
    calibrations: Mapping[ModalitySet, Calibration]
    recipe: Recipe
    hardware: Hardware

    @property
    def settings(self) -> Settings:
        return self.networks[0].settings

    @property
    def shape(self) -> Shape:
        return self.networks[0].shape

    @property
    def all_modalities(self) -> ModalitySet:
        """With the uninformative ones: predictions give a weight for each."""
        return ordered_modalities([*self.shape.modalities, *self.shape.uninformative])

    def forward(
        self, data: FeatureSet, rows: np.ndarray, only: str | None = None
    ) -> Iterator[Chunk]:
        """Score `rows` by every scorer or by `only` one, in chunks so that memory is bounded."""
        present = presence(data, self.shape.modalities, self.settings)
        loader = loader_for(self.networks[0], data, self.hardware)
        size = min(CLIPS_PER_CHUNK, LOGITS_PER_CHUNK // len(self.shape.labels))
        for chunk in (rows[start : start + size] for start in range(0, len(rows), size)):
            with self.hardware.memory_guard("pass --device cpu"):
                (inferred,) = infer(self.networks, loader, chunk)
            if not np.isfinite(inferred.logits).all():
                raise MintoodError("The model's output is not finite. Try --precision fp32.")
            inferred.weights[~present[chunk].any(1)] *= 0
            # BLAS threads spin for a while after their work, on cores that the next clip needs.
            with _blas().limit(limits=1 if len(chunk) < MIN_CLIPS_FOR_THREADS else None):
                groups = [*self._score(data, chunk, inferred.outputs, present[chunk], only)]
            yield Chunk(chunk, inferred, groups)

    def _score(
        self,
        data: FeatureSet,
        rows: np.ndarray,
        all_outputs: Outputs,
        present: np.ndarray,
        only: str | None,
    ) -> Iterator[Scored]:
        for subset, positions in self.by_modalities(present).items():
            calibration = self.calibrations[subset or self.shape.modalities]
            outputs = all_outputs.take(positions)
            if subset:
                probes = score_probes(self.probes, data, rows[positions], subset)
                scores = calibration.score(outputs, probes, only)
                probabilities = calibration.stacking.probabilities(outputs.logits, probes)
                yield Scored(positions, calibration, outputs, scores, probabilities)
            else:
                yield score_empty(positions, calibration, outputs)

    def by_modalities(self, present: np.ndarray) -> dict[ModalitySet, np.ndarray]:
        """The positions of the clips that have each set of modalities, given their `presence`."""
        return {
            tuple(compress(self.shape.modalities, has)): np.flatnonzero((present == has).all(1))
            for has in sorted(set(map(tuple, present.tolist())))
        }

    def warn_if_dev_is_small(self, present: np.ndarray, rule: DecisionRule) -> None:
        subsets = self.by_modalities(present) if rule.threshold == "quantile" else {}
        for subset in filter(None, subsets):
            clips = self.calibrations[subset].dev_clips
            if has_too_few(clips, rule.accept) and not self.calibrations[subset].extrapolates:
                log.warning(
                    "The threshold for %s rests on %d dev clips: it accepts about %.1f%% of known "
                    "clips, not %g%%.",
                    *("+".join(subset), clips, 100 * clips / (clips + 1), 100 * rule.accept),
                )

    def predictions(self, data: FeatureSet, chunk: Chunk, decisions: Decisions) -> list[Prediction]:
        clips = {name: data.column(name) for name in ("id", "label", "transcript", "start", "end")}
        labels = self.shape.labels
        modalities = self.all_modalities
        is_of = [[modality_of(name) == m for m in modalities] for name in self.shape.widths]
        arrays = chunk.rows, chunk.inferred.weights @ is_of, decisions.classes, *decisions
        return [
            Prediction(
                label=(label := clips["label"][row]) and self._taught_as(label),
                intent=labels[intent],
                confidence=confidence,
                score=value,
                threshold=threshold,
                decision=UNKNOWN if decided == OOD else labels[decided],
                weights={} if np.isnan(weights[0]) else dict(zip(modalities, weights, strict=True)),
                **{name: clips[name][row] for name in ("id", "transcript", "start", "end")},
            )
            for row, weights, decided, intent, confidence, value, threshold in zip(
                *(array.tolist() for array in arrays), strict=True
            )
        ]

    def _taught_as(self, label: str) -> str:
        return self._spellings.get(label) or self._spellings.get(normalize_label(label), UNKNOWN)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The classes by their normal forms, and by their own names in case two share a form."""
        labels = self.shape.labels
        return {normalize_label(name): name for name in labels} | {name: name for name in labels}
