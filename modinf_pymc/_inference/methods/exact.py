"""The posterior in closed form."""

from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import public
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.methods._method import Method
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._spec.model import Model
from modinf_pymc.errors import NotConjugateError

_KNOWN = (
    "Closed forms are known for: Beta with bernoulli, binomial and geometric; Dirichlet with categorical; Gamma with "
    "poisson (also one rate with exposures), exponential (also right-censored) and a gamma's rate; Pareto with a "
    "uniform from 0; and the normal or a linear regression, with Normal priors and a fixed sigma, or with InverseGamma "
    "on 'variance' (or Gamma on 'tau', or LogDensity(-log(sigma))) and prior spreads that are multiples of sigma. "
    "Use sample for the rest."
)


def exact_posterior(bound: BoundModel) -> ExactPosterior | None:
    """Give the posterior in closed form, or None where there is none."""
    solution, notes = bound.builder.closed_form(), bound.notes
    if solution is None:
        return None
    if undefined := [name for name in bound.names if np.isnan(solution.mode[name])]:
        notes += (diagnostic("no_single_mode", parameters=undefined),)
    return ExactPosterior(_bound=bound, _solution=solution, _diagnostics=notes)


def require_exact(bound: BoundModel) -> ExactPosterior:
    """Give the posterior in closed form, or say why there is none."""
    posterior = exact_posterior(bound)
    if posterior is None:
        priors = dict(list(bound.prior_texts.items())[:6])
        raise NotConjugateError(f"{bound.model!r} has no closed-form posterior with the priors {priors}. {_KNOWN}")
    return posterior


METHODS = [Method("exact", lambda bound, options, seed: require_exact(bound))]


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
    return require_exact(bind(model, data, missing))
