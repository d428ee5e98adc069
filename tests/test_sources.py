import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from synthetic import fields

from mintood.extract.sources.listing import list_source
from mintood.extract.sources.rows import Row
from mintood.runtime.errors import MintoodError, UsageError

REAL = Path(__file__).parents[2] / "shared/data"
SRT = (
    "1\n00:00:01,000 --> 00:00:02,500\n<i>Hello</i>\nthere\n\n"
    "2\n00:01:00,000 --> 00:01:02,000\nBye\n"
)
VTT = (
    "WEBVTT\n\nfirst\n00:01.000 --> 00:02.500 line:0\n<v Ann>Hello <00:01.500>there\n\n"
    "NOTE checked\n\nsecond\n01:00.000 --> 01:02.000\nBye\n"
)


def test_a_table_with_media(make):
    table = (
        "File Name;Transcript;INTENT;Subset;Start (s);End (s);Speaker\n"
        "clips\\a.mp4;NA;Ask for help;Validation;1,5;00:01:02,5;Ann\n"
        "gone.mp4;;ask  for Help;training;;;Bo\n"
        ";words alone;Ask for help;;;;\n"
    )
    source = make("clips/a.mp4", "spare.WAV", files={"Metadata.CSV": table, "other.csv": "x"})
    listing = list_source(source)
    label, path = "Ask for help", str(source / "clips/a.mp4")
    assert listing.rows[:2] == [
        Row(
            "clips/a.mp4#t=1.5,62.5",
            "clips/a.mp4",
            path,
            1.5,
            62.5,
            "NA",
            label,
            "dev",
            {"Speaker": "Ann"},
        ),
        Row("gone.mp4", "gone.mp4", None, None, None, "", label, "train", {"Speaker": "Bo"}),
    ]
    assert (listing.rows[2].file, listing.rows[2].split) == (None, None)
    assert listing.unlisted == ["spare.WAV"]
    assert listing.notes[-1] == "tables not read: other.csv"
    assert list_source(source / "Metadata.CSV").rows == listing.rows
    assert list_source(source, need_media=False).rows == listing.rows


@pytest.mark.parametrize(
    "cell",
    [
        "clips/é.1.mp4",
        ".\\clips\\é.1.mp4",
        "é.1",
        "CLIPS/É.1.MP4",
        "clips/e\u0301.1.mp4",
        "C:\\Users\\ann\\clips\\é.1.mp4",
        "old/é.1.mp4",
        "{source}/clips/é.1.mp4",
    ],
)
def test_names_that_can_mean_one_file(make, cell):
    source = make("clips/é.1.mp4", "clips/é.2.mp4")
    make(files={"list.csv": f"file\n{cell.format(source=source)}\n"})
    name = "clips/é.1.mp4"
    assert list_source(source).rows == [Row(name, name, str(source / name))]


def test_a_missing_file_is_not_replaced_by_its_namesake(make):
    table = "file\ncats/1.mp4\ndogs/2.mp4\n2.mp4\n"
    source = make("dogs/1.mp4", "dogs/2.mp4", files={"list.csv": table})
    assert [bool(row.path) for row in list_source(source).rows] == [False, True, False]


def test_two_candidates_are_an_error_only_where_media_matters(make):
    source = make("a/1.mp4", "b/1.mp4", files={"list.csv": "file,text\n1.mp4,hi\n"})
    with pytest.raises(MintoodError, match=r"line 2: 1.mp4 could be a/1.mp4 or b/1.mp4"):
        list_source(source)
    assert fields(source, "id", need_media=False) == [("1.mp4",)]
    assert fields(source, "path", media_root=source / "b") == [(str(source / "b/1.mp4"),)]


def test_files_that_the_walk_leaves_out(make):
    source = make("a.mp4", "t/b.raw", files={"t/list.csv": "file\n../a.mp4\nb.raw\n"})
    rows = list_source(source / "t").rows
    assert [(row.id, Path(row.path).exists()) for row in rows] == [
        ("../a.mp4", True),
        ("b.raw", True),
    ]


