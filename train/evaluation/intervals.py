"""How far the headline figures would move on other clips: a bootstrap over groups of clips."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from mintood.runtime.components import components
from mintood.train.data.dataset import Dataset
from mintood.train.data.splits import is_apart
from mintood.train.evaluation.results import TestResults
from mintood.train.openset.rule import OOD
from mintood.train.settings import Settings

LEVEL = 0.95
MIN_DRAWS, MAX_DRAWS, CLIPS_IN_ALL_DRAWS = 200, 2000, 20_000_000
CLIPS_PER_STEP = 1_000_000
FEW_CLIPS = 30
"""A figure that rests on fewer says so."""
BLOCKS = 40
COMPARED = ("accuracy", "f1", "auroc", "open_f1")
_PROPORTIONS = ("accuracy", "fpr95", "known_accepted", "unknown_rejected", "open_accuracy")
_Z = float(ndtri((1 + LEVEL) / 2))

Figures = dict[str, np.ndarray]


def uncertainty(dataset: Dataset, results: TestResults, settings: Settings) -> dict[str, Any]:
    """The entries `intervals`, `support` and `jackknife` of `metrics.json`."""
    groups = test_groups(dataset, results.rows, settings.group_by)
    count = int(groups.max()) + 1
    figures = weighted_figures(results, results.ranking(settings), groups)
    exact = {name: float(x[0]) for name, x in figures(np.ones((1, count))).items()}

    rng, step = np.random.default_rng(0), max(CLIPS_PER_STEP // len(groups), 1)
    draws = min(max(CLIPS_IN_ALL_DRAWS // len(groups), MIN_DRAWS), MAX_DRAWS)
    sizes = (min(step, draws - done) for done in range(0, draws, step))
    drawn = _joined([figures(rng.multinomial(count, [1 / count] * count, n)) for n in sizes])
    known, unknown = int((results.truth != OOD).sum()), int((results.truth == OOD).sum())
    support = {"auroc": min(known, unknown), "fpr95": unknown, "unknown_rejected": unknown}
    support = {x: support.get(x, len(groups) if x.startswith("open") else known) for x in exact}

    blocks = rng.permutation(count) % BLOCKS
    without = _joined([figures(blocks[None] != block) for block in range(min(count, BLOCKS))])
    digest = hashlib.sha256(np.array([results.rows, results.truth == OOD, groups]).tobytes())
    return {
        "intervals": {x: _interval(x, exact[x], drawn[x], support[x], count) for x in exact},
        "support": support | {"groups": count},
        "jackknife": {"clips": digest.hexdigest()[:16]}
        | {
            name: np.nan_to_num(without[name], nan=exact[name]).round(4).tolist()
            for name in COMPARED
            if name in exact
        },
    }


def test_groups(dataset: Dataset, rows: np.ndarray, group_by: str | None) -> np.ndarray:
    """For each of `rows`, the number of the group that is drawn with it: its recording, dialogue
    and sentence, and its speaker if the test's are new. Keys that would join all are given up.
    """
    keys, speakers = dataset.keys, dataset.keys.groups(group_by)
    are_new = dataset.folds.by_speaker if dataset.folds else is_apart(speakers, dataset.train, rows)
    whole = [*keys.recordings, *[speakers] * bool(group_by or are_new)]
    found = []
    for groupings in ([*whole, keys.sentences_to_keep_whole], whole, keys.recordings):
        found.append(components([[column[row] for row in rows.tolist()] for column in groupings]))
    # Common phrases can join many speakers by chance, and say little about them.
    options = found[2 * len(found[0]) < len(found[1]) and are_new :]
    members = next((x for x in options if len(x) > 1), [[at] for at in range(len(rows))])
    numbers = np.empty(len(rows), int)
    for number, positions in enumerate(members):
        numbers[positions] = number
    return numbers


def weighted_figures(
    results: TestResults, scores: np.ndarray, groups: np.ndarray
) -> Callable[[np.ndarray], Figures]:
    """A function from (draws, groups), the times that each group is counted, to each headline
    figure in each draw. `metrics.py` has the same figures for one draw, among many others.
    """
    truth, intents, decided = results.truth, results.decisions.intents, results.decisions.classes
    known, every = truth != OOD, np.ones(len(truth), bool)
    classes = int(max(truth.max(), intents.max())) + 2
    places = np.unique(-scores, return_inverse=True)[1]

    def counter(where: np.ndarray, keys: np.ndarray, size: int) -> Any:
        at = keys[where] % size, groups[where]
        return sparse.csr_array((np.ones(where.sum()), at), (size, groups.max() + 1))

    by_class = [
        counter(where, keys, classes)
        for clips, answers in ((known, intents), (every, decided))
        for where, keys in ((clips, truth), (clips, answers), (clips & (truth == answers), truth))
    ]
    by_score = [counter(where, places, places.max() + 1) for where in (known, ~known)]
    accepted = counter(decided != OOD, known.astype(int), 2)

    def figures(times: np.ndarray) -> Figures:
        times = times.T.astype(float)
        true, given, right, all_true, all_given, all_right = (x @ times for x in by_class)
        found = {}
        with np.errstate(invalid="ignore", divide="ignore"):
            if known.any():
                found["accuracy"] = right.sum(0) / true.sum(0)
                found["f1"] = _mean_f1(true, given, right, true + given > 0)
                found["known_accepted"] = (accepted @ times)[1] / true.sum(0)
            if known.any() and not known.all():
                hits, alarms = (x @ times for x in by_score)
                hits, alarms = hits / hits.sum(0), alarms / alarms.sum(0)
                recall = hits.cumsum(0)
                found["auroc"] = (alarms * (recall - hits / 2)).sum(0)
                found["fpr95"] = (alarms * (recall - hits < 0.95 - 1e-9)).sum(0)
            if not known.all():
                found["unknown_rejected"] = all_right[OOD] / all_true[OOD]
            found["open_accuracy"] = all_right.sum(0) / all_true.sum(0)
            found["open_f1"] = _mean_f1(all_true, all_given, all_right, all_true > 0)
        return {name: 100 * shares for name, shares in found.items()}

    return figures


def _mean_f1(true: np.ndarray, given: np.ndarray, right: np.ndarray, counted: np.ndarray) -> Any:
    return (2 * right / (true + given)).sum(0, where=counted) / counted.sum(0)


def _joined(parts: list[Figures]) -> Figures:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _interval(name: str, value: float, drawn: np.ndarray, clips: int, groups: int) -> list[float]:
    """The draws' spread about their mean, widened as Student's t for few groups. It is never
    narrower than Wilson's, for a proportion or where all draws agree.
    """
    if groups < 2:
        return [0.0, 100.0]
    drawn = drawn[np.isfinite(drawn)]
    widening = stdtrit(groups - 1, (1 + LEVEL) / 2) / _Z * math.sqrt(groups / (groups - 1))
    offsets = np.quantile(drawn - drawn.mean(), [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) * widening
    ends = [value, *(value + offsets)]
    if name in _PROPORTIONS or np.ptp(drawn) < 1e-9:
        ends += wilson(value / 100, clips)
    return [max(float(min(ends)), 0.0), min(float(max(ends)), 100.0)]


def wilson(share: float, clips: int) -> list[float]:
    """In percent."""
    spread = _Z * math.sqrt(max(share * (1 - share), 0) / clips + (_Z / clips / 2) ** 2)
    centre, scale = share + _Z**2 / clips / 2, 100 / (1 + _Z**2 / clips)
    return [scale * (centre - spread), scale * (centre + spread)]


def describe_interval(metrics: dict[str, Any], name: str) -> str:
    """Such as `71.2 to 80.4`, or `44.0 to 100.0, from only 3 clips`."""
    if name not in metrics.get("intervals", ()):
        return ""
    clips = metrics["support"][name]
    caution = f", from only {clips} clip{'s' * (clips > 1)}" if clips < FEW_CLIPS else ""
    return "{:.1f} to {:.1f}".format(*metrics["intervals"][name]) + caution
