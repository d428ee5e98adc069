"""`--to-label`: gathering what is known of a pool's clips, chunk by chunk, and picking from it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mintood.store.columns import all_headings, headings_for
from mintood.store.feature_set import FeatureSet, media_ids
from mintood.train.model import Chunk, Model
from mintood.train.openset.decisions import Decisions
from mintood.train.openset.gaussians import floored_deviation
from mintood.train.openset.picking import doubt, pick, sketch
from mintood.train.openset.rule import UNKNOWN, DecisionRule
from mintood.train.predictions import Prediction

log = logging.getLogger(__name__)


class Pool:
    def __init__(self, model: Model, rule: DecisionRule) -> None:
        self.model, self.rule = model, rule
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._clips: list[tuple[str, str | None]] = []
        self._speakers: list[str | None] = []

    def add(self, data: FeatureSet, chunk: Chunk, decisions: Decisions) -> None:
        rows, probabilities = chunk.rows, chunk.probabilities
        views = [
            np.sqrt(probabilities),
            *(data.pooled(x, rows) for x in self.model.probed(data)[:1]),
        ]
        if self.model.networks:
            views.append(chunk.inferred.features)
        points = np.sum([sketch(view, seed) for seed, view in enumerate(views)], 0)
        is_readable = np.ones(len(rows), bool)
        lead = decisions.scores - decisions.thresholds
        for group in chunk.groups:
            held_out = group.calibration.held_out(self.rule)
            lead[group.rows] /= 1 if self.rule.is_by_class else floored_deviation(held_out)
            is_readable[group.rows] = not group.is_empty
        is_new = is_readable & ~self.model.has_learnt(data, rows)
        self._parts.append((doubt(probabilities, lead), points, is_new))
        transcripts = map(data.column("transcript").__getitem__, rows.tolist())
        self._clips += zip(media_ids(data, rows), transcripts, strict=True)
        columns = [data.column("columns")[row] for row in rows.tolist()]
        headings = headings_for("speaker", all_headings(columns))
        self._speakers += [next(filter(None, map(x.get, headings)), None) for x in columns]

    def pick(self, predictions: Sequence[Prediction], count: int) -> list[Prediction]:
        """`predictions` are those of the chunks, in their order. No clip is picked twice, nor one
        that the model has learnt, nor one that has a label while others lack one.
        """
        doubts, points, is_new = map(np.concatenate, zip(*self._parts, strict=True))
        has_label = np.array([bool(prediction.label) for prediction in predictions])
        taken = set() if has_label.all() else {self._clips[at] for at in np.flatnonzero(has_label)}
        first = {self._clips[at]: at for at in np.flatnonzero(is_new)[::-1].tolist()}
        rows = np.sort([at for clip, at in first.items() if clip not in taken]).astype(int)
        if len(rows) < count:
            log.warning(
                "Only %s different clips are new to the model and unlabelled.", f"{len(rows):,}"
            )
        if not len(rows):
            return []
        is_rejected = np.array([predictions[at].decision == UNKNOWN for at in rows.tolist()])
        return [
            replace(predictions[at], label=None, speaker=self._speakers[at])
            for at in rows[pick(doubts[rows], is_rejected, points[rows], count)].tolist()
        ]
