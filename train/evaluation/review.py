"""Doubtful labels, overlapping classes and the worth of more labels, by the frozen classifiers.

Each clip is judged by classifiers that have seen neither it nor its copies. Test clips are judged
too, and nothing is fitted on them.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from mintood.runtime.progress import progress
from mintood.runtime.signals import check_stop
from mintood.runtime.spreadsheet import to_csv
from mintood.train.data.dataset import Dataset, presence
from mintood.train.data.dialogues import Context
from mintood.train.evaluation.copies import conflicting_rows
from mintood.train.model import Model
from mintood.train.openset.rule import OOD
from mintood.train.openset.stacking import Stack, Views
from mintood.train.training.fit_frozen import FittedFrozen

DOUBTED, LIKELY_WRONG = 3, 30
"""How many times likelier than a clip's label another must be. That ratio orders the doubts."""
OF_A_COPY = 10
"""The place in that order of a copy under another label, and of an unknown that is typical."""
SURE, NOT_UNKNOWN = 0.9, 0.15
MIN_OVERLAP, MIN_CONFUSED, MAX_PAIRS = 0.08, 3, 5
CLIPS_PER_CHUNK, LOGITS_PER_CHUNK = 4096, 1_000_000


class Doubt(NamedTuple):
    """A row of `review.csv`."""

    id: str
    label: str
    suggested: str
    reason: str
    transcript: str


class Review(NamedTuple):
    doubts: list[Doubt]
    """Worst first."""
    rows: list[int]
    """Theirs."""
    metrics: dict[str, Any]

    def to_csv(self) -> str:
        return to_csv(Doubt._fields, self.doubts)


class _Judged(NamedTuple):
    rows: np.ndarray
    best: np.ndarray
    of_best: np.ndarray
    of_label: np.ndarray
    """The likeliest class, its probability, and that of the clip's label."""
    top: np.ndarray
    unknown: np.ndarray
    """The views' mean output for the likeliest class, and for the labelled unknowns."""


