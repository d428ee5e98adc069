"""Fitting the frozen classifiers on the train and dev clips, and on the labels' own names."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mintood.runtime.components import components
from mintood.runtime.labels import label_words
from mintood.runtime.progress import progress
from mintood.runtime.signals import check_stop
from mintood.store.feature_set import FeatureSet, media_ids
from mintood.store.features import FEATURES
from mintood.train.data.dataset import Dataset
from mintood.train.data.dialogues import Context
from mintood.train.data.groups import Keys
from mintood.train.data.speakers import Speakers
from mintood.train.data.splits import is_apart
from mintood.train.examples import Examples
from mintood.train.frozen import (
    CENTRED,
    CONTEXT,
    NGRAMS,
    FrozenClassifiers,
    last_layers,
    modality_of_view,
    read_context,
    read_view,
    variation,
)
from mintood.train.openset.blend import ENOUGH_CLIPS
from mintood.train.openset.ridge import (
    LARGE_CLASS,
    MEDIA_KERNEL,
    WORDS_KERNEL,
    KernelRidge,
    Trials,
    ViewScores,
)
from mintood.train.openset.rule import OOD, UNKNOWN
from mintood.train.openset.views import NGrams, Vectors
from mintood.train.settings import Settings
from mintood.train.training.trials import plan_trials

log = logging.getLogger(__name__)

MAX_CLIPS, MAX_DEV_CLIPS = 10_000, 2500
"""A kernel takes the square of this in memory, and the cube in time."""
CLIPS_FOR_SMALL_CLASSES = 1000
MAX_HELD_OUT_LOGITS = 5_000_000
"""With many classes, the held-out scores of fewer clips are kept."""
MIN_SPEAKERS, MAX_CENTRED_ERROR = 3, 0.99
"""A view about the speaker's mean is kept if its held-out error is below this share of the plain
view's.
"""
VARIATION_CLIPS = 1000
OF_MEDIAN, OF_LOWEST = 0.72, 0.85
"""The least variation that counts as speech, as shares of the training clips' median and first
percentile. Noisy speech keeps over 0.85 of the median, and noise alone has under 0.65.
"""


class FittedFrozen(NamedTuple):
    frozen: FrozenClassifiers
    rows: np.ndarray
    scores: dict[str, ViewScores]
    """The held-out scores of `rows`, by view."""
    sizes: np.ndarray
    """Each class's number of clips."""
    learnt: np.ndarray
    """The rows in the kernels, of which `rows` are most."""
    trials: Trials
    """Over `learnt`."""
    by_subset: dict[str, np.ndarray]
    stand_ins: dict[str, ViewScores]
    """The trials' results, by view."""


