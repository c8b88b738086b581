"""Families, wrappers, terms, methods and criteria are one file each, and are found by looking in their folders."""

import importlib
import pkgutil
from typing import Any


def file_names(package: str) -> list[str]:
    """List a package's modules in order, but for those with a leading underscore, which hold what the others share."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(item.name for item in found if not item.ispkg and not item.name.startswith("_"))


def collect(package: str, attribute: str) -> list[Any]:
    """Give one attribute of each of those modules."""
    return [getattr(importlib.import_module(f"{package}.{name}"), attribute) for name in file_names(package)]
