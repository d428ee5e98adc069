"""The methods, a file each."""

import importlib
import importlib.util
import sys
from inspect import getmembers, isclass
from pathlib import Path

from mintood.runtime.errors import UsageError
from mintood.train.method import Method

METHODS = {
    "mintood": "mintood.MIntOOD",
    "mintood-t": "mintood.TextOnly",
    "mintood-r": "mintood.RealOutliers",
    "text": "text.Text",
    "mult": "mult.MulT",
    "mag-bert": "mag_bert.MAGBert",
    "mmim": "mmim.MMIM",
    "spectra": "spectra.SpectraStyle",
    "tcl-map": "tcl_map.TCLMAP",
    "sdif": "sdif.SDIF",
    "bilstm": "bilstm.WordLSTM",
}


def find_method(name: str) -> type[Method]:
    """A method by its name, or the one that a Python file defines."""
    if name.endswith(".py"):
        return _from_file(Path(name))
    if name.lower() not in METHODS:
        raise UsageError(f"There is no method {name!r}. Choose {', '.join(METHODS)} or a .py file.")
    module, kind = METHODS[name.lower()].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)


def _from_file(path: Path) -> type[Method]:
    spec = importlib.util.spec_from_file_location(f"mintood_method_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise UsageError(f"There is no file {path}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    own = [kind for _, kind in getmembers(module, isclass) if kind.__module__ == spec.name]
    defined = [kind for kind in own if issubclass(kind, Method)]
    if len(defined) != 1:
        raise UsageError(f"{path} must define one subclass of Method, not {len(defined)}.")
    return defined[0]
