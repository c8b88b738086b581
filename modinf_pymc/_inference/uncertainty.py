"""An estimate's predictions with its parameters' uncertainty, and what is lost by leaving that out."""

import numpy as np

from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table, show
from modinf_pymc._inference.approximation import classical, parameter_draws
from modinf_pymc._results.base import bound_of, distribution_of, listed
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc.errors import FitError, SpecError

DRAWS, FEW_DRAWS = 4096, 128
TOO_NARROW = 0.93  # the coverage of a 95% interval
FEW_ROWS = 10  # beyond the number of parameters
SPACED_ROWS = 24
MAX_MEASURED_PARAMETERS = 200
MANY_PARAMETERS = 0.05  # for each row; from here on, a normal's plug-in interval covers under 94%


def uncertain_distribution(fit: Estimate, table: Table | None, seed: int, size: int = DRAWS) -> ResponseDistribution:
    """Give the distribution of new rows: Student's t for a normal linear model, and else an average over draws."""
    bound = bound_of(fit)
    if fit.penalty:
        raise SpecError(
            "A penalised estimate has no normal approximation. Write the penalty as a prior, and use sample."
        )
    if fit.status in ("unbounded", "not_converged"):
        raise FitError(f"An estimate whose status is {fit.status} has no measure of its uncertainty.")
    if bound.design is not None and (solution := classical(fit)):
        return solution.distribution(bound.design.encoded(table, response=False))
    return bound.builder.uncertain(parameter_draws(fit, size, seed), table, seed)


def uncertainty_notes(fit: Estimate) -> tuple[str, ...]:
    """Say what the uncertainty leaves out."""
    loose = list(fit.stderr.index[fit.stderr.isna()])
    if not loose and fit.n_obs < FEW_ROWS + fit.n_params and not bound_of(fit).discrete and not classical(fit):
        return ("With so few rows, the normal approximation gives intervals that are too narrow. Use sample.",)
    if not loose:
        return ()
    return (f"The uncertainty of {listed(loose)} is left out, for lack of a standard error. Use sample with a prior.",)


def _telling_rows(fit: Estimate, table: Table) -> np.ndarray:
    """Choose the rows whose predictors are most extreme, and a few others."""
    numeric = [
        table.numbers(name)
        for name in bound_of(fit).predictor_columns
        if name in table.columns and table.is_numeric(name)
    ]
    extremes = [pick(np.nan_to_num(x)) for x in numeric[:SPACED_ROWS] for pick in (np.argmin, np.argmax)]
    return np.unique([*np.linspace(0, len(table) - 1, SPACED_ROWS).astype(int), *extremes])


def _coverage(fit: Estimate, table: Table | None) -> np.ndarray:
    """Give the share of new values that each row's plug-in 95% interval holds, once the uncertainty is allowed for."""
    plug_in = WeightedDistributions(((1.0, distribution_of(fit, table, response=False)),))
    wider = WeightedDistributions(((1.0, uncertain_distribution(fit, table, 0, FEW_DRAWS)),))
    pairs = [(plug_in.margin(i), wider.margin(i)) for i in range(len(plug_in.columns))] or [(plug_in, wider)]
    return np.min([_covered(*pair) for pair in pairs], axis=0)


def _covered(plug_in: WeightedDistributions, wider: WeightedDistributions) -> np.ndarray:
    low, high, rows = plug_in.quantile(0.025), plug_in.quantile(0.975), np.arange(plug_in.n_rows)
    has_mass = plug_in.discrete | (plug_in.has_atom & (low == 0))
    return wider.cdf(high, rows) - wider.cdf(low - has_mass, rows)


def plug_in_notes(fit: Estimate, table: Table | None) -> tuple[str, ...]:
    """Say if the plug-in interval of some row is materially too narrow."""
    bound, advice = bound_of(fit), "Pass uncertainty=True, or predict from a posterior."
    if fit.status != "ok" or fit.penalty or not fit.n_params or bound.labels is not None or bound.joint:
        return ()
    if fit.n_params > MAX_MEASURED_PARAMETERS or fit.stderr.isna().any() or not bound.builder.can_draw:
        note = f"Plug-in intervals leave out the parameters' uncertainty, which matters with so few rows. {advice}"
        return (note,) if fit.n_params > MANY_PARAMETERS * fit.n_obs else ()
    # A model written in PyMC is built again for any other table, so it keeps the one that it has.
    rows = table if table is None or bound.design is None else table.take(_telling_rows(fit, table))
    coverage = np.nan_to_num(_coverage(fit, rows), nan=1.0)
    if coverage.min() >= TOO_NARROW:
        return ()
    where = "" if rows is None else f" in row {show(rows.labels[coverage.argmin()])}"
    return (
        f"Plug-in intervals leave out the parameters' uncertainty, and are too narrow: the 95% one{where} covers about "
        f"{coverage.min():.0%} of new values. {advice}",
    )
