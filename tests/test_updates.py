"""A store follows each of its sources, and one never touches another's clips."""

import shutil
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from synthetic import WORDS, clip, command, table

from mintood.extract import Options, extract, job, preview
from mintood.runtime.errors import MintoodError
from mintood.store import Store
from mintood.store import index as index_module
from mintood.store.index import read_stamp
from mintood.store.publish import publish
from mintood.store.sources import Source
from mintood.store.upkeep import drop_source

SENTENCES = [f"{first} {second}" for first in WORDS[:4] for second in WORDS[4:]]


def rows(start, end, ids=False):
    return [
        ({"id": f"n{n}"} if ids else {}) | {"text": SENTENCES[n], "label": "ab"[n % 2]}
        for n in range(start, end)
    ]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


@pytest.fixture
def update(tmp_path, out, tiny):
    """Writes a table if rows are given, extracts it, and returns the store's words and labels."""

    def run(name, rows=None, **options):
        if rows:
            table(tmp_path / name, rows)
        extract(tmp_path / name, out, Options(**tiny | options))
        return [(each.transcript, each.label) for each in Store(out)]

    return run


def pairs(*tables):
    return [(row["text"], row["label"]) for rows in tables for row in rows]


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("size", [3, 12])
def test_the_store_has_exactly_the_tables_rows(update, ids, size):
    first = rows(0, size, ids)
    update("a.csv", first)
    edited = [first[1] | {"text": "white white", "label": "c"}, *first[2:]]
    assert update("a.csv", edited) == pairs(edited)


@pytest.mark.parametrize("prune", [False, True])
def test_another_sources_clips_and_failures_stay(update, out, prune):
    other = [*rows(0, 6), {"text": "", "label": "a"}]
    update("day1/metadata.csv", other, max_failed=1)
    update("day2/metadata.csv", rows(6, 12))
    assert update("day2/metadata.csv", rows(6, 10), prune=prune) == pairs(rows(0, 10))
    assert len(Store(out).failed) == 1
    before = out.read_bytes()
    update("day1/metadata.csv", max_failed=1)
    assert out.read_bytes() == before


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("is_mounted", [True, False])
def test_two_sources_with_the_same_ids_are_refused(update, tmp_path, prune, is_mounted):
    first = rows(0, 6, ids=True)
    update("day1/metadata.csv", first)
    if not is_mounted:
        shutil.rmtree(tmp_path / "day1")
    second = [row | {"text": text} for row, text in zip(first, SENTENCES[6:], strict=False)]
    with pytest.raises(MintoodError, match="n0, n1.* from another source, .*day1"):
        update("day2/metadata.csv", second, prune=prune)
    assert [each.transcript for each in Store(tmp_path / "out.h5")] == SENTENCES[:6]


@pytest.mark.parametrize("new", [rows(0, 2, True), rows(10, 20, True)], ids=["cut", "replaced"])
def test_a_source_that_has_mostly_vanished_needs_prune(update, out, new):
    update("a.csv", rows(0, 10, True))
    before = out.read_bytes()
    with pytest.raises(MintoodError, match="no longer has .* of its 10 clips.*--prune"):
        update("a.csv", new)
    assert out.read_bytes() == before
    assert update("a.csv", prune=True) == pairs(new)


def test_a_row_in_two_sources_stays_while_either_lists_it(update):
    update("a.csv", rows(0, 6))
    assert update("b.csv", rows(5, 11)) == pairs(rows(0, 11))
    assert update("a.csv", rows(0, 5)) == pairs(rows(0, 11))
    assert update("b.csv", rows(6, 11)) == pairs(rows(0, 5), rows(6, 11))


def test_a_sentence_that_two_sources_label_differently_is_kept_twice(update):
    update("a.csv", rows(0, 6))
    second = [rows(5, 6)[0] | {"label": "c"}, *rows(6, 11)]
    for name in ("b.csv", "b.csv", "a.csv"):
        assert update(name, second * (name == "b.csv")) == pairs(rows(0, 6), second)


def test_a_source_is_followed_when_it_moves_or_is_named_by_its_folder(update, tmp_path, out):
    update("first/metadata.csv", rows(0, 8))
    (tmp_path / "first").rename(tmp_path / "second")
    assert update("second/metadata.csv", rows(1, 8)) == pairs(rows(1, 8))
    table(tmp_path / "second/metadata.csv", rows(2, 8))
    assert update("second") == pairs(rows(2, 8))
    assert update("second/metadata.csv", rows(3, 8)) == pairs(rows(3, 8))
    assert len(Store(out).index.sources) == 1