def review_labels(model: Model, dataset: Dataset, fitted: FittedFrozen, context: Context) -> Review:
    views = fitted.frozen.select(fitted.scores, model.shape.modalities)
    is_known = dataset.targets[fitted.rows] != OOD
    targets, known = dataset.targets[fitted.rows[is_known]], views.take(is_known)
    stack = Stack.fit(_all(known), len(known.words), targets, np.zeros(len(targets), bool), None)

    is_labelled = (dataset.targets != OOD) | dataset.is_ood
    is_labelled &= presence(dataset.data, model.shape.modalities, model.settings).any(1)
    others = np.setdiff1d(np.flatnonzero(is_labelled), fitted.learnt)
    parts = [_judge(stack, views, fitted.rows, dataset)]
    size = min(CLIPS_PER_CHUNK, LOGITS_PER_CHUNK // len(dataset.labels))
    with progress("Reviewing labels", len(others), summary=False) as advance:
        for rows in (others[start : start + size] for start in range(0, len(others), size)):
            check_stop()
            scored = fitted.frozen.score(dataset.data, rows, model.shape.modalities, context)
            parts.append(
                _judge(
                    stack, scored._replace(context=views.context and scored.context), rows, dataset
                )
            )
            advance(len(rows))
    judged = _Judged(*map(np.concatenate, zip(*parts, strict=True)))

    found = sorted(_doubts(judged, dataset).items(), key=lambda item: (-item[1][0], item[0]))
    ids, labels, texts = map(dataset.data.column, ("id", "label", "transcript"))
    doubts = [
        Doubt(ids[row], labels[row], to, why, texts[row] or "") for row, (_, to, why) in found
    ]
    likely = sum(severity >= LIKELY_WRONG for _, (severity, *_) in found)
    metrics = {
        "review": {"judged": len(judged.rows), "listed": len(found), "likely_wrong": likely},
        "overlaps": _overlaps(judged, dataset),
        "learning_curve": _learning_curve(fitted, views, stack, dataset),
    }
    return Review(doubts, [row for row, _ in found], metrics)


def _all(views: Views) -> list[Any]:
    return [*views.own.values(), *filter(None, [views.context])]


def _judge(stack: Stack, views: Views, rows: np.ndarray, dataset: Dataset) -> _Judged:
    probabilities, at = softmax(stack.logits(_all(views), None), 1), np.arange(len(rows))
    best, shares = probabilities.argmax(1), stack.shares[:-1]
    top = shares @ np.nan_to_num([view.logits[at, best] for view in _all(views)])
    unknown = shares @ np.nan_to_num([view.unknown for view in _all(views)])
    of_label = probabilities[at, dataset.targets[rows]]
    return _Judged(rows, best, probabilities[at, best], of_label, top, unknown)


def _doubts(judged: _Judged, dataset: Dataset) -> dict[int, tuple[float, str, str]]:
    """By row: how bad it is; the suggested label; and the reason."""
    targets, doubts = dataset.targets[judged.rows], {}
    for at in np.flatnonzero((targets != OOD) & (judged.of_best > DOUBTED * judged.of_label)):
        best, of_best, of_label = (
            dataset.labels[judged.best[at]],
            judged.of_best[at],
            judged.of_label[at],
        )
        reason = f"likely wrong: {of_best:.0%} for the suggestion, {of_label:.0%} for the label"
        doubts[int(judged.rows[at])] = float(of_best / max(of_label, 1e-300)), best, reason

    if (is_right := targets == judged.best).any():
        is_typical = (judged.top > np.median(judged.top[is_right])) & (judged.of_best > SURE)
        for at in np.flatnonzero((targets == OOD) & is_typical & (judged.unknown < NOT_UNKNOWN)):
            reason = "labelled unknown, and typical of the suggestion"
            doubts[int(judged.rows[at])] = (
                OF_A_COPY * float(judged.of_best[at]),
                dataset.labels[judged.best[at]],
                reason,
            )

    for row, severity, suggested, reason in _copies(judged, dataset):
        doubts[row] = max(severity, doubts.get(row, [0])[0]), suggested, reason
    return doubts


def _copies(judged: _Judged, dataset: Dataset) -> Iterator[tuple[int, float, str, str]]:
    """Copies under different labels. The suggestion is the classifiers' if it is one of those, and
    else the commonest. The copies that have it come last.
    """
    ids, labels = dataset.data.column("id"), dataset.data.column("label")
    best = dict(zip(judged.rows.tolist(), judged.best.tolist(), strict=True))
    for rows in conflicting_rows(dataset):
        first = {dataset.targets[row]: row for row in rows[::-1]}
        counts = Counter(dataset.targets[rows].tolist())
        chosen = best.get(rows[0]) if best.get(rows[0]) in counts else counts.most_common(1)[0][0]
        rival = next(first[target] for target in first if target != chosen)
        for row in rows:
            agrees = dataset.targets[row] == chosen
            other = rival if agrees else first[chosen]
            reason = f"a copy of {ids[other]}, which is labelled {labels[other]}"
            yield row, 0.0 if agrees else OF_A_COPY, labels[first[chosen]], reason


def _overlaps(judged: _Judged, dataset: Dataset) -> list[dict[str, Any]]:
    """The pairs of classes whose clips are most often taken for each other's."""
    targets = dataset.targets[judged.rows]
    is_wrong = (targets != OOD) & (targets != judged.best)
    sizes = Counter(targets.tolist())
    pairs = Counter(map(tuple, np.sort([targets[is_wrong], judged.best[is_wrong]], 0).T.tolist()))
    # By the share of the pair's clips, less its standard error: tiny pairs overlap by chance.
    ranked = sorted(
        pairs, key=lambda x: -(pairs[x] - pairs[x] ** 0.5) / (sizes[x[0]] + sizes[x[1]])
    )
    found = [
        {"labels": [dataset.labels[a], dataset.labels[b]], "confused": pairs[a, b], "clips": clips}
        for a, b in ranked
        if pairs[a, b] >= max(MIN_CONFUSED, MIN_OVERLAP * (clips := sizes[a] + sizes[b]))
    ]
    return found[:MAX_PAIRS]


def _learning_curve(
    fitted: FittedFrozen, views: Views, stack: Stack, dataset: Dataset
) -> list[dict[str, float]]:
    """Accuracy on the same clips, from ever more of the labelled ones."""
    targets, trials = dataset.targets[fitted.learnt], fitted.trials
    sizes = [*(trials.subsets & (targets != OOD)).sum(1).tolist(), int((targets != OOD).sum())]
    names, curve = [*views.own], []
    own = Stack(np.append(stack.weights[: len(names)], 0), stack.shares)
    for point, size in enumerate(sizes):
        scores = [views.own[name]._replace(logits=fitted.by_subset[name][point]) for name in names]
        is_right = own.logits(scores, None).argmax(1) == targets[trials.is_judged]
        curve.append({"clips": size, "accuracy": 100 * float(is_right.mean())})
    return curve
