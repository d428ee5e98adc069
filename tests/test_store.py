import json
import multiprocessing
import shutil
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from synthetic import command, feature_store

from mintood.runtime.errors import MintoodError
from mintood.store import Store
from mintood.store.erasure import collect_garbage
from mintood.store.index import read_stamp
from mintood.store.model_config import read_config, write_config
from mintood.store.publish import build_index, publish
from mintood.store.shards import Shards
from mintood.store.upkeep import verify


def steps(number, count=None):
    return np.arange(4 * (count or number + 1), dtype=np.float16).reshape(-1, 4) + number


@pytest.fixture
def store(tmp_path):
    clips = [
        {
            "label": "ab"[n % 2],
            "split": "train",
            "video": steps(n),
            "audio": -steps(n) if n else None,
        }
        for n in range(6)
    ]
    return feature_store(tmp_path / "here/out.h5", clips)


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 4
    path.write_bytes(content)


def test_length_iteration_and_ids(store):
    assert len(store) == 6
    assert [clip.id for clip in store] == [f"clip{n}" for n in range(6)]
    clip = store["clip3"]
    assert (clip.label, clip.split, clip.transcript, clip.text) == ("b", "train", None, None)
    assert clip.video.dtype == np.float16
    assert clip.video.tolist() == steps(3).tolist()
    assert store["clip0"].audio is None
    assert "clip9" not in store
    with pytest.raises(KeyError):
        store["clip9"]


def test_plain_h5py_reads_it_as_the_docs_say(store):
    page = (Path(__file__).parents[1] / "docs/store.md").read_text()
    snippet = next(block for block in page.split("```python\n") if block.startswith("import json"))
    scope = {}
    exec(snippet.split("```")[0].replace("out.", f"{store.path.parent}/out."), scope)
    assert scope["frames"].tolist() == steps(0).tolist()
    assert zlib.crc32(scope["frames"]) == scope["crc32"]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_released_format_still_opens(version):
    store = Store(Path(__file__).parent / f"released/{version}/store.h5")
    verify(store)
    # Today's keys still find its features, so extracting again redoes nothing.
    found = build_index(Shards(store.path), store.recipe, list(store.index.records()))
    lacking = [kind for kind, places in found.places.items() if not places["steps"].all()]
    assert ("sentence" in lacking) == (version == 1)
    assert not {"text", "tokens", "video", "audio"} & set(lacking)
    clip = store["red/0.mp4"]
    assert (len(store), clip.label, clip.transcript) == (12, "red", "red please")
    assert clip.tokens.tolist() == [2, 5, 9, 3]
    assert [each.shape for each in (clip.text, clip.video, clip.audio)] == [
        (4, 32),
        (2, 24),
        (6, 16),
    ]


def test_a_released_store_of_faces_and_voices_still_opens():
    store = Store(Path(__file__).parent / "released/4/store.h5")
    verify(store)
    found = build_index(Shards(store.path), store.recipe, list(store.index.records()))
    for name in ("video", "face_halves", "no_face", "voice", "sentence_last", "sentence_label"):
        assert store.steps(name).any()
        assert found.places[name]["steps"].tolist() == store.steps(name).tolist()
    assert [clip.id for clip in store if clip.no_face is not None] == ["green/5.mp4"]


def test_moved_with_a_shard_left_behind(store, tmp_path, monkeypatch):
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    (left,) = store.shard_paths(["audio"])
    (tmp_path / "there/out.shards" / left.name).unlink()
    monkeypatch.chdir(tmp_path / "here")  # HDF5's own links would find the shard here
    moved = Store(tmp_path / "there/out.h5")
    assert moved["clip1"].video.tolist() == steps(1).tolist()
    with pytest.raises(MintoodError, match=f"{left.name} is missing"):
        _ = moved["clip1"].audio
    assert left.name in command("store", "verify", moved.path, status=1).stderr


def test_any_flipped_bit_in_a_shard_fails_verification(store):
    (shard,) = store.shard_paths(["video"])
    for position in range(0, shard.stat().st_size, 97):
        flip(shard, position)
        with pytest.raises(MintoodError, match=shard.name):
            verify(store)
        flip(shard, position)
    assert verify(store) == 2


def test_a_flipped_feature_is_never_returned(store):
    (shard,) = store.shard_paths(["video"])
    with h5py.File(shard) as file:
        offset = file["values"].id.get_offset()
    flip(shard, offset + 9)
    assert Store(store.path)["clip0"].video is not None
    with pytest.raises(MintoodError, match=f"{shard.name} is damaged"):
        _ = Store(store.path)["clip1"].video


