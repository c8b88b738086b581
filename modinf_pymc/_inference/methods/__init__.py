"""The ways to fit a model. Each file here lists its own in `METHODS`, and is found by looking in this folder."""

from functools import cache

from modinf_pymc._folders import collect
from modinf_pymc._inference.methods._method import Method, Sampling

__all__ = ["Method", "Sampling", "all_methods"]


@cache
def all_methods() -> dict[str, Method]:
    """Collect every method by its name."""
    return {own.name: own for listed in collect(__name__, "METHODS") for own in listed}
