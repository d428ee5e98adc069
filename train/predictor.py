"""Predicting with a trained model, on a store, on files, or on clips in memory."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from itertools import compress
from numbers import Integral
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mintood.runtime.errors import MintoodError, UsageError, format_list
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.store.feature_set import FeatureSet, check_recipe
from mintood.store.features import FEATURES
from mintood.store.index import is_store
from mintood.store.memory import InMemoryFeatures
from mintood.store.recipe import IMPORTED
from mintood.train.data.dataset import is_predictable
from mintood.train.data.given_context import GivenContext
from mintood.train.explanations import check_explains, with_explanations, with_runners_up
from mintood.train.model import Model
from mintood.train.model_folder import load_model
from mintood.train.openset.clustering import find_groups
from mintood.train.openset.decisions import decide
from mintood.train.openset.rule import OOD, UNKNOWN, DecisionRule
from mintood.train.predictions import Prediction
from mintood.train.settings import Settings, warn_if_unused, with_implied
from mintood.train.to_label import Pool

log = logging.getLogger(__name__)

ClipInput = str | PathLike[str] | bytes | BinaryIO
_LOCK = RLock()
"""Threads take turns: loading a network changes torch's global state, and tokenizers keep state."""


class _Wanted(NamedTuple):
    group: bool
    top: int
    explain: bool
    to_label: int | None


