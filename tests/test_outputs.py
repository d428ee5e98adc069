"""We replace only what we wrote, and a model folder is checked as a whole."""

import json
import logging
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from synthetic import colour_clips, command, feature_store, program, rows_of, table

from mintood.runtime import command as runtime_command
from mintood.runtime.errors import MintoodError
from mintood.store.cli import main as store_command
from mintood.store.export import export
from mintood.train import Predictor, compare, run, train
from mintood.train.cli import predict_command, train_command

QUICK = {"epochs": 1, "modalities": "audio", "frame_width": 8, "precision": "fp32"}


@pytest.fixture(scope="module")
def trained(colours, tmp_path_factory):
    return [
        train(colours, tmp_path_factory.mktemp("model"), **QUICK, seed=n).folder for n in (0, 1)
    ]


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "model")


@pytest.fixture
def invoke(monkeypatch):
    """Runs a command in this process, whose signals and logging stay as they are."""
    monkeypatch.setattr(runtime_command, "start_job", lambda: None)
    return lambda name, *given: CliRunner().invoke(name, [*map(str, given)], color=True)


@pytest.fixture
def trainings(monkeypatch):
    seeds, fit = [], run.fit

    def counted(network, *arguments):
        seeds.append(network.settings.seed)
        return fit(network, *arguments)

    monkeypatch.setattr(run, "fit", counted)
    return seeds


def test_out_never_replaces_the_users_files(invoke, model, colours, tmp_path):
    mine = table(tmp_path / "src/metadata.csv", [{"text": "red", "label": "red"}])
    (link := tmp_path / "link.csv").symlink_to(mine)
    store = shutil.copy(colours.path, tmp_path / "other.h5")
    export(colours, tmp_path / "a.npz")
    for target in (mine, link, store, tmp_path / "a.npz", *model.glob("[!.]*")):
        before = target.read_bytes()
        done = invoke(predict_command, model, colours.path, "--out", target)
        assert (done.exit_code, target.read_bytes()) == (1, before)
        assert "is left as it is" in done.output


def test_only_unedited_predictions_are_replaced(invoke, model, colours, tmp_path):
    out, link = tmp_path / f"new/{'ก' * 82}.csv", tmp_path / "link.csv"
    link.symlink_to(out)
    contents = set()
    for accept, target in ((0.9, out), (0.5, link), (0.7, out)):
        done = invoke(predict_command, model, colours.path, "--out", target, "--accept", accept)
        assert done.exit_code == 0, done.output
        contents.add(out.read_text())
    assert (len(contents), link.is_symlink()) == (3, True)
    out.write_text(edited := out.read_text().replace("red", "blue", 1))
    assert invoke(predict_command, model, colours.path, "--out", out).exit_code == 1
    assert out.read_text() == edited


