"""Test a response of labels for separation: a direction that narrows no row's margin, and widens some.

A row has a margin over each other label, or between ordered labels one on each side. Each is linear in the
coefficients and the cuts, so the test is a linear programme (Konis, 2007), whose answer is checked in floating point.
"""

from typing import Any

import numpy as np
from scipy import optimize, sparse

from modinf_pymc._backend.spec.problem import SpecProblem
from modinf_pymc._inference.optimise.separation import MAX_SECONDS, ROUNDING

CLEAR = 1e-6  # the share of its terms' size by which some margin must widen


def _free_columns(problem: SpecProblem, parameter: str) -> np.ndarray:
    """Give the columns whose coefficients no prior or penalty holds, each scaled by its median size."""
    unheld = [problem.is_unheld(name) for name in problem.design.layout.slots[0][parameter]]
    x = problem.design.rows.get("matrix", parameter)[:, np.array(unheld, bool)]
    return x / [np.median(np.abs(column[column != 0])) if column.any() else 1.0 for column in x.T]


def _between_cuts(problem: SpecProblem, codes: np.ndarray, n_labels: int) -> Any:
    design = problem.design
    x, cuts = (
        sparse.csr_array(_free_columns(problem, str(design.plan.family.predicted))),
        sparse.eye_array(n_labels - 1, format="csr"),
    )
    if "cut" not in design.layout.free or (problem.target.kind != "ml" and design.priors["cut"].proper):
        cuts = 0 * cuts
    below, above = np.flatnonzero(codes < n_labels - 1), np.flatnonzero(codes > 0)
    return sparse.block_array(
        [[-x[below], cuts[codes[below]]], [x[above], -cuts[codes[above] - 1]], [None, cuts[1:] - cuts[:-1]]]
    )


def _over_other_labels(problem: SpecProblem, codes: np.ndarray, n_labels: int) -> Any:
    rows, others = np.nonzero(codes[:, None] != np.arange(n_labels))
    blocks = []
    for code, parameter in enumerate(problem.design.plan.predictors, start=1):
        signs = (codes[rows] == code).astype(float) - (others == code)
        picks = sparse.csr_array((signs, (np.arange(len(rows)), rows)), shape=(len(rows), len(codes)))
        blocks.append(picks @ sparse.csr_array(_free_columns(problem, parameter)))
    return sparse.hstack(blocks)


def labels_are_separated(problem: SpecProblem) -> bool:
    """Tell whether separation is proven."""
    design = problem.design
    if design.encoder.labels is None:
        return False
    find = _between_cuts if design.plan.family.ordered else _over_other_labels
    margins = sparse.csr_array(find(problem, design.rows.response["y"].astype(int), len(design.encoder.labels)))
    if not margins.count_nonzero():
        return False
    margins = sparse.diags_array(1 / np.maximum(abs(margins).sum(axis=1), 1e-300)) @ margins
    found = optimize.linprog(
        -margins.sum(axis=0), -margins, np.zeros(margins.shape[0]), bounds=(-1, 1), options={"time_limit": MAX_SECONDS}
    )
    if not found.success:
        return False
    change, size = margins @ found.x, abs(margins) @ np.abs(found.x)
    return bool(
        (change >= -ROUNDING * np.maximum(size, CLEAR)).all() and (change > CLEAR * np.maximum(size, CLEAR)).any()
    )
