"""Subtitles, meeting transcripts and label tracks, as their tools write them."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import fields

from mintood.extract.sources.formats.cues import read_cues
from mintood.extract.sources.listing import list_source
from mintood.runtime.errors import MintoodError

SPANS = "start", "end", "transcript"
TWO = [(0.5, 3, "Hello there."), (63.25, 64, "Thank you.")]


def cues(text, name="a.srt"):
    found = read_cues(Path(name), text)
    return found and [(cue.start, cue.end, cue.words) for cue in found]


def srt(*texts):
    return "".join(
        f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{x}\n\n" for n, x in enumerate(texts)
    )


ROLLING = """WEBVTT
Kind: captions

00:00:00.500 --> 00:00:03.490 align:start position:0%
\x20
good<00:00:00.750><c> morning</c>

00:00:03.490 --> 00:00:03.500 align:start position:0%
good morning
\x20

00:00:03.500 --> 00:00:06.490 align:start position:0%
good morning
good<00:00:03.750><c> morning</c>

00:00:06.490 --> 00:00:06.500 align:start position:0%
good morning
\x20

00:00:06.500 --> 00:00:08.490 align:start position:0%
good morning
[Music]

00:00:08.490 --> 00:00:08.500 align:start position:0%
[Music]

00:00:08.500 --> 00:00:09.000 align:start position:0%
[Music]
thanks
"""


def test_rolling_captions_give_each_line_once(make):
    source = make(
        "talk [ab12].webm",
        files={
            "talk [ab12].en.vtt": ROLLING,
            "talk [ab12].info.json": '{"id": "ab12", "title": "A talk", "duration": 9}',
        },
    )
    expected = [(0.5, 3.49, "good morning"), (3.5, 6.49, "good morning"), (8.5, 9, "thanks")]
    assert fields(source, *SPANS, subtitles=True) == expected
    assert fields(source, "transcript") == [("good morning good morning thanks",)]


def test_a_line_that_is_said_twice_stays():
    assert [words for *_, words in cues(srt("No.", "No.", "No."))] == ["No."] * 3


def test_highlighted_words_are_one_cue():
    assert cues(srt("<u>Good</u> day", "Good <u>day</u>", "<u>Bye</u>")) == [
        (0, 2, "Good day"),
        (2, 3, "Bye"),
    ]


ZOOM = "WEBVTT\n\n" + srt(
    "Meeting Host: Hello.", "front desk (2): At 10:30: fine.", "Meeting Host: Bye."
)
TEAMS = (
    "WEBVTT\n\n3f2a-77/9-0\n0:0:0.0 --> 0:0:1.0\n<v Meeting Host>Hello.</v>\n\n3f2a-77/12-0\n"
    "0:0:1.0 --> 0:0:2.0\n<v front desk (2)>At 10:30:\nfine.</v>\n\nNOTE Confidence: 0.9\n\n"
    "3f2a-77/15-0\n0:0:2.0 --> 0:0:3.0\n<v.loud Meeting Host>Bye.\n"
)


@pytest.mark.parametrize(
    ("media", "files"),
    [
        (["GMT1_Recording.m4a"], {"GMT1_Recording.transcript.vtt": ZOOM}),
        (
            ["GMT1_Recording_gallery_1280x720.mp4", "GMT1_Recording.m4a"],
            {"GMT1_Recording.transcript.vtt": ZOOM, "GMT1_Recording.cc.vtt": srt("live")}
            | {"GMT1_Recording.txt": "00:00:01\tHost:\tno\n"},
        ),
        (["zoom_0.mp4"], {"audio_transcript.vtt": ZOOM}),
        (["Sync-20260105_090000-Meeting Recording.mp4"], {"Sync.vtt": TEAMS}),
        (["video/a.mp4"], {"transcripts/a.vtt": TEAMS}),
    ],
)
def test_a_meeting(make, media, files):
    assert fields(make(*media, files=files), "file", "transcript", "columns", subtitles=True) == [
        (media[0], "Hello.", {"speaker": "Meeting Host"}),
        (media[0], "At 10:30: fine.", {"speaker": "front desk (2)"}),
        (media[0], "Bye.", {"speaker": "Meeting Host"}),
    ]


def test_a_recording_gets_no_other_ones_words(make):
    files = {"b.srt": srt("b"), "a.1.srt": srt("1"), "a.x.srt": srt("x"), "a.notes.txt": "no"}
    source = make("a.mp4", "a.x.mp4", files=files)
    assert fields(source, "transcript") == [(None,), ("x",)]
    assert "match no recording (2): a.1.srt, b.srt" in list_source(source).notes[-1]
    with pytest.raises(MintoodError, match=r"No subtitles lie beside a\.mp4"):
        list_source(source, subtitles=True)


def test_subtitles_in_several_languages(make):
    source = make("a.mp4", files={"a.en-US.vtt": srt("hello"), "a.de.vtt": srt("hallo")})
    with pytest.raises(MintoodError, match="several transcripts.*--language"):
        list_source(source)
    assert fields(source, "transcript", language="en") == [("hello",)]
    assert fields(make(files={"a.fr-orig.vtt": srt("salut")}), "transcript") == [("salut",)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("0:0:0.5 --> 0:0:3", "0:1:3.25 --> 0:1:4"),
        ("00:00,500-->00:03", "01:03.250  -->  01:04 X1:40 X2:600"),
        ("00:00:00:500 -> 00:00:03:000", "63.25 --> 64"),
        ("0:00:00.500,0:00:03.000", "0:01:03.250,0:01:04.000"),
    ],
)
@pytest.mark.parametrize(
    "layout", ["1\n{}\n{}\n\n2\n{}\n{}", "{}\n{}\n{}\n{}\n", "1\n\n{}\n\n{}\n\n\n\n2\n\n{}\n\n{}"]
)
def test_cue_times_however_they_are_written(first, second, layout):
    assert cues(layout.format(first, TWO[0][2], second, TWO[1][2])) == TWO


@pytest.mark.parametrize(
    "times", ["00:00:0x,000 --> 00:00:03,000", "00:00:02,000 -->", "00:00:05,000 --> 00:00:03,000"]
)
def test_times_that_cannot_be_read_are_an_error(times):
    with pytest.raises(MintoodError, match="line 6"):
        cues(srt("one") + f"2\n{times}\ntwo\n")


@pytest.mark.parametrize(
    "words",
    [
        "a < b and c > d",
        "Call\n911",
        "42",
        r"C:\new {x}",
        "R&D &notes",
        "Note: go --> there",
        "10:30 - 11:00 is lunch",
        "x <y and z> w",
    ],
)
@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
def test_no_word_is_lost(words, name):
    assert [x[2] for x in cues(srt(words, "and", words), name)] == [
        " ".join(x.split()) for x in (words, "and", words)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "[00:00.500 --> 00:03.000]  Hello there.\n[01:03.250 --> 01:04.000]  Thank you.\n",
        "[0.50s -> 3.00s] Hello there.\n[63.25s -> 64.00s] Thank you.\n",
        "0.500000\t3.000000\tHello there.\n\\\t100.0\t900.0\n63,250000\t64,000000\tThank you.\n",
        "A title\n\n00:00:00.5 - 00:00:03 Hello there.\n00:01:03.25 - 00:01:04\nThank\nyou.\n",
        "start\tend\ttext\n500\t3000\tHello there.\n63250\t64000\tThank you.\n",
    ],
)
def test_times_inside_a_text_file(make, text):
    source = make("a.wav", files={"a.txt": text})
    assert fields(source, "transcript") == [("Hello there. Thank you.",)]
    assert fields(source, *SPANS, subtitles=True) == TWO


@pytest.mark.parametrize(
    "text",
    [
        "Speaker 1  0:01\nHello there.\n\nSpeaker 2  1:03\nThank you.\n",
        "[00:00:01] Speaker 1: Hello there.\n[00:01:03] Speaker 2: Thank you.\n",
        "Speaker 1 (00:01):\nHello there.\nSpeaker 2 (01:03):\nThank you.\n",
        "[Speaker 1] 00:00:01\nHello there.\n\n[Speaker 2] 00:01:03\nThank you.\n",
    ],
)
def test_a_turn_with_only_a_start_runs_to_the_next(make, text):
    assert fields(make("a.wav", files={"a.txt": text}), *SPANS, "columns", subtitles=True) == [
        (1, 63, "Hello there.", {"speaker": "Speaker 1"}),
        (63, None, "Thank you.", {"speaker": "Speaker 2"}),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "10:30 works for me",
        "10:30",
        "5 - 10 people",
        "Monday (10:30) works",
        "2.5 3.5 4.5",
        "At\n10:30\nwe go",
        "Note: 1,000 - 2,000",
        "10:30 works for me.\n11:00 is too late.",
        "Wake me at\n7:30\nor\n8:00",
        "Warning: hot surface.\nRemember: use gloves.",
    ],
)
def test_a_sentence_with_a_time_is_words(make, text):
    assert fields(make("a.wav", files={"a.txt": text}), "transcript") == [(" ".join(text.split()),)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "1\t2\thi\nn/a\t4\tho\n"),
        ("a.tsv", "start\tend\ttext\n0\t900\thi\n900\t?\tho\n0\t1\ta\n"),
    ],
)
def test_a_damaged_line_beside_a_recording_is_named(make, name, text):
    with pytest.raises(MintoodError, match=f"{name}, line [23]"):
        list_source(make("a.wav", files={name: text}))


def test_teams_pads_no_milliseconds_and_may_put_names_on_a_line(make):
    text = (
        "0:0:2.90 --> 0:0:4.480\nLee, Bo (Guest)\nHello.\n0:0:5.0 --> 0:0:6.5\nJan van Dijk\nHi.\n"
    )
    assert fields(make("a.mp4", files={"a.txt": text}), *SPANS, "columns", subtitles=True) == [
        (2.09, 4.48, "Hello.", {"speaker": "Lee, Bo (Guest)"}),
        (5, 6.005, "Hi.", {"speaker": "Jan van Dijk"}),
    ]


def test_a_diarized_transcript_with_no_times(make):
    source = make("a.wav", files={"a.txt": "[SPEAKER_00]: Hello.\n[BLANK_AUDIO]\nAgain.\n"})
    assert fields(source, "transcript", "columns") == [("Hello. Again.", {"speaker": "SPEAKER_00"})]


def test_cues_and_files_with_nothing_in_them_give_no_clip(make):
    text = srt("hi") + "2\n00:00:02,000 --> 00:00:02,000\nho\n"
    listing = list_source(
        make("a.wav", "b.wav", files={"a.srt": text, "b.srt": ""}), subtitles=True
    )
    assert [row.id for row in listing.rows] == ["a.wav#t=0,1"]
    assert listing.notes[-1] == "no cue, and so no clip: b.wav"


def test_a_label_track_can_hold_labels(make):
    source = make(
        "a.wav",
        "b.wav",
        files={"a.txt": "1.0\t2.0\tgreet\n3.0\t4.5\tthank\n", "b.txt": "0\t1\tgreet\n"},
    )
    assert "--column label=text" in list_source(source).notes[-1]
    assert fields(source, "id", "label", "transcript", columns={"label": "text"}) == [
        ("a.wav#t=1,2", "greet", None),
        ("a.wav#t=3,4.5", "thank", None),
        ("b.wav#t=0,1", "greet", None),
    ]


SEGMENTS = [
    {"id": n, "start": a, "end": b, "text": f" {x}", "tokens": [1, 2]}
    for n, (a, b, x) in enumerate(TWO)
]
WHISPER = {
    "txt": "Hello there.\nThank you.\n",
    "srt": (
        "1\n"
        "00:00:00,500 --> 00:00:03,000\n"
        "Hello there.\n\n"
        "2\n"
        "00:01:03,250 --> 00:01:04,000\n"
        "Thank you.\n\n"
    ),
    "vtt": (
        "WEBVTT\n\n00:00.500 --> 00:03.000\nHello there.\n\n01:03.250 --> 01:04.000\nThank you.\n\n"
    ),
    "tsv": "start\tend\ttext\n500\t3000\tHello there.\n63250\t64000\tThank you.\n",
    "json": json.dumps(
        {"text": " Hello there. Thank you.", "segments": SEGMENTS, "language": "en"}
    ),
}


@pytest.mark.parametrize("suffixes", [[*WHISPER], ["tsv"], ["json"], ["txt", "json"]])
@pytest.mark.parametrize("names", [["a"], ["go/a", "stop/b"]])
def test_a_transcribers_outputs(make, suffixes, names):
    source = make(
        *(f"{x}.wav" for x in names),
        files={f"{x}.{s}": WHISPER[s] for x in names for s in suffixes},
    )
    assert fields(source, "id", "transcript") == [
        (f"{x}.wav", "Hello there. Thank you.") for x in names
    ]
    assert fields(source, *SPANS, subtitles=True) == TWO * len(names)
    assert not [note for note in list_source(source).notes if "not read" in note]


@pytest.mark.parametrize(
    "words",
    [
        "Děkuji vám za váš čas",
        "Dzień dobry, proszę zażółć gęślą",
        "Köszönöm szépen, elnézést, hűtő",
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.srt"])
def test_a_code_page_is_read_and_named(make, words, name):
    listing = list_source(
        make("a.wav", files={name: (srt(words) if "srt" in name else words).encode("cp1250")})
    )
    assert listing.rows[0].transcript == words
    assert f"{name}: read as " in listing.notes[-1]


def clock(milliseconds, mark, padded):
    minutes, rest = divmod(milliseconds, 60_000)
    form = "{:02}:{:02}:{:02}{}{:03}" if padded else "{}:{}:{}{}{:03}"
    return form.format(*divmod(minutes, 60), rest // 1000, mark, rest % 1000)


LINES = st.lists(
    st.sampled_from(["yes", "7", "2", "a < b", "C:\\n", "NOTE", "1 -> 2 pens", "é"]),
    min_size=1,
    max_size=3,
)


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(100, 2_000_000), st.integers(100, 9000), LINES),
        min_size=1,
        max_size=5,
    ),
    st.booleans(),
    st.booleans(),
    st.sampled_from(".,"),
    st.sampled_from(["a.srt", "a.vtt"]),
)
def test_whatever_cues_are_written_are_read_back(items, numbered, padded, mark, name):
    text, expected, end = "WEBVTT\n\n" * (name == "a.vtt"), [], 0
    for number, (gap, length, lines) in enumerate(items, 1):
        start, end = end + gap, end + gap + length
        times = f"{clock(start, mark, padded)} --> {clock(end, mark, padded)}"
        text += "\n".join([str(number)] * numbered + [times, *lines, "\n"])
        expected.append((start / 1000, end / 1000, " ".join(lines)))
    assert cues(text, name) == expected


PIECES = [
    "\n",
    "\n\n",
    " --> ",
    "0:01",
    "00:00:02,5",
    "3",
    "\t",
    "[",
    "]",
    "<v A>",
    "<u>",
    "A: ",
    "x",
    "NOTE",
    " ",
]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.sampled_from(["a.txt", "a.vtt"])
)
def test_any_text_gives_ordered_cues_or_a_message(text, name):
    with suppress(MintoodError):
        found = cues(text, name) or []
        assert [cue[0] for cue in found] == sorted(cue[0] for cue in found)
        assert all(end is None or end >= start for start, end, _ in found)
