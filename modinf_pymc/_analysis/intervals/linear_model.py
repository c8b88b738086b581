"""The exact intervals of a normal linear model: Student's t for its coefficients, and chi-squared for its spread."""

import numpy as np
from scipy import special

from modinf_pymc._analysis.quantities.quantity import Answer, Quantity
from modinf_pymc._results.estimate import Estimate, residual_df
from modinf_pymc._spec.plan import SPREADS


def linear_model_parameters(fit: Estimate, quantity: Quantity, prob: float) -> list[Answer]:
    """Answer for a quantity whose entries are free parameters of a regular fit."""
    layout, df = fit._bound.layout, residual_df(fit)
    estimate, stderr = (own[list(layout.positions(quantity.parameters))] for own in fit._moments())
    in_mean = np.array([name in layout.slots[0]["mu"] for name in quantity.parameters])
    coefficients = Answer.empty(quantity.entries[in_mean], "t", estimate[in_mean])
    coefficients.stderr = stderr[in_mean] * np.sqrt(fit.n_obs / df)
    reach = special.stdtrit(df, (1 + prob) / 2) * coefficients.stderr
    coefficients.lower, coefficients.upper = coefficients.estimate - reach, coefficients.estimate + reach
    coefficients.p_value = 2 * special.stdtr(df, -np.abs(coefficients.estimate / coefficients.stderr))
    # This is the profile's interval, at its exact cut-offs.
    spreads = Answer.empty(quantity.entries[~in_mean], "profile", estimate[~in_mean])
    powers = np.array([1 / SPREADS.get(quantity.parameters[i], 1.0) for i in spreads.entries])
    ratios = np.sqrt(fit.n_obs / special.chdtri(df, np.array([[1 - prob], [1 + prob]]) / 2))
    spreads.stderr, (spreads.lower, spreads.upper) = (
        stderr[~in_mean],
        np.sort(spreads.estimate * ratios**powers, axis=0),
    )
    coefficients.df[:] = spreads.df[:] = df
    return [coefficients, spreads]