@pytest.mark.parametrize("table", ["{}.csv", "{}/metadata.csv", "labels/{}_clips.csv"])
def test_a_table_for_each_split(make, table):
    names = "train", "val", "test"
    tables = {table.format(name): "file,label\n1.mp4,x\n" for name in names}
    source = make(*(f"{name}/1.mp4" for name in names), files=tables)
    assert fields(source, "id", "split") == [
        ("train/1.mp4", "train"),
        ("val/1.mp4", "dev"),
        ("test/1.mp4", "test"),
    ]


def test_ids_can_name_the_files(make):
    source = make("v/007.mp4", files={"list.csv": "id,text\n007,hi\n8,ho\n"})
    assert fields(source, "id", "file") == [("007", "v/007.mp4"), ("8", "8")]
    assert fields(source, "file", columns={"file": ""}) == [(None,), (None,)]


def test_text_alone_keeps_its_ids_through_a_relabel(make):
    before = fields(make(files={"t.csv": "text,label\nhi,a\nho,a\nhi,a\n"}), "id")
    assert fields(make(files={"t.csv": "text,split\nhi,dev\nho,\nhi,test\n"}), "id") == before
    assert before[2][0] == f"{before[0][0]}-2"
    assert fields(make(files={"t.csv": "text\nho\n"}), "id") == [before[1]]


def test_a_row_that_gives_nothing_is_noted(make):
    source = make(files={"t.csv": "id,text\n1,hi\n2,\n"})
    assert list_source(source).notes[-1].endswith("t.csv, line 3")


def test_columns_can_be_named_or_set_aside(make):
    source = make("a.mp4", files={"t.csv": "Source,Said,Mood,label\na.mp4,how are you,glad,x\n"})
    with pytest.raises(MintoodError, match="--column text=Said"):
        list_source(source)
    assert fields(
        source, "file", "transcript", "label", "columns", columns={"text": "said", "label": "Mood"}
    ) == [("a.mp4", "how are you", "glad", {"label": "x"})]
    assert fields(source, "transcript", "label", columns={"text": "", "label": ""}) == [
        (None, None)
    ]
    with pytest.raises(MintoodError, match="no column Tone"):
        list_source(source, columns={"label": "Tone"})
    with pytest.raises(UsageError, match="lable is not a role"):
        list_source(source, columns={"lable": "Mood"})


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start,end", "1:01.5,6.3E+01"),
        ("start_ms,end_ms", "61500,63000"),
        ("start,duration", "61.5,1.5 s"),
    ],
)
def test_times(make, header, cells):
    source = make("a.mp4", files={"t.csv": f"file,{header}\na.mp4,{cells}\n"})
    assert fields(source, "start", "end") == [(61.5, 63.0)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,file\n1,a.mp4\n1,b.mp4\n", "line 3 repeats the id 1 of .*line 2"),
        ("file\na.mp4\n./a.mp4\n", "line 3 repeats the id a.mp4"),
        ("file,split\na.mp4,holdout\n", "line 2: the split is 'holdout'"),
        ("file,start\na.mp4,soon\n", "line 2: start is 'soon'"),
        ("file,start,end\na.mp4,3,2\n", "line 2: the clip ends at 2 s"),
        ("file;start\na.mp4;1.5\na.mp4;1,200\n", "line 3.*decimals or thousands"),
        ("file,label,Label\na.mp4,x,y\n", "2 columns named label"),
        ("file,label\n", "no rows"),
        ("a.mp4,greet\nb.mp4,leave\n", "Add a header"),
        ("text,label\nhi,x\n", "no column that names media such as a.mp4"),
    ],
)
def test_table_refusals(make, table, message):
    with pytest.raises(MintoodError, match=f"t.csv.*{message}"):
        list_source(make("a.mp4", files={"t.csv": table}))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt", ".hidden.mp4"], "holds no video, audio or table"),
        (["a.csv", "b.csv"], "several tables.*a.csv, b.csv"),
        (["a.mp4", "labels.xls"], "Save it as .csv"),
    ],
)
def test_folder_refusals(make, names, message):
    with pytest.raises(MintoodError, match=message):
        list_source(make(*names))


