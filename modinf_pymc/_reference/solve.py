"""Find a model's closed-form posterior."""

from typing import Any

import numpy as np

from modinf_pymc._calls import public
from modinf_pymc._data.base import BoundModel
from modinf_pymc._data.design import Design, make_design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._reference import conjugate, linear
from modinf_pymc._results.exact import ExactPosterior, Solution
from modinf_pymc._spec.model import Model
from modinf_pymc.errors import NotConjugateError

_KNOWN = (
    "Closed forms are known for: Beta with bernoulli, binomial and geometric; Dirichlet with categorical; Gamma with "
    "poisson and exponential; and the normal or a linear regression, with Normal priors and a fixed sigma, or with "
    "InverseGamma on 'variance' (or Gamma on 'tau') and prior spreads that are multiples of sigma. "
    "Use sample for the rest."
)


def _nothing_free(design: Design) -> Solution:
    def distribution(rows: Rows) -> FamilyDistribution:
        return design.distribution_of(np.empty((1, 0)), rows)

    seen = (
        0.0
        if design.rows.y is None
        else float(design.counts @ distribution(design.rows).observed(np.arange(design.rows.n))[0])
    )
    return Solution("no free parameter", lambda name: None, {}, seen, distribution)


def solve(bound: BoundModel, *, prior: bool = False) -> Solution | None:
    """Give the posterior, or with `prior` the same for no rows at all. Give None where there is no closed form."""
    if not isinstance(bound, Design):
        return None
    if not bound.names:
        return _nothing_free(bound)
    if bound.plan.components > 1 or bound.plan.has_groups or bound.encoder.response.kind != "plain":
        return None
    rows = bound.rows.take(slice(0)) if prior else bound.rows
    y = np.empty(0) if rows.y is None else rows.y
    weights = np.ones(rows.n) if rows.weights is None else rows.weights
    return (linear.solve if bound.plan.family.gaussian else conjugate.solve)(bound, rows, y, weights)


def exact_posterior(bound: BoundModel) -> ExactPosterior | None:
    """Give the posterior in closed form, or None where there is none."""
    solution = solve(bound)
    if solution is None or not isinstance(bound, Design):
        return None
    undefined = [name for name, value in solution.mode.items() if np.isnan(value)]
    notes = (f"The posterior has no single mode, so the mode of {', '.join(undefined)} is NaN.",) * bool(undefined)
    return ExactPosterior(_bound=bound, _solution=solution, _notes=bound.notes + notes)


def require_exact(bound: BoundModel) -> ExactPosterior:
    """Give the posterior in closed form, or say why there is none."""
    posterior = exact_posterior(bound)
    if posterior is None:
        priors = dict(list(bound.prior_texts.items())[:6])
        raise NotConjugateError(f"{bound.model!r} has no closed-form posterior with the priors {priors}. {_KNOWN}")
    return posterior


@public
def exact(model: Model, data: Any, *, missing: str = "error") -> ExactPosterior:
    """Compute a conjugate model's posterior in closed form, with SciPy alone.

    Parameters
    ----------
    model : Model
        The spec.
    data : sequence or table
        The observations.
    missing : {"error", "drop"}
        What to do with rows that have missing values.

    Returns
    -------
    ExactPosterior

    Raises
    ------
    NotConjugateError
        If no closed form is known for this family and these priors.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> round(mi.exact(coin, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1]).log_evidence, 6)
    -7.31422
    """
    if not isinstance(model, Model):
        raise NotConjugateError(f"exact needs a Model, not {model!r}. {_KNOWN}")
    return require_exact(make_design(model, data, missing))