def fit_frozen(dataset: Dataset, settings: Settings, context: Context) -> FittedFrozen | None:
    """None if the settings ask for no view."""
    if not (names := _view_names(dataset, settings)):
        return None
    data, classes = dataset.data, len(dataset.labels)
    dev = _sample(dataset, np.append(dataset.dev, dataset.unknown["dev"]), MAX_DEV_CLIPS)
    train = np.append(dataset.train, dataset.unknown["train"])
    rows = np.append(_sample(dataset, train, MAX_CLIPS - len(dev)), dev)
    if len(rows) < len(train) + len(dev):
        log.info("The frozen classifiers learn from a sample of %s clips.", f"{len(rows):,}")
    targets = dataset.targets[rows]
    groups = _groups(dataset, rows, settings.group_by)
    kept = _with_classmates(targets, groups)
    kept = np.sort(np.random.default_rng(0).permutation(kept)[: MAX_HELD_OUT_LOGITS // classes])

    classifiers: dict[str, KernelRidge] = {}
    scores, by_subset, stand_ins, members = {}, {}, {}, {}
    trials = plan_trials(targets, groups, kept, classes)
    media = [name for name in names if modality_of_view(name) != "text"]
    centred = {CENTRED.format(name): name for name in media if settings.speaker_mean}
    speakers = Speakers(data, np.concatenate([train, dataset.dev, dataset.unknown["dev"]]))

    def fit(name: str, inputs: Any, present: np.ndarray) -> None:
        named, examples = _label_examples(name, dataset)
        reads_words = name not in centred and modality_of_view(name) == "text"
        view: NGrams | Vectors
        if name == NGRAMS:
            view = NGrams.fit([*inputs, *examples])
        else:
            pooled = np.vstack([inputs, *examples])
            view = Vectors.fit(
                pooled, standardise=not reads_words, keep_origin=name in last_layers()
            )
        all_targets = np.append(targets[present], named)
        all_groups = np.append(groups[present], -1 - named)
        kind = WORDS_KERNEL if reads_words else MEDIA_KERNEL
        own = _for_view(trials, present, len(named))
        found = KernelRidge.fit(view, all_targets, all_groups, classes, kind, own)
        classifiers[name], members[name] = found.classifier, np.flatnonzero(present)
        places = present.cumsum() - 1
        scores[name] = found.held_out.take(places[kept[present[kept]]]).spread(present[kept])
        stand_ins[name] = found.stand_ins.spread(present[trials.is_hidden])
        by_subset[name] = np.zeros((len(found.by_subset), trials.is_judged.sum(), classes), "f4")
        by_subset[name][:, present[trials.is_judged]] = found.by_subset

    with progress(
        "Frozen classifiers", len(names) + len(centred), "views", summary=False
    ) as advance:
        for name in names:
            check_stop()
            inputs, present = read_view(name, data, rows)
            if (present[kept] & (targets[kept] != OOD)).any():
                fit(name, inputs, present)
            advance(1)
        for name, plain in centred.items():
            check_stop()
            inputs, present = speakers.centred(plain, rows)
            is_judged = present[kept] & (targets[kept] != OOD)
            if len(speakers.members) >= MIN_SPEAKERS and is_judged.sum() >= ENOUGH_CLIPS:
                fit(name, inputs, present)
                errors = (
                    _error(scores[x].take(is_judged), targets[kept][is_judged])
                    for x in (name, plain)
                )
                if next(errors) > MAX_CENTRED_ERROR * next(errors):
                    del classifiers[name], scores[name], stand_ins[name]
                del members[name], by_subset[name]
            advance(1)
    if context.earlier.size and classifiers.keys() & {"sentence", "text"}:
        inputs, present = read_context(classifiers, data, rows, context)
        if (present[kept] & (targets[kept] != OOD)).sum() >= ENOUGH_CLIPS:
            fit(CONTEXT, inputs, present)
    consecutive = dataset.keys.dialogues.are_consecutive(dataset.train)
    labels = np.array([*dataset.labels, UNKNOWN], object)[targets].tolist()
    examples = Examples.of(data, rows, labels, members)
    sizes = np.bincount(targets[targets != OOD])
    facts = consecutive, _min_variation(dataset), sizes / sizes.sum(), _has_faces(data, rows)
    frozen = FrozenClassifiers(classifiers, *facts, examples)
    return FittedFrozen(frozen, rows[kept], scores, sizes, rows, trials, by_subset, stand_ins)


def _error(scores: ViewScores, targets: np.ndarray) -> float:
    return float(
        ((scores.logits - (targets[:, None] == np.arange(scores.logits.shape[1]))) ** 2).sum()
    )


def _has_faces(data: FeatureSet, rows: np.ndarray) -> bool:
    lacking, pictures = ((data.steps(name)[rows] > 0).sum() for name in ("no_face", "video"))
    return bool(2 * lacking < pictures)


def _for_view(trials: Trials, present: np.ndarray, names: int) -> Trials:
    """For the clips that have a view, and then for the labels' names, which are in every subset."""
    subsets = np.pad(trials.subsets[:, present], ((0, 0), (0, names)), constant_values=True)
    return Trials(subsets, *(np.pad(mask[present], (0, names)) for mask in trials[1:]))


def _view_names(dataset: Dataset, settings: Settings) -> list[str]:
    features = [*dataset.features("network"), *dataset.features("probe")]
    names = [name for name in features if getattr(settings, FEATURES[name].setting)]
    recipe, own = dataset.data.recipe, [*names]
    names += [NGRAMS] * ("text" in names)
    names += [extras.last for extras in map(recipe.extras, own) if extras]
    names += [arrays.halves for arrays in map(recipe.face_arrays, own) if arrays]
    # Beside a sentence encoder, the mean of the network's text input adds nothing.
    return [name for name in names if name != "text" or "sentence" not in names]


def _label_examples(view: str, dataset: Dataset) -> tuple[np.ndarray, Sequence[Any]]:
    """The classes whose names a view can read as examples, and its input for each."""
    data, examples = dataset.data, {}
    if view == NGRAMS:
        examples = {n: words for n, words in enumerate(map(label_words, dataset.labels)) if words}
    for name in data.recipe.stored:
        if (extras := data.recipe.extras(name)) and view in (name, extras.last):
            rows = dataset.train[data.steps(extras.label)[dataset.train] > 0]
            for number, first in zip(*np.unique(dataset.targets[rows], True), strict=True):
                upper, last = np.asarray(data.read(extras.label, rows[first]))
                examples[number] = last if view == extras.last else upper
    return np.array([*examples], int), [*examples.values()]


def _sample(dataset: Dataset, rows: np.ndarray, about: int) -> np.ndarray:
    """Evenly spaced clips of each class, in proportion, but for small classes, which keep more."""
    if len(rows) <= about:
        return rows
    least = np.clip(CLIPS_FOR_SMALL_CLASSES // len(dataset.labels), 1, LARGE_CLASS)
    targets, chosen = dataset.targets[rows], []
    for own in (rows[targets == number] for number in np.unique(targets)):
        count = min(max(len(own) * about // len(rows), least), len(own))
        chosen.append(own[np.arange(count) * len(own) // count])
    return np.sort(np.concatenate(chosen))


def _groups(dataset: Dataset, rows: np.ndarray, group_by: str | None) -> np.ndarray:
    """For each of `rows`, the number of the group that is left out with it.

    Copies are in one group, and so are the clips of one recording, dialogue or speaker if dev's are
    other than train's. As in made splits, keys that would join too much are given up.
    """
    keys, spans = dataset.keys, media_ids(dataset.data, rows)
    sources = [*keys.recordings, keys.groups(group_by)]
    apart = [column for column in sources if is_apart(column, dataset.train, dataset.dev)]
    sentences: Any = [*keys.sentences_to_keep_whole]
    for row in rows[dataset.targets[rows] == OOD].tolist():
        sentences[row] = keys.sentences[row]

    def numbered(groupings: list[Keys]) -> np.ndarray:
        numbers = np.empty(len(rows), int)
        of_rows = [[column[row] for row in rows.tolist()] for column in groupings]
        for number, members in enumerate(components([spans, *of_rows])):
            numbers[members] = number
        return numbers

    targets, finest = dataset.targets[rows], numbered([])
    wanted = 0.75 * len(_with_classmates(targets, finest))
    for groups in map(numbered, ([sentences, *apart], [sentences], apart)):
        is_small = 2 * np.bincount(groups).max() <= len(rows)
        if is_small and len(_with_classmates(targets, groups)) >= wanted:
            return groups
    return finest


def _with_classmates(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The positions of the clips whose class is still taught with their group left out. If that
    holds for no known clip, all.
    """
    _, cells, together = np.unique(
        [targets, groups], return_inverse=True, return_counts=True, axis=1
    )
    has_others = together[cells.ravel()] < np.bincount(targets + 1)[targets + 1]
    return np.flatnonzero(has_others | (not has_others[targets != OOD].any()))


def _min_variation(dataset: Dataset) -> float:
    if "audio" not in dataset.modalities:
        return 0
    found = variation(dataset.data, dataset.train[:: len(dataset.train) // VARIATION_CLIPS + 1])
    if not (found := found[~np.isnan(found)]).size:
        return 0
    return float(min(OF_MEDIAN * np.median(found), OF_LOWEST * np.percentile(found, 1)))
