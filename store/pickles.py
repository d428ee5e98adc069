"""Reading pickled arrays without running anything that the pickle names."""

import io
import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from mintood.runtime.errors import MintoodError


def load_arrays(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return {str(name): value for name, value in _Unpickler(file).load().items()}
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MintoodError(
            f"{path} is not a dictionary of plain arrays ({error}), and nothing in it was run."
            " Download it again, or save it as a dictionary from clip id to NumPy array."
        ) from error


class _Unpickler(pickle.Unpickler):
    """Builds arrays from their bytes through stand-ins, calling nothing that a pickle names.

    NumPy's own constructors are not safe to offer: with an object dtype they take bytes for
    pointers.
    """

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _STAND_INS[key]

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]  # The type of a torch storage, whose bytes follow the pickle.


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[fiuU]\d+", code):
            raise pickle.UnpicklingError(f"an array has the type {code}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Pickle makes an array empty, and fills it afterwards."""

    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran, data = state
        self.values = _from_buffer(data, dtype, shape, "F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype)


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


def _torch_storage(saved: bytes) -> np.ndarray:
    """Five pickles, of which the fourth gives the type; then an 8-byte count, and the values."""
    file = io.BytesIO(saved)
    dtype = [_Unpickler(file).load() for _ in range(5)][3]
    return np.frombuffer(saved, dtype, offset=file.tell() + 8)


def _torch_tensor(storage: np.ndarray, offset: int, shape: Any, strides: Any, *_: Any) -> Any:
    values = np.ascontiguousarray(storage, np.float32)
    return np.ndarray(shape, np.float32, values, 4 * offset, [4 * stride for stride in strides])


_STAND_INS: dict[str, Any] = {
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda *_: {},
    "builtins.list": None,
    "builtins.dict": None,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "torch.storage._load_from_bytes": _torch_storage,
    "torch._utils._rebuild_tensor_v2": _torch_tensor,
    "torch.HalfStorage": "<f2",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
}
