"""Kills, full disks and rival jobs, with real processes and signals."""

import os
import random
import secrets
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from imageio_ffmpeg import get_ffmpeg_exe
from processes import finish, in_namespaces, start
from synthetic import WORDS, assert_same_store, clip, program, snapshot, table

from mintood.extract import Options, extract, job
from mintood.store import Store
from mintood.store.shards import Shards, verify_shard

CLIPS = 24
SAVE_OFTEN = {"mintood.store.shards.FLUSH_SECONDS": 0.02}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    rows = [
        {"file": f"{n}.mp4", "text": f"{WORDS[n % 12]} {WORDS[n // 12]}", "label": "ab"[n % 2]}
        for n in range(CLIPS)
    ]
    for n, row in enumerate(rows):
        clip(
            folder / row["file"],
            0.5 + n / 10,
            200 + 20 * n,
            f"testsrc2=size=64x48:rate=10,hue={15 * n}",
        )
    table(folder / "metadata.csv", rows)
    table(folder / ".first.csv", rows[:3])
    return folder


@pytest.fixture(scope="module")
def clean(source, tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("clean") / "out.h5"
    extract(source, out, Options(**tiny))
    return out


def test_fifty_kills_at_random_moments(source, clean, tiny, tiny_flags, tmp_path):
    """A small store is updated to a larger one, while a reader watches."""
    old, work = tmp_path / "old", tmp_path / "work"
    extract(source / ".first.csv", old / "out.h5", Options(**tiny))
    records, _, features = snapshot(clean)

    def check_what_a_reader_sees():
        seen, failed, seen_features = snapshot(work / "out.h5")
        assert (seen, failed) in [(records[:3], []), (records, [])]
        for ours, theirs in zip(seen_features, features, strict=False):
            np.testing.assert_allclose(ours, theirs, atol=5e-3)

    def launch():
        return start("extract", source, work / "out.h5", *tiny_flags, constants=SAVE_OFTEN)

    def afresh():
        assert_same_store(work / "out.h5", clean)
        for shard in work.rglob("*-*.h5"):
            verify_shard(shard)
        shutil.rmtree(work)
        shutil.copytree(old, work)

    shutil.copytree(old, work)
    process = launch()
    started = time.monotonic()
    assert finish(process) == 0
    whole_job, rng, kills = time.monotonic() - started, random.Random(0), []
    afresh()
    while len(kills) < 50:
        process, how = launch(), rng.choice([signal.SIGKILL, signal.SIGTERM])
        deadline = time.monotonic() + rng.uniform(0, whole_job)
        while time.monotonic() < deadline and process.is_alive():
            check_what_a_reader_sees()
            time.sleep(0.02)
        if process.is_alive():
            os.kill(process.pid, how)
        status = finish(process)
        check_what_a_reader_sees()
        if status == 0:
            afresh()
        else:
            assert status in ((-9,) if how == signal.SIGKILL else (143, -15))
            kills.append(status)
    assert finish(launch()) == 0
    afresh()
    assert {-9, 143} <= set(kills)


def test_sigterm_saves_what_was_finished(source, tiny_flags, tmp_path):
    """The last clip's decoder hangs, and the others' features are still in memory."""
    wrapper = tmp_path / "ffmpeg"
    wrapper.write_text(
        "#!/bin/sh\n"
        f'case "$*" in */{CLIPS - 1}.mp4*) touch {tmp_path}/hung; exec sleep 600;; esac\n'
        f'exec {get_ffmpeg_exe()} "$@"\n'
    )
    wrapper.chmod(0o755)
    constants = {"mintood.extract.media.decode.executable": partial(str, wrapper)}
    process = start("extract", source, tmp_path / "out.h5", *tiny_flags, constants=constants)
    while not (tmp_path / "hung").exists():
        assert process.is_alive()
        time.sleep(0.05)
    process.terminate()
    assert finish(process) == 143
    assert not (tmp_path / "out.h5").exists()
    assert len(Shards(tmp_path / "out.h5").places("video")) >= CLIPS // 3


def test_the_same_job_started_twice(source, clean, tiny_flags, tmp_path):
    jobs = [
        start("extract", source, tmp_path / "out.h5", *tiny_flags, constants=SAVE_OFTEN)
        for _ in range(2)
    ]
    assert [finish(each) for each in jobs] == [0, 0]
    assert_same_store(tmp_path / "out.h5", clean)


def test_a_full_disk_and_a_read_only_source(source, clean, tiny_flags, tmp_path):
    script = """
        source=$1 disk=$2/disk; shift 2; mkdir "$disk"
        mount --bind -o ro "$source" "$source"
        mount -t tmpfs -o size=24k none "$disk"
        "$@" "$source" "$disk/out.h5" || echo "status $?"
        find "$disk" -name '*.partial' -o -name out.h5
        mount -o remount,size=8m "$disk"
        "$@" "$source" "$disk/out.h5" >&2
        cp -r "$disk" "$disk-copy"
    """
    done = in_namespaces(["-m"], script, source, tmp_path, program("extract"), *tiny_flags)
    assert (done.returncode, done.stdout) == (0, "status 1\n"), done.stderr
    assert "No space left on device. Make room" in done.stderr
    assert "Traceback" not in done.stderr
    assert_same_store(tmp_path / "disk-copy/out.h5", clean)


def test_parts_in_any_order_with_one_run_again(source, clean, tiny, tmp_path):
    out = tmp_path / "out.h5"
    summaries = [extract(source, out, Options(**tiny, part=(part, 3))) for part in (2, 0, 2)]
    assert [(each.clips, each.published) for each in summaries] == [(CLIPS // 3, False)] * 3
    assert not out.exists()
    assert extract(source, out, Options(**tiny, part=(1, 3))).clips == CLIPS
    assert_same_store(out, clean)
    before = out.read_bytes()
    assert extract(source, out, Options(**tiny, part=(0, 3))).published
    assert out.read_bytes() == before


def test_parts_at_once_and_more_parts_than_clips(source, clean, tiny, tiny_flags, tmp_path):
    jobs = [
        start("extract", source, tmp_path / "out.h5", *tiny_flags, f"--part={n}/3")
        for n in range(3)
    ]
    assert [finish(each) for each in jobs] == [0, 0, 0]
    assert_same_store(tmp_path / "out.h5", clean)
    for part in range(5):
        extract(source / ".first.csv", tmp_path / "few.h5", Options(**tiny, part=(part, 5)))
    assert len(Store(tmp_path / "few.h5")) == 3


def test_receipts_of_another_listing_or_recipe_do_not_count(source, tiny, tmp_path, caplog):
    caplog.set_level("INFO", "mintood")
    out = tmp_path / "out.h5"
    extract(source / ".first.csv", out, Options(**tiny, part=(0, 2)))
    extract(source, out, Options(**tiny, part=(0, 2), fps=1))
    assert not extract(source, out, Options(**tiny, part=(1, 2))).published
    assert "Parts 0 last ran on another listing or recipe" in caplog.text


def test_a_part_run_again_does_not_undo_a_later_update(tiny, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out.h5"
    for n in range(2):
        clip(source / f"{n}.wav", pitch=300 + n, video=None)
    for part in range(2):
        extract(source, out, Options(**tiny, part=(part, 2)))
    clip(source / "1.wav", seconds=2, video=None)
    extract(source, out)
    extract(source, out, Options(part=(0, 2)))
    assert len(Store(out)["1.wav"].audio) == 25


def test_mending_files_and_running_every_part_again(tiny, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out.h5"
    clip(source / "2.wav", video=None)
    for n in range(2):
        (source / f"{n}.wav").write_text(f"broken {n}")
    for part in range(2):
        extract(source, out, Options(**tiny, part=(part, 2), max_failed=2))
    for n in range(2):
        clip(source / f"{n}.wav", pitch=300 + n, video=None)
    with pytest.MonkeyPatch.context() as patch:  # part 1 starts later than part 0, and ends first

        def overtaken(*arguments):
            patch.undo()
            extract(source, out, Options(part=(1, 2)))
            return job._run(*arguments)

        patch.setattr(job, "_run", overtaken)
        extract(source, out, Options(part=(0, 2)))
    assert (len(Store(out)), Store(out).failed) == (3, [])


def test_several_devices_on_one_node(source, clean, tiny, tmp_path):
    extract(source, tmp_path / "out.h5", Options(**tiny, device="cpu,cpu"))
    assert len(Store(tmp_path / "out.h5").shard_paths(["video"])) >= 2
    assert_same_store(tmp_path / "out.h5", clean)


def test_two_ray_nodes_with_a_worker_killed_halfway(source, clean, tiny_flags, tmp_path):
    """The cluster has a network of its own, with nothing but loopback."""
    pytest.importorskip("ray")
    script = """
        bin=$1 work=$2; shift 2
        "$bin/python" -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'  # ip link set lo up
        mount -t tmpfs none /dev/shm
        node="--node-ip-address=127.0.0.1 --num-cpus=1 --disable-usage-stats"
        node="$node --object-store-memory=80000000"
        head="--head --port=6379 --include-dashboard=false --temp-dir=/dev/shm/ray"
        "$bin/ray" start $head $node >&2
        "$bin/ray" start --address=127.0.0.1:6379 $node >&2
        "$bin/mintood-extract" "$@" "$work/out.h5" --ray 127.0.0.1:6379
    """
    killer = tmp_path / "ffmpeg"
    killer.write_text(
        "#!/bin/sh\n"
        f'case "$*" in */{CLIPS // 2}.mp4*) mkdir {tmp_path}/killed && kill -9 $PPID;; esac\n'
        f'exec {get_ffmpeg_exe()} "$@"\n'
    )
    killer.chmod(0o755)
    environment = os.environ | {"IMAGEIO_FFMPEG_EXE": str(killer), "RAY_USAGE_STATS_ENABLED": "0"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    flags = ["-m", "-n", "-p", "--mount-proc"]
    programs = Path(program("extract")).parent
    done = in_namespaces(flags, script, programs, tmp_path, *tiny_flags, source, env=environment)
    assert done.returncode == 0, done.stderr
    assert "Ray: 2 parts" in done.stderr
    assert (tmp_path / "killed").exists()
    assert_same_store(tmp_path / "out.h5", clean)
