"""The frozen classifiers, and the view of a clip's stored features that each one reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.store.feature_set import FeatureSet
from mintood.store.features import FEATURES, modality_of, stored_arrays
from mintood.train.data.dialogues import ABSENT, Context
from mintood.train.data.speakers import NO_SPEAKER, Speakers
from mintood.train.examples import Examples, Neighbour
from mintood.train.openset.calibration import by_prefix
from mintood.train.openset.ridge import KernelRidge, ViewScores, blocks
from mintood.train.openset.stacking import Views, weighted_logits
from mintood.train.openset.views import NGrams, Vectors

NGRAMS, CONTEXT = "ngrams", "context"
"""The views that are no stored array."""
CENTRED = "{}_centred"
"""The name of a view about its speaker's mean."""
EVEN, SKEWED = 0.35, 0.55
"""How far a speaker's intents lie from the training clips' mix, where all of one would be 1. Up to
the first their mean counts fully, and from the second not at all.
"""
STEPS_PER_SECOND = 48
"""Of the audio encoder before pooling, near enough."""
NEIGHBOURS = 3
_FACTS = "consecutive_turns", "min_variation", "class_shares", "expects_faces"


@dataclass(frozen=True)
class FrozenClassifiers:
    classifiers: Mapping[str, KernelRidge]
    """By view."""
    consecutive_turns: bool
    """Whether a gap in a dialogue's turns means that an utterance is missing."""
    min_variation: float
    """Sound that varies less than this has no speech in it."""
    class_shares: np.ndarray
    """Of the training clips."""
    expects_faces: bool
    """Whether most of their pictures were of a face."""
    examples: Examples | None = None

    @property
    def reads_context(self) -> bool:
        return CONTEXT in self.classifiers

    def names(self, modalities: Sequence[str]) -> list[str]:
        """The views of these modalities, in stacking's order and without the context."""
        names = [name for name in view_order() if name in self.classifiers]
        return [name for name in names if modality_of_view(name) in modalities]

    def select(self, scores: Mapping[str, ViewScores], modalities: Sequence[str]) -> Views:
        names = self.names(modalities)
        words = {name: scores[name] for name in names if modality_of_view(name) == "text"}
        media = {name: scores[name] for name in names if name not in words}
        centred = {x: scores[x] for x in map(CENTRED.format, media) if x in scores}
        if words:
            media, centred = (
                {name: self.classifiers[name].abstaining(views[name]) for name in views}
                for views in (media, centred)
            )
        return Views(words, media, scores.get(CONTEXT) if words else None, centred)

    def score(
        self,
        data: FeatureSet,
        rows: np.ndarray,
        modalities: Sequence[str],
        context: Context | None = None,
        speakers: Speakers | None = None,
    ) -> Views:
        inputs = {name: read_view(name, data, rows) for name in self.names(modalities)}
        if speakers:
            names = [name for name in inputs if CENTRED.format(name) in self.classifiers]
            inputs |= {CENTRED.format(name): speakers.centred(name, rows) for name in names}
        if context and self.reads_context and "text" in modalities:
            inputs[CONTEXT] = read_context(self.classifiers, data, rows, context)
        scores = {n: self.classifiers[n].score(x).spread(has) for n, (x, has) in inputs.items()}
        return self.select(scores, modalities)

    def variety(
        self, speakers: Speakers, rows: np.ndarray, modalities: tuple[str, ...]
    ) -> np.ndarray:
        """For each of `rows`, from 0 to 1, how like the training clips' its speaker's intents are
        mixed, when each clip is judged alone. The mean of a few, or of one intent's, holds that
        intent, and subtracting it would remove it.
        """
        usual, numbers = self.class_shares, speakers.numbers[rows].tolist()
        for number in set(numbers) - {NO_SPEAKER}:
            if (modalities, number) not in speakers.variety:
                if not len(sample := speakers.sample(number, modalities[-1])):
                    continue
                views = [*self.score(speakers.data, sample, modalities).own.values()]
                intents = weighted_logits(views, np.ones(len(views))).argmax(1)
                shares = np.bincount(intents, minlength=len(usual)) / len(intents)
                skew = np.linalg.norm(shares - usual) / max(1 - usual @ usual, 1e-6) ** 0.5
                speakers.variety[modalities, number] = np.interp(skew, [EVEN, SKEWED], [1, 0])
        return np.array([speakers.variety.get((modalities, number), 0) for number in numbers])

    def lacks_face(self, data: FeatureSet, rows: np.ndarray) -> np.ndarray:
        return (data.steps("no_face")[rows] > 0) & self.expects_faces

    def nearest(
        self, data: FeatureSet, rows: np.ndarray, shares: Mapping[str, float]
    ) -> Iterator[tuple[Neighbour, ...]]:
        """Each clip's most similar training clips. `shares` weigh the views."""
        examples = self.examples
        assert examples
        for block in (rows[span] for span in blocks(len(rows))):
            total = np.zeros((len(block), len(examples.clips)), np.float32)
            for name, share in shares.items():
                (inputs, present), members = read_view(name, data, block), examples.members[name]
                if present.any():
                    view = self.classifiers[name].view
                    cosines = view.cosines(view.embed(inputs))[:, : len(members)]
                    cosines *= share
                    if len(members) < total.shape[1]:  # gathering is faster than scattering
                        columns = np.full(total.shape[1], -1)
                        columns[members] = np.arange(len(members))
                        cosines = np.pad(cosines, ((0, 0), (0, 1))).take(columns, 1)
                    total[np.s_[:] if present.all() else present] += cosines
            count = min(NEIGHBOURS, total.shape[1])
            for own, best in zip(total, np.argpartition(-total, count - 1)[:, :count], strict=True):
                yield tuple(
                    examples.neighbour(at, float(own[at])) for at in best[np.argsort(-own[best])]
                )

    def has_no_speech(self, data: FeatureSet, rows: np.ndarray) -> np.ndarray:
        return variation(data, rows) < self.min_variation

    def to_arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _FACTS}
        for name, classifier in self.classifiers.items():
            for prefix, part in ((name, classifier), (f"{name}.view", classifier.view)):
                fields = [field for field in part.__dataclass_fields__ if field != "view"]
                arrays |= {f"{prefix}.{field}": getattr(part, field) for field in fields}
        saved = self.examples.to_arrays() if self.examples else {}
        return arrays | {f"examples.{name}": array for name, array in saved.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        classifiers = {}
        for name, own in by_prefix(arrays).items():
            if view := by_prefix(own).get("view"):
                fields = {field: own[field] for field in own if not field.startswith("view.")}
                kind = NGrams if name == NGRAMS else Vectors
                classifiers[name] = KernelRidge(kind(**view), **fields)
        examples = (
            Examples.from_arrays(saved) if (saved := by_prefix(arrays).get("examples")) else None
        )
        facts: Any = {name: arrays[name][()] for name in _FACTS}
        return cls(classifiers, examples=examples, **facts)


def view_order() -> list[str]:
    """Every view that a model can have. The first that it has of the words finds the nearest clip,
    which the last layer of a sentence encoder does best.
    """
    names = [*last_layers(), *sorted(FEATURES), NGRAMS]
    names += [feature.face_arrays.halves for feature in FEATURES.values() if feature.face_arrays]
    return sorted(names, key=lambda name: modality_of_view(name) != "text")


def last_layers() -> list[str]:
    return [feature.extras.last for feature in FEATURES.values() if feature.extras]


def modality_of_view(name: str) -> str:
    return "text" if name in (NGRAMS, CONTEXT) else modality_of(stored_arrays().get(name, name))


def read_view(name: str, data: FeatureSet, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    """The input of a view for those of `rows` that have it, and which those are."""
    present = data.steps("text" if name == NGRAMS else name)[rows] > 0
    if name == NGRAMS:
        transcripts = data.column("transcript")
        return [transcripts[row] or "" for row in rows[present].tolist()], present
    if name in last_layers() and (present != (data.steps(stored_arrays()[name])[rows] > 0)).any():
        raise MintoodError(
            f"Some clips of {data.name} lack {name}. Extract each of its sources again."
        )
    return data.pooled(name, rows[present]), present


def read_context(
    classifiers: Mapping[str, KernelRidge], data: FeatureSet, rows: np.ndarray, context: Context
) -> tuple[np.ndarray, np.ndarray]:
    """`read_view` for the context: a clip's words, earlier ones, and any change of speaker.

    The latest utterance weighs as much as the clip itself, and the nth latest an nth of that.
    """
    name = "sentence" if "sentence" in classifiers else "text"
    view: Any = classifiers[name].view
    present = (context.earlier[rows, 0] != ABSENT) & (data.steps(name)[rows] > 0)
    rows = rows[present]

    def embedded(source: FeatureSet, wanted: np.ndarray) -> np.ndarray:
        block = np.zeros((len(wanted), len(view.mean)), np.float32)
        if (has_words := (wanted != ABSENT) & (source.steps(name)[wanted] > 0)).any():
            block[has_words] = view.embed(source.pooled(name, wanted[has_words]))
        return block

    earlier = enumerate(context.earlier[rows].T, 1)
    blocks = [embedded(context.data, wanted) / distance**0.5 for distance, wanted in earlier]
    speaker = np.float32(0.5) * (context.speaker_changed[rows, None] == [1, -1])
    return np.hstack([embedded(data, rows), *blocks, speaker]), present


def variation(data: FeatureSet, rows: np.ndarray) -> np.ndarray:
    """The deviation of the audio features over time, in each clip's liveliest second.

    Noise, echo and a telephone's band hardly change it, and without speech it is far lower. It is
    NaN for a clip with under half a second of sound.
    """
    window = max(STEPS_PER_SECOND // data.recipe["audio"].get("pool", 1), 4)
    found = np.full(len(rows), np.nan)
    for i in np.flatnonzero(data.steps("audio")[rows] >= window / 2):
        steps = np.asarray(data.read("audio", rows[i]), np.float32)
        starts = range(0, max(len(steps) - window, 0) + 1, window // 4)
        found[i] = max(steps[start : start + window].std(0).mean() for start in starts)
    return found
