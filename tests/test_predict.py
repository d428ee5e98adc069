"""Prediction on raw clips and sentences."""

import io
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.io import wavfile
from synthetic import WORDS, clip, command, ffmpeg, rows_of

from mintood.extract import Options, extract, in_memory
from mintood.runtime.errors import MintoodError, UsageError
from mintood.store import Store
from mintood.train import Predictor, train


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    for n in range(16):
        label = WORDS[n % 2]
        path = clip(
            folder / f"clips/{label}/{n}.mp4",
            0.5,
            300 + 900 * (n % 2) + n,
            f"color={label}:size=32x32",
        )
        path.with_suffix(".txt").write_text(f"{label} {WORDS[4 + n // 2]}")
    extract(folder / "clips", folder / "out.h5", Options(**tiny, fps=6))
    train(
        folder / "out.h5", folder / "model", epochs=30, frame_width=16, rate=1e-3, precision="fp32"
    )
    return folder


def test_one_clip_gets_the_training_recipe(folder):
    expected = rows_of((folder / "model/predictions.csv").read_text())[0]
    path = folder / "clips" / expected["id"]
    text = path.with_suffix(".txt").read_text()
    done = command("predict", folder / "model", path, "--text", text, "--precision=fp32")
    (row,) = rows_of(done.stdout)
    assert list(row) == list(expected)
    assert (row["id"], row["decision"]) == (path.name, expected["decision"])
    assert float(row["score"]) == pytest.approx(float(expected["score"]), rel=0.02)


def test_a_folder_sentences_and_a_timeline(folder, tmp_path):
    predictor = Predictor.load(folder / "model", precision="fp32")
    assert all(each.intent == each.label for each in predictor.predict(folder / "clips"))
    said = predictor.predict(text=["green now", "red now"])
    assert [(each.intent, each.weights["text"]) for each in said] == [("green", 1), ("red", 1)]

    clip(tmp_path / "long.mp4", 3, 1200, "color=green:size=32x32")
    (tmp_path / "long.srt").write_text(
        "1\n00:00:00,500 --> 00:00:01,000\ngreen a\n\n2\n00:00:02,000 --> 00:00:02,500\ngreen go\n"
    )
    command(
        "predict",
        folder / "model",
        tmp_path / "long.mp4",
        "--segment=subtitles",
        "--out",
        tmp_path / "a.jsonl",
    )
    lines = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [(each["start"], each["end"], each["transcript"], each["intent"]) for each in lines] == [
        (0.5, 1, "green a", "green"),
        (2, 2.5, "green go", "green"),
    ]


def test_another_recipe_is_refused(folder, tiny, tmp_path):
    extract(folder / "clips/red/0.mp4", tmp_path / "other.h5", Options(**tiny))
    differs = "its video is .*fps 4, crop face, decode reference, and the model's is .*fps 6"
    with pytest.raises(MintoodError, match=differs):
        Predictor.load(folder / "model").predict(tmp_path / "other.h5")


def test_a_paper_preset_refuses_thinned_features(folder, tmp_path):
    with pytest.raises(MintoodError, match="fps 6.*pool 4.*--preset paper"):
        train(folder / "out.h5", tmp_path / "model", preset="paper-mintrec")


def test_like_extracts_with_the_models_recipe(folder, tiny, tmp_path):
    model, out = folder / "model", tmp_path / "pool.h5"
    command("extract", folder / "clips/red", out, "--like", model, "--precision=fp32")
    predictor = Predictor.load(model, precision="fp32")
    stored, raw = (
        [x.score for x in predictor.predict(each)] for each in (out, folder / "clips/red")
    )
    assert stored == pytest.approx(raw, abs=0.05)

    moved = shutil.copytree(tiny["video_model"], tmp_path / "moved")
    extract(folder / "clips/red", out, Options(like=model, video_model=str(moved)))
    extract(folder / "clips/red", out, Options(sentence_model=tiny["text_model"]))
    extract(folder / "clips/red", out, Options(like=model))
    assert Store(out).steps("sentence").all()
    with pytest.raises(UsageError, match="fps 2.*needs.*fps 6"):
        extract(folder / "clips/red", out, Options(like=model, fps=2))
    with pytest.raises(MintoodError, match="is not a model"):
        extract(folder / "clips/red", out, Options(like=tmp_path))


