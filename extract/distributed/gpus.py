"""An extraction on several GPUs, with a process for each."""

import multiprocessing
import os
import signal
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from threading import Thread

import joblib

from mintood.extract.distributed.parts import join_results, split_rows
from mintood.extract.pipeline.task import ExtractionTask, TaskResult
from mintood.runtime.command import start_job
from mintood.runtime.errors import MintoodError
from mintood.runtime.signals import check_stop, deferred_stop
from mintood.store.shards import Shards

MIN_ROWS_PER_GPU = 500
"""Under `auto`, a further GPU must have this many clips to repay loading the models on it."""


def choose_devices(task: ExtractionTask) -> list[str]:
    worthwhile = len(task.rows) // MIN_ROWS_PER_GPU
    # Asking torch takes seconds, so first see that there could be two.
    nodes = [*Path("/dev").glob("nvidia[0-9]*")]
    if task.options.device == "auto" and worthwhile > 1 and len(nodes) > 1:
        import torch

        if (count := min(torch.cuda.device_count(), worthwhile)) > 1:
            return [f"cuda:{index}" for index in range(count)]
    return [device.strip() for device in task.options.device.split(",")]


def run_on_devices(task: ExtractionTask, out: Path, devices: list[str]) -> TaskResult:
    tasks = [
        replace(task, rows=rows, options=replace(task.options, device=device))
        for rows, device in zip(split_rows(task.rows, len(devices)), devices, strict=True)
    ]
    cores = max(joblib.cpu_count() // len(devices), 1)
    context = multiprocessing.get_context("spawn")
    others = set(multiprocessing.active_children())
    with (
        deferred_stop(),
        ProcessPoolExecutor(len(devices), context, start_worker, (cores,)) as pool,
    ):
        futures = [pool.submit(part.run, Shards(out)) for part in tasks]
        try:
            while True:
                done, running = wait(futures, 0.2, FIRST_EXCEPTION)
                check_stop()
                results = [future.result() for future in futures if future in done]
                if not running:
                    return join_results(results)
        except BaseException as error:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()  # each saves its work first
            if isinstance(error, BrokenProcessPool):
                raise MintoodError(
                    "A worker process died, perhaps out of memory. Finished work is kept: run the "
                    "same command again."
                ) from error
            raise


def start_worker(cores: int) -> None:
    start_job()
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cores)  # what joblib.cpu_count() then answers
    Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    """A worker whose parent was killed would otherwise hold its GPU for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)
