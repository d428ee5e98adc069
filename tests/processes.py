"""The real commands as real processes, forked from a server that has already imported torch."""

import importlib
import multiprocessing
import os
import subprocess

import pytest

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [
        "mintood.extract.job",
        "mintood.extract.encoders.text",
        "mintood.extract.encoders.video",
        "mintood.extract.encoders.audio",
        "mintood.train.comparison",
        "mintood.train.recalibration",
        "mintood.train.networks.text_checkpoint",
        "transformers.models.bert.modeling_bert",
        "transformers.models.wavlm.modeling_wavlm",
    ]
)
ENTRY_POINTS = {
    "extract": ("mintood.extract.cli", "main"),
    "train": ("mintood.train.cli", "train_command"),
    "predict": ("mintood.train.cli", "predict_command"),
    "calibrate": ("mintood.train.cli", "calibrate_command"),
    "store": ("mintood.store.cli", "main"),
}


def start(name, *arguments, log=os.devnull, constants=None, cwd="."):
    """`constants` overrides module constants, by their dotted names."""
    process = SERVER.Process(
        target=_run, args=(name, list(map(str, arguments)), log, constants or {}, cwd)
    )
    process.start()
    return process


def finish(process):
    process.join(300)
    process.kill()
    return process.exitcode


def _run(name, arguments, log, constants, cwd):
    os.chdir(cwd)
    os.environ["LOKY_MAX_CPU_COUNT"] = "2"  # so that clips are decoded nearly in order anywhere
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    for dotted, value in constants.items():
        module, _, constant = dotted.rpartition(".")
        setattr(importlib.import_module(module), constant, value)
    module, function = ENTRY_POINTS[name]
    getattr(importlib.import_module(module), function)(arguments)


def in_namespaces(flags, script, *arguments, **options):
    """Run a shell script with mounts (-m), a network (-n) or process ids (-p) of its own."""
    unshare = ["unshare", "--map-root-user", "--fork", *flags]
    try:
        subprocess.run([*unshare, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system does not let us make namespaces")
    command = [*unshare, "sh", "-ec", script, "sh", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
