"""Judge the scores that models are compared by."""

from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.problem import POSTERIOR
from modinf_pymc._derivation.language.forms import evaluate, number
from modinf_pymc._derivation.outcome import ImpreciseError, Outcome, UndefinedError, compare, log_size
from modinf_pymc._derivation.reference.quadrature import Grid
from modinf_pymc._derivation.reference.truth import Truth, log_evidence
from modinf_pymc._inference.methods import Sampling, all_methods
from modinf_pymc._selection.validate import leave_one_out
from modinf_pymc.errors import DataError, FitError, SpecError


def judge_criterion(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare AIC or BIC, which are those of the ML estimate with no penalty."""
    estimate = truth.estimate("unpenalised")
    if estimate.status == "not_converged":
        raise ImpreciseError("the search for the maximum did not converge")
    if estimate.status == "unbounded":
        raise UndefinedError("the likelihood is unbounded")
    claimed, true = np.array([number(evaluate(form, truth.scope))]), np.array([getattr(estimate, kind)])
    if estimate.status != "ok" and np.isnan(claimed[0]):
        raise UndefinedError("the maximum lies on the boundary, and the claim gives NaN, as 0 log 0 does")
    return compare(claimed, true, log_size(true), 0.0, method="Newton")[0]


def _loo_by_quadrature(truth: Truth) -> tuple[float, float]:
    """Give each row's density as a ratio of evidences, with it and without it, under its own fold's priors."""
    bound, total = truth.bound, np.zeros(2)
    first, inverse = bound.distinct_rows()
    for row, count in zip(first, np.bincount(inverse, bound.counts), strict=True):
        fold = bound.training(bound.counts - (np.arange(len(bound.table)) == row))
        try:
            whole = fold.reweighted(bound.counts, bound.table)
        except SpecError as error:
            raise ImpreciseError(str(error).rstrip(".")) from error
        both = [Truth(replace(truth.case, bound=own), truth.effort) for own in (whole, fold)]
        (after, off), (before, more) = (log_evidence(own.problem(POSTERIOR), own.posterior_if_free) for own in both)
        total += count * np.array([after - before, off + more])
    return total[0], total[1]


def judge_loo(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the sum of each row's log posterior predictive density, given all the other rows."""
    bound = truth.bound
    if bound.n_obs < 2:
        raise UndefinedError("there is no row left when one is left out")
    try:
        if bound.builder.closed_form():
            found = leave_one_out(bound, all_methods()["sample"], Sampling(progress=False), 0, truth.case.seed)
            true, slack, method = float(found.values @ found.counts), 0.0, "closed form"
        elif truth.problem(POSTERIOR).dim <= (1 if bound.mixture else 2):
            (true, slack), method = _loo_by_quadrature(truth), Grid.method
        else:
            raise ImpreciseError("leaving each row out needs a closed form, or at most two parameters")
    except (FitError, DataError) as error:
        raise UndefinedError(f"a row cannot be left out: {str(error).rstrip('.')}") from error
    claimed, size = np.array([number(evaluate(form, truth.scope))]), log_size(np.array([true]))
    return compare(claimed, np.array([true]), size, slack, method=method, precise=slack <= Grid.enough * size[0])[0]
