"""Find a model's closed-form posterior."""

import functools

import numpy as np

from modinf_pymc._data.design import Design
from modinf_pymc._reference import conjugate, linear
from modinf_pymc._reference.likelihood import scipy_distribution
from modinf_pymc._reference.solution import Solution, with_joint_draws


def _nothing_free(design: Design) -> Solution:
    distribution, rows = functools.partial(scipy_distribution, design, np.empty((1, 0))), design.rows
    log_evidence = 0.0 if rows.y is None else float(rows.counts @ distribution(rows).observed(np.arange(rows.n))[0])
    return Solution("no free parameter", lambda name: None, {}, log_evidence, distribution)


def solve(design: Design, *, prior: bool = False) -> Solution | None:
    """Give the posterior, or with `prior` the same for no rows at all. Give None where there is no closed form."""
    if not design.names:
        return _nothing_free(design)
    if design.plan.components > 1 or not design.plan.is_fixed_effects or design.plan.family.reshaped:
        return None
    response = design.encoder.response
    is_survival = response.kind == "censored" and design.plan.family.name == "exponential" and not response.transform
    if response.kind != "plain" and not is_survival:
        return None
    rows = design.rows.take(np.arange(0)) if prior else design.rows
    y = np.empty(0) if rows.y is None else rows.y
    found = (linear.solve if design.plan.family.gaussian else conjugate.solve)(design, rows, y, rows.counts)
    return found and with_joint_draws(found, design)
