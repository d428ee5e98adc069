"""Where a share is done: in this process, in one process for each GPU, or as Ray tasks."""

import logging
import multiprocessing
import os
import signal
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from threading import Thread, current_thread, main_thread

import joblib

from mintood.extract.encoders import Encoders
from mintood.extract.parts import joined, split_rows
from mintood.extract.share import Outcome, Share
from mintood.runtime.command import start_job
from mintood.runtime.errors import MintoodError
from mintood.runtime.signals import check_stop, deferred_stop
from mintood.store.shards import shard_folder

log = logging.getLogger(__name__)

ROWS_WORTH_A_GPU = 500
"""Under `auto`, a further GPU must have this many clips to repay loading the models on it."""
RAY_RETRIES = 5


def do_share(share: Share, encoders: Encoders | None) -> Outcome:
    if share.options.ray:
        return _on_ray(share, share.options.ray)
    devices = [share.options.device] if encoders else _devices(share)
    return share.do(encoders) if len(devices) == 1 else _on_devices(share, devices)


def _devices(share: Share) -> list[str]:
    worthwhile = len(share.rows) // ROWS_WORTH_A_GPU
    # Asking torch takes seconds, so first see that there could be two.
    if share.options.device == "auto" and worthwhile > 1 and len(_gpu_nodes()) > 1:
        import torch

        if (count := min(torch.cuda.device_count(), worthwhile)) > 1:
            return [f"cuda:{index}" for index in range(count)]
    return [device.strip() for device in share.options.device.split(",")]


def _gpu_nodes() -> list[Path]:
    return list(Path("/dev").glob("nvidia[0-9]*"))


def _on_devices(share: Share, devices: list[str]) -> Outcome:
    shares = [
        replace(share, rows=rows, options=replace(share.options, device=device))
        for rows, device in zip(split_rows(share.rows, len(devices)), devices, strict=True)
    ]
    cores = max(joblib.cpu_count() // len(devices), 1)
    context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    with deferred_stop(), ProcessPoolExecutor(len(devices), context, _start, (cores,)) as pool:
        futures = [pool.submit(Share.do, each) for each in shares]
        try:
            while True:
                done, running = wait(futures, 0.2, FIRST_EXCEPTION)
                check_stop()
                outcomes = [future.result() for future in futures if future in done]
                if not running:
                    return joined(outcomes)
        except BaseException as error:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()  # each saves its work first
            if isinstance(error, BrokenProcessPool):
                raise MintoodError(
                    "A worker process died, perhaps out of memory. Finished work is kept: run the "
                    "same command again."
                ) from error
            raise


def _start(cores: int) -> None:
    start_job()
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cores)  # what joblib.cpu_count() then answers
    Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    """A worker whose parent was killed would otherwise hold its GPU for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)


def _on_ray(share: Share, address: str) -> Outcome:
    try:
        import ray
    except ImportError as error:
        raise MintoodError("--ray needs Ray: install mintood with its `ray` extra.") from error

    connected = ray.is_initialized()
    try:
        if not connected:
            ours = signal.getsignal(signal.SIGTERM)
            ray.init(address=address, logging_level=logging.WARNING)
            if current_thread() is main_thread():
                signal.signal(signal.SIGTERM, ours)  # Ray's handler would exit with 15
        resources = ray.cluster_resources()
        gpus = 0 if share.options.device == "cpu" else int(resources.get("GPU", 0))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("GPU" if gpus else "CPU")]
        if not nodes:
            raise MintoodError(f"The Ray cluster at {address} has no workers yet. Start some.")
        cores = max(
            min(int(node.get("CPU", 0) // (node["GPU"] if gpus else 1)) for node in nodes), 1
        )
        count = gpus or sum(int(node["CPU"]) // cores for node in nodes)
        log.info("Ray: %d parts, each with %d cores%s", count, cores, " and a GPU" if gpus else "")
        # A task whose worker dies starts again elsewhere, and finds its finished shards.
        task = ray.remote(
            num_cpus=cores, num_gpus=min(gpus, 1), max_retries=RAY_RETRIES, max_calls=1
        )
        parts = [replace(share, rows=rows) for rows in split_rows(share.rows, count) if rows]
        return joined(ray.get([task(_ray_task).remote(part, cores) for part in parts]))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, MintoodError | OSError):
            raise error.cause from None
        raise
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise MintoodError(
            f"The Ray cluster at {address} failed: {error} Finished work is kept: check the "
            "cluster, and run the same command again."
        ) from error
    finally:
        if not connected:
            ray.shutdown()


def _ray_task(share: Share, cores: int) -> Outcome:
    _start(cores)
    if not (folder := shard_folder(share.out)).is_dir():
        raise MintoodError(f"A Ray worker cannot see {folder}. Mount it on every node.")
    return share.do()
