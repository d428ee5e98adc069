"""Manifests and labelling tools' exports."""

import csv
import io
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import fields

from mintood.extract.sources.clock import to_seconds
from mintood.extract.sources.listing import list_source
from mintood.runtime.errors import MintoodError

CLIP = "file", "start", "end", "transcript", "label"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_csv(records):
    out = io.StringIO()
    writer = csv.DictWriter(out, sorted({key for record in records for key in record}))
    writer.writeheader()
    writer.writerows(
        {k: v if isinstance(v, str) else json.dumps(v) for k, v in x.items()} for x in records
    )
    return out.getvalue()


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_nemo_manifests(make, suffix):
    row = {
        "audio_filepath": "/old/wavs/a.wav",
        "offset": 6.5,
        "duration": 2,
        "text": "hi",
        "label": "x",
    }
    files = {
        f"train_manifest.{suffix}": lines(row, row | {"offset": 9}),
        f"val_manifest.{suffix}": lines(row | {"offset": 0}),
    }
    source = make("wavs/a.wav", files=files | {"config.json": '{"rate": 16000, "text": true}'})
    assert fields(source, "id", "split") == [
        ("wavs/a.wav#t=6.5,8.5", "train"),
        ("wavs/a.wav#t=9,11", "train"),
        ("wavs/a.wav#t=0,2", "dev"),
    ]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("onset,offset", "61.5,63"),
        ("from,to", "1:01.5,1:03"),
        ("tmin,tmax", "61.5,63"),
        ("start_ms,end_ms", '"61,500.0",63 000'),
        ("segmentStart (msec),segmentEnd (msec)", "61500,63000"),
        ("time_start,time_end", "1m1.5s,PT1M3S"),
        ("offset_ms,dur_ms", "61500,1500"),
        ("start_time,length", "0 days 00:01:01.500000,1.5"),
        ("Begin Time - ss.msec,End Time - ss.msec,Duration - ss.msec", "61.5,63,1.5"),
        ("Begin Time - hh:mm:ss.ms,Begin Time - msec,End Time - msec", "00:01:01.500,61500,63000"),
        ("timestamp", '"[61.5, 63.0]"'),
        ("Time", "1:01.5 - 1:03"),
    ],
)
def test_other_tools_time_headers(make, header, cells):
    listing = list_source(make("a.wav", files={"t.csv": f"file,{header}\na.wav,{cells}\n"}))
    assert (listing.rows[0].start, listing.rows[0].end, listing.unused_times) == (61.5, 63, [])


@pytest.mark.parametrize(
    ("header", "cells", "unused"),
    [
        ("duration", "2.5", ["duration"]),
        ("start_frame,end_frame", "25,75", ["start_frame", "end_frame"]),
        ("cue", "00:01:02", ["cue"]),
        ("from,to", "Ann,Bo", []),
        ("from,to", "201,305", ["from", "to"]),
        ("start_time,end_time", "2026-01-05 09:00:00,2026-01-05 09:04:00", []),
    ],
)
def test_a_time_that_cuts_no_clip_is_counted(make, header, cells, unused):
    listing = list_source(make("a.wav", files={"t.csv": f"file,{header}\na.wav,{cells}\n"}))
    assert (listing.rows[0].id, listing.unused_times) == ("a.wav", unused)


def test_whole_files_are_not_stored_under_spans_labels(make):
    source = make(
        "a.wav", files={"t.csv": "id,file,label,start_frame\n1,a.wav,x,0\n2,a.wav,y,50\n"}
    )
    with pytest.raises(MintoodError, match="line 3.*--column start=NAME"):
        list_source(source)
    with pytest.raises(MintoodError, match="counts frames or samples"):
        list_source(source, columns={"start": "start_frame"})
    assert len(list_source(source, columns={"start": ""}).rows) == 2


PAIRS = [("hello there", "greet"), ("hi", "greet"), ("many thanks", "say thanks")]
OBJECTS = [{"text": text, "label": label} for text, label in PAIRS]
TEXTS, LABELS = zip(*PAIRS, strict=True)


