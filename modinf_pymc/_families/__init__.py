"""The observation families: one file each, found by looking in this folder."""

import importlib
from functools import cache

from modinf_pymc._families._base import Distribution, Family, Parameter, Params, Support
from modinf_pymc._folders import file_names
from modinf_pymc.errors import SpecError, suggest

__all__ = ["Distribution", "Family", "Parameter", "Params", "Support", "family_names", "get_family"]


@cache
def family_names() -> tuple[str, ...]:
    """List every family. Each module here whose name has no leading underscore is one."""
    return tuple(file_names(__name__))


@cache
def get_family(name: str) -> Family:
    """Look a family up by its name."""
    if name not in family_names():
        raise SpecError(f"Unknown family {name!r}. {suggest(name, family_names())}")
    return importlib.import_module(f"{__name__}.{name}").FAMILY
