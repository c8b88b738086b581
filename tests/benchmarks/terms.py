"""Curves, smooths and autoregressions, against the libraries that are made for each."""

import tracemalloc

import numpy as np
import pandas as pd
from harness import timed
from scipy import optimize, signal

import modinf_pymc as mi


def _with_growth(work, fit, frame, ours, peer, agree):
    """Give the row against the peer, and those of the time and the memory for ten times the rows."""
    small, peaks = frame[: len(frame) // 10], []
    for rows in (small, frame):
        tracemalloc.start()
        fit(rows)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    short, _ = timed(lambda: fit(small))
    growth = f"{ours:.3g} s against {short:.3g} s; {peaks[1]:.0f} MB against {peaks[0]:.0f} MB"
    return [
        (work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", 1, agree),
        ("the same, over a tenth of the rows", growth, max(ours / short, peaks[1] / peaks[0]), "≤", 12, True),
    ]


def autoregression():
    from statsmodels.tsa.arima.model import ARIMA

    rng, n = np.random.default_rng(0), 100_000
    x = rng.normal(size=n)
    frame = pd.DataFrame({"t": np.arange(n), "x": x, "y": x + signal.lfilter([1], [1, -0.5, -0.3], rng.normal(size=n))})
    model = mi.Model("normal", "y ~ x + ar(t, p=2)")
    mi.fit_ml(model, frame[:500])  # it imports PyMC, and builds the graph
    ours, fit = timed(lambda: mi.fit_ml(model, frame))
    peer, other = timed(lambda: ARIMA(frame.y.to_numpy(), x, order=(2, 0, 0)).fit())
    work = "`fit_ml`, an AR(2) regression on 100,000 rows, against statsmodels' `ARIMA`"
    return _with_growth(
        work, lambda rows: mi.fit_ml(model, rows), frame, ours, peer, abs(fit.loglik - other.llf) < 0.01
    )


def smooths():
    from pygam import LinearGAM

    rng = np.random.default_rng(0)
    x = rng.uniform(size=(100_000, 3))
    y = np.sin(6 * x[:, 0]) + np.exp(2 * x[:, 1]) + np.abs(x[:, 2] - 0.5) + rng.normal(size=len(x))
    frame, model = pd.DataFrame(x, columns=list("abc")).assign(y=y), mi.Model("normal", "y ~ s(a) + s(b) + s(c)")
    mi.fit_ml(model, frame[:500])  # it imports PyMC, and builds the graph
    ours, fit = timed(lambda: mi.fit_ml(model, frame))
    peer, other = timed(lambda: LinearGAM().gridsearch(x, y, progress=False))
    agree = np.std(mi.predict(fit, frame[:1000]).mean() - other.predict(x[:1000])) < 0.02
    work = "`fit_ml`, three smooths on 100,000 rows, against pyGAM's grid search"
    return _with_growth(work, lambda rows: mi.fit_ml(model, rows), frame, ours, peer, agree)


def curves():
    rng, x = np.random.default_rng(0), np.geomspace(0.1, 20, 20)
    y = rng.uniform(5, 10, (2000, 1)) * x / (rng.uniform(1, 3, (2000, 1)) + x) + rng.normal(0, 0.2, (2000, 20))
    frame = pd.DataFrame({"run": np.repeat(np.arange(2000), 20), "x": np.tile(x, 2000), "y": y.ravel()})
    model = mi.Model("normal", "y ~ top * x / (half + x)", nonlinear=["top", "half"])
    mi.fit_many(model, frame[:100], by="run")
    ours, table = timed(lambda: mi.fit_many(model, frame, by="run", progress=False))

    def loop():
        return [optimize.curve_fit(lambda x, a, b: a * x / (b + x), own.x, own.y)[0] for _, own in frame.groupby("run")]

    peer, found = timed(loop)
    agree = np.allclose(table.estimate.to_numpy().reshape(-1, 3)[:, :2], found, rtol=1e-4)
    work = "`fit_many`, 2,000 curves, against a loop of `curve_fit`"
    return [(work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", 3, agree)]
