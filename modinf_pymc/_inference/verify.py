"""Check draws against a posterior that was computed without PyMC."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._calls import public
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._inference.methods.exact import exact_posterior
from modinf_pymc._results.base import require
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.posterior import Posterior, mcmc_statistic
from modinf_pymc._results.report import Report
from modinf_pymc.errors import FitError, SpecError

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
FALSE_ALARM = 0.001  # the chance that any check fails on correct draws
MIN_ESS = 100  # with fewer effective draws, agreement shows too little
_COLUMNS = ["verdict", "sampled", "reference", "error", "tolerance", "detail"]


def compare_draws(draws: np.ndarray, reference: Any, critical: float) -> dict[str, tuple[Any, ...]]:
    """Compare one parameter's draws, chains by draws, with a distribution. Give a table row for each check.

    Each check is the average of a term whose mean and variance the reference fixes. Its standard error uses that
    term's own effective sample size.
    """
    mean, variance, kurtosis = (float(value) for value in reference.stats(moments="mvk"))
    # A draw stands for all that rounds to it, which is much where a density is infinite at 1.
    levels = (reference.cdf(np.nextafter(draws, -np.inf)) + reference.cdf(np.nextafter(draws, np.inf))) / 2
    scale = ""
    scores = (draws - mean) / np.sqrt(variance)
    if not abs(kurtosis) < 3:
        # Averages of a heavy tail are far from normal, or have no variance, so its draws are made normal first.
        scores, kurtosis, scale = special.ndtri(np.clip(levels, 1e-12, 1 - 1e-12)), 0.0, " of normal scores"
    terms = {
        "mean": (scores, 1.0, draws.mean(), mean, f"in standard deviations{scale}"),
        "sd": (scores**2 - 1, kurtosis + 2, draws.std(), np.sqrt(variance), f"relative variance{scale}"),
    }
    for q in QUANTILES:
        terms[f"{q:.0%}"] = (
            (levels <= q) - q,
            q * (1 - q),
            np.quantile(draws, q),
            float(reference.ppf(q)),
            "in probability",
        )
    sizes = np.minimum(
        mcmc_statistic("ess", np.stack([term[0] for term in terms.values()], axis=-1), "mean"), draws.size
    )
    rows = {}
    for (name, (term, spread, sampled, expected, unit)), size in zip(terms.items(), sizes, strict=True):
        error, tolerance = abs(term.mean()), critical * np.sqrt(spread / size)
        verdict = "pass" if size >= MIN_ESS and error <= tolerance else "undecided"
        if error > tolerance:
            verdict = "fail"
        rows[name] = (verdict, sampled, expected, error, tolerance, unit)
    return rows


def critical_value(n_parameters: int) -> float:
    """Give the standard errors that a check may be off by, allowing for the number of checks."""
    return float(-special.ndtri(FALSE_ALARM / 2 / (max(n_parameters, 1) * (2 + len(QUANTILES)))))


def _references(posterior: Posterior, against: ExactPosterior | None) -> tuple[Mapping[str, Any] | None, str]:
    """Give each parameter's reference and where it comes from, or None and the reason."""
    bound = posterior._bound
    try:
        against = against or exact_posterior(bound)
    except FitError as error:
        return None, str(error)
    if against is not None:
        if not set(bound.names) & set(against._bound.names) and bound.names:
            raise SpecError(f"The draws are of {list(bound.names)}, but `against` is of {list(against._bound.names)}.")
        return {name: against.marginal(name) for name in against._bound.names}, "the closed form"
    found = bound.builder.grid_marginals(posterior._draws)
    return (None, found) if isinstance(found, str) else (found, "quadrature on SciPy's densities")


def _remark(verdict: str, detail: str) -> tuple[Any, ...]:
    return (verdict, np.nan, np.nan, np.nan, np.nan, detail)


def _checks(posterior: Posterior, references: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
    names = posterior._bound.names
    rows: dict[str, tuple[Any, ...]] = {}
    if not names:
        return {"reference": _remark("pass", "nothing is free")}
    for i, name in enumerate(names):
        if name in references:
            checks = compare_draws(posterior._values[..., i], references[name], critical_value(len(names)))
            rows |= {f"{name} {check}": row for check, row in checks.items()}
        elif name not in ("variance", "tau"):
            rows[name] = _remark("undecided", "the closed form has no such parameter")
    return rows


@public
def verify(posterior: Posterior, *, against: ExactPosterior | None = None) -> Report:
    """Check the draws' mean, spread and quantiles against a route that does not use PyMC.

    The reference is the closed form where there is one, and otherwise quadrature for one or two free parameters.
    Without either, the verdict is ``undecided``. Tolerances are Monte Carlo errors that allow for autocorrelation
    and for the number of checks.

    Parameters
    ----------
    posterior : Posterior
        The draws.
    against : ExactPosterior, optional
        A closed form of your choice.

    Returns
    -------
    Report

    Examples
    --------
    >>> posterior = mi.sample(mi.Model("bernoulli", priors={"p": "Beta(2, 3)"}), [1, 1, 0, 1], seed=1)
    >>> mi.verify(posterior).table.loc["p mean", "verdict"]
    'pass'
    """
    require(posterior, Posterior, "verify takes the result of sample")
    require(against, ExactPosterior | None, "verify takes as `against` the result of exact")
    references, source = _references(posterior, against)
    subject = f"Draws for {posterior._subject()}"
    notes: Diagnostics = ()
    if references is None:
        rows, notes = {"reference": _remark("undecided", source)}, (diagnostic("unverified", cause=source),)
    else:
        rows, subject = _checks(posterior, references), f"{subject}, against {source}"
    if posterior.status != "ok":
        rows["sampler"] = _remark("undecided", f"its status is {posterior.status}")
    table = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("check")
    return Report(
        kind="verify",
        seed=posterior.seed,
        _subject=subject,
        _table=table,
        _diagnostics=notes,
        _details=posterior._bound.provenance(),
    )
