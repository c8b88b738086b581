"""The conjugate pairs with one parameter: Beta, Dirichlet and Gamma priors."""

import math

import numpy as np
from scipy import special, stats

from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import get_family
from modinf_pymc._reference.kernels import beta_kernel, gamma_kernel
from modinf_pymc._reference.predictives import BetaBinomial, BetaGeometric, Lomax
from modinf_pymc._reference.solution import Solution, predictive
from modinf_pymc._spec.prior import Prior
from modinf_pymc.errors import FitError


def as_gamma(prior: Prior, name: str) -> tuple[float, float] | None:
    """Give the shape and rate where the prior of `name` is a gamma distribution, however it is written."""
    if prior.is_kernel:
        return gamma_kernel(prior, name)
    if prior.names:
        return None
    values = prior.values()
    match prior.distribution:
        case "Gamma":
            return values["alpha"], values["beta"]
        case "Exponential":
            return 1.0, values["lam"]
        case "ChiSquared":
            return values["nu"] / 2, 0.5
        case "HalfFlat":
            return 1.0, 0.0
    return None


def _as_beta(prior: Prior) -> tuple[float, float] | None:
    if prior.is_kernel:
        return beta_kernel(prior, "p")
    values = prior.values()
    if prior.distribution == "Beta":
        return values["alpha"], values["beta"]
    return (1.0, 1.0) if prior.distribution == "Uniform" and values == {"lower": 0, "upper": 1} else None


def _dirichlet_mode(counts: np.ndarray) -> np.ndarray:
    """Give the mode, or NaN where there is no single one."""
    excess = np.maximum(counts - 1, 0)
    if (counts < 1).any():  # the density is infinite on a whole face, which is one point only for two shares
        return (counts >= 1).astype(float) if len(counts) == 2 and (counts >= 1).any() else counts * np.nan
    return excess / excess.sum() if excess.any() else counts * np.nan


def _beta(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    if (prior := _as_beta(design.priors["p"])) is None:
        return None

    def trials(of: Rows) -> np.ndarray:
        return np.broadcast_to(design.encoder.known(of).get("n", 1), of.n)

    n, geometric = trials(rows), design.plan.family.name == "geometric"
    successes, failures = (w.sum(), w @ (y - 1)) if geometric else (w @ y, w @ (n - y))
    a, b = prior[0] + successes, prior[1] + failures
    if min(a, b) <= 0:
        raise FitError("The posterior of 'p' is improper: under this prior, the data must hold more of each outcome.")
    orders = -w @ (np.log(n + 1) + special.betaln(y + 1, n - y + 1)) if design.plan.family.name == "binomial" else 0.0
    return Solution(
        f"Beta({a:g}, {b:g})",
        lambda name: stats.beta(a, b),
        {"p": _dirichlet_mode(np.array([a, b]))[0]},
        float(orders + special.betaln(a, b) - special.betaln(*prior)),
        predictive(
            design,
            BetaGeometric() if geometric else BetaBinomial(),
            lambda of: {"a": a, "b": b, "n": trials(of)},
        ),
    )


def _dirichlet(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    prior = design.priors["p"].values()["a"]
    counts = prior + np.bincount(y.astype(np.intp), w, len(prior))
    by_name, total = dict(zip(design.names, counts, strict=True)), counts.sum()

    def log_beta(a: np.ndarray) -> float:
        return float(special.gammaln(a).sum() - special.gammaln(a.sum()))

    def joint(uniforms: np.ndarray) -> dict[str, np.ndarray]:
        gammas = stats.gamma.ppf(uniforms, counts)
        return dict(zip(design.names, gammas.T / gammas.sum(axis=1), strict=True))

    shown = [f"{count:g}" for count in counts[:12]]
    if len(counts) > 12:
        shown.append("...")
    return Solution(
        f"Dirichlet([{', '.join(shown)}])",
        lambda name: stats.beta(by_name[name], total - by_name[name]),
        dict(zip(design.names, _dirichlet_mode(counts), strict=True)),
        log_beta(counts) - log_beta(prior),
        predictive(design, design.plan.family, lambda of: {"p": counts / total}),
        joint,
    )


def _gamma(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    (name,) = design.names
    if (prior := as_gamma(design.priors[name], name)) is None:
        return None
    poisson = design.plan.family.discrete
    a, b = (prior[0] + w @ y, prior[1] + w.sum()) if poisson else (prior[0] + w.sum(), prior[1] + w @ y)
    if b == 0:
        raise FitError(f"The posterior of {name!r} is improper: the data is all zeros, and its prior is flat.")
    if a <= 0:
        raise FitError(f"The posterior of {name!r} is improper: these rows cannot make up for its prior near 0.")
    constant = -w @ special.gammaln(y + 1) if poisson else np.sum(w * rows.response.get("log_jacobian", 0.0))
    scale = special.xlogy(prior[0], prior[1]) - special.gammaln(prior[0])
    params = {"mu": a / b, "alpha": a} if poisson else {"a": a, "b": b}
    return Solution(
        f"Gamma({a:g}, {b:g})",
        lambda name: stats.gamma(a, scale=1 / b),
        {name: max(a - 1, 0) / b},
        float(constant + scale + math.lgamma(a) - a * math.log(b)),
        predictive(design, get_family("negative_binomial") if poisson else Lomax(), lambda of: params),
    )


_PAIRS = {
    "bernoulli": _beta,
    "binomial": _beta,
    "geometric": _beta,
    "categorical": _dirichlet,
    "poisson": _gamma,
    "exponential": _gamma,
}


def solve(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    """Update the prior with rows whose responses are `y` and weights `w`."""
    pair = _PAIRS.get(design.plan.family.name)
    return None if pair is None or design.plan.predictors else pair(design, rows, y, w)