@pytest.mark.parametrize(
    "document",
    [
        OBJECTS,
        PAIRS,
        [pair[::-1] for pair in PAIRS],
        [["text", "label"], *PAIRS],
        dict(PAIRS),
        {"version": 1, "data": OBJECTS, "labels": ["greet"]},
        {
            "rasa_nlu_data": {
                "common_examples": [x | {"entities": [{"start": 0, "end": 2}]} for x in OBJECTS],
                "regex": [],
            }
        },
        {"text": TEXTS, "label": LABELS},
        {"text": dict(enumerate(TEXTS)), "label": dict(enumerate(LABELS))},
        {"columns": ["text", "label"], "index": [0, 1, 2], "data": PAIRS},
        {f"train_{n}": row for n, row in enumerate(OBJECTS)},
        {"greet": TEXTS[:2], "say thanks": TEXTS[2:]},
        {
            "intents": [
                {"tag": "greet", "patterns": TEXTS[:2], "responses": ["a", "b"]},
                {"tag": "say thanks", "patterns": TEXTS[2:]},
            ]
        },
        [{"sentence": text, "intent": {"name": label, "score": 1}} for text, label in PAIRS],
    ],
)
def test_the_shapes_of_json(make, document):
    source = make(files={"data.json": json.dumps(document, indent=1)})
    assert (
        fields(source, "transcript", "label")
        == fields(source / "data.json", "transcript", "label")
        == PAIRS
    )


@pytest.mark.parametrize("rows", [PAIRS, OBJECTS])
def test_splits_as_the_keys_of_one_file(make, rows):
    document = {
        "train": rows[:1],
        "val": rows[1:2],
        "oos_test": rows[2:],
        "classes": ["greet", "x"],
    }
    listing = list_source(make(files={"d.json": json.dumps(document)}))
    assert [(x.transcript, x.label, x.split) for x in listing.rows] == [
        (*pair, split) for pair, split in zip(PAIRS, ("train", "dev", "test"), strict=True)
    ]
    assert "d.json: keys not read: classes" in listing.notes


def test_json_that_lists_no_clips_leaves_a_folder_as_it_is(make):
    files = {
        "metadata.json": '{"name": "Our clips", "labels": ["go"]}',
        "go/a.json": '{"snr": 3}',
        "e.json": "",
    }
    listing = list_source(make("go/a.wav", files=files))
    assert [(row.id, row.label, row.transcript) for row in listing.rows] == [
        ("go/a.wav", "go", None)
    ]
    assert listing.notes[-1] == "tables not read: e.json, go/a.json, metadata.json"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "s.txt",
            'Well, no\n\nstop\nvideo\n"Yes", ok\n',
            [("Well, no", None), ("stop", None), ("video", None), ('"Yes", ok', None)],
        ),
        ("s.txt", "Hi, Ann\nWell, no\n", [("Hi, Ann", None), ("Well, no", None)]),
        ("s.txt", "Sentence\nhi\n", [("hi", None)]),
        (
            "s.txt",
            "7:30\nStop, stop\n8:15\n",
            [("7:30", None), ("Stop, stop", None), ("8:15", None)],
        ),
        (
            "s.txt",
            "".join(f"__label__{x[0]} {x} now\n" for x in TEXTS),
            [(f"{x} now", x[0]) for x in TEXTS],
        ),
        ("s.txt", "".join(f"{label}\t{text}\n" for text, label in PAIRS), PAIRS),
        (
            "s.txt",
            "a b;x\nc d;y\ne f;x\ng h;y\n",
            [("a b", "x"), ("c d", "y"), ("e f", "x"), ("g h", "y")],
        ),
        ("s.csv", 'how are you\n"well, no"\n', [("how are you", None), ("well, no", None)]),
    ],
)
def test_a_plain_list(make, name, text, expected):
    source = make(files={name: text, "README.txt": "About"})
    assert (
        fields(source, "transcript", "label")
        == fields(source / name, "transcript", "label")
        == expected
    )


