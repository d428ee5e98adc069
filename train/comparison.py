"""Several methods, settings and seeds on one store, summarised."""

import glob
import hashlib
import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from mintood.runtime.errors import MintoodError, UsageError, format_list
from mintood.runtime.files import is_occupied, lock_folder, real_path, write_atomically
from mintood.runtime.hardware import Hardware
from mintood.runtime.limits import parse_json, parse_toml, read_document, read_json
from mintood.runtime.outputs import write_output
from mintood.store import Store
from mintood.store.feature_set import FeatureSet
from mintood.train.data.dataset import SplitCache
from mintood.train.evaluation.copies import describe_copies
from mintood.train.evaluation.differences import Difference, differences_table, find_differences
from mintood.train.evaluation.report.comparison_page import comparison_report
from mintood.train.evaluation.summaries import VariantSummary, summary_files
from mintood.train.model_folder import ModelFolder, run_digest_of
from mintood.train.run import Result, Run

log = logging.getLogger(__name__)

MARKER = "comparison.json"


@dataclass(frozen=True)
class Comparison:
    folder: Path
    results: dict[str, list[Result]]
    """The finished runs of each variant."""
    rows: list[VariantSummary]
    unfinished: int
    """Runs left to other parts."""
    notices: list[str]
    """What a reader of the figures must know, such as copies across the splits."""
    differences: list[Difference]
    """Between the best variant and each other, for each of four metrics."""


def compare(
    store: FeatureSet | str | PathLike[str],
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
    `settings` apply to all. With a `part` of (I, N), do every Nth run only. Each run has a
    subfolder of `out`, and the other arguments are as in `train`.
    """
    store = Store(store) if isinstance(store, str | PathLike) else store
    if not isinstance(variants, Mapping):
        stems = Counter(Path(method).stem for method in set(variants))
        variants = {
            method if stems[Path(method).stem] > 1 else Path(method).stem: {"method": method}
            for method in variants
        }
    if len({_slug(name) for name in variants}) < len(variants):
        raise UsageError("Two variants' names differ only in case or punctuation. Rename one.")
    runs = {}
    splits: SplitCache = {}
    for seed in dict.fromkeys(seeds):
        for name, own in variants.items():
            values = {"method": "mintood", **settings, **own, "seed": seed}
            subfolder = f"{_slug(name)}-seed{seed}"
            runs[name, subfolder] = Run.plan(store, values.pop("method"), values, splits)
    digests = {subfolder: run.digest for (_, subfolder), run in runs.items()}
    folder = Path(out) if out else _default_folder(store, digests)
    has_all_runs = _claim(folder, digests)

    index, count = part or (0, 1)
    own_runs = list(runs.items())[index::count]
    hardware = Hardware.choose(device, precision)
    done = {}
    for number, ((_, subfolder), run) in enumerate(own_runs, 1):
        log.info("Run %d of %d: %s", number, len(own_runs), subfolder)
        done[subfolder] = run.execute(folder / subfolder, hardware, text_model)

    # Under the lock, the last part to look is the last to write.
    with lock_folder(folder):
        results: dict[str, list[Result]] = {}
        for (name, subfolder), run in runs.items():
            if result := done.get(subfolder) or run.finished(folder / subfolder):
                results.setdefault(name, []).append(result)
        results = {name: results[name] for name in variants if name in results}
        rows = [VariantSummary(name, dict(map(_test_metrics, results[name]))) for name in results]
        unfinished = len(runs) - sum(map(len, results.values()))
        notices = _notices(runs.values(), results)
        by_seed = {
            name: {runs[name, x.folder.name].settings.seed: x.metrics for x in finished}
            for name, finished in results.items()
        }
        differences = find_differences(by_seed)
        if has_all_runs or not (folder / "summary.csv").exists():
            facts = {"store": Path(store.name).name, "unfinished": unfinished, "notices": notices}
            files = summary_files(rows) | {
                "report.html": comparison_report(rows, differences, **facts)
            }
            files["differences.csv"] = differences_table(differences)
            for name, content in files.items():
                write_output(folder / name, "summaries", content)
    return Comparison(folder, results, rows, unfinished, notices, differences)


def _test_metrics(result: Result) -> tuple[str, dict[str, float]]:
    metrics = result.metrics
    return result.folder.name, metrics["test"] | {"test_clips": metrics["clips"]["test"]}


def _notices(runs: Collection[Run], results: Mapping[str, list[Result]]) -> list[str]:
    notices = next((describe_copies(done[0].metrics) for done in results.values()), [])
    tests = {
        (
            run.settings.seed,
            (run.dataset.folds.rows if run.dataset.folds else run.dataset.test).tobytes(),
        )
        for run in runs
    }
    if len(tests) > len({seed for seed, _ in tests}):
        sizes = [f"{name} {done[0].metrics['clips']['test']:,}" for name, done in results.items()]
        notices.append(
            f"The variants are tested on different clips ({format_list(sizes, 20)}), so their "
            "figures do not compare."
        )
    return notices


def _default_folder(store: FeatureSet, digests: dict[str, str]) -> Path:
    """An earlier comparison that this one extends or is a part of, or else a new folder."""
    prefix = f"{Path(store.name).stem}-comparison-"
    related = {}
    for marker in sorted(Path("runs").glob(f"{glob.escape(prefix)}*/{MARKER}")):
        if (held := _held_runs(marker.parent)) and _is_nested(held, digests):
            related[marker.parent] = len(held)
    digest = hashlib.sha256(" ".join(sorted(digests.values())).encode()).hexdigest()
    return max(related, key=related.__getitem__, default=Path("runs") / f"{prefix}{digest[:8]}")


def _claim(folder: Path, digests: dict[str, str]) -> bool:
    """Refuse, before any work, a folder of other runs. Return whether these are all of its runs."""
    held = _held_runs(folder)
    if not _is_nested(held, digests) or (is_occupied(folder) and not (folder / MARKER).exists()):
        raise MintoodError(
            f"{folder} holds other files or other runs, and is left as it is. Choose another "
            "--out, or name all of its runs again along with the new ones."
        )
    for name, digest in digests.items():
        ModelFolder(folder / name, digest).check_is_ours()
    if len(held) > len(digests):
        log.info("%s holds more runs than these, and keeps any summary of them.", folder)
        return False
    write_atomically(folder / MARKER, json.dumps(digests, indent=2))
    return True


def _held_runs(folder: Path) -> dict[str, str]:
    """The digest of each of a comparison's runs, by subfolder."""
    try:
        return dict(read_json(real_path(folder) / MARKER))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (TypeError, ValueError):  # the marker is damaged, and the runs can say
        return {path.name: run for path in folder.iterdir() if (run := run_digest_of(path))}


def _is_nested(first: dict[str, str], second: dict[str, str]) -> bool:
    return first.items() <= second.items() or second.items() <= first.items()


def read_config_file(path: Path) -> dict[str, Any]:
    """Settings from TOML or JSON, among them maybe `method`, `seed` and a table of `variants`."""
    try:
        text = read_document(path)
        config = (parse_json if path.suffix.lower() == ".json" else parse_toml)(text, path)
    except ValueError as error:
        raise UsageError(f"{path} is not TOML, nor a .json file of JSON: {error}.") from error
    variants = config.get("variants", {}) if isinstance(config, dict) else None
    if not isinstance(variants, dict) or any(type(own) is not dict for own in variants.values()):
        raise UsageError(f"{path} must hold NAME = VALUE settings, and [variants.NAME] tables.")
    return config


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-") or "variant"
