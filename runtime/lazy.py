"""A package's public names, imported on first use so that `--help` never loads numpy or torch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str, *modules: str) -> Callable[[str], Any]:
    """A `__getattr__` that finds the package's `__all__` in these submodules, lightest first."""

    def find(name: str) -> Any:
        for module in modules if name in import_module(package).__all__ else ():
            if name in (names := vars(import_module(f"{package}.{module}"))):
                return names[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
