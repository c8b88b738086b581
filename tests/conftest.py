import json
import os
from pathlib import Path

# Tests run side by side, one a core, so threads of the linear algebra library would only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pandas as pd
import pytest
import threadpoolctl
from costly import KEPT, QUICK

from modinf_pymc._cores import collect_seldom

threadpoolctl.threadpool_limits(1)  # a plugin may have loaded NumPy already
collect_seldom()


@pytest.fixture(scope="session")
def reference():
    """Load a folder of published results: its data, and the numbers recomputed at full precision."""

    def load(name):
        root = os.environ.get("MODINF_REFERENCES")
        if not root:
            pytest.skip("set MODINF_REFERENCES to the folder of reference results")
        folder = Path(root) / name
        data = pd.read_csv(folder / "data.csv")
        return data, json.loads((folder / "expected.json").read_text())["recomputed"]

    return load


def mark_the_rest(items, counts, marker):
    for name, count in counts.items():
        cases = [item for item in items if item.originalname == name and not item.get_closest_marker("slow")]
        kept = {len(cases) * i // count for i in range(count)}
        for i, item in enumerate(cases):
            if i not in kept:
                item.add_marker(marker)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    mark_the_rest(items, KEPT, "slow")
    mark_the_rest(items, QUICK, "extended")