def test_a_query_in_a_script_that_the_encoder_cannot_read_is_unknown(folder, caplog):
    found = Predictor.load(folder / "model").predict(text=["ขอบคุณมากครับ", "red now"])
    assert (found[0].decision, found[0].confidence, found[1].intent) == ("unknown", 0.5, "red")
    assert "cannot read the script of 1" in caplog.text


@pytest.fixture(scope="module")
def predictor(folder):
    return Predictor.load(folder / "model", precision="fp32")


def answers(predictions):
    return [
        (each.decision, pytest.approx(each.score, abs=1e-3), each.weights) for each in predictions
    ]


def stereo(rate=44_100):
    times = np.arange(rate // 2)[:, None] / rate
    return (np.sin(2 * np.pi * times * [1200, 1210]) * [9000, 4000]).astype(np.int16), rate


def pictures():
    return np.random.default_rng(0).integers(0, 256, (12, 36, 50, 3), np.uint8)


def test_bytes_and_file_objects_answer_as_the_file_does(folder, predictor, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda's Python
    path = folder / "clips/red/0.mp4"  # its index is at its end, so the decoder must seek
    expected = answers(predictor.predict(path, text="red a"))
    with path.open("rb") as file:
        for given in (path.read_bytes(), bytearray(path.read_bytes()), file):
            assert answers(predictor.predict(given, text="red a")) == expected


def test_a_list_gets_one_answer_for_each_clip_in_order(folder, predictor, monkeypatch):
    monkeypatch.setattr(in_memory, "CLIPS_PER_CHUNK", 2)
    red, green = folder / "clips/red/0.mp4", folder / "clips/green/1.mp4"
    clips = [green.read_bytes(), red, io.BytesIO(red.read_bytes()), str(green), red]
    texts = ["green go", None, "red go", "green a", "red now"]
    found = predictor.predict(clips, text=texts)
    assert [each.id for each in found] == ["1", "0.mp4", "3", "1.mp4", "0.mp4"]
    assert [each.transcript for each in found] == [text or "red please" for text in texts]
    paths = green, red, red, green, red
    alone = [predictor.predict(path, text=text)[0] for path, text in zip(paths, texts, strict=True)]
    assert [each.score for each in found] == pytest.approx([x.score for x in alone], abs=0.05)
    assert predictor.predict([]) == []
    assert predictor.predict(iter(paths), text=np.array(texts)) == predictor.predict(
        paths, text=texts
    )
    with pytest.raises(MintoodError, match="1 of 2 clips failed \\(2: "):
        predictor.predict([red, b"not a clip"])
    with pytest.raises(UsageError, match="2 clips, and text has 1"):
        predictor.predict([red, green], text="red")


@pytest.mark.parametrize(
    "convert",
    [
        lambda samples: samples,
        lambda samples: samples.T,
        lambda samples: samples / 32768,
        lambda samples: samples.astype(np.float32) / 32768,
        lambda samples: samples.astype(np.int32) << 16,
        lambda samples: (samples.astype(int) + 32768).astype(np.uint16),
        lambda samples: samples.tolist(),
    ],
)
def test_samples_answer_as_their_file_does(predictor, tmp_path, convert):
    samples, rate = stereo()
    wavfile.write(tmp_path / "a.wav", rate, samples)
    expected = answers(predictor.predict(tmp_path / "a.wav"))
    assert answers(predictor.predict(audio=(convert(samples), rate))) == expected


def test_frames_answer_as_their_file_does(predictor, tmp_path):
    frames, audio = pictures(), stereo()
    frames.tofile(tmp_path / "a.rgb")
    wavfile.write(tmp_path / "a.wav", *audio[::-1])
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "50x36", "-framerate", 24]
    ffmpeg(
        *raw, "-i", tmp_path / "a.rgb", "-i", tmp_path / "a.wav", "-c", "copy", tmp_path / "a.mov"
    )
    expected = answers(predictor.predict(tmp_path / "a.mov", text="red"))
    for given in ((frames, 24), (frames / 255, 24.0), frames[1::4], [*frames[1::4].astype(int)]):
        assert answers(predictor.predict(frames=given, audio=audio, text="red")) == expected
    both = predictor.predict(frames=[(frames, 24), (frames[:1], 24)])
    assert [(each.id, each.weights["video"]) for each in both] == [("1", 1), ("2", 1)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"audio": np.zeros(800)}, r"\(samples, rate\).*Got ndarray"),
        ({"audio": (16_000, np.zeros(800))}, "swap the two"),
        ({"text": ["red", np.nan]}, "list of strings and None. Got nan"),
        ({"text": b"red"}, "Got b'red'"),
        ({"text": "red", "device": "cpu"}, "device was fixed"),
        ({"source": b"a", "segment": "scenes"}, "--segment is one of"),
        ({"audio": (np.zeros(800), 16)}, "Got the rate 16"),
        ({"audio": (np.zeros((2, 2, 800)), 8000)}, r"shape \(samples,\).*\(2, 2, 800\)"),
        ({"audio": (np.zeros((80, 300)), 8000)}, r"Got the shape \(80, 300\)"),
        ({"audio": (np.zeros(0), 8000)}, r"Got the shape \(0,\)"),
        ({"audio": (np.zeros(800, complex), 8000)}, "floats from -1 to 1.*complex128"),
        ({"audio": (np.full(800, 9000.0), 8000)}, "values from 9000 to 9000"),
        ({"audio": (np.full(800, np.nan), 8000)}, "values from nan"),
        ({"frames": np.zeros((4, 3, 8, 8), np.uint8)}, r"height, width, 3\).*\(4, 3, 8, 8\)"),
        ({"frames": np.full((4, 8, 8, 3), 200.0)}, "floats from 0 to 1.*float64"),
        ({"frames": [np.zeros((8, 8, 3)), np.zeros((9, 8, 3))]}, "Got a list"),
        ({"frames": (np.zeros((4, 8, 8, 3)), 0)}, "Got 0 frames a second"),
        ({"source": np.zeros(800)}, r"not ndarray.*audio=\(samples, rate\)"),
        ({"source": io.StringIO("a")}, "binary mode"),
        ({"source": io.BytesIO()}, "no bytes"),
        ({"source": b"a", "frames": np.zeros((4, 8, 8, 3))}, "not both"),
    ],
)
def test_a_bad_array_is_told_what_is_expected(predictor, given, message):
    with pytest.raises(UsageError, match=message):
        predictor.predict(**given)


