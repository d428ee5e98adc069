"""The default decision for one set of modalities: intents and scores, from held-out clips."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mintood.train.openset.familiarity import Familiarity
from mintood.train.openset.ridge import ViewScores
from mintood.train.openset.rule import OOD
from mintood.train.openset.stacking import NetworkScores, Stack, Views
from mintood.train.openset.thresholds.cost import STAND_IN_SHARE, CostClips

ENOUGH_CLIPS = 20
ENOUGH_GIVEN_DEV = 100
"""A dev split of the user's sets the threshold alone from this size on."""
ENOUGH_DEV_FOR_NETWORK = 200
"""The network has held-out scores on dev alone. With fewer clips it votes on intents, and stays
out of `blend`, whose threshold can then rest on every clip.
"""
NETWORK_SHARE, MAX_NETWORK_SHARE = 1.25, 0.6
"""Its part in the score is so many times its part in the intent, up to a limit."""


class HeldOut(NamedTuple):
    """Training and dev clips, each scored by classifiers that have not seen it or its group."""

    views: Views
    targets: np.ndarray
    """OOD for a labelled unknown."""
    is_dev: np.ndarray
    """Whether it is a known dev clip that copies no training clip."""
    has_twin: np.ndarray
    """Whether a copy of it stayed in the fit, since its class has only one phrase."""
    is_costed: np.ndarray
    """Whether it is a labelled unknown that any network has scored too."""
    network: NetworkScores | None = None

    def take(self, rows: np.ndarray) -> "HeldOut":
        network: Any = self.network and [None if a is None else a[rows] for a in self.network]
        network = network and NetworkScores(*network)
        return HeldOut(
            self.views.take(rows),
            self.targets[rows],
            self.is_dev[rows],
            self.has_twin[rows],
            self.is_costed[rows],
            network,
        )


@dataclass(frozen=True)
class Blend:
    stack: Stack
    familiarity: Familiarity
    context_stack: Stack | None
    speaker_stack: Stack | None
    """For clips with earlier utterances, and with others of their speaker's. Neither changes the
    score.
    """

    @classmethod
    def fit(
        cls, clips: HeldOut, stand_ins: Views, sizes: np.ndarray, dev_is_given: bool
    ) -> tuple[Self, CostClips]:
        """`sizes` are the classes'. Also returns the clips that thresholds are set on, with
        `stand_ins` for the unknown ones if none is labelled.
        """
        has_view: Any = np.array([np.isfinite(view.density) for view in clips.views.own.values()])
        complete = has_view.all(0)
        has_enough = (complete & (clips.targets != OOD)).sum() >= ENOUGH_CLIPS
        clips = clips.take(complete if has_enough else has_view.any(0))
        familiarity = Familiarity.fit(clips.views, clips.targets, sizes)

        known = clips.take(clips.targets != OOD)
        scores, dev = familiarity.score(known.views, None), known.is_dev
        by_dev = dev_is_given and (dev.sum() >= ENOUGH_GIVEN_DEV or _is_lower(scores, dev))
        stack = _fit_stack(known, by_dev, lambda _: [])
        of_words = known.network and known.network.familiarity
        if of_words is not None and dev.sum() >= ENOUGH_DEV_FOR_NETWORK:
            share = min(NETWORK_SHARE * stack.shares[-1], MAX_NETWORK_SHARE)
            familiarity = familiarity.with_network(share, np.asarray(of_words)[dev])
            scores, by_dev = familiarity.score(known.views, np.asarray(of_words)), True

        context_stack, speaker_stack = (
            _fit_stack(known.take(has), by_dev, more) if has.sum() >= ENOUGH_CLIPS else None
            for more in (_context, _centred)
            for has in [_have(more(known.views))]
        )
        counted = dev if by_dev else np.ones(len(dev), bool)
        if (counted & ~known.has_twin).sum() >= ENOUGH_CLIPS // 2:
            counted = counted & ~known.has_twin
        blend = cls(stack, familiarity, context_stack, speaker_stack)
        logits = blend.logits(known.views, known.network and known.network.logits * dev[:, None])
        is_right = logits.argmax(1) == known.targets
        if clips.is_costed.any():
            unknown = clips.take(clips.is_costed)
            reads = unknown.network if blend.reads_network_score else None
            of_unknown = familiarity.score(unknown.views, reads and reads.familiarity)
            share = float((clips.targets == OOD).mean())
        else:
            of_unknown, share = familiarity.score(stand_ins, None), STAND_IN_SHARE
        return blend, CostClips(scores[counted], of_unknown, is_right[counted], share)

    @property
    def reads_network_score(self) -> bool:
        return bool(self.familiarity.network_share)

    def logits(self, views: Views, network: np.ndarray | None, variety: Any = 1.0) -> np.ndarray:
        """(clips, classes), whose softmax is calibrated. `network` has its logits. `variety` is how
        far each clip's speaker's mean can be trusted, from 0 to 1.
        """
        own = [*views.own.values()]
        logits = alone = self.stack.logits(own, network)
        additions = (
            (self.context_stack, _context(views), 1),
            (self.speaker_stack, _centred(views), variety),
        )
        for stack, more, share in additions:
            if stack and more:
                change = stack.logits([*own, *more], network) - alone
                logits = logits + (share * _have(more))[:, None] * change
        return logits

    def parts(self) -> dict[str, Any]:
        """By name, each a dataclass of arrays."""
        return {name: part for name, part in vars(self).items() if part}

    @classmethod
    def from_parts(cls, arrays: Mapping[str, Mapping[str, np.ndarray]]) -> Self:
        names = "context_stack", "speaker_stack"
        others = (Stack(**arrays[name]) if name in arrays else None for name in names)
        return cls(Stack(**arrays["stack"]), Familiarity(**arrays["familiarity"]), *others)


def _fit_stack(clips: HeldOut, by_dev: bool, more: Callable[[Views], list[ViewScores]]) -> Stack:
    views = [*clips.views.own.values(), *more(clips.views)]
    on_dev = clips.is_dev & (by_dev or bool(clips.network))
    logits = clips.network.logits if clips.network else None
    return Stack.fit(views, len(clips.views.words), clips.targets, on_dev, logits)


def _context(views: Views) -> list[ViewScores]:
    return [views.context] if views.context else []


def _centred(views: Views) -> list[ViewScores]:
    return [*views.centred.values()]


def _have(views: list[ViewScores]) -> np.ndarray:
    """Which clips have all of these views, of which there is at least one."""
    has = [np.isfinite(view.density) for view in views]
    return np.all(has, 0) if has else np.zeros(0, bool)


def _is_lower(scores: np.ndarray, is_dev: np.ndarray) -> bool:
    """Whether dev surely scores below the training clips, as live traffic does (Wilcoxon, 1%)."""
    count, others = is_dev.sum(), (~is_dev).sum()
    if min(count, others) < ENOUGH_CLIPS // 2:
        return False
    above = np.searchsorted(np.sort(scores[~is_dev]), scores[is_dev], "right").sum()
    return above < count * others / 2 - 2.33 * np.sqrt(count * others * (len(scores) + 1) / 12)