def write_parquet(path, columns, features=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.table(columns, metadata=metadata), path)


def test_a_hugging_face_dataset_in_parquet(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["greet", "thank"]}}
    for name, text, label in (
        ("train-00000-of-00002", "a", 1),
        ("train-00001-of-00002", "b", 0),
        ("test-00000-of-00001", "c", -1),
    ):
        columns = {
            "text": [text],
            "label": [label],
            "embedding": [[0.5] * 384],
            "tags": [["x", "y"]],
        }
        write_parquet(tmp_path / f"data/{name}.parquet", columns, features)
    assert fields(tmp_path, "transcript", "label", "split") == [
        ("a", "thank", "train"),
        ("b", "greet", "train"),
        ("c", None, "test"),
    ]
    assert list_source(tmp_path).rows[0].columns == {"tags": '["x", "y"]'}


def test_media_inside_parquet_is_refused_by_name(make):
    source = make("a.wav")
    write_parquet(
        source / "t.parquet", {"audio": [{"bytes": b"RIFF", "path": "a.wav"}], "text": ["hi"]}
    )
    assert fields(source, "file") == [("a.wav",)]
    (source / "a.wav").unlink()
    with pytest.raises(MintoodError, match="holds its media inside it"):
        list_source(source)
    assert fields(source, "transcript", columns={"file": ""}) == [("hi",)]
    (source / "t.parquet").write_bytes(b"PAR1 cut")
    with pytest.raises(MintoodError, match="is not Parquet"):
        list_source(source)


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file_name,label\ndata/train/1.mp4,x\ndata/test/1.mp4,y\n"},
        {
            f"data/{split}/metadata.jsonl": lines({"file_name": "1.mp4", "label": x})
            for split, x in (("train", "x"), ("test", "y"))
        },
    ],
)
def test_hugging_faces_media_folders(make, files):
    source = make("data/train/1.mp4", "data/test/1.mp4", files=files)
    assert fields(source, "id", "label", "split") == [
        ("data/train/1.mp4", "x", "train"),
        ("data/test/1.mp4", "y", "test"),
    ]


def test_each_folder_may_have_its_own_metadata(make):
    source = make(
        "a/1.wav",
        "b/1.wav",
        files={f"{x}/metadata.csv": f"file_name,label\n1.wav,{x}\n" for x in "ab"},
    )
    assert fields(source, "id", "label") == [("a/1.wav", "a"), ("b/1.wav", "b")]


@pytest.mark.parametrize(
    "files",
    [
        {f"{x}/a.csv": "start,end,word\n0,1,hi\n" for x in ("go", "stop")},
        {
            f"{x}/a.json": '{"file": "day.wav", "start": 12.5, "duration": 1}'
            for x in ("go", "stop")
        },
        {"test.json": '["go/a.wav", "stop/a.wav"]'},
        {"lengths.json": '{"go/a.wav": 2.1, "stop/a.wav": 3.4}'},
        {"config.json": "// settings\n{}"},
        {"metadata.csv": "file_name\ngo/a.wav\nstop/a.wav\n"},
    ],
)
def test_label_folders_outlast_files_that_have_no_labels(make, files):
    source = make("go/a.wav", "stop/a.wav", files=files)
    assert fields(source, "id", "label") == [("go/a.wav", "go"), ("stop/a.wav", "stop")]


@pytest.mark.parametrize(
    "names", [("book_train", "speed_test"), ("greet", "query"), ("train", "hotel")]
)
def test_an_intent_may_be_named_like_a_split_or_a_column(make, names):
    source = make(files={"d.json": json.dumps({name: [f"say {name} now"] for name in names})})
    assert fields(source, "label", "split") == [(name, None) for name in names]


def test_a_table_about_the_speakers_does_not_hide_the_clips(make):
    files = {"speakers.csv": "name,age\nAnn,30\nBo,40\n", "clips.csv": "file,label\na.wav,x\n"}
    assert fields(make("a.wav", files=files), "label") == [("x",)]


