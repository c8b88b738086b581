"""The terms that a predictor sums: one file each, found by looking in this folder."""

import importlib
import pkgutil
from functools import cache

from modinf_pymc._terms._base import GaussianPrior, Term, TermParameter

__all__ = ["GaussianPrior", "Term", "TermParameter", "all_terms"]


@cache
def all_terms() -> tuple[type[Term], ...]:
    """List every kind of term. Each module here whose name has no leading underscore has one."""
    names = [item.name for item in pkgutil.iter_modules(__path__) if not item.name.startswith("_")]
    return tuple(importlib.import_module(f"{__name__}.{name}").TERM for name in names)
