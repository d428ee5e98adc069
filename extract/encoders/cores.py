"""Sharing a batch among a CPU's cores.

A share for each core beats all cores on one batch: they would wait for one another after every
operation, and longest when a decoder has borrowed one.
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
    """Set an encoder to work, and return at once."""
    cores = torch.get_num_threads()
    if encoder.hardware.is_gpu or cores == 1:
        return encoder(pieces)
    pool, size = _pool(cores, os.getpid()), math.ceil(len(pieces) / cores)
    shares = [pool.submit(encoder, pieces[at : at + size]) for at in range(0, len(pieces), size)]
    return lambda: [result for share in shares for result in share.result()()]


@cache
def _pool(cores: int, _process: int) -> ThreadPoolExecutor:
    """Threads in each of which torch uses one core. A forked process needs its own."""
    pool, everyone = ThreadPoolExecutor(cores), Barrier(cores)

    def confine(_: int) -> None:
        torch.get_num_threads()  # a thread's first call sets it up, which would undo the next
        torch.set_num_threads(1)
        everyone.wait()

    [*pool.map(confine, range(cores))]
    torch.set_num_threads(cores)  # the last call is also the default for later threads
    return pool
