"""Wrappers, each of which takes a family and is a family: one file each, found by looking in this folder."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any

from modinf_pymc._families._base import Family
from modinf_pymc._families.wrappers._base import Wrapper


@cache
def _wrappers() -> list[type[Wrapper]]:
    names = [item.name for item in pkgutil.iter_modules(__path__) if not item.name.startswith("_")]
    found = [importlib.import_module(f"{__name__}.{name}").WRAPPER for name in names]
    return sorted(found, key=lambda wrapper: wrapper.layer)


def wrapped(family: Family, options: Mapping[str, Any]) -> Family:
    """Apply, from the inside out, each wrapper that a spec's `options` ask for."""
    for wrapper in _wrappers():
        family = wrapper.around(family, options)
    return family
