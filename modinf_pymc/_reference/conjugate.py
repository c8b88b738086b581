"""The conjugate pairs with one parameter: Beta, Dirichlet, Gamma and Pareto priors."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import get_family
from modinf_pymc._families.wrappers.censored import Censored
from modinf_pymc._reference.kernels import beta_kernel, gamma_kernel, log_gamma_kernel
from modinf_pymc._reference.predictives import BetaBinomial, BetaGeometric, BetaPrime, Lomax, UniformPareto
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


def as_beta(prior: Prior) -> tuple[float, float] | None:
    """Give the two shapes where the prior is a beta distribution."""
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


def outcomes(design: Design, rows: Rows, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's successes and failures."""
    if design.plan.family.name == "geometric":
        return np.ones(len(y)), y - 1
    return y, design.encoder.known(rows).get("n", 1) - y


def times_at_risk(design: Design, rows: Rows, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's events and time, under the exponential. A row that is censored at 0 is open at both ends."""
    if design.encoder.response.kind != "censored" or not len(y):
        return np.ones(len(y), bool), y
    return rows.response["above"] == rows.response["at_most"], np.maximum(rows.response["above"], 0)


def _beta(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    if (prior := as_beta(design.priors["p"])) is None:
        return None

    def trials(of: Rows) -> np.ndarray:
        return np.broadcast_to(design.encoder.known(of).get("n", 1), of.n)

    n, geometric = trials(rows), design.plan.family.name == "geometric"
    successes, failures = (w @ own for own in outcomes(design, rows, y))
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


def _updated(name: str, prior: tuple[float, float], events: float, exposure: float) -> tuple[float, float, float]:
    """Give a rate's shape and rate after a likelihood rate^events exp(-rate exposure), and the log of its mean."""
    a, b = prior[0] + events, prior[1] + exposure
    if b == 0:
        raise FitError(f"The posterior of {name!r} is improper: the data is all zeros, and its prior is flat.")
    if a <= 0:
        raise FitError(f"The posterior of {name!r} is improper: these rows cannot make up for its prior near 0.")
    scale = special.xlogy(prior[0], prior[1]) - special.gammaln(prior[0])
    return a, b, float(scale + math.lgamma(a) - a * math.log(b))


def _gamma_solution(name: str, a: float, b: float, log_evidence: float, distribution: Any) -> Solution:
    mode = {name: max(a - 1, 0) / b}
    return Solution(f"Gamma({a:g}, {b:g})", lambda _: stats.gamma(a, scale=1 / b), mode, log_evidence, distribution)


def exposures_of(design: Design, rows: Rows) -> np.ndarray | None:
    """Give what multiplies the one rate in each row's mean, if the model has that form."""
    if not design.plan.predictors:
        return np.ones(rows.n)
    matrix, offset, link = rows.get("matrix", "mu"), rows.get("offset", "mu"), design.plan.predictors["mu"].link
    if matrix.shape[1] == 1 and link == "log" and design.names == ("Intercept",):
        return np.ones(rows.n) if offset is None else np.exp(offset)
    if matrix.shape[1] == 1 and link == "identity" and offset is None:
        return np.where(matrix[:, 0] < 0, np.nan, matrix[:, 0])
    return None


def _poisson(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    name, exposures = design.names[0], exposures_of(design, rows)
    on_logs = any(item.link == "log" for item in design.plan.predictors.values())
    prior = (log_gamma_kernel if on_logs else as_gamma)(design.priors[name], name)
    if prior is None or exposures is None or not (exposures > 0).all():
        return None
    a, b, log_mean = _updated(name, prior, w @ y, w @ exposures)
    log_evidence = log_mean + float(w @ (special.xlogy(y, exposures) - special.gammaln(y + 1)))

    def parameters(of: Rows) -> dict[str, Any]:
        return {"mu": a / b * (np.asarray(exposures_of(design, of)) if design.plan.predictors else 1.0), "alpha": a}

    distribution = predictive(design, get_family("negative_binomial"), parameters)
    if not on_logs:
        return _gamma_solution(name, a, b, log_evidence, distribution)
    marginal, description = stats.loggamma(a, loc=-math.log(b)), f"exp({name}) is Gamma({a:g}, {b:g})"
    return Solution(description, lambda _: marginal, {name: math.log(a / b)}, log_evidence, distribution)


def _exponential(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    if (prior := as_gamma(design.priors["lam"], "lam")) is None:
        return None
    family: Any = Lomax()
    if design.encoder.response.kind == "censored":
        family = Censored(family, right_only=True)
    seen, y = times_at_risk(design, rows, y)
    a, b, log_mean = _updated("lam", prior, w @ seen, w @ y)
    log_evidence = log_mean + float(np.sum(w * rows.response.get("log_jacobian", 0.0)))
    return _gamma_solution("lam", a, b, log_evidence, predictive(design, family, lambda of: {"a": a, "b": b}))


def _gamma_rate(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    if design.names != ("beta",) or (prior := as_gamma(design.priors["beta"], "beta")) is None:
        return None
    shapes = np.broadcast_to(design.encoder.known(rows)["alpha"], rows.n)
    a, b, log_mean = _updated("beta", prior, w @ shapes, w @ y)
    constants = (shapes - 1) * np.log(y) - special.gammaln(shapes) + rows.response.get("log_jacobian", 0.0)
    distribution = predictive(design, BetaPrime(), lambda of: {"a": a, "b": b, **design.encoder.known(of)})
    return _gamma_solution("beta", a, b, log_mean + float(w @ constants), distribution)


def _as_pareto(prior: Prior) -> tuple[float, float] | None:
    """Give the index and the lower end. A power of the parameter is the limit of a lower end of 0."""
    if prior.distribution == "Pareto" and not prior.names:
        return prior.values()["alpha"], prior.values()["m"]
    found = (1.0, 0.0) if prior.is_flat else as_gamma(prior, "upper")
    return (-found[0], 0.0) if found and not found[1] else None


def _uniform_end(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    if design.plan.fixed.get("lower") != 0 or (prior := _as_pareto(design.priors["upper"])) is None:
        return None
    a, m = prior[0] + w.sum(), max(prior[1], y.max(initial=0.0))
    if a <= 0 or m == 0:
        raise FitError("The posterior of 'upper' is improper: these rows cannot make up for its improper prior.")
    log_evidence = np.log(prior[0] / a) + special.xlogy(*prior) - a * math.log(m)
    return Solution(
        f"Pareto({a:g}, {m:g})",
        lambda _: stats.pareto(a, scale=m),
        {"upper": m},
        float(log_evidence + np.sum(w * rows.response.get("log_jacobian", 0.0))),
        predictive(design, UniformPareto(), lambda of: {"a": a, "m": m}),
    )


_PAIRS = {
    "bernoulli": _beta,
    "binomial": _beta,
    "geometric": _beta,
    "categorical": _dirichlet,
    "poisson": _poisson,
    "exponential": _exponential,
    "gamma": _gamma_rate,
    "uniform": _uniform_end,
}


def solve(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    """Update the prior with rows whose responses are `y` and weights `w`."""
    pair = _PAIRS.get(design.plan.family.name)
    if pair is None or (design.plan.predictors and pair is not _poisson):
        return None
    return pair(design, rows, y, w)
