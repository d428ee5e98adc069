"""What the threshold promises, on what condition, and whether the test bears it out."""

from typing import Any

PROMISE = (
    "The threshold rests on {dev_clips:,} held-out clips. Of known clips that are like those, "
    "expect it to accept between {low:.0f}% and {high:.0f}% (a 90% interval)."
)
BROKEN = (
    "It accepted only {:.0f}% of the known test clips, so they differ from those, as live traffic "
    "does from written examples. Label 100 or more clips like them, and run mintood-calibrate on "
    "those; or give them the split dev, and train again."
)


def describe_promise(metrics: dict[str, Any]) -> list[str]:
    """The promise, and then any remedy. Thresholds by class promise nothing."""
    if not (promise := metrics.get("promise")):
        return []
    remedy = [BROKEN.format(metrics["test"]["known_accepted"])] if promise.get("broken") else []
    return [PROMISE.format_map(promise), *remedy]
