"""Several methods, settings and seeds on one store, summarised."""

import hashlib
import json
import logging
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.files import is_occupied, lock_folder, write_atomically
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.train.report.pages import write_comparison_report
from mintood.train.run import Result, Run
from mintood.train.summary import Row, summarise, write_summary

log = logging.getLogger(__name__)

MARKER = "comparison.json"


@dataclass(frozen=True)
class Comparison:
    folder: Path
    results: dict[str, list[Result]]
    """The finished runs of each variant."""
    rows: list[Row]
    unfinished: int
    """Runs left to other parts."""


def compare(
    store: Store | str | PathLike[str],
    variants: Mapping[str, Mapping[str, Any]] | Sequence[str],
    out: str | PathLike[str] | None = None,
    *,
    seeds: Sequence[int] = (0,),
    part: tuple[int, int] | None = None,
    device: str = "auto",
    precision: str = "auto",
    text_model: str | None = None,
    **settings: Any,
) -> Comparison:
    """Train every variant with every seed, skipping finished runs, and write the summary.

    A variant is a method's name, or under a name of your choice its `method` and own settings.
    `settings` apply to all. With `part`, do every Nth run only.
    """
    store = store if isinstance(store, Store) else Store(store)
    if not isinstance(variants, Mapping):
        stems = Counter(Path(method).stem for method in set(variants))
        variants = {
            each if stems[Path(each).stem] > 1 else Path(each).stem: {"method": each}
            for each in variants
        }
    if len({_slug(name) for name in variants}) < len(variants):
        raise UsageError("Two variants' names differ only in case or punctuation. Rename one.")
    runs = {}
    for seed in dict.fromkeys(seeds):
        for name, own in variants.items():
            values = {"method": "mintood", **settings, **own, "seed": seed}
            runs[name, f"{_slug(name)}-seed{seed}"] = Run(store, values.pop("method"), values)
    digest = hashlib.sha256(
        " ".join(sorted(run.digest for run in runs.values())).encode()
    ).hexdigest()
    folder = Path(out) if out else Path("runs") / f"{store.path.stem}-comparison-{digest[:8]}"
    _claim(folder, {subfolder: run for (_, subfolder), run in runs.items()})
    if len({(run.settings.seed, run.task.test.tobytes()) for run in runs.values()}) > len(
        set(seeds)
    ):
        log.warning("The variants are tested on different clips: see test_clips in summary.csv.")

    index, count = part or (0, 1)
    share, hardware = list(runs.items())[index::count], Hardware.choose(device, precision)
    for number, ((_, subfolder), run) in enumerate(share, 1):
        log.info("Run %d of %d: %s", number, len(share), subfolder)
        run.carry_out(folder / subfolder, hardware, text_model)

    # Under the lock, the last part to look is the last to write.
    with lock_folder(folder):
        results: dict[str, list[Result]] = {}
        for (name, subfolder), run in runs.items():
            if result := run.finished(folder / subfolder):
                results.setdefault(name, []).append(result)
        results = {name: results[name] for name in variants if name in results}
        tests = {
            name: {
                each.folder.name: each.metrics["test"]
                | {"test_clips": each.metrics["clips"]["test"]}
                for each in finished
            }
            for name, finished in results.items()
        }
        rows = [summarise(name, list(each.values())) for name, each in tests.items()]
        unfinished = len(runs) - sum(map(len, results.values()))
        write_summary(rows, folder)
        write_comparison_report(folder, store.path.name, rows, tests, unfinished)
    return Comparison(folder, results, rows, unfinished)


def _claim(folder: Path, runs: Mapping[str, Run]) -> None:
    """Refuse, before any work, a folder that holds more than part of this comparison."""
    marker, digests = folder / MARKER, {name: run.digest for name, run in runs.items()}
    if marker.exists():
        is_ours = json.loads(marker.read_bytes()).items() <= digests.items()
    else:
        is_ours = not is_occupied(folder)
    if not is_ours:
        raise MintoodError(
            f"{folder} holds other files or other runs, and is left as it is. Choose another "
            "--out, or name all of its runs again along with the new ones."
        )
    for name, run in runs.items():
        run.finished(folder / name)
    write_atomically(marker, json.dumps(digests, indent=2))


def read_config_file(path: Path) -> dict[str, Any]:
    """Settings from TOML or JSON, among them maybe `method`, `seed` and a table of `variants`."""
    try:
        text = path.read_text("utf-8-sig")
        config = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except ValueError as error:
        raise UsageError(f"{path} is not TOML, nor a .json file of JSON: {error}.") from error
    variants = config.get("variants", {}) if isinstance(config, dict) else None
    if not isinstance(variants, dict) or not all(
        isinstance(each, dict) for each in variants.values()
    ):
        raise UsageError(f"{path} must hold NAME = VALUE settings, and [variants.NAME] tables.")
    return config


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-") or "variant"