def result(name, kind, value, id="r", **span):
    return {
        "id": id,
        "from_name": name,
        "type": kind,
        "value": {**span, "text" if kind == "textarea" else kind: value},
    }


FLAT = {"annotator": 1, "annotation_id": 9, "created_at": "2026-01-05T09:00:00Z", "lead_time": 3.2}
UPLOADED = "/data/upload/3/1a2b3c4d-my_call.wav"


def test_label_studios_choices(make):
    def annotation(choice, **more):
        return {
            "id": 9,
            "result": [
                result("q1", "choices", [choice]),
                result("transcription", "textarea", ["hi"]),
            ],
        } | more

    done = [annotation("old"), annotation("greet"), annotation("no", was_cancelled=True)]
    full = [{"id": 1, "data": {"audio": UPLOADED}, "annotations": done}]
    flat = [
        FLAT | {"id": 1, "audio": UPLOADED, "q1": x, "transcription": "hi"}
        for x in ("old", "greet")
    ]
    source = make(
        "my call.wav",
        files={"a.json": json.dumps(full), "b.json": json.dumps(flat), "c.csv": as_csv(flat)},
    )
    for name in ("a.json", "b.json", "c.csv"):
        listing = list_source(source / name)
        assert [(row.file, row.transcript, row.label) for row in listing.rows] == [
            ("my call.wav", "hi", "greet")
        ]
        assert any("annotations differ for the tasks 1" in note for note in listing.notes)
        assert not listing.unused_times


def test_label_studios_regions(make):
    spans = [{"start": 0.5, "end": 2, "channel": 0}, {"start": 3, "end": 4.25, "channel": 0}]
    results = [
        one
        for n, (span, words, intent) in enumerate(
            zip(spans, ("hi", "ta"), ("greet", "thank"), strict=True)
        )
        for one in (
            result("labels", "labels", ["Segment"], n, **span),
            result("transcription", "textarea", [words], n, **span),
            result("intent", "choices", [intent], n, **span),
        )
    ]
    full = [{"id": 1, "data": {"audio": UPLOADED}, "annotations": [{"id": 9, "result": results}]}]
    flat = FLAT | {
        "id": 1,
        "audio": UPLOADED,
        "labels": [span | {"labels": ["Segment"]} for span in spans],
    }
    flat |= {"transcription": ["hi", "ta"], "intent": ["greet", "thank"]}
    files = {"a.json": json.dumps(full), "b.json": json.dumps([flat]), "c.csv": as_csv([flat])}
    source = make(
        "my call.wav", files=files | {"d.csv": as_csv([flat | {"intent": ["a", "b", "c"]}])}
    )
    for name in files:
        assert fields(source / name, "id", "transcript", "label", "channel") == [
            ("my call.wav#t=0.5,2", "hi", "greet", None),
            ("my call.wav#t=3,4.25", "ta", "thank", None),
        ]
    with pytest.raises(MintoodError, match="intent has no value for some of the spans"):
        list_source(source / "d.csv")


def test_a_labelled_clip_is_not_cut_at_its_words_or_segments(make):
    parts = [{"start": 0, "end": 0.5, "text": "hi"}]
    record = {"audio": "a.wav", "text": "hi", "label": "greet", "words": parts, "segments": parts}
    assert fields(make("a.wav", files={"t.jsonl": lines(record)}), *CLIP) == [
        ("a.wav", None, None, "hi", "greet")
    ]


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        (UPLOADED, "clips/my call.wav"),
        ("my call.wav", "upload/1a2b3c4d-my_call.wav"),
        ("/data/local-files/?d=set/clips/my%20call.wav", "clips/my call.wav"),
        ("https://files.example/clips/my%20call.wav?signature=a.b", "clips/my call.wav"),
        ("s3://bucket/my call.wav", "my call.wav"),
    ],
)
def test_names_that_a_tool_has_changed(make, cell, file):
    source = make(file, "b.wav", files={"t.csv": f"url,label\n{cell},x\nb.wav,x\n"})
    assert fields(source, "id") == [(file,), ("b.wav",)]


