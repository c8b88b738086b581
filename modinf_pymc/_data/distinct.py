"""Find the rows of a table that are alike."""

import numpy as np
import pandas as pd

from modinf_pymc._data.table import Table


def distinct_rows(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Give the position of the first of each set of equal rows, and for every row its place among those."""
    key = np.zeros(len(table), np.int64)
    for values in table.columns.values():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        key = pd.factorize(key * (codes.max() + 1) + codes)[0]
    return np.unique(key, return_index=True)[1], key
