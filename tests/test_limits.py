"""Past a stated limit, input is refused by name, under a cap on memory and processor time."""

import re
import resource
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from synthetic import command, feature_store, table

from mintood.extract.sources.formats.reader import TableReader
from mintood.runtime import limits
from mintood.runtime.errors import MintoodError
from mintood.train import Predictor, compare, train
from mintood.train.comparison import read_config_file

read_table = TableReader().read
DEEP = "[" * 100_000 + "]" * 100_000


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def sparse(path):
    with path.open("wb") as file:
        file.truncate(2_000_000_000)


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(limits.MAX_FILE_BYTES + 1))


def text(make):
    return lambda path: path.write_text(make())


CASES = {
    "cell.csv": (text(lambda: f"text,label\n{'go ' * 17_000_000},a\n"), "MAX_CELL_CHARACTERS"),
    "lines-in-a-cell.csv": (
        text(lambda: 'text,label\n"' + "go on now, ok\n" * 3_600_000 + '",a\n'),
        "MAX_CELL_CHARACTERS",
    ),
    "cell.jsonl": (text(lambda: f'{{"text": "{"go " * 400_000}"}}'), "MAX_CELL_CHARACTERS"),
    "labels.csv": (
        text(lambda: "text,label\n" + "".join(f"{n},x{n % 20_000}\n" for n in range(20_200))),
        "MAX_CLASSES",
    ),
    "large.csv": (sparse, "MAX_FILE_BYTES"),
    "bomb.xlsx": (zip_bomb, "MAX_FILE_BYTES"),
    "lines.csv": (text(lambda: "text\n" + "\n" * 100_000_000), "MAX_LINES"),
    "wide.csv": (text(lambda: "text" + ",x" * 30_000 + "\ngo" * 30_000), "MAX_COLUMNS"),
    "cells.csv": (text(lambda: "text" + ",x" * 15_000 + "\ngo" * 30_000), "MAX_CELLS"),
    "keys.jsonl": (text(lambda: "".join(f'{{"{n}": 1}}\n' for n in range(15_000))), "MAX_CELLS"),
    "deep.jsonl": (text(lambda: f'{{"text": {DEEP}}}'), "MAX_NESTING"),
    "just-too-deep.jsonl": (text(lambda: f'{{"text": {"[" * 100}{"]" * 100}}}'), "MAX_NESTING"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_table_past_a_limit(tmp_path, name):
    write, limit = CASES[name]
    write(tmp_path / name)
    log = command("extract", name, "out.h5", status=1, cwd=tmp_path, preexec_fn=capped).stderr
    assert re.search(f"{name}.*limit (is|of) {getattr(limits, limit):,}", log)
    (tmp_path / name).unlink()


def test_a_transcript_past_a_limit(tmp_path):
    (tmp_path / "a.wav").touch()
    sparse(tmp_path / "a.txt")
    log = command("extract", "a.wav", "out.h5", status=1, cwd=tmp_path, preexec_fn=capped).stderr
    assert re.search(f"a.txt.*limit is {limits.MAX_DOCUMENT_BYTES:,}", log)


def test_input_at_a_limit_is_read(tmp_path):
    cell = "é" * limits.MAX_CELL_CHARACTERS
    assert read_table(table(tmp_path / "a.csv", [{"text": cell}] * 6)).rows[5][1] == [cell]
    assert limits.parse_json("[[]," + "[" * 99 + "]" * 100, "here")


def test_a_stray_cell_far_out_in_a_workbook(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 100_000)
    book = openpyxl.Workbook()
    for _ in range(10):
        book.active.append(["text"])
    book.active["XFD1"].number_format = "0.0"
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").header == ["text"]
    book.active["XFD10"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(MintoodError, match="163,840 cells"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", DEEP), ("a.toml", f"seed = {DEEP}"), ("b.toml", "a." * 100_000 + "a = 1")],
    ids=["json", "toml", "dotted"],
)
def test_a_config_nested_too_deep(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(MintoodError, match=f"{name} is nested past the limit of 100"):
        read_config_file(tmp_path / name)


@pytest.mark.parametrize(
    "arguments",
    [
        "extract loop out.h5",
        "extract a.csv loop",
        "extract a.csv out.h5 --like loop",
        "predict model --text=a --out loop",
        "store info loop",
        "store gc loop",
    ],
)
def test_a_link_to_itself(tmp_path, arguments):
    (tmp_path / "loop").symlink_to("loop")
    table(tmp_path / "a.csv", [{"text": "go"}])
    log = command(*arguments.split(), status=1, cwd=tmp_path, preexec_fn=capped).stderr
    assert re.search("loop.* is a link that leads back to itself", log)


def test_a_link_to_itself_as_a_model_folder(tmp_path, colours):
    (loop := tmp_path / "loop").symlink_to("loop")
    for use in (
        Predictor.load,
        lambda x: train(colours, x),
        lambda x: compare(colours, ["text"], x),
    ):
        with pytest.raises(MintoodError, match="leads back to itself"):
            use(loop)


def test_a_store_with_too_many_classes_is_not_trained(tmp_path, monkeypatch, colours):
    monkeypatch.setattr(limits, "MAX_CLASSES", 3)
    with pytest.raises(MintoodError, match="4 different labels, and the limit is 3"):
        train(colours, tmp_path)


def test_with_thousands_of_classes_prediction_takes_memory_for_a_chunk(tmp_path):
    rng, classes = np.random.default_rng(0), 2000
    centres = rng.normal(size=(classes, 1, 8))
    splits = ["train"] * classes + ["dev"] * 50 + ["test"] * 4 + [None] * 6000
    clips = [
        {"label": split and str(n % classes), "split": split, "audio": centres[n % classes]}
        for n, split in enumerate(splits)
    ]
    store = feature_store(tmp_path / "a.h5", clips)
    small = {"epochs": 1, "batch_size": 256, "width": 8, "frame_width": 8, "precision": "fp32"}
    predictor = Predictor.load(train(store, tmp_path / "model", **small).folder)
    tracemalloc.start()
    try:
        assert len(predictor.predict(store)) == len(clips)
        assert tracemalloc.get_traced_memory()[1] < 250e6  # all at once takes over 1 GB
    finally:
        tracemalloc.stop()


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[1] / "docs/commands.md").read_text()
    section = page.partition("\n## Limits\n")[2].partition("\n## ")[0]
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert (f"{value // 10**6} MB" if "BYTES" in name else f"{value:,} ") in section, name
