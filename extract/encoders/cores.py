"""Dividing a batch among a CPU's cores.

A slice for each core beats all cores on one batch: they would wait for one another after every
operation, and longest when a decoder is using one.
"""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import numpy as np
import torch

from mintood.extract.encoders.batching import Encoder, Pending


def start(encoder: Encoder, pieces: Sequence[np.ndarray]) -> Pending:
    """Start encoding `pieces`, and return without waiting."""
    cores = torch.get_num_threads()
    if encoder.hardware.is_gpu or cores == 1:
        return encoder(pieces)
    pool = _pool(cores, os.getpid())
    size = math.ceil(len(pieces) / cores)
    futures = [pool.submit(encoder, pieces[i : i + size]) for i in range(0, len(pieces), size)]
    return lambda: [result for future in futures for result in future.result()()]


@cache
def _pool(cores: int, _process: int) -> ThreadPoolExecutor:
    """Threads in each of which torch uses one core. A forked process needs its own."""
    pool, barrier = ThreadPoolExecutor(cores), Barrier(cores)

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # a thread's first call sets it up, which would undo the next
        torch.set_num_threads(1)
        barrier.wait()

    [*pool.map(use_one_core, range(cores))]
    torch.set_num_threads(cores)  # the last call is also the default for later threads
    return pool
