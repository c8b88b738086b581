"""`read_data`, against `pandas.read_csv`. The rows are as in cases.py."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import timed

import modinf_pymc as mi


def _read(n_rows, n_columns):
    """Time both readers on a file of measurements, counts, labels and prices, and compare their frames."""
    rng = np.random.default_rng(0)
    kinds = [
        lambda: rng.normal(size=n_rows),
        lambda: rng.poisson(40, n_rows),
        lambda: rng.choice(["north", "south", "east", "west"], n_rows),
        lambda: rng.gamma(9, 9, n_rows).round(2),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        pd.DataFrame({f"x{j}": kinds[j % len(kinds)]() for j in range(n_columns)}).to_csv(path, index=False)
        ours, frame = timed(lambda: mi.read_data(path), repeats=5)
        peer, expected = timed(lambda: pd.read_csv(path, float_precision="round_trip"), repeats=5)
    return ours, peer, frame.equals(expected) and not frame.attrs["notes"]


def reading():
    ours, peer, agree = _read(300_000, 4)
    work = "`read_data` on 300,000 rows by 4 columns, against `pandas.read_csv` with round-trip floats"
    rows = (work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", 1, agree)
    (narrow, _, right), (wide, _, also_right) = _read(300, 400), _read(300, 4000)
    work = "`read_data` on 4,000 columns of 300 rows, against 400 columns"
    return [rows, (work, f"{wide:.3g} s against {narrow:.3g} s", wide / narrow, "≤", 12, right and also_right)]
