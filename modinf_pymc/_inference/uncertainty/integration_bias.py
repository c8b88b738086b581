"""How far the error of an approximate integral over group effects has moved an estimate.

If the exact log-likelihood is the approximate one plus ε, its maximum lies about cov ∇ε away: one Newton step.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from modinf_pymc._backend.latent.modes import NoModeError
from modinf_pymc._backend.mixed.designs import has_processes
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.uncertainty.approximation import approximation
from modinf_pymc._numerics.differences import CentralDifference
from modinf_pymc._results.estimate import Estimate

TOLERATED = 0.5  # standard errors
WORTH_MENDING = 0.25  # the same; the estimate of the bias is itself a rough one
DIFFERENCE = CentralDifference(0.05)  # in standard errors
MAX_WORK = 1e8  # rows times parameters cubed, for partial quadrature, whose derivatives are differences


def integration_bias(fit: Estimate) -> pd.Series:
    """Give each parameter's distance from the exact estimate, in its standard errors. It is 0 where it has none."""
    near, bias = approximation(fit, far_boundaries=False), fit.stderr * 0.0
    if not near.factor.size:
        return bias.fillna(0.0)
    try:
        errors = near.problem.integral.error(DIFFERENCE.stencil(near.u, near.factor.T))
    except NoModeError:
        return bias.fillna(0.0)
    shift = near.problem.jacobian(near.u) @ near.factor @ DIFFERENCE.slopes(errors)
    return (np.abs(shift) / fit.stderr).fillna(0.0)


def wants_partial_quadrature(fit: Estimate, bias: pd.Series) -> bool:
    """Tell whether quadrature over the largest factor is called for: to mend a bias, or as no other factor varies."""
    if fit.integration != "laplace" or not fit._bound.layout.effects or has_processes(fit._bound.plan):
        return False
    pattern, layout = approximation(fit, far_boundaries=False).problem.integral.pattern, fit._bound.layout
    if pattern.width > 1 or pattern.index.shape[1] * fit.n_params**3 > MAX_WORK:
        return False
    pairs = zip(layout.effects, pattern.places, strict=True)
    others = [name for group, places in pairs if places[0, 0] >= pattern.n_blocked for name in group.sds]
    return bool(bias.max() > WORTH_MENDING or not layout.getter(fit.params.to_numpy())(others).any())


def with_integration_bias(fit: Estimate, bias: pd.Series, *, was_asked_for: bool) -> Estimate:
    """Withdraw the standard errors of a fit with a bias past the limit, unless the user asked for this integral."""
    if not bias.max() > TOLERATED:
        return fit
    values = {"parameters": [bias.idxmax()], "bias": bias.max()}
    if was_asked_for:
        return replace(fit, _diagnostics=(*fit._diagnostics, diagnostic("laplace_bias", **values)))
    without_errors = np.full((len(bias), len(bias)), np.nan)
    return replace(fit, _cov=without_errors, _diagnostics=(*fit._diagnostics, diagnostic("rough_integral", **values)))