class Predictor:
    """A loaded model, which threads can share. Its encoders are loaded when first needed."""

    def __init__(
        self, model: Model, device: str, precision: str, encoders: Mapping[str, str]
    ) -> None:
        self.model = model
        self.labels, self.modalities = model.shape.labels, model.shape.modalities
        self._wanted = " or ".join(self.modalities)
        self._hardware = device, precision
        self._recipe = replace(model.recipe, modalities=self.modalities, segment=None)
        followers = {
            name: encoders[leader]
            for name in self._recipe.features
            if (leader := FEATURES[name].follows or "") in encoders
            and self._recipe.is_following(name)
        }
        for name, location in (followers | dict(encoders)).items():
            if name not in self._recipe.features:
                raise UsageError(f"This model uses no {name} encoder.")
            moved = self._recipe.model(name).moved_to(location)
            self._recipe = self._recipe.changed(name, model=moved)
        self._encoders: Any = None

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        *,
        device: str = "auto",
        precision: str = "auto",
        method: str | None = None,
        encoders: Mapping[str, str] | None = None,
    ) -> "Predictor":
        """Load the `folder` that `train` wrote. `method` is the file of a method of your own.

        `encoders` says, by feature, where the recipe's models are if they have moved.
        """
        with _LOCK:
            model = load_model(Path(folder), Hardware.choose(device, precision), method)
        return cls(model, device, precision, encoders or {})

    def predict(
        self,
        source: FeatureSet | ClipInput | Sequence[ClipInput] | None = None,
        *,
        text: str | Sequence[str | None] | None = None,
        audio: Any = None,
        frames: Any = None,
        context: str | Sequence[str | Sequence[str] | None] | None = None,
        accept: float | None = None,
        scorer: str | None = None,
        threshold: str | float | None = None,
        costs: str | Mapping[str, float] | None = None,
        settings: Mapping[str, Any] | None = None,
        group_unknown: bool = False,
        top: int = 1,
        explain: bool = False,
        to_label: int | None = None,
        **extraction: Any,
    ) -> list[Prediction]:
        """One prediction for each clip.

        - `source`: a store, folder, table or media file; a media file's bytes, or a file object; or
          a list of clips.
        - `audio`: in place of a source, `(samples, rate)`. A list of such tuples is several clips.
        - `frames`: with it or alone, `(array, frames a second)` or an array that is used whole.
        - `text`: each clip's transcript, or None to transcribe it. With no clips, sentences.
        - `context`: what was said before a clip, oldest first. For several clips, a list of those.
          A table's or a store's clips have that of their `dialogue` and `turn`.
        - `accept`, `scorer`, `threshold`, `costs` and `settings`: another `DecisionRule`.
        - `group_unknown`: give the rejected clips a `group`.
        - `top`: give so many intents, the others as `runners_up`.
        - `explain`: give `score_parts` and `nearest`.
        - `to_label`: give only so many clips, those most worth labelling, with no `label`.

        Other keywords are those of `mintood.extract.Options`, such as `language`.
        """
        rule = self.rule(settings, accept=accept, scorer=scorer, threshold=threshold, costs=costs)
        for name, count in ("top", top), ("to-label", 1 if to_label is None else to_label):
            if not isinstance(count, Integral) or count < 1:
                raise UsageError(f"--{name} must be a whole number above 0, not {count!r}.")
        if explain:
            check_explains(self.model)
        if context and (isinstance(source, FeatureSet) or _is_store(source)):
            raise UsageError("A store is already extracted, and takes no context.")
        sets = self.feature_sets(source, text, audio, frames, **extraction)
        wanted = _Wanted(group_unknown, top, explain, to_label)
        with _LOCK:
            return self._predict(sets, rule, wanted, self._given_context(context))

    def feature_sets(
        self,
        source: Any,
        text: Any = None,
        audio: Any = None,
        frames: Any = None,
        **extraction: Any,
    ) -> Iterable[FeatureSet]:
        """The features of `predict`'s input. Clips that are no store's are encoded in chunks."""
        source = Store(source) if _is_store(source) else source
        has_arrays = audio is not None or frames is not None
        if isinstance(source, FeatureSet):
            if text is not None or has_arrays or any(extraction.values()):
                raise UsageError(f"{source.name} is already extracted, and takes no such option.")
            return [source]
        texts = None if text is None else _as_transcripts(text)
        self._check_input(has_media=source is not None or has_arrays, has_text=bool(texts))
        return self._extract(source, audio, frames, extraction | {"text": texts})

    def rule(self, settings: Mapping[str, Any] | None, **named: Any) -> Settings:
        """The model's settings, with another `DecisionRule`. A value of None changes nothing."""
        changes = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
        trained = self.model.settings
        rule = trained.parse(asdict(trained) | with_implied(changes)) if changes else trained
        changeable = [field.name for field in fields(DecisionRule) if field.name != "seed"]
        if fixed := [name for name in changes if name.replace("-", "_") not in changeable]:
            raise UsageError(f"{fixed[0]} was fixed in training, unlike {', '.join(changeable)}.")
        warn_if_unused(rule, changes)
        return rule

    def _check_input(self, has_media: bool, has_text: bool) -> None:
        if not (has_media or has_text):
            raise UsageError("Give clips to predict on, or a sentence with --text.")
        if not has_media and "text" not in self.modalities:
            raise MintoodError(f"This model reads {self._wanted}, not text. Give it a clip.")
        if has_media and IMPORTED in map(self._recipe.model, self._recipe.stored):
            raise MintoodError(
                "This model was trained on imported features, which cannot be made from media. "
                "Give it an imported store, or a sentence with --text."
            )

    def _extract(
        self, source: Any, audio: Any, frames: Any, given: Any, in_chunks: bool = True
    ) -> Iterator[FeatureSet]:
        from mintood.extract.in_memory import Encoders, Options, extract_in_memory

        if fixed := given.keys() & {"preset", "like", "device", "precision"}:
            raise UsageError(f"{min(fixed)} was fixed when the model was trained or loaded.")
        # A clip that fails is logged, and the rest are still wanted.
        options = Options(**{"max_failed": 1.0} | given, preset=self._recipe)
        with _LOCK:
            self._encoders = self._encoders or Encoders(self._recipe, *self._hardware)
        return extract_in_memory(source, audio, frames, options, self._encoders, in_chunks)

    def _given_context(self, context: Any) -> GivenContext | None:
        def encode(texts: list[str]) -> Iterator[FeatureSet]:
            return self._extract(None, None, None, {"text": texts}, in_chunks=False)

        given = GivenContext(context, self.model.settings.context, encode)
        if context and not self.model.reads_context:
            log.warning("This model was trained on no dialogues, and does not read the context.")
        return given if context and self.model.reads_context else None

    def _predict(
        self,
        sets: Iterable[FeatureSet],
        rule: DecisionRule,
        wanted: _Wanted,
        given: GivenContext | None,
    ) -> list[Prediction]:
        model, pool = self.model, Pool(self.model, rule)
        predictions: list[Prediction] = []
        positions: list[int] = []  # in the input, whose dialogues are each extracted together
        rejected = []  # for each chunk, the features to group its rejected clips by
        data = None
        for data in sets:
            probed, rows = model.probed(data), self.predictable_rows(data, rule)
            places, context = rows, None
            if isinstance(data, InMemoryFeatures):
                places = data.positions[rows]
                context = given.of(data.positions, data.total) if given else None
            positions += places.tolist()
            for chunk in model.forward(data, rows, rule.scorer, context, wanted.explain):
                decisions = decide(chunk.groups, rule)
                own = model.predictions(data, chunk.rows, model.modality_weights(chunk), decisions)
                if wanted.top > 1:
                    own = with_runners_up(own, chunk, decisions.intents, self.labels, wanted.top)
                predictions += with_explanations(own, chunk, data, model) if wanted.explain else own
                if wanted.group and (is_ood := decisions.classes == OOD).any():
                    pooled = [data.pooled(name, chunk.rows[is_ood]) for name in probed]
                    rejected.append([chunk.inferred.features[is_ood], *pooled])
                if wanted.to_label:
                    pool.add(data, chunk, decisions)
        if data and not predictions:
            raise MintoodError(f"No clip in {data.name} has {self._wanted}, which the model reads.")
        predictions = _grouped(predictions, rejected) if rejected else predictions
        if wanted.to_label:
            return pool.pick(predictions, wanted.to_label)
        return [predictions[i] for i in np.argsort(positions, kind="stable")]

    def predictable_rows(self, data: FeatureSet, rule: DecisionRule) -> np.ndarray:
        """Those with something that the model reads. The others are warned of."""
        model, ids = self.model, data.column("id")
        check_recipe(data, model.recipe, self._recipe.stored, "the model's")
        present = model.presence(data)
        usable = is_predictable(data, model.all_modalities, model.settings)
        model.warn_if_dev_is_small(present[usable], rule)
        if usable.any() and (skipped := [*compress(ids, ~usable)]):
            log.warning(
                "No prediction for %s: they have no %s.", format_list(skipped), self._wanted
            )
        if empty := [*compress(ids, usable & ~present.any(1))]:
            log.warning("Unknown, for lack of readable %s: %s.", self._wanted, format_list(empty))
        return np.flatnonzero(usable)


def _grouped(predictions: list[Prediction], chunks: list[list[np.ndarray]]) -> list[Prediction]:
    """Group the rejected clips by each feature that all of them have."""
    views = zip(*chunks, strict=True)
    complete = [view for view in views if all(a.size and np.isfinite(a).all() for a in view)]
    groups, cosines = find_groups([np.concatenate(arrays) for arrays in complete])
    unknown = [i for i, prediction in enumerate(predictions) if prediction.decision == UNKNOWN]
    for i, number, cosine in zip(unknown, groups.tolist(), cosines.tolist(), strict=True):
        predictions[i] = replace(predictions[i], group=number, typicality=cosine)
    return predictions


def _is_store(source: Any) -> bool:
    return isinstance(source, str | PathLike) and is_store(Path(source))


def _as_transcripts(text: Any) -> list[Any]:
    texts = [text] if isinstance(text, str | bytes) or not isinstance(text, Iterable) else [*text]
    if wrong := [item for item in texts if not isinstance(item, str | None)]:
        raise UsageError(f"text is a string, or a list of strings and None. Got {wrong[0]!r:.40}.")
    return texts
