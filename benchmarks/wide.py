"""Every command, method, score and rule on small and large inputs. Look for what stands out.

The encoders are tiny, so what is timed is everything but their arithmetic.
"""

import json
import logging
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import openpyxl
import pyarrow as pa
from inputs import WORDS, make_clips, make_store, random_recipe, save_encoders
from measure import command, seconds
from pyarrow import csv, parquet

from mintood.extract import Encoders, Options, extract
from mintood.runtime.command import Command
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.methods import METHODS
from mintood.train.openset.decisions import decide


def show(work: str, taken: float, megabytes: float | None = None, note: str = "") -> None:
    click.echo(
        f"{work:<44}{taken:>9.3f} s{f'{megabytes:>7,.0f} MB' if megabytes else '':<12}{note}"
    )


def time_media(folder: Path, encoders: Encoders) -> None:
    options = Options(preset=encoders.recipe)
    for size, length, count in (("640x360", 1, 100), ("640x360", 300, 1), ("3840x2160", 1, 4)):
        make_clips(source := folder / f"{size}-{length}", count, size, length)
        work = partial(extract, source, source.with_suffix(".h5"), options, encoders)
        show(f"extract(), {count} of {length} s in {size}", seconds(work))


def time_sources(folder: Path, rows: int) -> None:
    """Listing alone, of a table in each format."""
    folder.mkdir()
    sentences = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS, (rows, 9))]
    records = [
        {"text": text, "label": f"c{n % 20}", "dialogue": n // 10, "turn": n % 10, "speaker": n % 7}
        for n, text in enumerate(sentences)
    ]
    csv.write_csv(table := pa.Table.from_pylist(records), folder / "table.csv")
    parquet.write_table(table, folder / "table.parquet")
    (folder / "table.json").write_text(json.dumps(records))
    (folder / "table.jsonl").write_text("\n".join(map(json.dumps, records)))
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    for cells in [records[0].keys(), *(record.values() for record in records)]:
        sheet.append([*cells])
    book.save(folder / "table.xlsx")
    for source in sorted(folder.iterdir()):
        work = "extract", source, folder / "out.h5", "--dry-run"
        show(f"--dry-run, {rows:,} rows of {source.suffix}", *command(*work))


def time_predictor(folder: Path, encoders: Encoders) -> None:
    """A loaded model, on each kind of input from Python."""
    clips = make_clips(folder, 32, "640x360")
    make_store(store := folder.with_suffix(".h5"), encoders, 300)
    predict = Predictor.load(train(store, folder.with_suffix(".model"), epochs=1).folder).predict
    rng, words = np.random.default_rng(0), "w1 w2 w3"
    sound, frames = rng.normal(0, 0.1, 48_000), np.zeros((12, 360, 640, 3), np.uint8)
    for name, work in {
        "a sentence": partial(predict, text=words),
        "it, explained": partial(predict, text=words, top=3, explain=True),
        "1,000 sentences": partial(predict, text=[f"{words} {word}" for word in WORDS]),
        "a path": partial(predict, clips[0], text=words),
        "bytes": partial(predict, clips[0].read_bytes(), text=words),
        "32 paths": partial(predict, clips),
        "audio=": partial(predict, audio=(sound, 16_000), text=words),
        "frames=": partial(predict, frames=frames, text=words),
    }.items():
        show(f"predict(), {name}", seconds(work, repeats=5))


def time_commands(store: Path, clips: int) -> None:
    model = store.with_suffix(".model")
    for arguments in (
        ("store", "info", store),
        ("store", "verify", store),
        ("store", "export", store, store.with_suffix(".npz")),
        ("store", "gc", store),
        ("train", store, "--epochs=1", "--out", model),
        ("predict", model, store, "--group-unknown"),
    ):
        name = " ".join(word for word in arguments[:2] if isinstance(word, str))
        show(f"mintood-{name}, {clips:,} clips", *command(*arguments))
    # The run is finished, so this only fetches its record.
    show(
        f"its epoch, {clips:,} clips", train(store, model, epochs=1).metrics["epochs"][0]["seconds"]
    )


def time_improving(store: Path, pool: Path, clips: int) -> None:
    """The work after a first model. `pool` is a store of as many other clips."""
    model = store.with_suffix(".quick")
    quick = "train", store, "--preset=quick", "--out"
    for name, arguments in {
        "--preset quick": (*quick, model),
        "--preset quick --folds 3": (*quick, store.with_suffix(".folds"), "--folds=3"),
        "predicting": ("predict", model, pool),
        "--top 3 --explain": ("predict", model, pool, "--top=3", "--explain"),
        "--threshold cost": ("predict", model, pool, "--threshold=cost"),
        "--to-label 100": ("predict", model, pool, "--to-label=100"),
        "mintood-calibrate": ("calibrate", model, pool, "--out", store.with_suffix(".live")),
    }.items():
        show(f"{name}, {clips:,} clips", *command(*arguments))


def time_decisions(store: Store) -> None:
    model = Predictor.load(store.path.with_suffix(".model")).model
    chunk = next(model.forward(store, np.arange(len(store))))
    for rule in ("quantile", "nt", "pareto", "adb", "nsga2"):
        work = partial(decide, chunk.groups, replace(model.settings, threshold=rule))
        show(f"deciding by {rule}, {len(chunk.rows):,} clips", seconds(work))


def time_methods(store: Path) -> None:
    for method in (name for name in METHODS if name != "mintood-r"):
        work = partial(train, store, store.with_name(f"{method}.model"), method=method, epochs=1)
        taken = seconds(work)
        show(
            f"train(), {method}",
            taken,
            note=f"epoch {work().metrics['epochs'][0]['seconds']:.2f} s",
        )


@click.command(cls=Command)
@click.option("--most", default=100_000, help="The clips in the largest store.")
def main(most: int) -> None:
    logging.getLogger("mintood").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        encoders = Encoders(random_recipe(save_encoders(folder, tiny=True), "default"))
        for clips in (300, most):
            held_out = max(clips // 10, 20)
            make_store(store := folder / f"{clips}.h5", encoders, clips, held_out)
            make_store(pool := folder / f"{clips}-pool.h5", encoders, clips, held_out, seed=1)
            time_sources(folder / f"sources{clips}", clips)
            time_commands(store, clips)
            time_improving(store, pool, clips)
        time_decisions(Store(store))
        time_methods(folder / "300.h5")
        time_media(folder, encoders)
        time_predictor(folder / "predictor", encoders)


if __name__ == "__main__":
    main()
