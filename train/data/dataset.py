"""What a run learns from: the classes, and each clip's target and split."""

import hashlib
import json
import logging
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import merge_spellings, normalize_label
from mintood.runtime.limits import check_classes
from mintood.store.feature_set import FeatureSet
from mintood.store.features import FEATURES
from mintood.store.record import overlaps, span_of
from mintood.train.data.folds import Folds
from mintood.train.data.groups import GroupKeys, Keys
from mintood.train.data.splits import LEFT_OUT, assign_splits
from mintood.train.openset.rule import OOD, UNKNOWN
from mintood.train.settings import Settings

log = logging.getLogger(__name__)

MAX_FIT_CLIPS = 20_000
"""A network's scores are fitted on about this many at most. More would change little."""

LIKELY_UNKNOWN = (
    *("oos", "ood", "out of scope", "out of domain", "off topic", "irrelevant", "unrelated"),
    *("other", "others", "oth", "none", "none of these", "none of the above", "no intent"),
    *("fallback", "nlu fallback", "default fallback intent", "no nodes detected", "garbage"),
)

SplitCache = dict[object, tuple[GroupKeys, np.ndarray, Folds | None]]
"""Lets the runs on one feature set make its splits once."""


@dataclass(frozen=True)
class Dataset:
    data: FeatureSet
    modalities: tuple[str, ...]
    labels: tuple[str, ...]
    targets: np.ndarray
    """For each row of `data`, its position in `labels`, or OOD."""
    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray
    """Rows of `data`. Of these three, only `test` holds OOD clips."""
    unknown: Mapping[str, np.ndarray]
    """The labelled unknowns in `train` and in `dev`."""
    keys: GroupKeys
    is_ood: np.ndarray
    """For each row, whether it is labelled as unknown, unlike one of a hidden class."""
    folds: Folds | None = None
    """Under cross-validation. The whole data set then has no `test`."""

    @classmethod
    def of(cls, data: FeatureSet, settings: Settings, cache: SplitCache | None = None) -> "Dataset":
        modalities = _modalities(data, settings)
        names, _ = merge_spellings(data.column("label"))
        classes = sorted({name for name in names if name})
        check_classes(data.name, len(classes))
        if not classes:
            raise MintoodError(
                f"{data.name} has no labels. Extract it from label folders or from a table with a "
                "label column (name one with --column label=NAME)."
            )
        if unlabelled := names.count(None):
            log.info("Unlabelled clips, which are left out: %s.", f"{unlabelled:,}")
        ood, held_out = _unknown_classes(classes, data, settings)
        if settings.learn_unknown:  # a hidden class never teaches
            ood -= held_out

        cache = {} if cache is None else cache
        is_ood = np.array([name in ood for name in names], bool)
        key = frozenset(ood), settings.group_by, settings.learn_unknown, settings.folds
        if key not in cache:
            keys = GroupKeys(data, [None if name in ood else name for name in names])
            if settings.folds:
                folds = Folds.make(keys, is_ood, settings.folds, settings.group_by)
                cache[key] = keys, folds.splits(None, is_ood, settings.learn_unknown), folds
            else:
                cache[key] = keys, assign_splits(keys, is_ood, *key[1:3]), None
        keys, splits, folds_made = cache[key]
        usable = _is_usable(data, modalities, settings, splits)
        if unusable := sum(bool(names[row]) for row in np.flatnonzero(~usable)):
            log.info("Left out %s clips with no %s.", f"{unusable:,}", " or ".join(modalities))
        splits = np.where(usable, splits, LEFT_OUT)

        sizes = Counter(names[row] or "" for row in np.flatnonzero((splits == "train") & ~is_ood))
        if untaught := sorted(set(classes) - ood - set(sizes) - held_out):
            log.warning(
                "%s have no training clip: in the test they count as unknown.",
                format_list(untaught),
            )
        known = {name: sizes[name] for name in sorted(sizes.keys() - held_out)}
        labels = _draw_known(known, settings)
        numbers = {name: number for number, name in enumerate(labels)}
        targets = np.array([numbers.get(name or "", OOD) for name in names])
        whole = cls(
            data,
            modalities,
            labels,
            targets,
            *_rows(splits, targets, is_ood),
            keys,
            is_ood,
            folds_made,
        )
        return whole._checked(settings)

    def of_fold(self, number: int, settings: Settings) -> "Dataset":
        """With one of its folds as the test. A class that is all in that fold is not taught."""
        assert self.folds
        splits = self.folds.splits(number, self.is_ood, settings.learn_unknown)
        splits[~_is_usable(self.data, self.modalities, settings, splits)] = LEFT_OUT
        taught = np.setdiff1d(self.targets[splits == "train"], [OOD])
        targets = np.where(
            np.isin(self.targets, taught), np.searchsorted(taught, self.targets), OOD
        )
        labels, rows = tuple(self.labels[x] for x in taught), _rows(splits, targets, self.is_ood)
        fold = Dataset(
            self.data, self.modalities, labels, targets, *rows, self.keys, self.is_ood, self.folds
        )
        return fold._checked(settings, f" outside fold {number + 1}")

    def _checked(self, settings: Settings, where: str = "") -> "Dataset":
        name = self.data.name + where
        if len(self.labels) < 2:
            raise MintoodError(
                f"{name} leaves {len(self.labels)} known classes with training clips, and at "
                "least 2 are needed. Check the labels and splits with `mintood-store info`."
            )
        if not len(self.dev):
            raise MintoodError(
                f"{name} has too few separate recordings or dialogues to set any aside "
                "for dev. Add clips, or give the splits in a `split` column."
            )
        present = presence(self.data, self.modalities, settings)[self.train].any(0)
        if unseen := [x for x, has in zip(self.modalities, present, strict=True) if not has]:
            raise MintoodError(
                f"No training clip in {name} has {' or '.join(unseen)}. Leave it out of "
                "--modalities."
            )
        return self

    def features(self, role: str, *modalities: str) -> list[str]:
        """The features with this `role` that some clip has, of `modalities` or of all in use."""
        return [
            name
            for name in self.data.recipe.stored
            if FEATURES[name].role == role and self.data.steps(name).any()
            if FEATURES[name].modality in (modalities or self.modalities)
        ]

    @cached_property
    def fit_rows(self) -> np.ndarray:
        """The training clips that a network's scores are fitted on."""
        return self.sample(self.train, MAX_FIT_CLIPS)

    def sample(self, rows: np.ndarray, about: int) -> np.ndarray:
        """Evenly spaced clips of every class: all of `rows`, if they are no more than `about`."""
        stride = math.ceil(len(rows) / about)
        targets = self.targets[rows]
        return np.sort(np.concatenate([rows[targets == one][::stride] for one in set(targets)]))

    @cached_property
    def sentences(self) -> Keys:
        """Each clip's words, if the model reads them and they are informative of the labels."""
        return self.keys.sentences if "text" in self.modalities else [None] * len(self.data)

    def copies(self, rows: np.ndarray, originals: np.ndarray) -> np.ndarray:
        """For each of `rows`, whether one of `originals` has its words, or overlaps it in one
        channel of a recording.
        """
        starts, ends = map(self.data.column, ("start", "end"))
        contents = [*zip(*map(self.data.column, ("content", "channel")), strict=True)]
        sentences = {self.sentences[row] for row in originals.tolist()} - {None}
        spans = defaultdict(list)
        for row in originals.tolist():
            if contents[row][0]:
                spans[contents[row]].append(span_of(starts[row], ends[row]))
        arrays = {content: np.array(times).T for content, times in spans.items()}

        def is_copy(row: int) -> bool:
            span, others = span_of(starts[row], ends[row]), arrays.get(contents[row])
            return self.sentences[row] in sentences or (
                others is not None and overlaps(others, span).any()
            )

        return np.array([*map(is_copy, rows.tolist())], bool)

    @cached_property
    def new_dev(self) -> np.ndarray:
        """The dev clips that copy no training clip."""
        return self.dev[~self.copies(self.dev, self.train)]

    def digest(self) -> str:
        """Covers ids, labels, splits and features, and not where they are stored."""
        splits = self.train, self.dev, self.test, *self.unknown.values()
        rows, sizes = np.concatenate(splits), [*map(len, splits)]
        inputs = self.input_digest(self.data, rows)
        facts: list[object] = [self.labels, sizes, self.targets[rows].tolist(), inputs]
        if self.folds:  # which also test the clips that are never learnt
            facts += [self.folds.numbers.tolist(), self.input_digest(self.data, self.folds.rows)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def input_digest(self, data: FeatureSet, rows: np.ndarray) -> str:
        """Covers the ids of some clips of `data`, and all that the network's features come from."""
        digest = hashlib.sha256()
        names = ["id", *(["transcript"] if "text" in self.modalities else [])]
        names += ["content", "start", "end", "channel"] if set(self.modalities) - {"text"} else []
        for column in map(data.column, names):
            digest.update(json.dumps([column[row] for row in rows.tolist()]).encode())
        for name in self.features("network"):
            digest.update(data.recipe.identities[name].encode())
            digest.update(data.steps(name)[rows].tobytes())
        return digest.hexdigest()


def _rows(
    splits: np.ndarray, targets: np.ndarray, is_ood: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """`train`, `dev`, `test` and `unknown`."""
    train, dev = (np.flatnonzero((splits == x) & (targets != OOD)) for x in ("train", "dev"))
    unknown = {name: np.flatnonzero((splits == name) & is_ood) for name in ("train", "dev")}
    return train, dev, np.flatnonzero(splits == "test"), unknown


def _is_usable(
    data: FeatureSet, modalities: Sequence[str], settings: Settings, splits: np.ndarray
) -> np.ndarray:
    is_tested = (splits == "test") & is_predictable(data, modalities, settings)
    return presence(data, modalities, settings).any(1) | is_tested


def presence(data: FeatureSet, modalities: Sequence[str], settings: Settings) -> np.ndarray:
    """(clips, modalities): which of them the network sees in each clip."""
    always = "text" if settings.empty_text == "encoded" else None
    return np.stack([(data.steps(name) > 0) | (name == always) for name in modalities], 1)


def is_predictable(data: FeatureSet, modalities: Sequence[str], settings: Settings) -> np.ndarray:
    """The clips with one of these modalities, counting words that the encoder cannot read."""
    has_words = [bool(words) and "text" in modalities for words in data.column("transcript")]
    return presence(data, modalities, settings).any(1) | np.array(has_words, bool)


def _modalities(data: FeatureSet, settings: Settings) -> tuple[str, ...]:
    modalities = settings.modalities or data.modalities
    if absent := [name for name in modalities if name not in data.modalities]:
        raise MintoodError(
            f"{data.name} has no {' or '.join(absent)}, only {', '.join(data.modalities)}. "
            "Extract it too, or change --modalities or --method."
        )
    return modalities


def _unknown_classes(
    classes: list[str], data: FeatureSet, settings: Settings
) -> tuple[set[str], set[str]]:
    """The classes that `--ood-label` names, with `UNK`, and those that `--hold-out` names."""
    spellings = {normalize_label(name): name for name in classes}

    def find(names: Sequence[str], must_exist: bool = False) -> set[str]:
        # A comma separates two labels, unless it is in one.
        pieces = (
            [name] if normalize_label(name) in spellings else name.split(",") for name in names
        )
        words = [word for piece in pieces for word in piece]
        if must_exist and (absent := [w for w in words if normalize_label(w) not in spellings]):
            raise MintoodError(
                f"{data.name} has no label {format_list(absent)}. It has "
                f"{format_list(classes, 30)}."
            )
        return {spellings[key] for key in map(normalize_label, words) if key in spellings}

    ood = find(settings.ood_label, must_exist=settings.ood_label != ("UNK",))
    ood |= find(["UNK"] if settings.ood_label else [])
    held_out = find(settings.hold_out, must_exist=True)
    if clash := find([UNKNOWN]) - ood - held_out:
        raise MintoodError(
            f"{data.name} has a class named {min(clash)!r}, which is also the answer for a "
            f"rejected clip. If those clips are none of the intents, pass --ood-label "
            f"{min(clash)}; if it is an intent to learn, rename it and extract again."
        )
    if likely := find(LIKELY_UNKNOWN) - ood - held_out:
        log.warning(
            "%s is learnt as an intent. If those clips are none of the intents, pass --ood-label "
            "%s: they then teach what to reject.",
            *(min(likely), shlex.quote(min(likely))),
        )
    return ood, held_out


def _draw_known(sizes: dict[str, int], settings: Settings) -> tuple[str, ...]:
    if settings.known_ratio is None or not sizes:
        return tuple(sizes)
    counts = np.array(list(sizes.values()))
    probabilities = counts / counts.sum() if settings.known_by_size else None
    number = round(len(sizes) * settings.known_ratio)
    drawn = np.random.default_rng(settings.seed).choice(len(sizes), number, False, probabilities)
    return tuple(name for i, name in enumerate(sizes) if i in drawn)
