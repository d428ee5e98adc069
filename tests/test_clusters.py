"""The first day on a GPU cluster, each time with the part that we lack replaced."""

import errno
import fcntl
import json
import os
import re
import resource
import selectors
import shutil
import socket
import stat
import subprocess
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier, BrokenBarrierError, Event

import huggingface_hub
import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from synthetic import WORDS, clip, table

from mintood.extract import Options, extract
from mintood.extract.media import decode, ffmpeg_process
from mintood.runtime import cuda, hub, signals
from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import BatchLimit, Hardware
from mintood.runtime.weights import Weights
from mintood.store import Store
from mintood.store.erasure import collect_garbage
from mintood.train import train
from mintood.train.training import checkpoint, loop

ROOT = Path(__file__).parents[1]


def test_extraction_every_method_and_prediction_on_a_pretend_gpu(tiny, tmp_path):
    command = [sys.executable, ROOT / "tests/on_fake_cuda.py", tmp_path, json.dumps(tiny)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Expected all tensors to be on the same device" in done.stdout  # it can fail


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize("fault", ["driver is too old", "no kernel image is available"])
def test_a_gpu_that_cannot_be_used_is_an_error(monkeypatch, tmp_path, device, fault):
    def is_available():
        if "driver" in fault:
            warnings.warn(f"CUDA initialization: {fault}", stacklevel=1)
        return "driver" not in fault

    def launch(*_, **__):
        raise torch.AcceleratorError(f"CUDA error: {fault}")

    (tmp_path / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05")
    monkeypatch.setattr(cuda, "DRIVER_FILE", tmp_path / "version")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch, "ones", launch)
    with pytest.raises(MintoodError, match=f"{fault}.*driver is 535.104.05.*CUDA=cu126"):
        Hardware.choose(device)
    assert not Hardware.choose("cpu").is_gpu


def test_on_a_gpu_nothing_is_compiled_planned_or_rounded():
    script = """
import torch
from mintood.runtime import cuda
def state():
    compiled = "torch/_native" in torch._C._dispatch_dump("aten::bmm")
    print(compiled, torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cudnn.allow_tf32)
state()
torch.cuda.is_available, torch.cuda.set_device = lambda: True, lambda _: None
cuda.start_gpu(torch.device("cpu"))
state()
"""
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert before.endswith("True True")
    assert after == "False False False"


def test_the_drivers_own_errors():
    def failing(message, above):
        def network(batch):
            if len(batch) > above:
                raise torch.AcceleratorError(f"CUDA error: {message}")
            return len(batch)

        return network

    assert BatchLimit(8).run(failing("out of memory", 4), range(8)) == [4, 4]
    with pytest.raises(MintoodError, match="The GPU failed: .*ECC"):
        BatchLimit(8).run(failing("uncorrectable ECC error", 0), range(8))


@pytest.fixture
def stop_after(monkeypatch):
    """Has SIGTERM arrive, or else a kill, in a given training step. Returns the steps taken."""
    steps, descend = [], loop._optimiser_step
    monkeypatch.setattr(signals, "_requested", False)

    def arrange(count, is_kill=False):
        def counted(*arguments):
            steps.append(None)
            if len(steps) == count and is_kill:
                raise KeyboardInterrupt
            signals._requested = len(steps) == count
            descend(*arguments)

        monkeypatch.setattr(loop, "_optimiser_step", counted)
        return steps

    return arrange


SETTINGS = {"epochs": 3, "batch_size": 12, "passes": "alternate", "frame_width": 8, "device": "cpu"}


@pytest.fixture(scope="module")
def unbroken(colours, tmp_path_factory):
    """A run of 36 steps: three epochs, each of two passes."""
    return train(colours, tmp_path_factory.mktemp("unbroken"), **SETTINGS)


@pytest.mark.parametrize(("step", "is_kill"), [(5, False), (24, False), (33, False), (22, True)])
def test_a_run_stopped_within_an_epoch_loses_no_step(
    colours, unbroken, tmp_path, monkeypatch, stop_after, step, is_kill
):
    if is_kill:
        monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
        monkeypatch.setattr(checkpoint, "WORK_PER_SAVE", 0)
    steps = stop_after(step, is_kill)
    with pytest.raises(KeyboardInterrupt if is_kill else signals.Stopped):
        train(colours, tmp_path, **SETTINGS)
    signals._requested = False
    resumed = train(colours, tmp_path, **SETTINGS)
    assert len(steps) == 36 + is_kill
    ours, theirs = (load_file(each.folder / "model.safetensors") for each in (resumed, unbroken))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    ours, theirs = ([x["loss"] for x in each.metrics["epochs"]] for each in (resumed, unbroken))
    assert ours == theirs


def test_a_flipped_bit_in_a_checkpoint_is_not_learnt_from(colours, tmp_path, stop_after, caplog):
    steps = stop_after(5)
    with pytest.raises(signals.Stopped):
        train(colours, tmp_path, **SETTINGS)
    signals._requested = False
    content = bytearray((tmp_path / "checkpoint.safetensors").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "checkpoint.safetensors").write_bytes(content)
    train(colours, tmp_path, **SETTINGS)
    assert len(steps) == 5 + 36
    assert "checkpoint.safetensors is damaged" in caplog.text


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_a_mount_with_no_flock_and_no_folder_fsync(tmp_path, tiny, monkeypatch, stop_after, code):
    fsync = os.fsync

    def no_flock(*_):
        raise OSError(code, os.strerror(code))

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        fsync(descriptor)

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(os, "fsync", files_only)
    rows = [{"text": f"{label} {word}", "label": label} for label in WORDS[:2] for word in WORDS]
    out, source = tmp_path / "out.h5", table(tmp_path / "a.csv", rows)
    for part in range(2):
        extract(source, out, Options(**tiny, part=(part, 2)))
    collect_garbage(out)
    stop_after(2, is_kill=True)
    with pytest.raises(KeyboardInterrupt):
        train(out, tmp_path / "model", epochs=2)
    (tmp_path / "model/.lock").write_text("4242\nanother-host\n")
    assert len(train(out, tmp_path / "model", epochs=2).metrics["epochs"]) == 2


@pytest.fixture
def silent_hub(monkeypatch, tmp_path, text_model):
    """Returns the names that it was asked for. Another program cached `ours/a` and `ours/b`."""
    asked, over = [], Event()
    for name in "ab":
        repository = tmp_path / f"models--ours--{name}"
        shutil.copytree(text_model, repository / "snapshots" / (name * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(name * 40)

    def never_answer(name, **_):
        asked.append(name)
        over.wait()

    monkeypatch.setattr(huggingface_hub, "list_repo_files", never_answer)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    monkeypatch.setattr(hub, "_was_silent", Event())
    yield asked
    over.set()


def test_a_cached_model_does_not_wait_on_a_silent_hub(silent_hub):
    pinned = [Weights(name).pinned("--text-model") for name in ("ours/a", "ours/b")]
    assert [each.revision for each in pinned] == ["a" * 40, "b" * 40]
    hub._was_silent.clear()  # as in a later job
    assert pinned[1].checked_folder("--text-model").name == "b" * 40
    assert silent_hub == ["ours/a"]
    hub._was_silent.set()
    Weights("ours/b").folder("--text-model", patient=True)  # as --download-only does
    assert silent_hub == ["ours/a", "ours/b"]
    with pytest.raises(MintoodError, match="no answer in 0.2 s.*--download-only"):
        Weights("ours/absent").folder("--text-model")


def test_a_timeout_of_years_does_not_overflow(monkeypatch):
    def connect(name, **_):
        with selectors.DefaultSelector() as selector, socket.socket() as unconnected:
            selector.register(unconnected, selectors.EVENT_WRITE)
            selector.select(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
        return name

    monkeypatch.setattr(huggingface_hub, "snapshot_download", connect)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    assert hub.download("ours/a", None, []).name == "a"


def test_256_cores_stay_inside_the_usual_limits(tmp_path, tiny, monkeypatch):
    """Decoders wait for one another, so that as many as may be are open at once."""
    recording = clip(tmp_path / "a.mp4", 3)
    rows = [{"file": recording.name, "start": n / 100, "end": n / 100 + 0.2} for n in range(260)]
    together, start = Barrier(256, timeout=3), ffmpeg_process.Process.__init__

    def patient(*arguments):
        try:
            together.wait()
        except BrokenBarrierError:
            start(*arguments)
        else:
            pytest.fail("256 decoders were open at once")

    monkeypatch.setattr(decode.joblib, "cpu_count", lambda: 256)
    monkeypatch.setattr(os, "cpu_count", lambda: 256)
    monkeypatch.setattr(ffmpeg_process.Process, "__init__", patient)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, usual[1]))
    try:
        extract(table(tmp_path / "a.csv", rows), tmp_path / "out.h5", Options(**tiny))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    assert len(Store(tmp_path / "out.h5")) == 260
    assert [decode.divide_cores(clips) for clips in (1, 260)] == [(1, 16), (64, 4)]
    with ExitStack() as stack:  # a job for each of 8 GPUs has 256 decoders in all, of 3 pipes
        size = fcntl.fcntl(ffmpeg_process.Pipe(stack, (1,), np.uint8).reader, fcntl.F_GETPIPE_SZ)
    assert 256 * 3 * size // resource.getpagesize() < 16384


def test_the_image_asks_for_its_gpu_and_can_be_built_for_an_older_driver(tmp_path):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    environment = re.findall("^ENV (.*)", text, re.MULTILINE)[-1].split()
    assert "NVIDIA_VISIBLE_DEVICES=all" in environment

    (pip := tmp_path / "pip").write_text('#!/bin/sh\necho "$@"\n')
    pip.chmod(0o755)
    step = re.search(r"^RUN python -m venv \S+ +&& (.*)", text, re.MULTILINE)[1]
    defaults = {name: value.strip('"') for name, value in re.findall(r"ARG (\w+)=(.*)", text)}

    def installs(**arguments):
        script = step.replace("/opt/mintood/bin/pip", str(pip))
        return subprocess.check_output(script, shell=True, env=defaults | arguments, text=True)

    assert "torch" not in installs()
    assert re.fullmatch(r".*/whl/cu126 torch torchvision\n.* \.\n", installs(CUDA="cu126"))


def test_the_kubernetes_job_does_not_count_preemptions():
    spec = yaml.safe_load((ROOT / "examples/kubernetes-job.yaml").read_text())["spec"]
    pod = spec["template"]["spec"]
    assert "backoffLimit" not in spec  # it would count over all parts
    assert (spec["backoffLimitPerIndex"], pod["restartPolicy"]) == (3, "Never")
    preempted, stopped, _ = spec["podFailurePolicy"]["rules"]
    assert preempted == {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    assert (stopped["action"], stopped["onExitCodes"]["values"]) == ("Ignore", [signals.STOPPED])
    assert stopped["onExitCodes"]["containerName"] == pod["containers"][0]["name"]
