"""Several methods, settings and seeds on one store, summarised."""

import hashlib
import json
import logging
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock

from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.files import write_atomically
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
        variants = {Path(method).stem: {"method": method} for method in variants}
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
    if (folder.is_file() or any(folder.glob("[!.]*"))) and not (folder / MARKER).exists():
        raise MintoodError(
            f"{folder} holds other files, and is left as it is. Choose another --out."
        )
    for (_, subfolder), run in runs.items():
        run.finished(folder / subfolder)  # refuses another run's folder before any work
    write_atomically(folder / MARKER, json.dumps({"runs": [name for _, name in runs]}, indent=2))

    index, count = part or (0, 1)
    share, hardware = list(runs.items())[index::count], Hardware.choose(device, precision)
    for number, ((_, subfolder), run) in enumerate(share, 1):
        log.info("Run %d of %d: %s", number, len(share), subfolder)
        run.carry_out(folder / subfolder, hardware, text_model)

    # Under the lock, the last part to look is the last to write.
    with FileLock(folder / ".lock"):
        results: dict[str, list[Result]] = {}
        for (name, subfolder), run in runs.items():
            if result := run.finished(folder / subfolder):
                results.setdefault(name, []).append(result)
        results = {name: results[name] for name in variants if name in results}
        tests = {
            name: {each.folder.name: each.metrics["test"] for each in finished}
            for name, finished in results.items()
        }
        rows = [summarise(name, list(each.values())) for name, each in tests.items()]
        unfinished = len(runs) - sum(map(len, results.values()))
        write_summary(rows, folder)
        write_comparison_report(folder, store.path.name, rows, tests, unfinished)
    return Comparison(folder, results, rows, unfinished)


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
