"""The ways to fit a model. Each file here lists its own in `METHODS`, and is found by looking in this folder."""

import importlib
import pkgutil
from functools import cache

from modinf_pymc._inference.methods._method import Method, Sampling

__all__ = ["Method", "Sampling", "all_methods"]


@cache
def all_methods() -> dict[str, Method]:
    """Collect every method by its name."""
    names = [item.name for item in pkgutil.iter_modules(__path__) if not item.name.startswith("_")]
    return {own.name: own for name in names for own in importlib.import_module(f"{__name__}.{name}").METHODS}