def test_another_days_file_is_not_taken_for_an_upload(make):
    source = make("20260106-a.wav", files={"t.csv": "file\n20260105-a.wav\n"})
    assert fields(source, "path") == [(None,)]


MOSI = "video_id,clip_id,text,label\nab,1,hi,x\nab,2.0,ho,y\n_c,1,ha,x\n"


@pytest.mark.parametrize("columns", [{}, {"file": "{video_id}_{Clip ID}.mp4"}])
@pytest.mark.parametrize("name", ["", "labels.csv"])
def test_a_name_made_of_columns(make, columns, name):
    media = [f"{kind}/{x}.{kind}" for x in ("ab_1", "ab_2", "_c_1") for kind in ("mp4", "wav")]
    listing = list_source(make(*media, files={"labels.csv": MOSI}) / name, columns=columns)
    assert [row.id for row in listing.rows] == media[::2]
    assert listing.rows[0].columns == {"video_id": "ab", "clip_id": "1"}
    assert listing.unlisted == sorted(media[1::2])


def test_a_template_pads_and_names_a_missing_column(make):
    source = make("ab/001.mp4", files={"t.csv": "video,n\nab,1\n"})
    assert fields(source, "id", columns={"file": "{video}/{n:03}.mp4"}) == [("ab/001.mp4",)]
    with pytest.raises(MintoodError, match="no column m"):
        list_source(source, columns={"file": "{video}/{m}.mp4"})


def test_media_beside_a_table_of_text_is_counted(make):
    source = make("music/1.mp3", files={"t.csv": "id,text\n1,a\n2,b\n3,c\n"})
    listing = list_source(source / "t.csv")
    assert ([row.file for row in listing.rows], listing.unlisted) == ([None] * 3, ["music/1.mp3"])


@pytest.mark.parametrize(
    ("table", "kept"),
    [
        ("file,start,label\na.wav,1,x\nTotal,,\n", 1),
        ("file,label,duration\na.wav,x,1\n\nGrand total:,1,1.0\nAverage,,1\n", 1),
        ("text,label\nhi,x\nTOTAL,1\n", 1),
        ("text,label\nhow much,price\ntotal,price\n", 2),
        ("text,label\nhow much,1\nTotal,1\n", 2),
    ],
)
def test_a_total_is_no_clip(make, table, kept):
    assert len(list_source(make(files={"t.csv": table}), need_media=False).rows) == kept


@pytest.mark.parametrize(
    "names", [("0", "1"), ("1", "2"), ("Left", "R"), ("A", "B"), ("ch0", "1.0")]
)
def test_channels(make, names):
    source = make(
        "a.wav", files={"t.csv": "file,channel\na.wav,{}\na.wav,{}\na.wav,\n".format(*names)}
    )
    assert fields(source, "id", "channel") == [
        ("a.wav#channel=0", 0),
        ("a.wav#channel=1", 1),
        ("a.wav", None),
    ]


def test_a_channel_that_is_no_sounds(make):
    source = make(
        "a.wav", "b.wav", files={"t.csv": "id,file,channel,label\n1,a.wav,web,x\n2,b.wav,app,y\n"}
    )
    assert fields(source, "channel", "columns") == [(None, {"channel": x}) for x in ("web", "app")]
    make(files={"t.csv": "id,file,channel,label\n1,a.wav,agent,x\n2,a.wav,caller,y\n"})
    with pytest.raises(MintoodError, match="write each as 0 or 1"):
        list_source(source)


