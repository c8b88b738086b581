"""The terms that a predictor sums: one file each, found by looking in this folder."""

from functools import cache

from modinf_pymc._folders import collect
from modinf_pymc._terms._base import GaussianPrior, Term, TermParameter

__all__ = ["GaussianPrior", "Term", "TermParameter", "all_terms"]


@cache
def all_terms() -> tuple[type[Term], ...]:
    """List every kind of term. Each module here whose name has no leading underscore has one."""
    return tuple(collect(__name__, "TERM"))
