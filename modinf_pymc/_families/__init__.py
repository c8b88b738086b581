"""The observation families: one file each, found by looking in this folder."""

import importlib
import pkgutil
from functools import cache

from modinf_pymc._families._base import Distribution, Family, Parameter, Params, Support
from modinf_pymc.errors import SpecError, suggest

__all__ = ["Distribution", "Family", "Parameter", "Params", "Support", "family_names", "get_family"]


@cache
def family_names() -> tuple[str, ...]:
    """List every family. Each module here whose name has no leading underscore is one."""
    modules = [item.name for item in pkgutil.iter_modules(__path__) if not item.ispkg]
    return tuple(sorted(name for name in modules if not name.startswith("_")))


@cache
def get_family(name: str) -> Family:
    """Look a family up by its name."""
    if name not in family_names():
        raise SpecError(f"Unknown family {name!r}. {suggest(name, family_names())}")
    return importlib.import_module(f"{__name__}.{name}").FAMILY
