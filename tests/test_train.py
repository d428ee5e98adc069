"""Training and prediction, as users run them."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from processes import finish, start
from safetensors.torch import load_file
from synthetic import WORDS, colour_clips, command, feature_store, rows_of, save_text_model

from mintood.runtime.errors import MintoodError, UsageError
from mintood.store import Store
from mintood.train import Predictor, compare, train

QUICK = {"epochs": 8, "frame_width": 16, "rate": 1e-3, "head_rate": 3e-3, "precision": "fp32"}
COLUMNS = ["id", "label", "intent", "confidence", "score", "threshold", "decision"]


@pytest.fixture(scope="module")
def trained(colours, tmp_path_factory):
    return train(colours, tmp_path_factory.mktemp("model"), **QUICK)


@pytest.fixture(scope="module")
def predictor(trained):
    return Predictor.load(trained.folder, precision="fp32")


def test_the_model_folder(trained):
    files = {path.name for path in trained.folder.glob("[!.]*")}
    assert files == {
        "model.safetensors",
        "config.json",
        "predictions.csv",
        "metrics.json",
        "splits.csv",
        "review.csv",
        "report.html",
    }
    assert len({(trained.folder / name).stat().st_mode for name in files}) == 1
    metrics = json.loads((trained.folder / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] == 100
    assert metrics["test"]["auroc"] > 95
    assert {*metrics["scorers"]} == {
        *("blend", "mahalanobis", "cosine", "energy", "msp", "maxlogit", "residual", "vim")
    }
    assert [epoch["clips"] for epoch in metrics["epochs"]] == [72] * 8

    rows = rows_of((trained.folder / "predictions.csv").read_text())
    assert list(rows[0]) == [*COLUMNS, "weight_text", "weight_video", "weight_audio", "transcript"]
    assert [row["label"] for row in rows] == np.repeat([*WORDS[:3], "unknown"], 8).tolist()
    for row in rows:
        accepted = float(row["score"]) >= float(row["threshold"])
        assert row["decision"] == (row["intent"] if accepted else "unknown")
        assert sum(float(row[name]) for name in row if "weight" in name) == pytest.approx(
            1, abs=1e-5
        )
    right = np.mean([row["decision"] == row["label"] for row in rows])
    assert metrics["test"]["open_accuracy"] == pytest.approx(100 * right)


def test_the_predictor_agrees_with_the_folder(trained, predictor, colours):
    predictions = {each.id: each for each in predictor.predict(colours.path)}
    for row in rows_of((trained.folder / "predictions.csv").read_text()):
        assert predictions[row["id"]].decision == row["decision"]
        assert predictions[row["id"]].score == pytest.approx(float(row["score"]), rel=1e-3)


def test_the_decision_changes_without_retraining(predictor, colours):
    def accepted(**rule):
        found = predictor.predict(colours, **rule)
        return sum(each.decision != "unknown" for each in found if colours[each.id].split == "dev")

    assert accepted(accept=1) == 24
    # The threshold is one of these clips' own scores.
    assert accepted(accept=0.5, scorer="mahalanobis") in (12, 13)
    assert accepted(accept=0.01) < 24
    assert all(0 < each.score <= 1 for each in predictor.predict(colours, scorer="msp"))
    with pytest.raises(UsageError, match="share"):
        accepted(accept=95)


@pytest.mark.parametrize("lacking", [("transcript",), ("video", "audio")])
def test_a_missing_modality_has_a_threshold_of_its_own(
    predictor, colours, text_model, tmp_path, lacking
):
    clips = [each | dict.fromkeys(lacking) for each in colour_clips() if each["split"] == "test"]
    found = predictor.predict(
        feature_store(tmp_path / "a.h5", clips, None if "transcript" in lacking else text_model)
    )
    assert found[0].threshold != predictor.predict(colours)[0].threshold
    assert np.mean([each.decision != "unknown" for each in found[:24]]) > 0.75
    assert found[0].weights[lacking[0].replace("transcript", "text")] == 0


def test_clips_that_lack_modalities_in_training(tmp_path, text_model):
    holes = [{}, {"video": None}, {"transcript": ""}, {"video": None, "audio": None}]
    clips = [each | holes[n % 4] for n, each in enumerate(colour_clips())]
    result = train(
        feature_store(tmp_path / "a.h5", clips, text_model),
        tmp_path / "model",
        **QUICK | {"epochs": 20},
    )
    assert result.metrics["test"]["accuracy"] > 90


def test_test_rows_never_shape_the_model(trained, tmp_path, text_model):
    clips = [
        each | {"audio": -each["audio"]} if each["split"] == "test" else each
        for each in colour_clips()
    ]
    other = train(feature_store(tmp_path / "a.h5", clips, text_model), tmp_path / "model", **QUICK)
    ours, theirs = (load_file(each.folder / "model.safetensors") for each in (trained, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(("kill", "status"), [("kill", -9), ("terminate", 143)])
def test_a_killed_run_resumes_to_the_same_model(colours, tmp_path, kill, status):
    def job(name):
        options = (
            "--modalities=text,audio",
            "--epochs=30",
            "--set=frame_width=16",
            "--precision=fp32",
        )
        return start(
            "train", colours.path, "--out", tmp_path / name, *options, log=tmp_path / "log"
        )

    process = job("killed")
    while not (tmp_path / "killed/checkpoint.safetensors").exists():
        assert process.is_alive()
        time.sleep(0.01)
    getattr(process, kill)()
    assert finish(process) == status
    with pytest.raises(MintoodError, match="again to finish"):
        Predictor.load(tmp_path / "killed")
    assert finish(job("killed")) == finish(job("whole")) == 0
    assert "Resuming after epoch" in (tmp_path / "log").read_text()
    ours, theirs = (
        load_file(tmp_path / name / "model.safetensors") for name in ("killed", "whole")
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_finished_run_is_skipped_and_no_other_is_overwritten(trained, colours, tmp_path):
    before = (trained.folder / "model.safetensors").stat().st_mtime_ns
    assert train(colours, trained.folder, **QUICK).metrics == trained.metrics
    with pytest.raises(MintoodError, match="other settings or data"):
        train(colours, trained.folder, **QUICK, seed=1)
    assert (trained.folder / "model.safetensors").stat().st_mtime_ns == before
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(MintoodError, match="other files"):
        train(colours, tmp_path, **QUICK)


@pytest.mark.parametrize("damage", ["flip", "delete", "swap"])
def test_training_names_a_bad_shard(colours, tmp_path, damage):
    store = Store(shutil.copytree(colours.path.parent, tmp_path / "copy") / colours.path.name)
    (shard,) = store.shard_paths(["audio"])
    content = bytearray(shard.read_bytes())
    content[-5] ^= 1
    shard.unlink()
    if damage != "delete":
        shard.write_bytes(
            content if damage == "flip" else store.shard_paths(["video"])[0].read_bytes()
        )
    with pytest.raises(MintoodError, match=shard.name):
        train(store, tmp_path / "model", **QUICK)


def test_training_needs_no_media_library(colours, tmp_path):
    script = (
        "import sys; absent = 'timm', 'librosa', 'ffmpeg', 'imageio_ffmpeg';"
        "sys.modules.update(dict.fromkeys(absent));"
        "from mintood.train.cli import train_command; train_command()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, colours.path, "--epochs=1"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    (folder,) = tmp_path.glob("runs/colours-mintood-*")
    assert "Accuracy on known clips" in done.stdout, done.stderr
    assert f"Model: runs/{folder.name}" in done.stdout


def test_an_encoder_of_another_family_is_used_frozen(tmp_path, caplog):
    sizes = {
        "hidden_size": 16,
        "embedding_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    model = save_text_model(
        tmp_path / "albert",
        config=transformers.AlbertConfig(**sizes, vocab_size=17, intermediate_size=8),
    )
    store = feature_store(tmp_path / "a.h5", colour_clips(), model)
    assert train(store, tmp_path / "model", **QUICK).metrics["test"]["accuracy"] == 100
    assert "used frozen" in caplog.text


@pytest.mark.parametrize("version", ["1", "2", "3", "4"])
def test_a_model_of_a_released_format_predicts_as_it_did(version):
    released = Path(__file__).parent / "released" / version
    found = {
        each.id: each
        for each in Predictor.load(released / "model", precision="fp32").predict(
            released / "store.h5"
        )
    }
    rows = rows_of((released / "model/predictions.csv").read_text())
    assert rows
    for row in rows:
        assert (found[row["id"]].intent, found[row["id"]].decision) == (
            row["intent"],
            row["decision"],
        )
        assert found[row["id"]].score == pytest.approx(float(row["score"]), rel=1e-2)
        assert found[row["id"]].confidence == pytest.approx(float(row["confidence"]), abs=1e-3)


def test_a_comparison_in_parts(colours, tmp_path):
    variants = {"=Full & $5_": {}, "No contrast": {"contrast": False}}
    settings = QUICK | {"epochs": 1, "modalities": "audio", "seeds": [0, 1]}
    assert compare(colours, variants, tmp_path, part=(1, 3), **settings).unfinished == 3
    first = tmp_path / "no-contrast-seed0/metrics.json"
    before = first.stat().st_mtime_ns
    for part in (2, 0, 1):
        comparison = compare(colours, variants, tmp_path, part=(part, 3), **settings)
    assert (comparison.unfinished, first.stat().st_mtime_ns) == (0, before)

    with pytest.raises(MintoodError, match="other runs"):
        compare(colours, ["text"], tmp_path)

    aurocs = [each.metrics["test"]["auroc"] for each in comparison.results["No contrast"]]
    full, ablated = rows_of((tmp_path / "summary.csv").read_text())
    assert (full["name"], full["runs"]) == ("'=Full & $5_", "2")
    assert float(ablated["auroc_mean"]) == pytest.approx(np.mean(aurocs))
    assert float(ablated["auroc_std"]) == pytest.approx(np.std(aurocs, ddof=1), abs=1e-5)
    assert "\n=Full \\& \\$5\\_ & 2 & " in (tmp_path / "summary.tex").read_text()
    assert (
        f"{np.mean(aurocs):.2f} ± {np.std(aurocs, ddof=1):.2f} |\n"
        in (tmp_path / "summary.md").read_text()
    )


def test_a_config_file_and_the_options_that_override_it(colours, tmp_path):
    (tmp_path / "study.toml").write_text(
        "seed = [3]\nepochs = 5\n"
        '[variants.Words]\nmethod = "text"\n[variants.Sum]\nfusion = "add"\n'
    )
    done = command(
        "train", colours.path, "--config=study.toml", "--epochs=1", "--out=study", cwd=tmp_path
    )
    lines = [line for line in done.stdout.splitlines() if "clips copy" not in line]
    assert [line.split()[0] for line in lines[:3]] == ["Method", "Words", "Sum"]
    assert lines[-1].startswith("Summary:")
    settings = json.loads((tmp_path / "study/sum-seed3/config.json").read_text())["settings"]
    assert (settings["fusion"], settings["epochs"], settings["seed"]) == ("add", 1, 3)
    assert "Did you mean" in command("train", colours.path, "--set=alhpa=1", status=2).stderr


def test_a_text_method_under_a_paper_preset_tests_clips_with_no_words(tmp_path, text_model):
    clips = [
        each | {"transcript": ""} if each["label"] == "UNK" else each for each in colour_clips()
    ]
    store = feature_store(tmp_path / "a.h5", clips, text_model)
    result = train(store, tmp_path / "model", method="text", preset="paper-iemocap", epochs=1)
    assert result.metrics["clips"]["test_ood"] == 8
    rows = rows_of((result.folder / "predictions.csv").read_text())
    assert {row["threshold"] for row in rows} == {rows[0]["threshold"]}


def test_a_missing_modality_alone_does_not_move_the_detection_metrics(tmp_path, text_model):
    """The "unknown" clips are known ones that have lost their video and audio."""
    clips = colour_clips((24, 30, 30), unknown=0)
    for each in [each for each in clips if each["split"] == "test"][::2]:
        each.update(label="UNK", video=None, audio=None)
    result = train(feature_store(tmp_path / "a.h5", clips, text_model), tmp_path / "model", **QUICK)
    assert all(30 < found["auroc"] < 70 for found in result.metrics["scorers"].values())


def test_the_paper_fits_one_set_of_scores_for_all_clips(trained, colours, tmp_path):
    paper = train(colours, tmp_path, preset="paper-mintrec", epochs=1, frame_width=8)
    for result, is_shared in ((paper, True), (trained, False)):
        saved = load_file(result.folder / "model.safetensors")
        assert (
            torch.equal(
                saved["audio.Gaussians.centres"], saved["text+video+audio.Gaussians.centres"]
            )
            == is_shared
        )


def test_a_failed_start_leaves_the_folder_free_for_its_remedy(colours, tmp_path):
    with pytest.raises(MintoodError, match="not finite"):
        train(colours, tmp_path, **QUICK | {"head_rate": 1e30})
    assert train(colours, tmp_path, **QUICK).metrics["test"]["accuracy"] == 100