@pytest.mark.parametrize(
    "expected",
    [
        {"a.MOV": (None, None), "b.wav": (None, None)},
        {"clips/a.mp4": (None, None)},
        {"dev/a.mp4": (None, "dev"), "test/a.mp4": (None, "test")},
        {
            "hotel/a.mp4": ("hotel", None),
            "runs/a.mp4": ("runs", None),
            "train/a.mp4": ("train", None),
        },
        {"Validation/greet/a.mp4": ("Greet", "dev"), "train/Greet/a.mp4": ("Greet", "train")},
        {"all/go/test/a.mp4": ("go", "test"), "all/stop/train/ann/a.mp4": ("stop", "train")},
    ],
)
def test_folders_give_labels_and_splits(make, expected):
    assert fields(make(*expected), "id", "label", "split") == [(k, *v) for k, v in expected.items()]


def test_transcripts_beside_clips(make):
    captions = {"a.TXT": "\ufeffHello\r\nthere\r\n", "b.en.srt": SRT, "c.mp4.vtt": VTT, "d.txt": ""}
    source = make(*(f"{name}.mp4" for name in "abcde"), files=captions)
    expected = ["Hello there", "Hello there Bye", "Hello there Bye", "", None]
    assert [row.transcript for row in list_source(source).rows] == expected
    assert fields(source / "a.mp4", "id", "transcript") == [("a.mp4", "Hello there")]


def test_our_own_output_and_system_files_are_not_clips(make):
    predictions = "id,label,intent,confidence,score,threshold,decision\n"
    junk = "go/._a.mp4", "~$t.xlsx", "out.shards/x.mp4", "runs/summary.csv", "__MACOSX/go/a.mp4"
    files = dict.fromkeys(["test_guesses.csv", "runs/m/predictions.csv"], predictions)
    assert fields(make("go/a.mp4", *junk, files=files), "id", "label") == [("go/a.mp4", "go")]


def test_links_are_followed_without_loops(make, tmp_path):
    source = make("go/a.mp4", "../elsewhere/b.mp4")
    for name, target in {"stop": "../elsewhere", "go/up": "..", "top": tmp_path, "o": "o"}.items():
        (source / name).symlink_to(target)
    assert fields(source, "id") == [("go/a.mp4",), ("stop/b.mp4",)]


def test_odd_names_survive_a_move(make, tmp_path):
    source = make('b/-it\'s: "x".mp4', os.fsdecode(b"caf\xe9/a.mp4"), "a/e\u0301.mp4")
    before = list_source(source).rows
    assert [row.id for row in before] == ["a/é.mp4", 'b/-it\'s: "x".mp4', "caf\\xe9/a.mp4"]
    assert all(Path(row.path).exists() for row in before)
    after = list_source(source.rename(tmp_path / "moved")).rows
    assert [replace(r, path=None) for r in after] == [replace(r, path=None) for r in before]


@pytest.mark.parametrize(("suffix", "text"), [("srt", SRT), ("vtt", VTT)])
def test_a_clip_for_each_cue(make, suffix, text):
    source = make("test/go/a.mp4", files={f"test/go/a.{suffix}": text})
    assert fields(source, "id", "start", "end", "transcript", "label", "split", subtitles=True) == [
        ("test/go/a.mp4#t=1,2.5", 1, 2.5, "Hello there", "go", "test"),
        ("test/go/a.mp4#t=60,62", 60, 62, "Bye", "go", "test"),
    ]
    make(files={"t.csv": "file,start,label\na,30,stop\n"})
    assert fields(source, "id", "label", subtitles=True) == [("test/go/a.mp4#t=60,62", "stop")]
    with pytest.raises(MintoodError, match=r"No subtitles lie beside b\.mp4"):
        list_source(make("b.mp4") / "b.mp4", subtitles=True)


def test_mintrec(make):
    header = "season\tepisode\tclip\ttext\tlabel\n"
    source = make(
        files={
            "train.tsv": header + "S04\tE01\t103.0\thi\tGreet\nS04\tE02\t103\tho\tGreet\n",
            "test.tsv": header + "V2\t9\t0\tno\tUNK\n",
        }
    )
    ids = ["S04_E01_103", "S04_E02_103", "V2_9_0"]
    assert fields(source, "id", "file") == [(id, None) for id in ids]
    assert "text alone" in list_source(source).notes[-1]
    make("raw_data/S04/E01/103.mp4", "v2/dia9_utt0.mp4")
    assert [(row.id, row.file, bool(row.path)) for row in list_source(source).rows] == [
        (ids[0], "raw_data/S04/E01/103.mp4", True),
        (ids[1], "S04/E02/103.mp4", False),
        (ids[2], "v2/dia9_utt0.mp4", True),
    ]


