"""The frozen classifier: kernel ridge regression on one-hot labels, over one view.

Its scores for a training clip, had that clip's group been left out, come in closed form. So every
clip both teaches and serves as a held-out one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mintood.train.openset.leave_out import Solution, outputs_from_subset
from mintood.train.openset.rule import OOD
from mintood.train.openset.views import View

NAME_RIDGE = 0.3
"""Times the others': a class's name is its surest example."""
CLIPS_TO_CHOOSE_ON = 1500
CLIPS_PER_BLOCK = 256
"""Their cosines to 10,000 training clips still fit in a processor's cache."""
LARGE_CLASS = 50
"""From this many clips on, a class's size no longer lowers its scores."""


class Kernel(NamedTuple):
    """exp(sharpness * (cosine - 1))."""

    sharpness: float
    ridges: tuple[float, ...]
    """The one with the least held-out error is taken: noisy labels want more."""


WORDS_KERNEL, MEDIA_KERNEL = Kernel(1.0, (0.15, 0.5, 1.5)), Kernel(0.5, (0.03, 0.1, 0.3))


class ViewScores(NamedTuple):
    """Each has a row for each clip, of NaN where it lacks the view."""

    logits: np.ndarray
    """(clips, classes): about 1 for a clip's class, and 0 for the others."""
    unknown: np.ndarray
    """The same for the labelled unknowns."""
    density: np.ndarray
    """The fit of the constant 1, which is a little lower away from the training clips."""
    nearest: np.ndarray
    """The greatest cosine to a training clip of a known class."""
    mean_cosine: np.ndarray
    """To all those, which is low for another domain's words."""

    def take(self, rows: np.ndarray | slice) -> "ViewScores":
        return ViewScores(*(array[rows] for array in self))

    def spread(self, present: np.ndarray) -> "ViewScores":
        """For more clips, of which these are the ones that are `present`."""
        arrays = [np.full((len(present), *own.shape[1:]), np.nan, np.float32) for own in self]
        for array, own in zip(arrays, self, strict=True):
            array[present] = own
        return ViewScores(*arrays)


class Trials(NamedTuple):
    """Further fits on the same kernel. Each is a mask over the clips."""

    subsets: np.ndarray
    """(points, clips): those of each point of a learning curve, but for the last, which has all."""
    is_judged: np.ndarray
    """Those whose outputs the curve is measured on."""
    is_hidden: np.ndarray
    """Those that stand in for unknown clips, each with its whole class left out."""


class Fit(NamedTuple):
    classifier: "KernelRidge"
    held_out: ViewScores
    by_subset: np.ndarray
    """(points, judged clips, classes)."""
    stand_ins: ViewScores


