"""Prediction on raw clips and sentences."""

import json
import shutil

import pytest
from synthetic import WORDS, clip, command, rows_of

from mintood.extract import Options, extract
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
    with pytest.raises(MintoodError, match="its video is .*fps 4, and the model's is .*fps 6"):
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
