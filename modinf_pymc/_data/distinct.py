"""Find the rows of a table that are alike."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def distinct_rows(columns: Iterable[np.ndarray], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the position of the first of each set of equal rows, and for every row its place among those."""
    key = np.zeros(n_rows, np.int64)
    for values in columns:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        key = pd.factorize(key * (codes.max() + 1) + codes)[0]
    return np.unique(key, return_index=True)[1], key