def test_a_pipe_and_a_redirection_are_written_through(invoke, model, colours, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as reader:
        text = reader.submit(pipe.read_text)
        assert invoke(predict_command, model, colours.path, "--out", pipe).exit_code == 0
        assert (len(rows_of(text.result())), pipe.is_fifo()) == (len(colours), True)
    with (tmp_path / "log").open("a") as log:
        print("earlier", file=log, flush=True)
        invoke(predict_command, model, colours.path, "--out", f"/dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_text() == "earlier\n" + text.result()


def test_a_bad_out_fails_before_the_work(tmp_path):
    (tmp_path / "file").write_text("mine")
    profiled = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    for out, message in ((tmp_path / "file/a.csv", "Cannot write"), (tmp_path / "file", "exists")):
        log = command("predict", "absent", "--text=a", "--out", out, status=1, env=profiled).stderr
        assert message in log
        assert "torch" not in log


def test_an_export_replaces_only_an_export(colours, tmp_path):
    for _ in range(2):
        export(colours, tmp_path / "a.npz")
    (tmp_path / "a.npz").write_text("mine")
    with pytest.raises(MintoodError, match="left as it is"):
        export(colours, tmp_path / "a.npz")


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("damage", ["flip", "swap", "cut", "delete"])
def test_damage_is_named_and_training_again_mends_it(model, trained, colours, name, damage):
    path, whole = model / name, (model / "model.safetensors").read_bytes()
    if damage == "flip":
        flip(path, path.read_bytes().index(b"green") if name == "config.json" else len(whole) // 2)
    elif damage == "swap":
        shutil.copy(trained[1] / name, path)
    elif damage == "cut":
        path.write_bytes(path.read_bytes()[:200])
    else:
        path.unlink()
    damaged = path.exists() and path.read_bytes()
    with pytest.raises(MintoodError, match=name):
        Predictor.load(model)
    train(colours, model, **QUICK)
    assert (model / "model.safetensors").read_bytes() == whole
    assert Predictor.load(model).labels == ("blue", "green", "red")
    assert not damaged or (model / f"{name}.1.bak").read_bytes() == damaged


def test_no_flipped_bit_in_the_config_goes_unnoticed(model):
    path = model / "config.json"
    original = json.loads(path.read_bytes())
    for position in range(0, path.stat().st_size, 7):
        flip(path, position)
        try:
            Predictor.load(model)
        except MintoodError as error:
            assert "config.json" in str(error)
        else:
            assert json.loads(path.read_bytes()) == original  # a float's last digit
        flip(path, position)


def test_cut_metrics_are_written_again_without_training(model, colours, trainings, caplog):
    metrics = json.loads((model / "metrics.json").read_text())
    (model / "metrics.json").write_text('{"test": {"accur')
    (model / "predictions.csv").write_text("my notes")
    (model / "checkpoint-mine.safetensors").write_text("mine")
    assert train(colours, model, **QUICK).metrics == metrics
    assert not trainings
    assert "metrics.json is damaged" in caplog.text
    assert (model / "predictions.csv.1.bak").read_text() == "my notes"
    assert (model / "checkpoint-mine.safetensors").exists()


def test_a_folder_is_known_by_its_metrics_and_a_lost_result_is_restored(model, colours):
    predictions = (model / "predictions.csv").read_text()
    (model / "predictions.csv").unlink()
    train(colours, model, **QUICK)
    assert (model / "predictions.csv").read_text() == predictions
    for name in ("config.json", "model.safetensors"):
        (model / name).write_text("")
    assert Predictor.load(train(colours, model, **QUICK).folder).modalities == ("audio",)


def test_notes_in_a_finished_runs_predictions_are_left_alone(model, colours, trainings):
    (model / "predictions.csv").write_text("my notes")
    train(colours, model, **QUICK)
    assert ((model / "predictions.csv").read_text(), trainings) == ("my notes", [])


def test_a_comparison_with_no_out_trains_only_what_is_new(
    colours, tmp_path, monkeypatch, trainings
):
    monkeypatch.chdir(tmp_path)
    first = compare(colours, ["mintood"], seeds=[0, 1], **QUICK)
    (first.folder / "summary.tex").write_text("my caption")
    (first.folder / "comparison.json").write_text('{"mintood-se')
    second = compare(colours, ["mintood"], seeds=[0, 1, 2], **QUICK)
    assert (trainings, second.folder, len(second.rows[0].tests)) == ([0, 1, 2], first.folder, 3)
    assert (first.folder / "summary.tex.1.bak").read_text() == "my caption"

    assert compare(colours, ["mintood"], seeds=[0, 1], **QUICK).rows == first.rows
    assert rows_of((first.folder / "summary.csv").read_text())[0]["runs"] == "3"
    assert trainings == [0, 1, 2]


def test_an_escape_character_is_shown_as_text(invoke, tmp_path, capsys):
    evil = "\x1b]0;x\x07\x9b2J"
    clips = [
        each | {"id": f"{n}{evil}", "label": each["label"] + evil, "transcript": None}
        for n, each in enumerate(colour_clips(unknown=0))
    ]
    clips[-1]["content"] = clips[0]["content"] = "twice"
    clips[-1]["audio"] = clips[-1]["video"] = None
    store, model = feature_store(tmp_path / "a.h5", clips).path, tmp_path / "model"
    shown = [
        invoke(store_command, "info", store).output,
        invoke(train_command, store, "--hold-out=absent").output,
        invoke(train_command, store, "--epochs=1", "--out", model).output,
        invoke(predict_command, model, store).output,
        (lines := invoke(predict_command, model, store, "--format=jsonl").stdout),
    ]
    runtime_command._Stderr().emit(logging.makeLogRecord({"msg": evil, "levelno": logging.INFO}))
    for text in (*shown, capsys.readouterr().err):
        assert "\\u001b]0;x" in text
        assert not set(text) & set("\x1b\x07\x9b")
    with (tmp_path / "a.csv").open("w") as file:
        subprocess.run([program("predict"), model, store], stdout=file, check=True)
    assert rows_of((tmp_path / "a.csv").read_text())[0]["id"] == f"0{evil}"
    assert json.loads(lines.splitlines()[0])["id"] == f"0{evil}"
