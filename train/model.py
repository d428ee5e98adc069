"""A trained model: from features to predictions, by its networks and frozen classifiers."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import Hardware
from mintood.runtime.labels import normalize_label
from mintood.runtime.progress import progress
from mintood.runtime.signals import check_stop
from mintood.store import Recipe
from mintood.store.feature_set import FeatureSet
from mintood.store.features import modality_of, ordered_modalities
from mintood.train.data.dataset import presence
from mintood.train.data.dialogues import Context, Dialogues
from mintood.train.data.speakers import Speakers
from mintood.train.frozen import CONTEXT, FrozenClassifiers, modality_of_view
from mintood.train.method import Method, ModalitySet, Shape
from mintood.train.openset.blend import Blend
from mintood.train.openset.calibration import Calibration
from mintood.train.openset.decisions import Decisions, Scored, score_empty, sharpened
from mintood.train.openset.familiarity import NOTHING_READ
from mintood.train.openset.probes import Probe
from mintood.train.openset.rule import OOD, UNKNOWN, DecisionRule
from mintood.train.openset.scorers import Outputs
from mintood.train.openset.stacking import Views
from mintood.train.openset.thresholds.quantile import has_too_few, is_extrapolated
from mintood.train.predictions import Prediction
from mintood.train.settings import Settings
from mintood.train.training.calibrate import WORDS, word_familiarity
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

    @property
    def probabilities(self) -> np.ndarray:
        """(clips, classes)."""
        order = np.concatenate([group.rows for group in self.groups]).argsort()
        return np.concatenate([group.probabilities for group in self.groups])[order]


class _Batch(NamedTuple):
    data: FeatureSet
    rows: np.ndarray
    inferred: Inferred
    of_words: Outputs
    context: Context | None
    speakers: Speakers
    explains: bool


@dataclass(frozen=True)
class Model:
    settings: Settings
    shape: Shape
    networks: Sequence[Method]
    """One, the members of an ensemble, or none under `quick`."""
    frozen: FrozenClassifiers | None
    calibrations: Mapping[ModalitySet, Calibration]
    recipe: Recipe
    hardware: Hardware
    probes: Mapping[str, Probe] = field(default_factory=dict)
    """Models of formats 2 and 3 have these in the frozen classifiers' place."""

    @property
    def reads_context(self) -> bool:
        return bool(self.frozen and self.frozen.reads_context)

    @property
    def reads_speakers(self) -> bool:
        blends = (calibration.blend for calibration in self.calibrations.values())
        return any(isinstance(blend, Blend) and blend.speaker_stack for blend in blends)

    def probed(self, data: FeatureSet) -> list[str]:
        """The frozen features that tell how alike clips are: of the words, if it reads those."""
        wanted = ("text",) if "text" in self.shape.modalities else self.shape.modalities
        return [name for name in data.recipe.probe_only if modality_of(name) in wanted]

    @property
    def shares(self) -> dict[str, float]:
        """Each component's part in the intent of a clip that has everything."""
        blend, modalities = self.calibrations[self.shape.modalities].blend, self.shape.modalities
        if not (isinstance(blend, Blend) and self.frozen):
            return {"network": 1.0}
        names = [*self.frozen.names(modalities), *[CONTEXT] * bool(blend.context_stack)]
        *of_views, of_network = (blend.context_stack or blend.stack).shares.tolist()
        views = dict(zip(names, of_views, strict=True))
        return {"network": of_network} | views if self.networks else views

    @property
    def all_modalities(self) -> ModalitySet:
        """With the uninformative ones: predictions give a weight for each."""
        return ordered_modalities([*self.shape.modalities, *self.shape.uninformative])

    def forward(
        self,
        data: FeatureSet,
        rows: np.ndarray,
        only: str | None = None,
        context: Context | None = None,
        explain: bool = False,
        alone: bool = False,
    ) -> Iterator[Chunk]:
        """Score `rows` by every scorer or by `only` one, in chunks so that memory is bounded.

        Unless `context` is given, it is that of the dialogues in `data`. With `explain`, the
        groups have their `parts`. With `alone`, no speaker's mean is taken.
        """
        if self.frozen and self.reads_context and not context:
            context = Dialogues(data).context(self.settings.context, self.frozen.consecutive_turns)
        present = self.presence(data)
        is_faceless = (present != presence(data, self.shape.modalities, self.settings)).any(1)
        size = min(CLIPS_PER_CHUNK, LOGITS_PER_CHUNK // len(self.shape.labels))
        speakers = Speakers(data, rows[:0] if alone else None)
        for chunk in _in_chunks(rows, size):
            inferred, of_words = self._infer(data, chunk, is_faceless[chunk])
            inferred.weights[~present[chunk].any(1)] *= 0
            batch, groups = _Batch(data, chunk, inferred, of_words, context, speakers, explain), []
            # BLAS threads spin for a while after their work, on cores that the next clip needs.
            with _blas().limit(limits=1 if len(chunk) < MIN_CLIPS_FOR_THREADS else None):
                for subset, positions in self.by_modalities(present[chunk]).items():
                    groups.append(self._score(batch, positions, subset, only))
            yield Chunk(chunk, inferred, groups)

    def presence(self, data: FeatureSet) -> np.ndarray:
        """(clips, modalities). A picture that lacks the usual face counts only if it is all."""
        modalities = self.shape.modalities
        present = presence(data, modalities, self.settings)
        if self.frozen and "video" in modalities:
            faceless = self.frozen.lacks_face(data, np.arange(len(data)))
            present[faceless & (present.sum(1) > 1), modalities.index("video")] = False
        return present

    def _infer(
        self, data: FeatureSet, rows: np.ndarray, is_faceless: np.ndarray
    ) -> tuple[Inferred, Outputs]:
        """The networks' outputs, and those for the words alone. With no network, zeros.

        The picture is hidden from them in the clips that `is_faceless` marks.
        """
        if not self.networks:
            widths = len(self.shape.labels), len(self.shape.labels), len(self.shape.widths)
            blank = Inferred(*(np.zeros((len(rows), width), np.float32) for width in widths))
            return blank, blank.outputs
        blends = (calibration.blend for calibration in self.calibrations.values())
        needs_words = any(isinstance(one, Blend) and one.reads_network_score for one in blends)
        everything = self.shape.modalities
        blind = tuple(name for name in everything if name != "video")
        subsets = [everything, *[blind] * bool(is_faceless.any()), *[WORDS] * needs_words]
        subsets = [*dict.fromkeys(subsets)]
        loader = loader_for(self.networks[0], data, self.hardware)
        with self.hardware.memory_guard("pass --device cpu"):
            shown = dict(zip(subsets, infer(self.networks, loader, rows, subsets), strict=True))
        inferred = shown[everything]
        if is_faceless.any():
            for whole, without in zip(inferred, shown[blind], strict=True):
                whole[is_faceless] = without[is_faceless]
        if not np.isfinite(inferred.logits).all():
            raise MintoodError("The model's output is not finite. Try --precision fp32.")
        return inferred, shown.get(WORDS, inferred).outputs

    def _score(
        self, batch: _Batch, positions: np.ndarray, subset: ModalitySet, only: str | None
    ) -> Scored:
        """For the clips at `positions`, which have the modalities in `subset`."""
        outputs = batch.inferred.outputs.take(positions)
        if not subset or subset not in self.calibrations:
            return score_empty(positions, self.calibrations[self.shape.modalities], outputs)
        calibration, rows = self.calibrations[subset], batch.rows[positions]
        names = [name for name in sorted(self.probes) if modality_of(name) in subset]
        probes = {name: self.probes[name].score(batch.data.pooled(name, rows)) for name in names}
        scores = calibration.score(outputs, probes, only)
        if isinstance(calibration.blend, Blend):
            blended, probabilities, parts = self._blend(calibration.blend, batch, positions, subset)
            scores = {"blend": blended} | scores
        else:
            probabilities, parts = calibration.blend.probabilities(outputs.logits, probes), {}
        probabilities = sharpened(probabilities, calibration.sharpness)
        return Scored(positions, calibration, outputs, scores, probabilities, parts=parts)

    def _blend(
        self, blend: Blend, batch: _Batch, positions: np.ndarray, subset: ModalitySet
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Their `blend` scores, their probabilities, and any `parts`. With no network, it also
        fills in their rows of `batch.inferred`.
        """
        assert self.frozen
        data, rows, inferred = batch.data, batch.rows[positions], batch.inferred
        views = self.frozen.score(data, rows, subset, batch.context, batch.speakers)
        variety = self.frozen.variety(batch.speakers, rows, subset) if views.centred else 0
        logits = blend.logits(views, inferred.logits[positions], variety)
        of_network = None
        if blend.reads_network_score:
            of_network = word_familiarity(self.calibrations, batch.of_words.take(positions))
        scores = blend.familiarity.score(views, of_network)
        if subset == ("video",):  # a picture with no face says nothing of how new the intent is
            scores = np.where(self.frozen.lacks_face(data, rows), scores.clip(0), scores)
        parts = _parts(blend, views, scores) if batch.explains else {}
        if "audio" in subset:
            # Whisper invents words for noise. The user's own words are believed, if they count.
            transcribed = data.column("transcribed")
            by_sound = np.array([transcribed[row] for row in rows.tolist()], bool)
            doubted = np.flatnonzero(
                by_sound | (blend.familiarity.media_share > 0.5) | (not views.words)
            )
            silent = doubted[self.frozen.has_no_speech(data, rows[doubted])]
            calibration = self.calibrations[subset]
            lowest = min((calibration.live_scores or calibration.dev_scores)["blend"][0], 0)
            for values in (scores, *(parts[x] for x in parts if x == "audio")):
                values[silent] += NOTHING_READ + lowest
        if not self.networks:  # for the report's map, the groups of unknowns, and `weights`
            inferred.features[positions] = logits - logits.mean(1, keepdims=True)
            for name, share in zip(views.own, blend.stack.shares, strict=False):
                inferred.weights[positions, [*self.shape.widths].index(modality_of_view(name))] += (
                    share
                )
        return scores, softmax(logits, 1), parts

    def by_modalities(self, present: np.ndarray) -> dict[ModalitySet, np.ndarray]:
        """The positions of the clips that have each set of modalities, given their `presence`."""
        return {
            tuple(compress(self.shape.modalities, has)): np.flatnonzero((present == has).all(1))
            for has in sorted(set(map(tuple, present.tolist())))
        }

    def warn_if_dev_is_small(self, present: np.ndarray, rule: DecisionRule) -> None:
        subsets = self.by_modalities(present) if rule.threshold == "quantile" else {}
        for subset in filter(self.calibrations.__contains__, subsets):
            calibration = self.calibrations[subset]
            clips = len(calibration.held_out(rule))
            is_safe = is_extrapolated(clips, rule.accept, calibration.extrapolates)
            if has_too_few(clips, rule.accept) and not is_safe:
                log.warning(
                    "The threshold for %s rests on %d dev clips: it accepts about %.1f%% of known "
                    "clips, not %g%%.",
                    *("+".join(subset), clips, 100 * clips / (clips + 1), 100 * rule.accept),
                )

    def has_learnt(self, data: FeatureSet, rows: np.ndarray) -> np.ndarray:
        """For each of `rows`, whether the frozen classifiers have it, or its words where those
        decide.
        """
        blend = self.calibrations[self.shape.modalities].blend
        if not (self.frozen and self.frozen.examples and isinstance(blend, Blend)):
            return np.zeros(len(rows), bool)
        return self.frozen.examples.contain(data, rows, bool(blend.familiarity.media_share < 0.5))

    def modality_weights(self, chunk: Chunk) -> np.ndarray:
        """(clips, `all_modalities`)."""
        is_of = [
            [modality_of(x) == name for name in self.all_modalities] for x in self.shape.widths
        ]
        return chunk.inferred.weights @ np.array(is_of)

    def predictions(
        self, data: FeatureSet, rows: np.ndarray, weights: np.ndarray, decisions: Decisions
    ) -> list[Prediction]:
        fields = "id", "transcript", "file", "start", "end", "channel"
        clips = {name: data.column(name) for name in ("label", *fields)}
        labels, modalities = self.shape.labels, self.all_modalities
        arrays = rows, weights, decisions.classes, *decisions
        return [
            Prediction(
                label=(label := clips["label"][row]) and self.taught_as(label),
                intent=labels[intent],
                confidence=confidence,
                score=value,
                threshold=threshold,
                decision=UNKNOWN if decided == OOD else labels[decided],
                weights={} if np.isnan(shares[0]) else dict(zip(modalities, shares, strict=True)),
                **{name: clips[name][row] for name in fields},
            )
            for row, shares, decided, intent, confidence, value, threshold in zip(
                *(array.tolist() for array in arrays), strict=True
            )
        ]

    def taught_as(self, label: str) -> str:
        """The class that a label names, or else `unknown`."""
        return self._spellings.get(label) or self._spellings.get(normalize_label(label), UNKNOWN)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The classes by their normal forms, and by their own names in case two share a form."""
        labels = self.shape.labels
        return {normalize_label(name): name for name in labels} | {name: name for name in labels}


def _in_chunks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    if len(rows) <= size:  # a bar would cost a single clip more than its scores do
        yield from [rows] * bool(len(rows))
        return
    with progress("Scoring", len(rows), summary=False) as advance:
        for start in range(0, len(rows), size):
            check_stop()
            yield rows[start : start + size]
            advance(min(size, len(rows) - start))


def _parts(blend: Blend, views: Views, scores: np.ndarray) -> dict[str, np.ndarray]:
    """Each modality's part in `scores`. The words have all that the media do not, or with no words
    the media share the rest.
    """
    parts: dict[str, np.ndarray] = {}
    for name, values in blend.familiarity.media_parts(views).items():
        parts[modality_of_view(name)] = parts.get(modality_of_view(name), 0) + values
    rest = scores - sum(parts.values())
    return (
        parts | {"text": rest} if views.words else {x: parts[x] + rest / len(parts) for x in parts}
    )