def eaf(tiers, media="./talk.wav"):
    """Each tier is its name, participant, parent, and (start, end, value) or (parent's, value)."""
    slots, body = [], ""
    for name, participant, parent, annotations in tiers:
        body += f'<TIER TIER_ID="{name}" PARTICIPANT="{participant}" PARENT_REF="{parent}">'
        for number, (*place, value) in enumerate(annotations):
            kind, refs = "REF", f'ANNOTATION_REF="{parent}{place[0]}"'
            if not parent:
                slots += place
                kind, refs = (
                    "ALIGNABLE",
                    f'TIME_SLOT_REF1="t{len(slots) - 2}" TIME_SLOT_REF2="t{len(slots) - 1}"',
                )
            body += f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{name}{number}" {refs}>'
            body += f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        body += "</TIER>"
    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{x}"/>' for n, x in enumerate(slots)
    )
    link = f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/old/{media}" RELATIVE_MEDIA_URL="{media}"/>'
    head = f"<HEADER>{link}</HEADER><TIME_ORDER>{order}</TIME_ORDER>"
    return f"<ANNOTATION_DOCUMENT>{head}{body}</ANNOTATION_DOCUMENT>"


ANN, BO = (500, 2000, "Hello there."), (3000, 4250, "Thank you.")
ELAN = {
    "children.eaf": eaf(
        [
            ("utt@Ann", "Ann", "", [ANN]),
            ("utt@Bo", "Bo", "", [BO]),
            ("da@Ann", "", "utt@Ann", [(0, "greet")]),
            ("da@Bo", "Bo", "utt@Bo", [(0, "thank")]),
        ]
    ),
    "apart.eaf": eaf(
        [
            ("Ann", "", "", [(400, 2100, ANN[2])]),
            ("Bo", "", "", [BO]),
            ("code", "", "", [(*ANN[:2], "greet"), (*BO[:2], "thank")]),
        ]
    ),
    "talk.txt": "".join(
        f"{tier}\t{who}\t00:00:0{a:.3f}\t{a}\t00:00:0{b:.3f}\t{b}\t"
        f"00:00:0{b - a:.3f}\t{b - a}\t{value}\n"
        for who, a, b, values in (
            ("Ann", 0.5, 2.0, (ANN[2], "greet")),
            ("Bo", 3.0, 4.25, (BO[2], "thank")),
        )
        for tier, value in zip(("default", "moves"), values, strict=True)
    ),
    "talk.TXT": (
        "Begin Time - msec\tEnd Time - msec\tspeaker\tTranscript\tIntent\n"
        "500\t2000\tAnn\tHello there.\tgreet\n"
        "3000\t4250\tBo\tThank you.\tthank\n"
    ),
    "talk.csv": (
        "id,start,end,speaker,text,label\n"
        "1,0.5,2,Ann,Hello there.,greet\n"
        "2,3,4.25,Bo,Thank you.,thank\n"
    ),
}


@pytest.mark.parametrize("name", ELAN)
def test_spans_in_a_file_beside_their_recording(make, name):
    source = make("talk.wav", "other.wav", files={name: ELAN[name]})
    for path in source, source / name:
        assert fields(path, *CLIP, "columns") == [
            ("talk.wav", 0.5, 2, "Hello there.", "greet", {"speaker": "Ann"}),
            ("talk.wav", 3, 4.25, "Thank you.", "thank", {"speaker": "Bo"}),
        ]
        assert list_source(path).unlisted == ["other.wav"]


def test_remarks_and_a_listeners_few_words_are_no_labels(make):
    tiers = [("Ann", "", "", [ANN]), ("Bo", "", "", [(3000, 3500, "yeah")])]
    source = make(
        "talk.wav", files={"a.eaf": eaf([*tiers, ("comments", "", "", [(0, 900, "too loud")])])}
    )
    assert fields(source, "transcript", "label") == [(ANN[2], None), ("yeah", None)]


def test_tiers_that_could_each_be_the_label(make):
    tiers = [("tone", "", "", [(0, 900, "calm")]), ("move", "", "tone", [(0, "greet")])]
    source = make("talk.wav", files={"a.eaf": eaf(tiers)})
    with pytest.raises(
        MintoodError, match="tone, move could each hold the label.*--column label=TIER"
    ):
        list_source(source)
    assert fields(source, *CLIP, columns={"label": "move"}) == [("talk.wav", 0, 0.9, None, "greet")]


