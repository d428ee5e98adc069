"""A run's figures in plain sentences: how good it is, what holds it back, and what to do next."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from mintood.train.evaluation.intervals import FEW_CLIPS

MAX_POINTS = 3
WORTH_DOUBLING = 1.0
"""Points of accuracy."""
WIDE_INTERVAL = 10
MANY_WRONG = 0.02
FEW_REJECTED = 50


class Advice(NamedTuple):
    quality: str
    limits: list[str]
    steps: list[str]


def advise(metrics: dict[str, Any]) -> Advice:
    found = [*_findings(metrics)][:MAX_POINTS]
    limits = [limit for limit, _ in found] or ["Nothing stands out in these clips."]
    steps = [step for _, step in found]
    return Advice(
        " ".join([_quality(metrics), *describe_speakers(metrics)]),
        limits,
        steps or ["Try it on live clips, and set its threshold on some with mintood-calibrate."],
    )


def describe_speakers(metrics: dict[str, Any]) -> Iterator[str]:
    if "accuracy_alone" in metrics:
        yield (
            "These intents draw on each speaker's other clips. With a clip judged alone, as in "
            f"serving, accuracy is {metrics['accuracy_alone']:.1f}%."
        )


def gain_from_doubling(metrics: dict[str, Any]) -> float | None:
    """In points of accuracy, for each doubling of the labelled clips over the last two."""
    curve = metrics.get("learning_curve", [])[-3:]
    if len(curve) < 2 or curve[-1]["clips"] == curve[0]["clips"]:
        return None
    doublings = math.log2(curve[-1]["clips"] / curve[0]["clips"])
    mean = (curve[-1]["accuracy"] - curve[0]["accuracy"]) / doublings
    # The curve flattens, so the last step counts for more.
    last = (curve[-1]["accuracy"] - curve[-2]["accuracy"]) / doublings * (len(curve) - 1)
    return (mean + last) / 2


def _quality(metrics: dict[str, Any]) -> str:
    test = metrics["test"]
    if "accuracy" not in test:
        return "No clip of a known intent was left for a test, so the model is unmeasured."
    clips, (low, high) = metrics["support"]["accuracy"], metrics["intervals"]["accuracy"]
    kind = "out-of-fold" if metrics.get("folds") else "test"
    quality = (
        f"The model names the right intent for {test['accuracy']:.0f}% of "
        f"{'only ' * (clips < FEW_CLIPS)}{clips:,} {kind} clip{'s' * (clips > 1)}; on others like "
        f"them, expect {low:.0f}% to {high:.0f}%. It accepts {test['known_accepted']:.0f}% of them"
    )
    if "unknown_rejected" not in test:
        return f"{quality}."
    unknown = metrics["support"]["unknown_rejected"]
    return (
        f"{quality}, and rejects {test['unknown_rejected']:.0f}% of "
        f"{'only ' * (unknown < FEW_CLIPS)}{unknown:,} that are none of its intents."
    )


def _findings(metrics: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each limit with its remedy, the most pressing first."""
    test, clips = metrics["test"], metrics["clips"]
    if (copies := metrics["copies"]["test"]["count"]) > 0.05 * clips["test"]:
        yield (
            f"{copies:,} test clips copy a training clip, so these figures are too high.",
            "Extract again with --column split=, for splits that keep copies together.",
        )
    if metrics.get("promise", {}).get("broken"):
        yield (
            "It rejects more known clips than it should: the test's differ from those it learnt "
            "from.",
            "Label 100 or more clips like the test's, and run mintood-calibrate on them.",
        )
    review = metrics.get("review", {"likely_wrong": 0, "judged": 0})
    if review["likely_wrong"] > max(MANY_WRONG * review["judged"], 2):
        yield (
            f"{review['likely_wrong']:,} of {review['judged']:,} labels look wrong.",
            "Check review.csv from the top, correct the table, and extract and train again.",
        )
    if (gain := gain_from_doubling(metrics) or 0) >= WORTH_DOUBLING:
        yield (
            f"It is short of examples: each doubling has lately added about {gain:.0f} "
            f"point{'s' * (round(gain) > 1)} of accuracy.",
            "Label more clips. mintood-predict --to-label picks the most useful.",
        )
    for pair in metrics.get("overlaps", [])[:1]:
        first, second = pair["labels"]
        yield (
            f"It confuses {first} and {second}, in {pair['confused']:,} of their "
            f"{pair['clips']:,} clips.",
            f"Merge {first} and {second}, or add examples that tell them apart.",
        )
    low, high = metrics["intervals"].get("accuracy", (0, 100))
    if high - low > WIDE_INTERVAL and not metrics.get("folds"):
        yield "The test is too small for a firm figure.", "Test on every clip with --folds 5."
    if not clips["test_ood"]:
        yield (
            "How well it rejects unknown clips is unmeasured.",
            "Label some clips of other intents as UNK, or hide a class with --hold-out LABEL.",
        )
    elif test["unknown_rejected"] < FEW_REJECTED:
        yield (
            "Most unknown clips are accepted.",
            "Label more clips of other intents as UNK, or reject more with --threshold cost.",
        )
