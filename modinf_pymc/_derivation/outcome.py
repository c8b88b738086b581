"""What one claim came to on one input, and the ways in which a trial can end without a comparison."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modinf_pymc.errors import SpecError

TOLERANCE = 1e-6  # relative
DENSITY = "compiled density"  # the method of a true value that needs no search and no integral


class ClaimError(Exception):
    """The claim raised, or gave something that cannot be compared. `at` is as in `Outcome`."""

    def __init__(self, why: str, at: Mapping[str, Any] | None = None) -> None:
        super().__init__(why)
        self.at = at or {}


class ShapeError(ClaimError):
    """The claim gave too many numbers or too few, or gave them under a name that the model lacks."""


class FormError(SpecError):
    """The claim is in a form that cannot be read. It may well be right, so this is an error and no verdict."""


class UndefinedError(Exception):
    """What is claimed does not exist on this input."""


class ImpreciseError(Exception):
    """What is claimed cannot be computed well enough on this input."""


@dataclass(frozen=True)
class Outcome:
    """One trial. `verdict` is ``pass``, ``fail``, ``undecided`` or ``skipped``.

    Failures with the same `reason` are of one kind. `pairs` holds claimed and true numbers, one pair a row, with
    the worst first. `at` holds the parameter values or the new point that it was tried at.
    """

    verdict: str
    reason: str = ""
    why: str = ""
    method: str = ""
    error: float = math.nan
    tolerance: float = math.nan
    claimed: Any = math.nan
    true: Any = math.nan
    name: str = ""
    pairs: np.ndarray = field(default_factory=lambda: np.full((1, 2), np.nan))
    at: Mapping[str, Any] = field(default_factory=dict)
    unchecked: tuple[str, ...] = ()  # the parameters that the claim says nothing about
    # For a kernel, a row for each point: the claimed less the true log density, and then the parameters.
    excess: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))


def by_name(names: Sequence[str], values: np.ndarray) -> Any:
    """Give one number as it is, and several as a dict."""
    return float(values[0]) if len(names) == 1 else dict(zip(names, map(float, values), strict=True))


def size_of(true: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Give what an error in a parameter is relative to: its value, kept between 1 and 1000 times its spread.

    So a true value of 0 is not held to endless digits, and a large offset in the data hides no mistake.
    """
    return np.clip(np.abs(true), spread, 1000 * spread) + 1e-8 * np.abs(true)


def log_size(true: np.ndarray) -> np.ndarray:
    """Give what an error in a log density is relative to."""
    return np.clip(np.abs(true), 1, 100) + 1e-6 * np.abs(true)


def compare(
    claimed: np.ndarray,
    true: np.ndarray,
    size: np.ndarray,
    slack: np.ndarray | float,
    *,
    method: str,
    precise: bool = True,
    names: Sequence[str] = (),
) -> tuple[Outcome, int]:
    """Compare numbers, allowing `slack` for the truth's own error. Also give the position of the worst.

    With `names` the numbers are the parts of one answer; without, each is an answer.
    """
    error = np.where(claimed == true, 0.0, np.abs(claimed - true) / size)
    error = np.where(np.isnan(error), np.inf, error)
    tolerance = TOLERANCE + np.nan_to_num(np.where(slack == 0, 0.0, slack / size), nan=np.inf, posinf=np.inf)
    excess = np.where(np.isfinite(claimed), np.nan_to_num(error / tolerance), np.where(error == 0, 0.0, np.inf))
    order = np.argsort(-excess, kind="stable")
    i = int(order[0])
    verdict, reason, why = "pass", "", ""
    if np.isnan(claimed[i]):
        verdict, reason, why = "fail", "nan", "the claim gives NaN"
    elif excess[i] > 1:
        verdict, reason = "fail", "value"
    elif not precise:
        verdict, why = "undecided", f"the true value cannot be computed precisely enough by {method}"
    true = np.where(np.abs(true) < 1e-12 * size, 0.0, true)
    outcome = Outcome(
        verdict,
        reason,
        why,
        method,
        float(error[i]),
        float(tolerance[i]),
        by_name(names, claimed) if names else float(claimed[i]),
        by_name(names, true) if names else float(true[i]),
        names[i] if names else "",
        np.column_stack([claimed, true])[order[:1] if names else order],
    )
    return outcome, i


def worst(outcomes: list[Outcome]) -> Outcome:
    """Give the first failure, or else the outcome that came nearest to one."""
    rank = {"fail": 2, "undecided": 1, "pass": 0}
    return max(outcomes, key=lambda o: (rank[o.verdict], 0 if o.verdict == "fail" else o.error / o.tolerance))
