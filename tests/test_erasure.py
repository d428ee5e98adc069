"""`gc` erases what has left the store, and nothing else."""

import os
import shutil
import stat
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from synthetic import WORDS, assert_same_store, clip, command, table

from mintood.extract import Options, extract
from mintood.store import Store
from mintood.store.erasure import collect_garbage
from mintood.store.shards import Shards
from mintood.store.upkeep import verify

SECRET = "white two stop one"
ROWS = [
    {"file": f"{n}.mp4", "text": text, "label": "a"} for n, text in enumerate([SECRET, *WORDS[:3]])
]


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny):
    """A store made in parts, with the caches that transcription and cutting leave."""
    folder = tmp_path_factory.mktemp("erasure")
    for n, row in enumerate(ROWS):
        clip(folder / "in" / row["file"], 0.5, 300 + 100 * n, f"testsrc2=size=64x48,hue={80 * n}")
    table(folder / "in/metadata.csv", ROWS)
    options = tiny | {"transcribe": "openai/whisper-tiny"}
    for part in range(2):
        extract(folder / "in", folder / "store/out.h5", Options(**options, part=(part, 2)))
    store = Store(folder / "store/out.h5")
    with Shards(store.path) as shards:
        for record in store.index.records():
            words = np.frombuffer(record.transcript.encode(), np.uint8)[:, None]
            shards.add("speech", store.recipe.key("speech", record.media), words)
    return folder


@pytest.fixture
def out(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return tmp_path / "store/out.h5"


def withdraw(out):
    """Deletes the first row, and returns the bytes by which its clip could be known."""
    store, source = Store(out), out.parents[1] / "in"
    gone, record = store["0.mp4"], next(store.index.records())
    traces = [each.tobytes() for each in (gone.tokens, gone.text, gone.video, gone.audio)]
    table(source / "metadata.csv", ROWS[1:])
    extract(source, out)
    return [*traces, SECRET.encode(), bytes.fromhex(record.content)]


def found(traces, folder):
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return [any(trace in content for content in files) for trace in traces]


def test_a_withdrawn_clip_leaves_no_trace(out, tmp_path):
    (out.parent / ".out.h5.0123abcd.partial").write_text(SECRET)
    traces = withdraw(out)
    reference = shutil.copytree(out.parent, tmp_path / "reference") / out.name
    assert collect_garbage(out, dry_run=True).files
    assert all(found(traces, out.parent))
    assert "Deleted" in command("store", "gc", out).stdout
    assert not any(found(traces, out.parent))
    verify(Store(out))
    assert_same_store(out, reference)
    assert [len(Shards(out).places(kind)) for kind in ("speech", "video")] == [3, 3]

    index = out.read_bytes()
    assert collect_garbage(out).files == 0
    extract(tmp_path / "in", out)
    assert out.read_bytes() == index


def test_what_a_killed_job_made_of_a_clip_that_was_then_withdrawn(out, tmp_path):
    extract(tmp_path / "in", out)
    with Shards(out) as shards:
        shards.add("speech", bytes(16), np.frombuffer(b"never published", np.uint8)[:, None])
    for shard in out.parent.rglob("speech-*"):
        os.utime(
            shard, ns=(0, out.with_suffix(".shards").joinpath(".finished").stat().st_mtime_ns + 1)
        )
    assert collect_garbage(out).spared == 1
    extract(tmp_path / "in", out)  # which has nothing to change
    collect_garbage(out)
    assert found([b"never published"], out.parent) == [False]


def test_killed_before_any_rename_or_deletion_it_leaves_the_store_whole(out, tmp_path):
    traces = withdraw(out)
    start = shutil.copytree(out.parent, tmp_path / "start")
    for moment in count():
        shutil.rmtree(out.parent)
        shutil.copytree(start, out.parent)
        if not (child := os.fork()):
            steps = count()

            def dying(change, steps=steps, moment=moment):
                return lambda *given: os._exit(9) if next(steps) == moment else change(*given)

            os.replace, os.unlink = dying(os.replace), dying(os.unlink)
            try:
                collect_garbage(out)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        verify(Store(out))
        assert_same_store(out, start / out.name)
        collect_garbage(out)
        assert not any(found(traces, out.parent))
        if status != 9:
            break
    assert (status, moment > 15) == (0, True)


@pytest.mark.parametrize(("ours", "theirs"), [("g.v1", "g.v1.h5"), ("g.v1.h5", "g.v1")])
def test_two_stores_that_share_a_folder(tmp_path, tiny, ours, theirs):
    def fill(name, words):
        source = table(tmp_path / f"{name}.csv", [{"text": word} for word in words])
        extract(source, tmp_path / name, Options(**tiny))

    fill(theirs, WORDS[:6])
    fill(ours, WORDS[3:9])
    collect_garbage(tmp_path / ours, everything=True)
    for name in (ours, theirs):
        assert [len(each.text) for each in Store(tmp_path / name)] == [3] * 6


def test_a_renamed_index_keeps_its_shards_until_it_is_deleted(out, tmp_path, tiny):
    before, old = shutil.copytree(out.parent, tmp_path / "before"), out.with_name("old.bak")
    out.rename(old)
    table(tmp_path / "in/metadata.csv", ROWS[1:])
    extract(tmp_path / "in", out, Options(**tiny))
    assert "old.bak also uses" in command("store", "gc", "--all", out).stdout
    for name in Store(before / out.name).index.shards:
        assert (out.with_suffix(".shards") / name).exists()
    old.unlink()
    collect_garbage(out)
    assert found([Store(before / out.name)["0.mp4"].text.tobytes()], out.parent) == [False]


def test_a_whole_copy_beside_it_does_not_hold_erasure_up(out):
    shutil.copy(out, out.with_name("copy.h5"))
    shutil.copytree(out.with_suffix(".shards"), out.with_name("copy.shards"))
    traces = withdraw(out)
    assert not collect_garbage(out).shared_with
    assert not any(found(traces, out.with_suffix(".shards")))


def test_the_users_files_among_the_shards_stay(out):
    mine = [
        out.with_suffix(".shards") / x for x in ("my-own-notes.h5", ".a.partial", "receipts/a.json")
    ]
    for path in mine:
        path.write_text("mine")
    collect_garbage(out, everything=True)
    assert all(map(Path.exists, mine))


def test_a_private_store_stays_private(out, tmp_path):
    for path in out.parent.rglob("*.*"):
        path.chmod(0o600 if path.is_file() else 0o700)
    table(tmp_path / "in/metadata.csv", [*ROWS[1:3], ROWS[3] | {"text": "go go"}])
    for part in range(2):
        extract(tmp_path / "in", out, Options(part=(part, 2)))

    def modes():
        files = [*out.parent.rglob("*.h5"), *out.parent.rglob("*-of-2.json")]
        return {stat.S_IMODE(path.stat().st_mode) for path in files}

    assert modes() == {0o600}
    collect_garbage(out)
    assert (len(Store(out)), modes()) == (3, {0o600})


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_released_store_survives_it(tmp_path, version):
    released = Path(__file__).parent / f"released/{version}"
    shutil.copytree(released, tmp_path, dirs_exist_ok=True)
    collect_garbage(tmp_path / "store.h5", everything=True)
    assert_same_store(tmp_path / "store.h5", released / "store.h5")
