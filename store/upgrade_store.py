"""All that is known of older stores. They are upgraded in memory, as they are opened."""

from typing import Any

FORMER_DEFAULTS = {
    "timm/swin_base_patch4_window7_224.ms_in22k_ft_in1k": "microsoft/swin-base-patch4-window7-224"
}
"""Models that presets once named, and their successors. Naming the preset again keeps the old."""


def upgrade_index(documents: dict[str, Any], table: dict[str, list[Any]], version: int) -> None:
    """Bring an index's JSON documents and clip table, by dataset name, to the present format."""
    table.setdefault("channel", [None] * len(table["id"]))
    if version < 3:  # only the last source's name and options, with no path and no clips
        last = {"name": "", **documents["source"], "segment": documents["recipe"]["segment"]}
        documents["sources"] = [last | {"rows": [], "failed": len(documents["failed"])}]