def test_a_copy_that_lacks_rows_must_say_that_it_replaces_the_original(update):
    update("a.csv", rows(0, 8))
    with pytest.raises(MintoodError, match="lists most of the clips of .*a.csv.*--prune"):
        update("a-corrected.csv", rows(1, 8))
    assert update("a-corrected.csv", prune=True) == pairs(rows(1, 8))


@pytest.mark.parametrize("ids", [True, False])
def test_a_table_that_is_renamed_and_edited_at_once_is_never_stored_twice(update, tmp_path, ids):
    update("a.csv", rows(0, 8, ids))
    (tmp_path / "a.csv").unlink()
    second = [row | {"speaker": "ann"} for row in rows(0, 8, ids)]
    assert update("b.csv", second) == pairs(second)
    (tmp_path / "b.csv").unlink()
    third = [row | {"label": f"new {row['label']}"} for row in second]
    with pytest.raises(MintoodError, match="lists most of the clips of .*b.csv.*--prune"):
        update("c.csv", third)
    assert update("c.csv", prune=True) == pairs(third)


def test_a_folder_takes_over_from_its_tables(update, tmp_path):
    update("data/train.csv", rows(0, 4))
    table(tmp_path / "data/train.csv", rows(1, 4))
    table(tmp_path / "data/test.csv", rows(4, 12))
    assert update("data") == pairs(rows(1, 12))
    with pytest.raises(MintoodError, match="is a part of .*data"):
        update("data/test.csv")


def test_dropping_a_source(update, tmp_path, out):
    update("a.csv", rows(0, 6))
    update("b.csv", rows(5, 11))
    (tmp_path / "a.csv").unlink()
    assert f"source: 6 clips; {tmp_path}/a.csv" in command("store", "info", out).stdout
    assert command("store", "drop", out, tmp_path / "a.csv").stdout.startswith("5 clips have left")
    assert [each.transcript for each in Store(out) if len(each.text)] == SENTENCES[5:11]
    with pytest.raises(MintoodError, match="is not a source.*b.csv"):
        drop_source(out, tmp_path / "a.csv")
    with pytest.raises(MintoodError, match="no other clips"):
        drop_source(out, tmp_path / "b.csv")


def test_a_new_recipe_waits_for_every_source(update, out):
    update("a.csv", rows(0, 4))
    update("b.csv", rows(4, 8))
    with pytest.raises(MintoodError, match="would lack their text.*each of the store's sources"):
        update("a.csv", text_layer=2, prune=True)
    assert Store(out).recipe["text"]["layer"] == 1
    assert update("b.csv", text_layer=2) == pairs(rows(0, 8))
    assert (Store(out).recipe["text"]["layer"], Store(out).steps("text").min()) == (2, 4)


@pytest.mark.parametrize("step", ["_run", "next_index"])
def test_two_sources_at_once_even_where_there_are_no_locks(update, monkeypatch, step):
    update("a.csv", rows(0, 4))
    work = getattr(job, step)

    def overtaken(*arguments):
        monkeypatch.setattr(job, step, work)
        result = work(*arguments)
        update("b.csv", rows(4, 8))
        return result

    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(job, step, overtaken)
    assert update("c.csv", rows(8, 12)) == pairs(rows(0, 12))

    def overtaken_by_its_own_source(*arguments):
        monkeypatch.setattr(job, step, work)
        result = work(*arguments)
        update("c.csv", rows(9, 12))
        return result

    monkeypatch.setattr(job, step, overtaken_by_its_own_source)
    with pytest.raises(MintoodError, match="A newer job"):
        update("c.csv")


def test_the_parts_of_two_sources_in_turn(tmp_path, out, tiny):
    sources = [table(tmp_path / f"{n}.csv", rows(n, n + 4)) for n in (0, 4)]
    for part, source in product(range(2), sources):
        extract(source, out, Options(**tiny, part=(part, 2)))
    assert len(Store(out)) == 8


@pytest.mark.parametrize("is_mounted", [True, False])
@pytest.mark.parametrize("ids", [True, False])
def test_the_same_sentences_do_not_make_one_source(update, tmp_path, is_mounted, ids):
    def said(who, own):
        texts = [*SENTENCES[:6], *["go", "stop"] * 8, *own]
        return [
            {"id": f"{who}{n}" if ids else "", "text": text, "label": "a", "speaker": who}
            for n, text in enumerate(texts)
        ]

    first, second = said("ann", SENTENCES[6:8]), said("bo", SENTENCES[8:10])
    update("ann/metadata.csv", first)
    if not is_mounted:
        shutil.rmtree(tmp_path / "ann")
    assert update("bo/metadata.csv", second) == pairs(first, second)


