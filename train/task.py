"""What a run learns from a store: its classes, and each clip's part in it."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mintood.runtime.errors import MintoodError, some
from mintood.runtime.labels import merge_spellings, normalize_label
from mintood.runtime.limits import check_classes
from mintood.store import Store
from mintood.train.settings import Settings
from mintood.train.splits import LEFT_OUT, assign_splits
from mintood.train.ties import Ties

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
OOD = -1
"""The target of a clip that belongs to no known class."""


@dataclass(frozen=True)
class Task:
    store: Store
    modalities: tuple[str, ...]
    labels: tuple[str, ...]
    targets: np.ndarray
    """For each of the store's clips, its place in `labels`, or OOD."""
    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray
    """Rows of the store. Only `test` holds OOD clips."""
    ties: Ties

    @classmethod
    def of(cls, store: Store, settings: Settings) -> "Task":
        modalities = _modalities(store, settings)
        spelling = merge_spellings(label or "" for label in store.column("label"))[0]
        names = [spelling[label or ""] for label in store.column("label")]
        classes = sorted({name for name in spelling.values() if name})
        check_classes(store.path, len(classes))
        labelled = np.array([name is not None for name in names], bool)
        present = presence(store, modalities, settings)
        usable = labelled & present.any(1)
        if not labelled.any():
            raise MintoodError(
                f"{store.path} has no labels. Extract it from label folders or from a table with a "
                "label column (name one with --column label=NAME)."
            )
        if left_out := int((~labelled).sum()):
            log.info("Left out %s unlabelled clips.", f"{left_out:,}")

        foreign = _named(settings.ood_label, classes, store, settings.ood_label != ("UNK",))
        foreign |= (
            _named(["UNK"], classes, store, must_exist=False) if settings.ood_label else set()
        )
        held = _named(settings.hold_out, classes, store, must_exist=True)
        if clash := _named([UNKNOWN], classes, store, must_exist=False) - foreign - held:
            raise MintoodError(
                f"{store.path} has a class named {min(clash)!r}, which is also the answer for a "
                f"rejected clip. If those clips are none of the intents, pass --ood-label "
                f"{min(clash)}; if it is an intent to learn, rename it and extract again."
            )
        is_foreign = np.array([name in foreign for name in names], bool)
        ties = Ties(store, [None if name in foreign else name for name in names])
        splits = assign_splits(ties, is_foreign, settings.group_by)
        usable |= (splits == "test") & gets_an_answer(store, modalities, settings)
        if left_out := int((labelled & ~usable).sum()):
            log.info("Left out %s clips with no %s.", f"{left_out:,}", " or ".join(modalities))
        splits[~usable] = LEFT_OUT

        sizes = Counter(names[row] or "" for row in np.flatnonzero(splits == "train"))
        if untaught := sorted(set(classes) - foreign - set(sizes) - held):
            log.warning(
                "%s have no training clip: in the test they count as unknown.", some(untaught)
            )
        labels = _draw_known({name: sizes[name] for name in sorted(set(sizes) - held)}, settings)
        if len(labels) < 2:
            raise MintoodError(
                f"{store.path} leaves {len(labels)} known classes with training clips, and at "
                "least 2 are needed. Check the labels and splits with `mintood-store info`."
            )
        numbers = {name: number for number, name in enumerate(labels)}
        targets = np.array([numbers.get(name or "", OOD) for name in names])
        train, dev = (
            np.flatnonzero((splits == name) & (targets != OOD)) for name in ("train", "dev")
        )
        if not len(dev):
            raise MintoodError(
                f"{store.path} has too few separate recordings to set any aside for dev. Add "
                "clips, or give the splits in a `split` column."
            )
        if unseen := [name for at, name in enumerate(modalities) if not present[train, at].any()]:
            raise MintoodError(
                f"No training clip in {store.path} has {' or '.join(unseen)}. Leave it out of "
                "--modalities."
            )
        test = np.flatnonzero(splits == "test")
        return cls(store, modalities, labels, targets, train, dev, test, ties)

    def sample(self, rows: np.ndarray, about: int) -> np.ndarray:
        """Evenly spaced clips of every class: all of `rows`, if they are no more than `about`."""
        stride, classes = math.ceil(len(rows) / about), self.targets[rows]
        return np.sort(np.concatenate([rows[classes == each][::stride] for each in set(classes)]))

    def digest(self) -> str:
        """Covers ids, labels, splits and features, and not where the store lies."""
        rows = np.concatenate([self.train, self.dev, self.test])
        sizes = [len(self.train), len(self.dev), len(self.test)]
        facts = [
            self.labels,
            sizes,
            self.targets[rows].tolist(),
            contents(self.store, self.modalities, rows),
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def contents(store: Store, modalities: Sequence[str], rows: np.ndarray) -> str:
    """A digest of some clips' ids, and of all that their features were made from."""
    digest = hashlib.sha256()
    names = ["id", *(["transcript"] if "text" in modalities else [])]
    names += ["content", "start", "end"] if set(modalities) - {"text"} else []
    for column in map(store.column, names):
        digest.update(json.dumps([column[row] for row in rows.tolist()]).encode())
    for modality in modalities:
        digest.update(store.recipe.identities[modality].encode())
        digest.update(store.steps(modality)[rows].tobytes())
    return digest.hexdigest()


def presence(store: Store, modalities: Sequence[str], settings: Settings) -> np.ndarray:
    """(clips, modalities): which of them the network sees in each of the store's clips."""

    def has(name: str) -> np.ndarray:
        return (store.steps(name) > 0) | (name == "text" and settings.empty_text == "encoded")

    return np.stack([has(name) for name in modalities], 1)


def gets_an_answer(store: Store, modalities: Sequence[str], settings: Settings) -> np.ndarray:
    """The clips with one of these modalities, counting words that the encoder cannot read."""
    has_words = [bool(words) and "text" in modalities for words in store.column("transcript")]
    return presence(store, modalities, settings).any(1) | np.array(has_words, bool)


def _modalities(store: Store, settings: Settings) -> tuple[str, ...]:
    modalities = settings.modalities or store.modalities
    if absent := [name for name in modalities if name not in store.modalities]:
        raise MintoodError(
            f"{store.path} has no {' or '.join(absent)}, only {', '.join(store.modalities)}. "
            "Extract it too, or change --modalities or --method."
        )
    return modalities


def _named(wanted: Sequence[str], classes: list[str], store: Store, must_exist: bool) -> set[str]:
    found = {normalize_label(name): name for name in classes}
    # A comma parts two labels, unless it is in one.
    wanted = [
        word
        for name in wanted
        for word in ([name] if normalize_label(name) in found else name.split(","))
    ]
    if must_exist and (absent := [name for name in wanted if normalize_label(name) not in found]):
        raise MintoodError(f"{store.path} has no label {some(absent)}. It has {some(classes, 30)}.")
    return {found[normalize_label(name)] for name in wanted if normalize_label(name) in found}


def _draw_known(sizes: dict[str, int], settings: Settings) -> tuple[str, ...]:
    if settings.known_ratio is None or not sizes:
        return tuple(sizes)
    counts = np.array(list(sizes.values()))
    chances = counts / counts.sum() if settings.known_by_size else None
    number = round(len(sizes) * settings.known_ratio)
    drawn = np.random.default_rng(settings.seed).choice(len(sizes), number, False, chances)
    return tuple(name for at, name in enumerate(sizes) if at in drawn)
