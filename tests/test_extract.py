"""Extraction as a job: what is redone, what is kept, and what is refused."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from synthetic import assert_same_store, clip, command, save_video_model, table

from mintood.extract import Options, extract, job, preview
from mintood.extract.encoders.audio import AudioEncoder
from mintood.extract.encoders.text import TextEncoder
from mintood.extract.encoders.video import VideoEncoder
from mintood.extract.pipeline import digests
from mintood.extract.recipes import choose_recipe
from mintood.runtime.errors import MintoodError
from mintood.store import Store

ROWS = [
    {"file_name": f"clips/{n}.mp4", "text": text, "label": "ab"[n % 2], "speaker": f"s{n}"}
    for n, text in enumerate(["red", "green now", "blue please", "go"])
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    for n, row in enumerate(ROWS):
        clip(folder / row["file_name"], pitch=300 + 200 * n)
    table(folder / "metadata.csv", ROWS)
    return folder


@pytest.fixture
def source(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


@pytest.fixture
def redo(monkeypatch, source, out, tiny):
    """Extracts once; then runs again when called, and counts the files read and pieces encoded."""
    extract(source, out, Options(**tiny))
    work = Counter()

    def counted(name, function, size):
        def wrapper(*arguments):
            work[name] += size(arguments[-1])
            return function(*arguments)

        return wrapper

    for name, kind in {"text": TextEncoder, "frames": VideoEncoder, "audio": AudioEncoder}.items():
        monkeypatch.setattr(kind, "__call__", counted(name, kind.__call__, len))
    monkeypatch.setattr(digests, "file_digest", counted("read", digests.file_digest, lambda _: 1))

    def run(source=source, out=out, **options):
        work.clear()
        extract(source, out, Options(precision="fp32", **options))
        return dict(work)

    return run


def test_the_command_stores_three_modalities(source, out, tiny_flags):
    done = command("extract", source, out, *tiny_flags)
    assert done.stdout == f"{out}: 4 clips, 0 failed, 4 with no face\n"
    stored = Store(out)["clips/1.mp4"]
    assert (stored.label, stored.transcript, stored.columns) == (
        "b",
        "green now",
        {"speaker": "s1"},
    )
    assert stored.tokens.tolist() == [2, 6, 10, 3]
    assert [each.shape for each in (stored.text, stored.video, stored.audio)] == [
        (4, 32),
        (4, 24),
        (13, 16),
    ]


def test_with_nothing_to_do_no_model_is_loaded(redo, source, out):
    before = out.stat().st_mtime_ns
    assert redo() == {}
    script = "import sys; from mintood.extract import extract; extract(*sys.argv[1:]); "
    subprocess.run(
        [sys.executable, "-c", script + "assert 'torch' not in sys.modules", source, out],
        check=True,
    )
    assert out.stat().st_mtime_ns == before


def test_with_nothing_to_do_no_index_is_built_unless_a_shard_is_lost(redo, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(job, "next_index", None)
        assert redo() == {}
    Store(out).shard_paths(["audio"])[0].write_bytes(b"damaged")
    assert redo() == {"audio": 4}


def test_relabelling_and_editing(redo, source, out):
    table(source / "metadata.csv", [ROWS[0] | {"label": ROWS[1]["label"]}, *ROWS[1:]])
    assert redo() == {}
    table(source / "metadata.csv", [ROWS[0] | {"label": "c"}, *ROWS[1:]])
    assert redo() == {"text": 1}  # the new label's name
    assert Store(out)["clips/0.mp4"].label == "c"
    table(source / "metadata.csv", [ROWS[0] | {"text": "white"}, *ROWS[1:]])
    assert redo() == {"text": 2}  # by the text and the sentence encoder
    assert Store(out)["clips/0.mp4"].tokens.tolist() == [2, 8, 3]


def test_a_file_replaced_by_one_of_the_same_size_and_time(redo, source, out, tiny, tmp_path):
    path = clip(source / "clips/4.wav", pitch=300, video=None)
    table(source / "metadata.csv", [*ROWS, ROWS[0] | {"file_name": "clips/4.wav"}])
    assert redo() == {"read": 1, "audio": 1}
    before = path.stat()
    os.utime(clip(path, pitch=999, video=None), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert redo() == {"read": 1, "audio": 1}
    extract(source, tmp_path / "clean.h5", Options(**tiny))
    assert_same_store(out, tmp_path / "clean.h5")


def test_changing_one_model_or_one_setting(redo, out, tmp_path):
    model = save_video_model(tmp_path / "other", seed=1)
    assert redo(video_model=model) == {"frames": 16}
    assert redo() == {}
    save_video_model(tmp_path / "other", seed=2)
    assert redo() == {"frames": 16}
    assert redo(audio_pool=2) == {"audio": 4}
    assert Store(out).recipe["audio"]["pool"] == 2


def test_moving_everything(redo, source, tmp_path):
    new = tmp_path / "new"
    new.mkdir()
    for name in ("source", "out.h5", "out.shards"):
        shutil.move(tmp_path / name, new / name)
    assert redo(new / "source", new / "out.h5") == {"read": 4}


def test_a_clip_moved_to_another_label_folder_is_not_kept_twice(tmp_path, out, tiny):
    for n, label in enumerate("aab"):
        clip(tmp_path / f"in/{label}/{n}.wav", pitch=300 + n, video=None)
    extract(tmp_path / "in", out, Options(**tiny))
    (tmp_path / "in/a/1.wav").rename(tmp_path / "in/b/1.wav")
    extract(tmp_path / "in", out)
    assert [each.id for each in Store(out)] == ["a/0.wav", "b/1.wav", "b/2.wav"]


def test_no_modality_leaves_without_prune(redo, source, out):
    assert redo(modalities=["text"]) == {}
    assert Store(out).modalities == ("text", "video", "audio")
    redo(prune=True, modalities=["text", "audio"])
    assert Store(out).modalities == ("text", "audio")


def test_a_listed_clip_whose_file_is_away_follows_its_row(redo, source, out, caplog):
    (source / "clips/3.mp4").unlink()
    table(source / "metadata.csv", [*ROWS[:3], ROWS[3] | {"label": "c"}])
    redo(max_failed=1)
    assert "keep their stored features (1): clips/3.mp4" in caplog.text
    with pytest.raises(MintoodError, match=r"clips/3.mp4 would lack their video.*--prune"):
        redo(fps=2, max_failed=1)
    assert (Store(out)["clips/3.mp4"].label, len(Store(out)["clips/3.mp4"].video)) == ("c", 4)
    table(source / "metadata.csv", [*ROWS[:3], ROWS[3] | {"text": "white"}])
    redo(max_failed=1)
    assert "clips/3.mp4" not in Store(out)


@pytest.mark.parametrize("prune", [False, True])
def test_a_mount_that_is_mostly_away_changes_nothing(redo, source, out, prune):
    before = out.read_bytes()
    for n in range(3):
        (source / f"clips/{n}.mp4").unlink()
    with pytest.raises(MintoodError, match="3 of 4 clips failed"):
        redo(prune=prune)
    assert out.read_bytes() == before


@pytest.mark.parametrize("prune", [False, True])
def test_an_empty_mount_changes_nothing(redo, source, out, prune):
    before = out.read_bytes()
    shutil.rmtree(source / "clips")
    with pytest.raises(MintoodError, match="4 of 4 clips failed"):
        redo(prune=prune)
    (source / "metadata.csv").unlink()
    with pytest.raises(MintoodError, match="source"):
        redo(prune=prune)
    assert out.read_bytes() == before


def test_text_alone_needs_no_media_and_loses_none(redo, source, out, tiny, tmp_path):
    shutil.rmtree(source / "clips")
    assert redo(modalities=["text"]) == {}
    assert Store(out)["clips/2.mp4"].video is not None
    extract(source, tmp_path / "text.h5", Options(**tiny, modalities=["text"]))
    assert (len(Store(tmp_path / "text.h5")), Store(tmp_path / "text.h5").modalities) == (
        4,
        ("text",),
    )


def test_a_forgotten_column_option_is_remembered(redo, out):
    redo(columns={"label": "speaker"})
    redo()
    assert Store(out)["clips/1.mp4"].label == "s1"


def test_a_lost_shard_is_redone(redo, out):
    Store(out).shard_paths(["audio"])[0].unlink()
    assert redo() == {"audio": 4}
    Store(out).verify()


def test_a_failed_clip_is_listed_and_tried_again(source, out, tiny_flags, original):
    (source / "clips/1.mp4").write_text("not a video")
    (source / "clips/2.mp4").rename(source / "clips/stray.mp4")
    log = command("extract", source, out, *tiny_flags, status=1).stderr
    assert log.index("Rows with no file (1): clips/2.mp4") < log.index("Loading")
    assert log.index("Files with no row (1): clips/stray.mp4") < log.index("Loading")
    facts = json.loads(command("store", "info", out, "--json").stdout)
    assert facts["clips"] == 2
    assert [failure["id"] for failure in facts["failed"]] == ["clips/1.mp4", "clips/2.mp4"]
    assert all(failure["reason"] in log for failure in facts["failed"])
    assert extract(source, out, Options(max_failed=2)).clips == 2
    shutil.copytree(original, source, dirs_exist_ok=True)
    assert extract(source, out).failed == []


def test_when_every_clip_fails(source, out, tiny):
    for path in source.glob("clips/*"):
        path.write_text(path.name)
    with pytest.raises(MintoodError, match=r"4 of 4 clips failed \(clips/0.mp4: "):
        extract(source, out, Options(**tiny, max_failed=1.0))
    assert not out.exists()


def test_input_past_a_limit_is_refused_before_any_model_is_loaded(source, out, tiny_flags):
    log = command("extract", source, out, *tiny_flags, "--max-seconds=0.5", status=1).stderr
    assert log.count("longer than the limit") >= 4
    assert "Loading" not in log


def test_overflow_is_never_stored(source, out, tiny, tmp_path):
    from safetensors.torch import load_file, save_file

    model = shutil.copytree(tiny["video_model"], tmp_path / "loud") / "model.safetensors"
    save_file(load_file(model) | {"norm.bias": torch.full([24], 1e5)}, model)
    clip(source / "clips/0.mp4", video=None)
    summary = extract(
        source, out, Options(**tiny | {"video_model": str(model.parent)}, max_failed=3)
    )
    assert [each.id for each in Store(out)] == ["clips/0.mp4"]
    assert all("video features are not finite" in reason for _, reason in summary.failed)


def test_out_of_memory_halves_the_batch(source, out, tiny, tmp_path, monkeypatch):
    extract(source, tmp_path / "clean.h5", Options(**tiny))

    def on_a_small_device(encode, most):
        def wrapper(self, pieces):
            if len(pieces) > most:
                raise torch.OutOfMemoryError
            return encode(self, pieces)

        return wrapper

    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # a GPU takes its batch whole
    for kind in (TextEncoder, VideoEncoder, AudioEncoder):
        monkeypatch.setattr(kind, "__call__", on_a_small_device(kind.__call__, 3))
    extract(source, out, Options(**tiny))
    assert_same_store(out, tmp_path / "clean.h5")
    monkeypatch.setattr(VideoEncoder, "__call__", on_a_small_device(None, 0))
    with pytest.raises(MintoodError, match="even for a batch of one"):
        extract(source, out, Options(fps=1))


def test_long_text_is_cut_and_reported(tmp_path, out, tiny, caplog):
    source = table(
        tmp_path / "a.csv", [{"id": "long", "text": "go " * 500}, {"id": "short", "text": "go"}]
    )
    extract(source, out, Options(**tiny))
    assert Store(out)["long"].tokens.tolist() == [2] + [13] * 94 + [3]
    assert "cut to 96 tokens: long." in caplog.text


def test_an_out_that_is_not_ours_is_left_alone(source, out, tiny):
    with h5py.File(out, "w") as file:
        file["mine"] = np.arange(3)
    for target in (out, source / "metadata.csv"):
        before = target.read_bytes()
        with pytest.raises(MintoodError, match="not a mintood store"):
            extract(source, target, Options(**tiny))
        assert target.read_bytes() == before


def test_a_model_that_cannot_be_had(source, out, tiny_flags):
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = command(
        "extract", source, out, *tiny_flags, "--video-model=timm/absent", status=1, env=offline
    )
    assert "timm/absent" in done.stderr
    assert "--download-only" in done.stderr
    assert not out.with_suffix(".shards").exists()


def test_dry_run_writes_nothing(source, out, tiny, tmp_path):
    lines = preview(source, out, Options(**tiny))
    assert "Labels: a (2), b (2)" in lines
    assert lines[-1].startswith("To do: 4 media files")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
    extract(source, out, Options(**tiny))
    assert preview(source, out)[-1] == "To do: 0 media files (0.0 MB), 0 transcripts"


@pytest.mark.parametrize(
    "option",
    [
        "--part=3/3",
        "--fps=0",
        "--fps=fast",
        "--modalities=smell",
        "--audio-layers=4-2",
        "--column=x",
    ],
)
def test_wrong_usage_is_exit_2(source, out, option):
    assert "Error" in command("extract", source, out, option, status=2).stderr


@pytest.mark.parametrize("name", ["extract", "store", "train", "predict"])
def test_help_loads_nothing_heavy(name):
    done = command(name, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "torch", "h5py", "rich"}


def test_a_renamed_source_keeps_its_columns_and_a_copy_reads_its_own_media(
    redo, source, out, tmp_path
):
    redo(columns={"label": "speaker"})
    source = source.rename(tmp_path / "renamed")
    redo(source)
    assert Store(out)["clips/1.mp4"].label == "s1"

    media = tmp_path / "media"
    media.mkdir()
    (source / "clips").rename(media / "clips")
    redo(source, media_root=media)
    for name in ("renamed", "media", "out.shards"):
        shutil.copytree(tmp_path / name, tmp_path / "copy" / name)
    copy = shutil.copy(out, tmp_path / "copy")
    clip(tmp_path / "copy/media/clips/0.mp4", seconds=2)
    redo(tmp_path / "copy/renamed", copy)
    assert len(Store(copy)["clips/0.mp4"].video) == 8
    shutil.rmtree(media)
    with pytest.raises(MintoodError, match="The store remembers .*--media-root"):
        redo(source)


def test_another_source_with_the_same_ids_is_refused(redo, tmp_path, out):
    clip(tmp_path / "second/clips/0.mp4", pitch=999)
    with pytest.raises(MintoodError, match="another source.*mintood-store drop"):
        redo(tmp_path / "second")
    assert Store(out)["clips/0.mp4"].label == "a"


def test_a_clip_that_now_fails_stays_as_it_was_even_under_prune(redo, source, out):
    (source / "clips/0.mp4").write_text("broken")
    table(source / "metadata.csv", [ROWS[0] | {"text": "white", "label": "z"}, *ROWS[1:]])
    with pytest.raises(MintoodError, match="1 of 4 clips failed"):
        redo(prune=True)
    kept = Store(out)["clips/0.mp4"]
    assert (kept.label, kept.transcript, len(kept.video)) == ("a", "red", 4)
    redo(prune=True, max_failed=1)
    assert "clips/0.mp4" not in Store(out)


def test_other_tables_beside_label_folders_are_passed_over(tmp_path, out, tiny):
    clip(tmp_path / "in/greet/a.wav", video=None)
    table(tmp_path / "in/model/splits.csv", [{"id": "greet/a.wav", "split": "train"}])
    (tmp_path / "in/model/model.safetensors").touch()
    for _ in range(2):
        extract(tmp_path / "in", out, Options(**tiny))
        assert Store(out)["greet/a.wav"].label == "greet"
        table(tmp_path / "in/speakers.csv", [{"speaker": "s1", "age": 30}])


def test_spans_under_unusual_headings_or_past_the_end(source, out, tiny):
    rows = [
        {"id": n, "file": "clips/0.mp4", "text": text, "mark_a": n * 5, "mark_b": n * 5 + 1}
        for n, text in enumerate(["red", "go"])
    ]
    table(source / "metadata.csv", rows)
    with pytest.raises(MintoodError, match="mark_a, mark_b with --column start="):
        extract(source, out, Options(**tiny))
    with pytest.raises(MintoodError, match="1: it starts at 5 s, and the file ends at 1"):
        extract(source, out, Options(**tiny, columns={"start": "mark_a", "end": "mark_b"}))


def test_a_table_with_no_text_column_takes_the_transcripts_beside_the_clips(source, out, tiny):
    table(source / "metadata.csv", [{"file": "clips/0.mp4", "label": "a"}])
    (source / "clips/0.txt").write_text("go now")
    extract(source, out, Options(**tiny))
    assert Store(out)["clips/0.mp4"].transcript == "go now"


def test_a_large_file_past_a_limit_is_not_read_through(redo, source, monkeypatch):
    monkeypatch.setattr(digests, "LARGE_BYTES", 0)
    clip(source / "clips/0.mp4", seconds=3)
    assert redo(max_seconds=2, max_failed=1) == {}
    assert redo()["read"] == 1


def test_flags_can_be_replaced_and_an_empty_one_is_not_given():
    options = replace(Options(fps=3, audio_pool=2, text_model=""), fps="all")
    recipe, default = choose_recipe(options, None), choose_recipe(Options(), None)
    assert recipe == default.changed("video", fps=None).changed("audio", pool=2)
