"""Wrappers, each of which takes a family and is a family: one file each, found by looking in this folder."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from modinf_pymc._families._base import Family
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._folders import collect


@cache
def _wrappers() -> list[type[Wrapper]]:
    return sorted(collect(__name__, "WRAPPER"), key=lambda wrapper: wrapper.layer)


def wrapped(family: Family, options: Mapping[str, Any]) -> Family:
    """Apply, from the inside out, each wrapper that a spec's `options` ask for."""
    for wrapper in _wrappers():
        family = wrapper.around(family, options)
    return family