MELD_CLIPS = [
    f"{folder}/dia0_utt1.mp4"
    for folder in ("train/train_splits", "dev_splits_complete", "output_repeated_splits_test")
]
MELD_TABLE = (
    "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,Season,Episode,StartTime,"
    'EndTime\n1,Hi,Ross,joy,positive,0,1,8,21,"00:16:16,059","00:16:21,731"\n'
)


def test_meld(make):
    tables = ["train/train_sent_emo.csv", "dev_sent_emo.csv", "test_sent_emo.csv"]
    source = make(files=dict.fromkeys(tables, MELD_TABLE))
    ids = ["train_0_1", "dev_0_1", "test_0_1"]
    assert fields(source, "id") == [(id,) for id in ids]
    recut = "output_repeated_splits_test/final_videos_testdia0_utt1.mp4"
    make(*MELD_CLIPS, recut, "output_repeated_splits_test/._dia0_utt1.mp4")
    assert fields(source, "id", "file", "start", "label") == [
        (id, file, None, "joy") for id, file in zip(ids, MELD_CLIPS, strict=True)
    ]
    assert list_source(source).unlisted == [recut]
    assert fields(source / tables[1], "id", "file", "label", columns={"label": "sentiment"}) == [
        ("dev_0_1", MELD_CLIPS[1], "positive")
    ]


def test_meld_splits_cannot_share_a_clip(make):
    source = make("dia0_utt1.mp4", files={"train.csv": MELD_TABLE, "dev.csv": MELD_TABLE})
    with pytest.raises(MintoodError, match=r"both name dia0_utt1\.mp4"):
        list_source(source)


def test_meld_da_names_train_clips_in_every_split(make):
    table = "Dialogue_ID\tUtterance_ID\ttext\tlabel\temotion\n0\t1\thi\tg\tjoy\n0\t2\tho\tg\tjoy\n"
    source = make(
        *MELD_CLIPS, "output_repeated_splits_test/dia0_utt2.mp4", files={"da/test.tsv": table}
    )
    assert fields(source / "da", "id", "path", "label", "split", media_root=source) == [
        ("0_1", str(source / MELD_CLIPS[0]), "g", "test"),
        ("0_2", None, "g", "test"),
    ]


def test_mintrec2_clips_lie_in_their_own_split(make):
    header = "Dialogue_id\tUtterance_id\tText\tLabel\n"
    tables = {"train.tsv": header + "0\t0\thi\tGreet\n", "test.tsv": header + "9\t0\tno\tUNK\n"}
    source = make("train/dia0_utt0.mp4", "test/dia9_utt0.mp4", files=tables)
    assert fields(source, "id", "file") == [
        ("0_0", "train/dia0_utt0.mp4"),
        ("9_0", "test/dia9_utt0.mp4"),
    ]


@pytest.mark.skipif(not REAL.is_dir(), reason="../shared/data is absent")
@pytest.mark.parametrize(
    ("name", "sizes", "labels", "files"),
    [
        ("grid", (208, 48, 80), 4, 336),
        ("ravdess", (960, 240, 240), 8, 1440),
        ("mintrec", (1334, 445, 977), 21, 0),
        ("meld-da", (6992, 999, 1998), 12, 0),
        ("banking77", (9003, 1000, 3080), 77, 0),
        ("awkward", (0, 0, 0), 0, 19),
    ],
)
def test_real_sets(name, sizes, labels, files):
    rows = list_source(REAL / name).rows
    splits = Counter(row.split for row in rows)
    assert (splits["train"], splits["dev"], splits["test"]) == sizes
    assert len({row.label for row in rows} - {None}) == labels
    assert sum(row.path is not None for row in rows) == files


def test_importing_is_light():
    script = "import sys, mintood.extract.sources; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "openpyxl", "pandas", "pyarrow", "torch"} & set(loaded)
