"""The device and precision that a job runs on."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import joblib
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from mintood.runtime.cuda import is_out_of_memory, start_gpu
from mintood.runtime.errors import MintoodError, UsageError, first_line

log = logging.getLogger(__name__)

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """`auto` is a GPU if there is one, and half precision where it is native."""
        chosen = _device(device)
        if precision != "auto" and precision not in PRECISIONS:
            raise UsageError(f"Precision {precision!r} is none of auto, {', '.join(PRECISIONS)}.")
        # torch sizes its pool by the machine's cores, not by the container's quota.
        torch.set_num_threads(min(torch.get_num_threads(), joblib.cpu_count()))
        if chosen.type == "cuda":
            start_gpu(chosen)
        return cls(chosen, PRECISIONS.get(precision) or _fastest_dtype(chosen))

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.is_gpu else "CPU"
        return f"{name} in {next(key for key in PRECISIONS if PRECISIONS[key] == self.dtype)}"

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def batch_size(self, per_gpu: int, per_core: int) -> int:
        """`per_gpu` suits 30 GB of memory or more. Smaller GPUs get down to an eighth of it."""
        if not self.is_gpu:
            return per_core * torch.get_num_threads()
        gigabytes = torch.cuda.get_device_properties(self.device).total_memory / 1e9
        return per_gpu >> sum(gigabytes < step for step in (30, 14, 7))

    @contextmanager
    def memory_guard(self, remedy: str = "use smaller models") -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            _raise_unless_out_of_memory(error)
            raise MintoodError(
                f"{self} is out of memory. Free it, choose another with --device, or {remedy}."
            ) from error

    def move(self, network: torch.nn.Module, dtype: torch.dtype | None = None) -> None:
        with self.memory_guard():
            network.to(self.device, dtype)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


def to_device(array: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device without waiting for the work queued on it."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def empty_on_host(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """An empty tensor on the host to gather a batch in: pinned, if it is bound for a GPU."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def to_host_async(tensor: torch.Tensor) -> Callable[[], np.ndarray]:
    """Start copying from a device, and return a function that waits for the copy."""
    if not tensor.is_cuda:
        return tensor.numpy
    host, copied = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    copied.record(torch.cuda.current_stream(tensor.device))

    def wait() -> np.ndarray:
        copied.synchronize()
        return host.numpy().copy()  # gives the pinned block back

    return wait


class skip_init(TorchFunctionMode):
    """Skips random initialisation, for networks whose every weight will be loaded."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_", "erfinv_"):
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **kwargs or {})


class BatchLimit:
    """Runs batches through a network, and halves `size` whenever the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(
        self, network: Callable[[Sequence[Item]], Result], items: Sequence[Item]
    ) -> list[Result]:
        """One result for each batch that `items` had to be cut into."""
        results: list[Result] = []
        while len(items):
            batch = items[: self.size]
            try:
                results.append(network(batch))
            except RuntimeError as error:
                _raise_unless_out_of_memory(error)
                if len(batch) == 1:
                    raise MintoodError(
                        "The device is out of memory even for a batch of one. Free it, choose "
                        "another with --device, or use smaller models."
                    ) from error
                self.size = len(batch) // 2
                log.warning("The device is out of memory: going on in batches of %d.", self.size)
            else:
                items = items[len(batch) :]
        return results


def _raise_unless_out_of_memory(error: RuntimeError) -> None:
    if is_out_of_memory(error):
        return
    if isinstance(error, torch.AcceleratorError):
        raise MintoodError(
            f"The GPU failed: {first_line(error).rstrip('.')}. Finished work is kept: run the "
            "same command again, on another card if this one keeps failing."
        ) from error
    raise error


def _device(name: str) -> torch.device:
    if name == "auto":
        # With too old a driver, CUDA is "not available" while the cards are still counted.
        name = "cuda" if torch.cuda.device_count() else "cpu"
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UsageError(f"Device {name!r} is none of auto, cpu, cuda and cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise MintoodError(
            f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Give the "
            "job one (docker run --gpus all), or pass --device cpu."
        )
    return torch.device("cuda", int(index or 0))


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Emulated bf16 is slower than fp32, and oneDNN's own check counts emulation as support.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
