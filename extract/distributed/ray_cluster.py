"""`--ray`: an extraction as tasks on a Ray cluster."""

import logging
import signal
from dataclasses import replace
from pathlib import Path
from threading import current_thread, main_thread

from mintood.extract.distributed.gpus import start_worker
from mintood.extract.distributed.parts import join_results, split_rows
from mintood.extract.pipeline.task import ExtractionTask, TaskResult
from mintood.runtime.errors import MintoodError
from mintood.store.shards import Shards, shard_folder

log = logging.getLogger(__name__)

RAY_RETRIES = 5


def run_on_ray(task: ExtractionTask, out: Path, address: str) -> TaskResult:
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
        gpus = 0 if task.options.device == "cpu" else int(resources.get("GPU", 0))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("GPU" if gpus else "CPU")]
        if not nodes:
            raise MintoodError(f"The Ray cluster at {address} has no workers yet. Start some.")
        fewest = min(node.get("CPU", 0) // (node["GPU"] if gpus else 1) for node in nodes)
        cores = max(int(fewest), 1)
        count = gpus or sum(int(node["CPU"]) // cores for node in nodes)
        log.info("Ray: %d parts, each with %d cores%s", count, cores, " and a GPU" if gpus else "")
        # A task whose worker dies starts again elsewhere, and finds its finished shards.
        remote = ray.remote(
            num_cpus=cores, num_gpus=min(gpus, 1), max_retries=RAY_RETRIES, max_calls=1
        )
        parts = [replace(task, rows=rows) for rows in split_rows(task.rows, count) if rows]
        return join_results(ray.get([remote(_ray_task).remote(part, out, cores) for part in parts]))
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


def _ray_task(task: ExtractionTask, out: Path, cores: int) -> TaskResult:
    start_worker(cores)
    if not (folder := shard_folder(out)).is_dir():
        raise MintoodError(f"A Ray worker cannot see {folder}. Mount it on every node.")
    return task.run(Shards(out))
