"""Making sure that a GPU works, and that torch uses it as we need."""

import re
import warnings
from pathlib import Path

import torch

from mintood.runtime.errors import MintoodError, first_line

DRIVER_FILE = Path("/proc/driver/nvidia/version")


def start_gpu(device: torch.device) -> None:
    """Select the device and run one kernel on it, or say why it cannot be used."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            if not torch.cuda.is_available():
                raise RuntimeError(caught[0].message if caught else "CUDA does not start")
            torch.cuda.set_device(device)
            # A card that is too old for this build of torch fails only here.
            torch.ones(1, device=device).add(1).item()
        except RuntimeError as error:
            raise _unusable(device, error) from error
    _configure()


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's own allocator raises `OutOfMemoryError`. The driver and cuBLAS have others."""
    signs = "out of memory|_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(signs, str(error)))


def _configure() -> None:
    # cuDNN's attention builds a plan for each new shape, and nearly every batch has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # TF32 keeps 10 bits of an fp32 number's 23.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    # Newer releases of torch send some products to Triton, which needs a C compiler.
    if native := getattr(torch.backends, "python_native", None):
        for name in native.available_dsls:
            getattr(native, name).enabled = False


def _unusable(device: torch.device, error: RuntimeError) -> MintoodError:
    if is_out_of_memory(error):
        return MintoodError(f"{device} is out of memory. Free it, or choose another with --device.")
    text = DRIVER_FILE.read_text() if DRIVER_FILE.exists() else ""
    driver = re.search(r"\d+\.\d+(\.\d+)?", text)
    return MintoodError(
        f"torch sees {device} but cannot use it: {first_line(error).rstrip('.')}. The NVIDIA "
        f"driver is {driver[0] if driver else 'of an unknown version'}, and torch "
        f"{torch.__version__} is built for CUDA {torch.version.cuda}. CUDA 13 needs driver 580 or "
        "later, and a card from Turing on. Update the driver, install torch's cu126 build (for "
        "the image, --build-arg CUDA=cu126), or pass --device cpu."
    )
