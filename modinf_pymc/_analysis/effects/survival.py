"""Survival curves with intervals, averaged over the rows in each level of a column."""

from functools import partial

import numpy as np
import pandas as pd

from modinf_pymc._analysis.intervals.of_estimate import Options
from modinf_pymc._analysis.intervals.tables import ask
from modinf_pymc._analysis.quantities.quantity import Quantity, RowsAt, require_formula
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._numerics.scale import Scale
from modinf_pymc._results.fit import Fit

MAX_ROWS = 300  # of a level; more are sampled, which moves a curve by about the width of its line


def _averaged(
    rows: RowsAt, members: list[np.ndarray], times: np.ndarray, values: np.ndarray, entries: np.ndarray
) -> np.ndarray:
    distribution, columns = rows(values), []
    require_formula(distribution, "sf", "a survival curve")
    for level, step in zip(*np.divmod(entries, len(times)), strict=True):
        index, counts = np.unique(members[level], return_counts=True)
        columns.append(distribution.sf(np.full(len(index), times[step]), index) @ counts / counts.sum())
    return np.column_stack(columns)


def _members(bound: BoundModel, marked: np.ndarray) -> np.ndarray:
    """Give the positions of some rows, each as often as it counts, or an even sample of those."""
    index = np.flatnonzero(marked)
    reached = bound.counts[index].cumsum()
    size = int(min(reached[-1], MAX_ROWS))
    return index[np.searchsorted(reached, (np.arange(size) + 0.5) * reached[-1] / size)]


def survival_table(result: Fit, codes: np.ndarray, times: np.ndarray, options: Options) -> pd.DataFrame:
    """Give intervals for the share of each level that outlasts each time. `codes` number the training rows' levels."""
    labels = [("survival", level, time) for level in range(codes.max() + 1) for time in times]
    probabilities = Scale(np.zeros(len(labels)), np.ones(len(labels)))

    def question(bound: BoundModel) -> list[Quantity]:
        members = [_members(bound, codes == level) for level in range(codes.max() + 1)]
        evaluate = partial(_averaged, RowsAt(bound, bound.table, options.seed), members, times)
        return [Quantity(labels=labels, evaluate=evaluate, scale=lambda *_: probabilities, reads_response=True)]

    return ask(result, question, options, ["name", "level", "time"]).loc["survival"]
