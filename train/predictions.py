"""What is said of each clip, and the tables that show it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean
from typing import Any

from mintood.runtime.spreadsheet import to_csv
from mintood.train.examples import Neighbour

EXAMPLES_PER_GROUP = 3


@dataclass(frozen=True, slots=True)
class Prediction:
    id: str
    label: str | None
    """The truth where it is given: `unknown` for a class that the model was not taught."""
    intent: str
    """The best known class."""
    confidence: float
    """The calibrated probability of `intent`, supposing that the clip is of a known class."""
    score: float
    """Higher is more familiar."""
    threshold: float
    decision: str
    """The intent, or `unknown` if the score is below the threshold."""
    weights: dict[str, float] = field(default_factory=dict)
    """Each modality's share in the fusion, where the method weighs them."""
    transcript: str | None = None
    start: float | None = None
    end: float | None = None
    group: int | None = None
    """A rejected clip's group, if they were grouped: from 1 for the largest group."""
    typicality: float | None = None
    """Its cosine to that group's centre."""
    file: str | None = None
    channel: int | None = None
    speaker: str | None = None
    """Only under `to_label`."""
    runners_up: tuple[tuple[str, float], ...] = ()
    """Under `top`, the next best intents, each with its confidence."""
    score_parts: dict[str, float] = field(default_factory=dict)
    nearest: tuple[Neighbour, ...] = ()
    """Under `explain`, each modality's part in the `blend` score, and the nearest training clips.
    """


def mean_weights(predictions: Sequence[Prediction]) -> dict[str, float]:
    return {name: fmean(p.weights[name] for p in predictions) for name in predictions[0].weights}


def tabulate(
    predictions: Sequence[Prediction],
    modalities: Sequence[str],
    form: str = "csv",
    extras: Sequence[str] = (),
) -> str:
    """`csv` or `jsonl`, with a weight for each of `modalities`. `extras` are further fields.

    Then come the transcript, and any runners-up and explanations that the predictions have.
    """
    names = ["id", "label", "intent", "confidence", "score", "threshold", "decision"]
    extras = [*dict.fromkeys([*extras, "transcript"])]
    header = [*names, *(f"weight_{name}" for name in modalities), *extras]
    runners = max((len(p.runners_up) for p in predictions), default=0)
    header += [f"{name}_{n + 2}" for n in range(runners) for name in ("intent", "confidence")]
    parts = modalities if any(p.score_parts for p in predictions) else ()
    header += [f"score_{name}" for name in parts]
    nearest = max((len(p.nearest) for p in predictions), default=0)
    header += [f"nearest_{n + 1}_{name}" for n in range(nearest) for name in Neighbour._fields]

    def cells(prediction: Prediction) -> list[Any]:
        first, last = ([getattr(prediction, name) for name in group] for group in (names, extras))
        row = [
            *first,
            *map(prediction.weights.get, modalities),
            *last,
            *chain(*prediction.runners_up),
        ]
        row += [*map(prediction.score_parts.get, parts), *chain(*prediction.nearest)]
        return row + [None] * (len(header) - len(row))

    if form == "csv":
        return to_csv(header, map(cells, predictions))
    rows = ([None if cell == -math.inf else cell for cell in cells(p)] for p in predictions)
    return "".join(
        json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) + "\n" for row in rows
    )


def describe_groups(predictions: Iterable[Prediction]) -> Iterator[str]:
    """Lines that show each group by its most typical transcripts, or else by its clips' ids."""
    groups = defaultdict(list)
    for prediction in predictions:
        if prediction.group:
            groups[prediction.group].append(prediction)
    if not groups:
        yield "No clip was rejected, so there is nothing to group."
    for number, members in sorted(groups.items()):
        members.sort(key=lambda p: -(p.typicality or 0))
        yield f"Group {number}: {len(members):,} clip{'s' * (len(members) > 1)}"
        for words in [*dict.fromkeys(p.transcript or p.id for p in members)][:EXAMPLES_PER_GROUP]:
            yield "    " + " ".join(words[:200].split())