def test_limits_hold_for_clips_in_memory(predictor):
    with pytest.raises(MintoodError, match="longer than the limit of 0.2 s"):
        predictor.predict(audio=stereo(), max_seconds=0.2)
    with pytest.raises(MintoodError, match="past the limit of 100 pixels"):
        predictor.predict(frames=pictures(), max_pixels=100)


def test_prediction_writes_no_file(folder, predictor):
    written, watching = [], [True]

    def watch(event, arguments):
        is_write = event == "open" and isinstance(arguments[0], str | bytes) and arguments[2] & 3
        if watching and (event == "os.mkdir" or (is_write and arguments[0] != "/dev/null")):
            written.append(arguments[0])

    predictor.predict(folder / "clips/red/0.mp4")  # libraries may write as they are imported
    sys.addaudithook(watch)
    try:
        predictor.predict(folder / "clips")
        predictor.predict(audio=stereo(), frames=pictures(), text="red")
        (folder / "proof").write_text("")
    finally:
        watching.clear()  # a hook cannot be removed
    assert written == [str(folder / "proof")]


def test_threads_share_a_predictor_from_its_first_call(folder, predictor):
    inputs = [{"source": path} for path in sorted(folder.glob("clips/*/?.mp4"))[::3]]
    inputs += [{"text": "green now", "threshold": "nt"}, {"audio": stereo(), "accept": 0.5}]
    shared = Predictor.load(folder / "model", precision="fp32")
    with ThreadPoolExecutor(6) as threads:
        found = [*threads.map(lambda given: shared.predict(**given), inputs * 2)]
    assert found == [predictor.predict(**given) for given in inputs] * 2