@pytest.mark.parametrize("has_video", [True, False])
def test_iemocap(make, has_video):
    talk, folder = "Ses01F_impro01", "Session1/dialog"
    ids = [f"{talk}_{turn}" for turn in ("F000", "M000", "F001")]
    rated = zip((6.29, 7.5, 10), ids, ("neu", "fru", "xxx"), strict=True)
    ratings = [
        f"[{t:.4f} - {t + 1:.4f}]\t{id}\t{x}\t[2.5, 2.5, 2.5]\nC-E2:\tNeutral;\t()\n\n"
        for t, id, x in rated
    ]
    files = {
        f"{folder}/EmoEvaluation/{talk}.txt": "% [START_TIME - END_TIME] TURN_NAME EMOTION\n\n"
        + "".join(sorted(ratings)),
        f"{folder}/EmoEvaluation/Categorical/{talk}_e2_cat.txt": f"{ids[0]} :Neutral state; ()\n",
        f"{folder}/transcriptions/{talk}.txt": "".join(
            f"{id} [006.2901-008.2357]: Turn {id[-4:]}.\nM: Yeah.\n" for id in ids
        ),
        "../da/test.tsv": f"name\ttext\tlabel\n{ids[1]}\tWhat?\tq\n",
    }
    wavs, video = (
        [f"Session1/sentences/wav/{talk}/{id}.wav" for id in ids],
        f"{folder}/avi/DivX/{talk}.avi",
    )
    source = make(*wavs, f"{folder}/wav/{talk}.wav", *[video] * has_video, files=files)
    listing = list_source(source)
    assert [(row.id, row.label, row.transcript) for row in listing.rows] == [
        (ids[0], "neu", "Turn F000."),
        (ids[1], "fru", "Turn M000."),
        (ids[2], None, "Turn F001."),
    ]
    assert listing.rows[1].columns == {
        "dialogue": talk,
        "turn": "1",
        "speaker": "Ses01_M",
        "session": "1",
    }
    assert not listing.unlisted
    place = (video, 7.5, 8.5) if has_video else (wavs[1], None, None)
    assert fields(source, *CLIP)[1] == (*place, "Turn M000.", "fru")
    assert fields(source / "../da", "id", *CLIP, media_root=source) == [
        (ids[1], *place, "What?", "q")
    ]


@given(st.integers(0, 10**8), st.sampled_from(".,"))
def test_every_spelling_of_a_time_agrees(milliseconds, mark):
    minutes, rest = divmod(milliseconds, 60_000)
    seconds = f"{rest // 1000}{mark}{rest % 1000:03}"
    spellings = [
        f"{minutes // 60}:{minutes % 60}:{seconds}",
        f"{minutes}m {seconds}s",
        f"{milliseconds} ms",
    ]
    assert [*map(to_seconds, spellings)] == [pytest.approx(milliseconds / 1000)] * 3


KEYS = st.sampled_from(
    [
        "text",
        "label",
        "train",
        "test",
        "data",
        "audio",
        "start",
        "end",
        "id",
        "annotations",
        "result",
        "x",
    ]
)
VALUES = st.sampled_from([None, 1, 2.5, "", "a.wav", "hello there"])
DOCUMENTS = st.recursive(
    VALUES, lambda x: st.lists(x, max_size=3) | st.dictionaries(KEYS, x, max_size=4), max_leaves=12
)


@settings(max_examples=300)
@given(DOCUMENTS)
def test_any_json_gives_distinct_rows_or_a_message(tmp_path_factory, document):
    folder = tmp_path_factory.getbasetemp() / "any-json"
    folder.mkdir(exist_ok=True)
    (folder / "t.json").write_text(json.dumps(document))
    with suppress(MintoodError):
        ids = fields(folder / "t.json", "id")
        assert 0 < len(ids) == len(set(ids))