@dataclass(frozen=True)
class KernelRidge:
    view: View
    sharpness: np.ndarray
    coefficients: np.ndarray
    """(training clips, classes + 2). The last two columns give `unknown` and `density`."""
    is_known: np.ndarray

    @classmethod
    def fit(
        cls,
        view: View,
        targets: np.ndarray,
        groups: np.ndarray,
        classes: int,
        kind: Kernel,
        trials: Trials,
    ) -> Fit:
        """`targets` and `groups` are of the view's clips. A negative group is a class's name."""
        is_known, cosines = targets != OOD, _training_cosines(view)
        closeness = np.empty((len(targets), 2), np.float32)
        for block in blocks(len(targets)):
            closeness[block] = _closeness(
                cosines[block], is_known & (groups[block, None] != groups)
            )
        hidden, judged = np.flatnonzero(trials.is_hidden), np.flatnonzero(trials.is_judged)
        apart = _closeness(cosines[hidden], is_known & (targets[hidden, None] != targets))
        kernel = _to_kernel(cosines, kind.sharpness)

        columns = np.where(is_known, targets, classes)
        wanted = np.zeros((len(targets), classes + 2), np.float32)
        wanted[np.arange(len(targets)), columns] = wanted[:, -1] = 1
        sizes = np.bincount(columns, minlength=classes)
        # A small class's clips are fitted more closely, or their neighbours would outvote them.
        counted = np.where(is_known, sizes[columns].clip(max=LARGE_CLASS), np.nan)
        ridges = np.nan_to_num(counted / np.nanmean(counted), nan=1).clip(0.2)
        ridges[groups < 0] *= NAME_RIDGE
        ridges *= min(kind.ridges, key=_held_out_error(kernel, ridges, wanted, groups))
        by_subset = [
            outputs_from_subset(kernel, ridges, wanted, groups, np.flatnonzero(subset), judged)
            for subset in trials.subsets
            if subset.any()
        ]
        solution = Solution.of(kernel, ridges, wanted)
        coefficients, held_out = solution.coefficients, solution.held_out(groups)
        by_subset = [0 * held_out[judged]] * (len(trials.subsets) - len(by_subset)) + by_subset
        curve = np.array([*by_subset, held_out[judged]])[..., :classes]
        stand_ins = np.empty((len(hidden), classes + 2), np.float32)
        for number in np.unique(targets[hidden]):
            rows = np.flatnonzero(targets == number)
            stand_ins[targets[hidden] == number] = solution.without(rows)[trials.is_hidden[rows]]

        # They are still scored lower, and get half of that back.
        own = held_out[is_known, targets[is_known]]
        if own.mean() > 0:
            relative = 1 + size_effect(own / own.mean(), targets[is_known], sizes[:classes], -1)
            for array in (coefficients, held_out, stand_ins):
                array[:, :classes] /= np.sqrt(relative.clip(0.25))
        classifier = cls(view, np.array(kind.sharpness), coefficients, is_known)
        return Fit(classifier, _scores(held_out, closeness), curve, _scores(stand_ins, apart))

    def score(self, inputs: Any) -> ViewScores:
        """`inputs` are what the view embeds, for clips that all have it."""
        outputs = np.empty((len(inputs), self.coefficients.shape[1]), np.float32)
        closeness = np.empty((len(inputs), 2), np.float32)
        for block in blocks(len(inputs)):
            cosines = self.view.cosines(self.view.embed(inputs[block]))
            closeness[block] = _closeness(cosines, self.is_known)
            outputs[block] = _to_kernel(cosines, float(self.sharpness)) @ self.coefficients
        return _scores(outputs, closeness)

    def abstaining(self, scores: ViewScores) -> ViewScores:
        """With no vote against a class that it never saw, such as one that was only written."""
        if not self._unseen.any():
            return scores
        top = scores.logits.max(1, keepdims=True)
        return scores._replace(logits=np.where(self._unseen, top, scores.logits))

    @cached_property
    def _unseen(self) -> np.ndarray:
        return np.count_nonzero(self.coefficients[:, :-2], axis=0) == 0


def size_effect(
    scores: np.ndarray, targets: np.ndarray, sizes: np.ndarray, usual: float
) -> np.ndarray:
    """For each class, how far its size puts its clips' `scores` from the mean of all.

    It is a regression on 1 / sqrt(size): a small class has too few clips to tell by itself.
    Where the clips' classes are all of one size, its slope is the `usual` one.
    """
    smallness = sizes.clip(1, LARGE_CLASS) ** -0.5
    smallness -= smallness[targets].mean()
    of_clips = smallness[targets]
    return min((of_clips @ scores + 0.01 * usual) / (of_clips @ of_clips + 0.01), 0) * smallness


def _closeness(cosines: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """(clips, 2): the greatest and the mean of each clip's cosines, where `counted`."""
    mean = cosines.sum(1, where=counted) / np.maximum(counted.sum(-1), 1)
    return np.stack([cosines.max(1, where=counted, initial=0), mean], 1)


def _scores(outputs: np.ndarray, closeness: np.ndarray) -> ViewScores:
    return ViewScores(outputs[:, :-2], outputs[:, -2], outputs[:, -1], *closeness.T)


def blocks(clips: int) -> list[slice]:
    return [slice(start, start + CLIPS_PER_BLOCK) for start in range(0, clips, CLIPS_PER_BLOCK)]


def _training_cosines(view: View) -> np.ndarray:
    clips = view.training.shape[0]
    cosines = np.empty((clips, clips), np.float32)
    for block in blocks(clips):
        cosines[block] = view.cosines(view.training[block])
    return cosines


def _to_kernel(cosines: np.ndarray, sharpness: float) -> np.ndarray:
    """In place."""
    cosines -= 1
    cosines *= sharpness
    return np.exp(cosines, out=cosines)


def _held_out_error(
    kernel: np.ndarray, ridges: np.ndarray, wanted: np.ndarray, groups: np.ndarray
) -> Callable[[float], float]:
    """On a sample of the clips, as a function of a factor on the ridges."""
    rows = np.random.default_rng(0).permutation(len(kernel))[:CLIPS_TO_CHOOSE_ON]
    wanted = wanted[rows, :-1]

    def error(factor: float) -> float:
        solution = Solution.of(kernel[np.ix_(rows, rows)], factor * ridges[rows], wanted)
        held_out = solution.held_out(groups[rows])
        return float(((held_out - wanted) ** 2).sum())

    return error