def test_a_shared_row_that_one_source_corrects(update, out):
    first = rows(0, 6, ids=True)
    update("a.csv", first)
    update("b.csv", rows(5, 11, ids=True))
    first[5] |= {"label": "c"}
    for name in ("a.csv", "b.csv", "a.csv"):
        assert update(name, first * (name == "a.csv")) == pairs(first, rows(5, 11))
    assert (Store(out)["n5"].label, Store(out)["n5~2"].label) == ("b", "c")


def test_a_new_source_inherits_no_options(update, out):
    update("a.csv", [row | {"split": "test"} for row in rows(0, 4)], columns={"split": ""})
    update("b.csv", [row | {"split": "test"} for row in rows(4, 8)])
    assert [each.split for each in Store(out)] == [None] * 4 + ["test"] * 4


@pytest.fixture
def voices(tmp_path):
    for n in range(4):
        path = clip(tmp_path / f"voices/{'ab'[n % 2]}/{n}.wav", 0.3, 300 + 50 * n, video=None)
        path.with_suffix(".txt").write_text(SENTENCES[n])
    return tmp_path / "voices"


def test_deleted_words_and_files_go(update, voices, out):
    update("voices")
    (voices / "a/0.txt").unlink()
    (voices / "b/1.wav").unlink()
    assert update("voices") == [(None, "a"), (SENTENCES[2], "a"), (SENTENCES[3], "b")]
    assert Store(out)["a/0.wav"].text is None


def test_media_is_followed_through_a_move_and_into_a_table(update, voices, tmp_path):
    update("voices")
    with pytest.raises(MintoodError, match="is a part of .*voices"):
        update("voices/a")
    (voices / "a").rename(voices / "x")
    voices.rename(tmp_path / "moved")
    assert [label for _, label in update("moved")] == ["b", "b", "x", "x"]
    listed = [{"id": n, "file": f"{n}.wav", "text": "go", "label": "y"} for n in range(4)]
    assert update("moved/metadata.csv", listed) == pairs(listed)


def test_an_old_stores_way_of_cutting_serves_each_of_its_sources(update, voices, out):
    for n in range(4):
        (voices / f"{'ab'[n % 2]}/{n}.srt").write_text("1\n00:00:00,000 --> 00:00:00,200\ngo\n")
    for name in ("voices/a", "voices/b"):
        update(name, segment="subtitles")
    as_format_2 = replace(Store(out).index, sources=[Source("b", segment="subtitles")])
    publish(out, as_format_2, 0, read_stamp(out))
    for name in ("voices/b", "voices/a"):
        update(name)
    assert [each.end for each in Store(out)] == [0.2] * 4
    assert [len(each.ids) for each in Store(out).index.sources] == [2, 2]


def test_deleted_words_go_from_a_store_of_text(update, voices):
    update("voices", modalities=["text"])
    (voices / "a/0.txt").unlink()
    assert len(update("voices", max_failed=1)) == 3


def test_other_words_under_an_id_do_not_get_its_old_media(update, voices, out):
    update("voices/list.csv", [{"id": f"n{n}", "file": f"a/{n}.wav", "text": "go"} for n in (0, 2)])
    update("voices/list.csv", [{"id": "n0", "text": "go"}, {"id": "n2", "text": "stop"}])
    assert [each.audio is None for each in Store(out)] == [False, True]


def test_a_row_that_names_another_file_does_not_keep_the_old_ones_media(update, voices, out):
    listed = [{"id": n, "file": f"a/{n}.wav", "text": "go"} for n in (0, 2)]
    update("voices/list.csv", listed)
    listed[0]["file"] = "elsewhere/0.wav"
    update("voices/list.csv", listed, modalities=["text"])
    assert [each.audio is None for each in Store(out)] == [True, False]


def test_pruning_a_source_of_text_leaves_anothers_media(update, voices, out):
    update("voices")
    with pytest.raises(MintoodError, match="would lack their audio"):
        update("a.csv", rows(8, 16), modalities=["text"], prune=True)
    update("a.csv")
    assert len(update("a.csv", rows(8, 10), modalities=["text"], prune=True)) == 6
    assert np.count_nonzero(Store(out).steps("audio")) == 4


