"""Predicting with a trained model, on a store, on files, or on clips in memory."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, BinaryIO

import numpy as np

from mintood.runtime.errors import MintoodError, UsageError, format_list
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.store.feature_set import FeatureSet, check_recipe
from mintood.store.features import FEATURES
from mintood.store.index import is_store
from mintood.store.recipe import IMPORTED
from mintood.train.data.dataset import is_predictable, presence
from mintood.train.model import Model
from mintood.train.model_folder import load_model
from mintood.train.openset.clustering import find_groups
from mintood.train.openset.decisions import decide
from mintood.train.openset.rule import OOD, UNKNOWN, DecisionRule
from mintood.train.predictions import Prediction
from mintood.train.settings import warn_if_unused

log = logging.getLogger(__name__)

ClipInput = str | PathLike[str] | bytes | BinaryIO
_TURN = RLock()
"""Threads take turns: loading a network changes torch's global state, and tokenizers keep state."""


class Predictor:
    """A loaded model, which threads can share. Its encoders are loaded when first needed."""

    def __init__(
        self, model: Model, device: str, precision: str, encoders: Mapping[str, str]
    ) -> None:
        self.model = model
        self.labels, self.modalities = model.shape.labels, model.shape.modalities
        self._hardware = device, precision
        self._recipe = replace(model.recipe, modalities=self.modalities, segment=None)
        for name, location in encoders.items():
            if name not in self._recipe.features:
                raise UsageError(f"This model uses no {name} encoder.")
            self._recipe = self._recipe.changed(
                name, model=self._recipe.model(name).moved_to(location)
            )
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
        with _TURN:
            model = load_model(Path(folder), Hardware.choose(device, precision), method)
        return cls(model, device, precision, encoders or {})

    def predict(
        self,
        source: FeatureSet | ClipInput | Sequence[ClipInput] | None = None,
        *,
        text: str | Sequence[str | None] | None = None,
        audio: Any = None,
        frames: Any = None,
        accept: float | None = None,
        scorer: str | None = None,
        threshold: str | None = None,
        settings: Mapping[str, Any] | None = None,
        group_unknown: bool = False,
        **extraction: Any,
    ) -> list[Prediction]:
        """One prediction for each clip.

        - `source`: a store, folder, table or media file; a media file's bytes, or a file object; or
          a list of clips.
        - `audio`: in place of a source, `(samples, rate)`. A list of such tuples is several clips.
        - `frames`: with it or alone, `(array, frames a second)` or an array that is used whole.
        - `text`: each clip's transcript, or None to transcribe it. With no clips, sentences.
        - `accept`, `scorer`, `threshold`, and others in `settings`: another `DecisionRule`.
        - `group_unknown`: give the rejected clips a `group`.

        Other keywords are those of `mintood.extract.Options`, such as `language`.
        """
        given = {"accept": accept, "scorer": scorer, "threshold": threshold}
        rule = self._rule({**(settings or {}), **{k: v for k, v in given.items() if v is not None}})
        if isinstance(source, str | PathLike) and is_store(Path(source)):
            source = Store(source)
        has_arrays = audio is not None or frames is not None
        with _TURN:
            if isinstance(source, FeatureSet):
                if text is not None or has_arrays or any(extraction.values()):
                    raise UsageError(
                        f"{source.name} is already extracted: it takes no options for that."
                    )
                return self._predict([source], rule, group_unknown)
            self._check_input(has_media=source is not None or has_arrays, has_text=bool(text))
            return self._predict(
                self._extract(source, audio, frames, text=text, **extraction), rule, group_unknown
            )

    def _rule(self, changes: dict[str, Any]) -> DecisionRule:
        trained = self.model.settings
        rule = trained.parse(asdict(trained) | changes) if changes else trained
        changeable = [field.name for field in fields(DecisionRule) if field.name != "seed"]
        if fixed := [name for name in changes if name.replace("-", "_") not in changeable]:
            raise UsageError(
                f"{fixed[0]} was fixed in training. These can change: {', '.join(changeable)}."
            )
        warn_if_unused(rule, changes)
        return rule

    def _check_input(self, has_media: bool, has_text: bool) -> None:
        if not (has_media or has_text):
            raise UsageError("Give clips to predict on, or a sentence with --text.")
        if not has_media and "text" not in self.modalities:
            raise MintoodError(
                f"This model reads {' and '.join(self.modalities)}, not text. Give it a clip."
            )
        if has_media and IMPORTED in map(self._recipe.model, self._recipe.stored):
            raise MintoodError(
                "This model was trained on imported features, which cannot be made from media. "
                "Give it an imported store, or a sentence with --text."
            )

    def _extract(
        self, source: Any, audio: Any, frames: Any, **options: Any
    ) -> Iterator[FeatureSet]:
        from mintood.extract.in_memory import Encoders, Options, extract_in_memory

        self._encoders = self._encoders or Encoders(self._recipe, *self._hardware)
        options.setdefault("max_failed", 1.0)  # each is logged, and the rest are still wanted
        return extract_in_memory(
            source, audio, frames, Options(**options, preset=self._recipe), self._encoders
        )

    def _predict(
        self, sets: Iterable[FeatureSet], rule: DecisionRule, group: bool
    ) -> list[Prediction]:
        predictions: list[Prediction] = []
        rejected: list[list[np.ndarray]] = []  # for each chunk, the features to group its clips by
        name = None
        for data in sets:
            name = data.name
            frozen = [
                n
                for n in data.recipe.stored
                if FEATURES[n].reader == "probe" and data.steps(n).any()
            ]
            for chunk in self.model.forward(data, self._predictable_rows(data, rule), rule.scorer):
                decisions = decide(chunk.groups, rule)
                predictions += self.model.predictions(data, chunk, decisions)
                if group and (is_ood := decisions.classes == OOD).any():
                    pooled = [data.pooled(n, chunk.rows[is_ood]) for n in frozen]
                    rejected.append([chunk.inferred.features[is_ood], *pooled])
        if name and not predictions:
            wanted = " or ".join(self.modalities)
            raise MintoodError(f"No clip in {name} has {wanted}, which this model reads.")
        if rejected:
            views = [np.concatenate(arrays) for arrays in zip(*rejected, strict=False)]
            found = zip(
                *find_groups([view for view in views if not np.isnan(view).any()]), strict=True
            )
            unknown = [i for i, p in enumerate(predictions) if p.decision == UNKNOWN]
            for i, (number, cosine) in zip(unknown, found, strict=True):
                predictions[i] = replace(
                    predictions[i], group=int(number), typicality=float(cosine)
                )
        return predictions

    def _predictable_rows(self, data: FeatureSet, rule: DecisionRule) -> np.ndarray:
        model = self.model
        check_recipe(data, model.recipe, self._recipe.stored, "the model's")
        present = presence(data, self.modalities, model.settings)
        usable = is_predictable(data, model.all_modalities, model.settings)
        model.warn_if_dev_is_small(present[usable], rule)
        for rows, message in (
            (~usable & usable.any(), "No prediction for %s: they have no %s."),
            (
                usable & ~present.any(1),
                "%s count as unknown: they have no %s that the model can read.",
            ),
        ):
            if rows.any():
                ids = [*compress(data.column("id"), rows)]
                log.warning(message, format_list(ids), " or ".join(self.modalities))
        return np.flatnonzero(usable)
