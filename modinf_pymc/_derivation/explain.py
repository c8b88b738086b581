"""Say how a claim is wrong, where its failures follow a pattern."""

from collections.abc import Callable, Sequence

import numpy as np

from modinf_pymc._derivation.inputs.cases import Case
from modinf_pymc._derivation.outcome import Outcome

# Claims that are often mistaken for one another.
CONFUSED = {
    "ml": {"map": "the MAP estimate, and not the ML one", "mean": "the posterior mean, and not the ML estimate"},
    "map": {"mean": "the posterior mean, and not the mode", "ml": "the ML estimate, which leaves out the prior"},
    "mean": {"map": "the posterior mode, and not the mean", "ml": "the ML estimate, which leaves out the prior"},
    "log_kernel": {"loglik_kernel": "the kernel of the likelihood, which leaves out the prior"},
    "loglik_kernel": {"log_kernel": "the kernel of the posterior, which includes the prior"},
    "aic": {"bic": "BIC, and not AIC"},
    "bic": {"aic": "AIC, and not BIC"},
    "prior_predictive": {"predictive": "the posterior predictive, which has seen the data"},
    "posterior": {"prior": "the prior, which leaves out the data"},
}
_LOGS = ("loglik", "log_evidence", "laplace", "elbo")
_SIMPLE_FACTORS = [factor for k in (2, 3, 4, 10, 2 * np.pi) for factor in (k, 1 / k)]

# What the claim would be, from the true value and the number of rows.
_SLIPS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "the sign is wrong": lambda true, n: -true,
    "it is off by a factor of n / (n - 1)": lambda true, n: true * n / (n - 1),
    "it is off by a factor of (n - 1) / n": lambda true, n: true * (n - 1) / n,
    "it is off by a factor of sqrt(n / (n - 1))": lambda true, n: true * np.sqrt(n / (n - 1)),
    "it is n times the true value": lambda true, n: true * n,
    "it is the true value divided by n": lambda true, n: true / n,
    "it is the reciprocal of the true value, as with a rate for a scale": lambda true, n: 1 / true,
    "it is 1 less the true value, as with swapped counts": lambda true, n: 1 - true,
    "it is the square of the true value, as with a variance for a standard deviation": lambda true, n: true**2,
    "it is the square root of the true value, as with a standard deviation for a variance": lambda true, n: true**0.5,
    "it is the log of the true value": lambda true, n: np.log(true),
    "it is the exponential of the true value, where its log is asked for": lambda true, n: np.exp(true),
}


def _same(first: np.ndarray | float, second: np.ndarray | float) -> bool:
    return bool(np.allclose(first, second, rtol=1e-5, atol=0))


def _wrong_values(failures: Sequence[tuple[Case, Outcome]]) -> np.ndarray:
    """Give three rows: the claimed values that are finite and wrong, the true ones, and the sizes of their data."""
    rows = np.array([[*pair, case.bound.n_obs] for case, item in failures for pair in item.pairs]).reshape(-1, 3)
    return rows[np.isfinite(rows).all(axis=1) & (rows[:, 0] != rows[:, 1])].T


def _slip(claimed: np.ndarray, true: np.ndarray, n: np.ndarray) -> str:
    """Find one relation between claimed and true values. Among few distinct values, many would hold by chance."""
    several = len(np.unique(np.round(true / np.abs(true).max(), 6))) > 2
    fits = [text for text, slip in _SLIPS.items() if _same(claimed, slip(true, n))]
    if fits and (several or len(fits) == 1):
        return fits[0]
    ratio, offset = claimed[0] / true[0], claimed[0] - true[0]
    simple = any(_same(ratio, factor) for factor in _SIMPLE_FACTORS)
    if ratio and (several or simple) and _same(claimed / true, ratio):
        return f"it is off by a constant factor of {ratio:.6g}"
    if several and _same(claimed - true, offset):
        return f"it is off by a constant, {offset:+.6g}"
    return ""


def _is_shifted(outcome: Outcome) -> bool:
    """Tell whether a function is off by the same amount at every point that one trial tried."""
    offsets = outcome.pairs[:, 0] - outcome.pairs[:, 1]
    return len(offsets) > 1 and _same(offsets, offsets[0])


def _factor(claimed: np.ndarray, true: np.ndarray) -> str:
    ratio = claimed[0] / true[0]
    if not ratio or not _same(claimed / true, ratio):
        return ""
    return "the sign is wrong" if _same(ratio, -1) else f"it is off by a constant factor of {ratio:.6g}"


def pattern(kind: str, name: str, failures: Sequence[tuple[Case, Outcome]]) -> str:
    """Find one slip that explains all the wrong values of the number `name`."""
    own = [(case, item) for case, item in failures if item.reason in ("value", "outside") and item.name == name]
    claimed, true, n = _wrong_values(own)
    if kind in ("prior", "posterior", "mean_field") or not len(true):
        return ""
    if kind.endswith("kernel"):  # only a factor means anything in the rise of a log density
        return _factor(claimed, true)
    if slip := _slip(claimed, true, n):
        return f"for {name}, {slip}" if isinstance(own[0][1].true, dict) else slip
    per_row = (claimed - true) / n
    if kind in _LOGS and len(np.unique(n)) > 2 and _same(per_row, per_row[0]):
        return f"it is off by a constant, {per_row[0]:+.6g} for each row"
    if kind == "loglik" and all(_is_shifted(item) for _, item in own):
        return "it is off by a constant that does not depend on the parameters: a dropped or extra term in the data"
    return ""
