"""Media under a suffix that we do not list. ffmpeg says which files those are."""

import mimetypes
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mintood.extract.media.containers import is_media
from mintood.extract.sources.walk import Tree, cut_suffix
from mintood.runtime.progress import progress

TRIED_FOR_EACH_SUFFIX = 12
PROBES_AT_ONCE = 8
_NEVER = {".crdownload", ".h5", ".md", ".part", ".partial", ".safetensors", ".webp", ".ytdl"}
"""Unfinished downloads among them."""


def with_odd_media(tree: Tree) -> Tree:
    """Where a sample of one suffix's files are all media, or none is, so are the rest."""
    by_suffix = defaultdict(list)
    for name in sorted(tree.others):
        suffix = cut_suffix(name)[1]
        by_suffix[suffix if suffix[1:2].isalpha() and len(suffix) < 12 else ""].append(name)
    found = []
    for suffix, names in by_suffix.items():
        kind = mimetypes.types_map.get(suffix, "")
        if suffix in _NEVER or kind.startswith(("image/", "text/")):
            continue
        sample = names[:: -(-len(names) // TRIED_FOR_EACH_SUFFIX)]
        hits = _media_among(sample, tree)
        if len(sample) < len(names) and hits:
            hits = names if hits == sample and suffix else _media_among(names, tree)
        found += hits
    if not found:
        return tree
    others = dict(tree.others)
    media = tree.media | {name: others.pop(name) for name in found}
    return replace(tree, media=dict(sorted(media.items())), others=others)


def _media_among(names: Sequence[str], tree: Tree) -> list[str]:
    names = [name for name in names if os.path.isfile(tree.others[name])]  # noqa: PTH113
    found = []
    with (
        ThreadPoolExecutor(PROBES_AT_ONCE) as pool,
        progress("Looking for media", len(names), "files", summary=False) as advance,
    ):
        for name, hit in zip(
            names, pool.map(is_media, [tree.others[x] for x in names]), strict=True
        ):
            found += [name] * hit
            advance(1)
    return found