def test_another_stores_shard(store, tmp_path):
    other = feature_store(tmp_path / "other.h5", [{"video": steps(9, 30)}])
    (shard,) = store.shard_paths(["video"])
    shutil.copy(other.shard_paths()[0], shard)
    for use in (lambda: store["clip1"].video, lambda: verify(store)):
        with pytest.raises(MintoodError, match=f"{shard.name}.*another"):
            use()


def test_a_damaged_index_is_an_error_or_harmless(store):
    for position in range(0, store.path.stat().st_size, 211):
        flip(store.path, position)
        try:
            read = [(clip.id, clip.label, clip.video.tolist()) for clip in Store(store.path)]
        except MintoodError as error:
            assert "out.h5" in str(error)
        else:
            assert read == [(f"clip{n}", "ab"[n % 2], steps(n).tolist()) for n in range(6)]
        flip(store.path, position)


def test_a_later_format_is_refused(store):
    with h5py.File(store.path, "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(MintoodError, match="Upgrade mintood"):
        Store(store.path)


def _sum_in_a_child(store, results):
    results.put([float(clip.video.sum()) for clip in store])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_several_loaders_share_one_store(store):
    expected = [float(steps(n).sum()) for n in range(6)]
    with ThreadPoolExecutor(4) as threads:
        sums = threads.map(lambda n: float(store[f"clip{n % 6}"].video.sum()), range(120))
        assert list(sums) == expected * 20
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    for _ in range(3):
        fork.Process(target=_sum_in_a_child, args=(store, results)).start()
    assert [results.get(timeout=60) for _ in range(3)] == [expected] * 3


def test_a_stale_job_cannot_replace_a_newer_index(store, tmp_path):
    path = tmp_path / "contested.h5"
    newer, stale = store.index, feature_store(tmp_path / "stale.h5", [{"video": steps(1)}]).index
    publish(path, newer, listed_ns=200, base=None)
    with pytest.raises(MintoodError, match="A newer job"):
        publish(path, stale, listed_ns=100, base=None)
    assert len(Store(path)) == 6
    publish(path, stale, listed_ns=100, base=read_stamp(path))  # a slow clock alone is no bar
    assert len(Store(path)) == 1


def test_gc_spares_what_is_used_and_what_is_unfinished(store, tmp_path):
    old = store.shard_paths(["audio"])[0]
    (tmp_path / "here/out.shards/notes.txt").write_text("mine")
    store = feature_store(store.path, [{"id": "new", "video": steps(0)}])
    time.sleep(0.02)  # file times are only as fine as the kernel's tick
    unused = len(list(old.parent.glob("*.h5"))) - 1
    with Shards(store.path) as shards:
        shards.add("audio", bytes(16), steps(1))
    assert collect_garbage(store.path, dry_run=True).files == unused == 2
    assert old.exists()
    assert "Deleted 2 files" in command("store", "gc", store.path).stdout
    assert not old.exists()
    assert collect_garbage(store.path, everything=True).files == 1
    left = {path.name for path in (tmp_path / "here/out.shards").glob("[!.]*")}
    assert left == {"notes.txt", store.shard_paths()[0].name}


def test_info(store):
    facts = json.loads(command("store", "info", store.path, "--json").stdout)
    assert (facts["clips"], facts["failed"]) == (6, [])
    assert facts["labels"] == {"train": {"a": 3, "b": 3}}
    assert facts["modalities"] == {"video": 6, "audio": 5}
    assert facts["bytes"] == sum(path.stat().st_size for path in store.path.parent.rglob("*.h5"))
    assert "audio: 5 clips" in command("store", "info", store.path).stdout


def test_export(store, tmp_path):
    command("store", "export", store.path, tmp_path / "pooled.npz")
    pooled = np.load(tmp_path / "pooled.npz")
    assert pooled["id"][2] == "clip2"
    assert pooled["video"][2].tolist() == steps(2).mean(0).tolist()
    assert pooled["has_audio"].tolist() == [False] + [True] * 5
    assert np.isnan(pooled["audio"][0]).all()


def test_reading_needs_no_torch(store):
    script = "import sys; from mintood.store import Store; Store(sys.argv[1])['clip1'].video; "
    subprocess.run(
        [sys.executable, "-c", script + "assert 'torch' not in sys.modules", store.path], check=True
    )


def test_a_config_that_was_upgraded_and_written_back_keeps_what_it_said(tmp_path):
    write_config(tmp_path, {"version": 3, "silent": ["audio"]})
    write_config(tmp_path, read_config(tmp_path))
    assert read_config(tmp_path)["uninformative"] == ["audio"]
