"""Jobs: workers, updates, and data larger than memory. The rows are as in cases.py. MODINF_SCALE=0.1 runs a tenth."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import faster, in_process, peak_bytes, timed

import modinf_pymc as mi
from modinf_pymc._batch.running.pools import _THREAD_LIMITS

SCALE = float(os.environ.get("MODINF_SCALE", 1))
WORKERS = int(os.environ.get("MODINF_WORKERS", 2))
ROWS_A_GROUP, ROWS_A_FILE = 500, 500_000
POISSON = {"m": {"family": "poisson", "formula": "units", "priors": {"mu": "Gamma(2, 0.5)"}}}
REGRESSION = {"m": {"family": "poisson", "formula": "units ~ promotion + weekday(date)"}}
GAMMA = {"m": {"family": "gamma", "formula": "y", "priors": {"alpha": "HalfNormal(5)", "beta": "HalfNormal(5)"}}}
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in _THREAD_LIMITS}


def _command(folder, n_groups, n_workers):
    """Time a whole `modinf run`. One worker is the calling process, so that gets a pool's limit on threads too."""
    folder, rng = Path(tempfile.mkdtemp(dir=folder)), np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.repeat(np.arange(n_groups), 100), "y": rng.gamma(2, 2, 100 * n_groups)})
    rows.to_parquet(folder / "data.parquet")
    job = {"data": "data.parquet", "by": "g", "methods": "sample", "seed": 1, "models": GAMMA}
    (folder / "job.json").write_text(json.dumps(job))
    command = [sys.executable, "-m", "modinf_pymc", "run", "job.json", "--out", "out", "--workers", str(n_workers)]
    env = os.environ | ONE_THREAD
    seconds, _ = timed(lambda: subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True))
    return seconds, pd.read_parquet(folder / "out/estimates.parquet")


def workers():
    """Time two workers before and after one, so that a drift in the machine's speed favours neither side."""
    n_groups = round(1500 * SCALE)
    with tempfile.TemporaryDirectory() as folder:
        _command(folder, 2, 1)  # fills the cache on disk
        (before, _), (one, alone), (after, shared) = (_command(folder, n_groups, n) for n in (2, 1, 2))
    work = f"a job of {n_groups:,} NUTS fits, 2 workers against 1"
    return [faster(work, (before + after) / 2, one, 1.7, alone.equals(shared))]


def _run(folder, data, method, models=POISSON):
    """Run or update a job. Give its time, the largest process, the groups reused, and the mean of the estimates."""
    job = {"data": f"{folder}/{data}", "by": "store", "methods": method, "seed": 1, "models": models}
    seconds, result = timed(lambda: mi.run_job(job, out=f"{folder}/out", update=True, workers=WORKERS, progress=False))
    workers = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, max(peak_bytes(), workers), result.n_kept, result.estimates.estimate.mean()


def _sales(stores, dates, rng):
    sales = pd.MultiIndex.from_product([stores, dates], names=["store", "date"]).to_frame(index=False)
    promotion = rng.binomial(1, 0.2, len(sales))
    return sales.assign(promotion=promotion, units=rng.poisson(4 * 1.5**promotion))


def _update(subject, models, n_days):
    """Add one day to every hundredth store."""
    n_groups, rng = round(2000 * SCALE), np.random.default_rng(0)
    dates, changed = pd.date_range("2025-01-01", periods=n_days + 1), range(0, n_groups, 100)
    with tempfile.TemporaryDirectory() as folder:
        _sales(range(n_groups), dates[:-1], rng).to_parquet(f"{folder}/1.parquet")
        full = in_process(_run, folder, "*.parquet", "sample", models)[0]
        _sales(changed, dates[-1:], rng).to_parquet(f"{folder}/2.parquet")
        update, _, reused, _ = in_process(_run, folder, "*.parquet", "sample", models)
    work = f"an update of 1% of {n_groups:,} NUTS groups, against the full run: {subject}"
    return work, f"{update:.3g} s against {full:.3g} s", update / full, "≤", 0.1, reused == n_groups - len(changed)


def nightly_update():
    return [_update("a regression on a year of days", REGRESSION, 365), _update("one rate from 30 days", POISSON, 30)]


def _shuffled(n_groups):
    rng, n_rows, sums, counts = np.random.default_rng(0), n_groups * ROWS_A_GROUP, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sales").mkdir()
        for i in range(n_rows // ROWS_A_FILE):
            store = rng.integers(n_groups, size=ROWS_A_FILE)
            units = rng.poisson(1 + store % 7)
            pd.DataFrame({"store": store, "units": units}).to_parquet(f"{folder}/sales/{i}.parquet")
            sums, counts = sums + np.bincount(store, units, n_groups), counts + np.bincount(store, None, n_groups)
        seconds, peak, _, mean = in_process(_run, folder, "sales", "ml")
    return seconds, peak, bool(np.isclose(mean, np.mean(sums / counts), rtol=1e-6))


def larger_than_memory():
    n_groups = round(100_000 * SCALE)
    (tenth, _, right), (whole, peak, also_right) = _shuffled(n_groups // 10), _shuffled(n_groups)
    work, agree = f"{n_groups * ROWS_A_GROUP:,} shuffled rows in {n_groups:,} groups by ML", right and also_right
    return [
        (f"{work}, against a tenth", f"{whole:.3g} s against {tenth:.3g} s", whole / tenth, "≤", 12, agree),
        (f"{work}: the largest process, in GB", f"{peak / 1e9:.2f} GB", peak / 1e9, "≤", 1.5, agree),
    ]