def test_each_source_is_cut_in_its_own_way(update, voices, out):
    for n in (0, 2):
        (voices / f"a/{n}.srt").write_text("1\n00:00:00,000 --> 00:00:00,200\ngo\n")
    update("voices/a", segment="subtitles")
    for name in ("voices/b", "voices/a"):
        update(name)
        assert [each.end for each in Store(out)] == [0.2, 0.2, None, None]


def test_a_row_that_loses_its_file_loses_its_media(update, voices, out):
    listed = [{"id": n, "file": f"a/{n}.wav", "text": "go", "label": "a"} for n in (0, 2)]
    update("voices/list.csv", listed)
    update("voices/list.csv", [listed[0] | {"file": ""}, listed[1]])
    assert [each.audio is None for each in Store(out)] == [True, False]


def test_the_cuts_of_a_recording_that_is_away_stay_under_its_new_label(update, voices):
    listed = [{"file": f"a/{n}.wav", "label": "a"} for n in (0, 2)]
    for n in (0, 2):
        (voices / f"a/{n}.srt").write_text("1\n00:00:00,000 --> 00:00:00,200\ngo\n")
    update("voices/list.csv", listed, segment="subtitles")
    (voices / "a/0.wav").unlink()
    listed[0]["label"] = "c"
    assert update("voices/list.csv", listed, max_failed=1) == [("go", "c"), ("go", "a")]


@pytest.mark.parametrize("name", ["first.csv", "earlier/last.csv"])
def test_an_earlier_formats_last_columns_relabel_no_other_source(tmp_path, out, update, name):
    first, last = ([row | {"coarse": "x"} for row in rows(*span)] for span in ((0, 4), (4, 8)))
    update(name, first)
    before = update("last.csv", last, columns={"label": "coarse"})
    assert [label for _, label in before] == [*"abab", *"xxxx"]
    index = replace(Store(out).index, sources=[Source("last.csv", columns={"label": "coarse"})])
    publish(out, index, time.time_ns(), read_stamp(out))
    assert sorted(update(name)) == sorted(update("last.csv")) == sorted(before)


def test_an_earlier_formats_last_segment_cuts_no_other_source(tmp_path, out, update):
    for name in "whole", "cut":
        speech = "-af", "volume='between(t,0.2,1)+between(t,2,2.8)':eval=frame"
        clip(tmp_path / f"{name}/{name}.wav", 3, len(name) * 100, video=None, options=speech)
    update("whole")
    update("cut", segment="pauses")
    ids = sorted(Store(out).column("id"))
    assert len(ids) == 3
    index = replace(Store(out).index, sources=[Source("cut", segment="pauses")])
    publish(out, index, time.time_ns(), read_stamp(out))
    for name in "whole", "cut":
        update(name)
        assert sorted(Store(out).column("id")) == ids


def test_a_dry_run_tells_what_the_store_already_holds(tmp_path, out, update):
    update("a.csv", rows(0, 6, ids=True))
    update("b.csv", rows(6, 8, ids=True))
    lines = preview(table(tmp_path / "a.csv", rows(0, 4, ids=True)), out)
    assert [line for line in lines if line.startswith("Stored")] == [
        "Stored: 8 clips, 6 of them recorded for this path, which now lists 4 rows"
    ]
    publish(out, replace(Store(out).index, sources=[]), time.time_ns(), read_stamp(out))
    lines = preview(tmp_path / "a.csv", out)
    assert any("no recorded source (4): n4, n5, n6, n7." in line for line in lines)


@pytest.mark.parametrize("version", [1, 2])
def test_clips_of_a_released_format_leave_only_with_prune(tmp_path, version, caplog):
    """These formats do not say which source a clip came from."""
    shutil.copytree(Path(__file__).parent / f"released/{version}", tmp_path, dirs_exist_ok=True)
    out = tmp_path / "store.h5"
    old = Store(out)
    listed = [{"id": each.id, "text": each.transcript, "label": "new"} for each in old][:10]
    source = tmp_path / old.index.sources[0].name / "metadata.csv"

    def update(rows, **options):
        table(source, rows)
        extract(source.parent, out, Options(**options))
        return Store(out)

    assert [each.label == "new" for each in update(listed)] == [True] * 10 + [False] * 2
    assert "no record of their source (2)" in caplog.text
    assert len(update(listed[1:])) == 11
    store = update(listed[1:], prune=True)
    assert (len(store), store.index.version) == (9, index_module.VERSION)
    assert all((each.video == old[each.id].video).all() for each in store)
