"""One threshold for all classes: the one that costs least on held-out clips."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mintood.runtime.errors import UsageError

STAND_IN_SHARE = 0.2
"""The share of unknown clips that is assumed where hidden classes stand in for them."""


class Costs(NamedTuple):
    wrong: float = 5
    """Of an accepted clip that has the wrong intent, or is unknown."""
    rejected: float = 1
    """Of a known clip that is rejected."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `wrong=5,rejected=1`."""
        try:
            pairs = (item.split("=") for item in text.lower().split(",") if item.strip())
            costs = cls(**{name.strip(): float(value) for name, value in pairs})
            if all(0 <= cost < math.inf for cost in costs) and any(costs):
                return costs
        except (TypeError, ValueError):
            pass
        raise UsageError(
            f"costs cannot be {text!r}. Write wrong=5,rejected=1, with numbers from 0 up and at "
            "least one above 0."
        )


@dataclass(frozen=True)
class CostClips:
    """Held-out clips under one scorer. They are saved, so any costs can be applied later."""

    known: np.ndarray
    unknown: np.ndarray
    """The scores of each kind."""
    is_right: np.ndarray
    """Whether each known clip got its intent."""
    unknown_share: Any
    """Of all clips."""

    def threshold(self, costs: Costs, unknown_share: float | None) -> float:
        """Halfway between two scores. Of equally cheap ones, the middle one."""
        share = float(self.unknown_share if unknown_share is None else unknown_share)
        # What rejecting each clip adds to the cost of accepting it.
        of_known = (costs.rejected - costs.wrong * ~self.is_right) * (1 - share) / len(self.known)
        of_unknown = np.full(len(self.unknown), -costs.wrong * share / len(self.unknown))
        scores, at = np.unique(np.append(self.known, self.unknown), return_inverse=True)
        totals = np.append(0, np.bincount(at, np.append(of_known, of_unknown)).cumsum())
        cheapest = np.flatnonzero(totals <= totals.min() + 1e-12)
        margin = 2 * (np.ptp(scores) or 1)
        edges = np.concatenate([[scores[0] - margin], scores, [scores[-1] + margin]])
        return float(edges[cheapest[len(cheapest) // 2] :][:2].mean())
