"""Hand-written PyMC models with latent variables: against the formula, and as a random walk grows."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
from harness import timed

import modinf_pymc as mi


def _again(fit):
    """Fit once more with the compiled functions, and with nothing that the trial runs have found."""
    from modinf_pymc._backend.problem import ML
    from modinf_pymc._calls import quiet
    from modinf_pymc._inference.methods.estimate import estimate

    with quiet():
        return estimate(replace(fit._bound.builder).bound(), ML)


def by_hand():
    import pymc as pm

    rng, g = np.random.default_rng(0), np.repeat(np.arange(10_000), 5)
    x = rng.normal(size=len(g))
    frame = pd.DataFrame({"g": g, "x": x, "y": rng.normal(1 + 0.5 * x + rng.normal(size=10_000)[g])})
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 10), pm.HalfNormal("sd"), shape=10_000)
        pm.Normal("y", a[g] + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=frame.y)
    formula = mi.Model("normal", "y ~ x + (1 | g)")
    mi.fit_ml(formula, frame)
    first, fit = timed(lambda: mi.fit_ml(model))
    ours, _ = timed(lambda: _again(fit), 3)
    peer, other = timed(lambda: mi.fit_ml(formula, frame), 3)
    work = "`fit_ml`, 10,000 random intercepts written in PyMC, over the formula's time"
    measured = f"{ours:.3g} s against {peer:.3g} s; {first:.3g} s with compiling"
    return [(work, measured, ours / peer, "≤", 3, abs(fit.loglik - other.loglik) < 1e-5)]


def _walk(n):
    import pymc as pm

    rng = np.random.default_rng(0)
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("sd"), init_dist=pm.Normal.dist(0, 10), shape=n)
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=rng.normal(rng.normal(0, 0.3, n).cumsum()))
    seconds, fit = timed(lambda: mi.fit_ml(model))
    tracemalloc.start()
    mi.fit_ml(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6, fit.status == "ok" and abs(fit.params["sd"] - 0.3) < 4 * fit.stderr["sd"]


def random_walk():
    _walk(50)
    (short, small, first), (long, large, second) = _walk(10_000), _walk(100_000)
    work = "`fit_ml`, a random walk of 100,000 steps over one of 10,000"
    return [
        (work, f"{long:.3g} s against {short:.3g} s", long / short, "≤", 12, bool(first and second)),
        ("the same: memory", f"{large:.0f} MB against {small:.0f} MB", large / small, "≤", 12, True),
    ]
