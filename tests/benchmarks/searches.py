"""`search`, against loops over statsmodels. The rows are as in cases.py."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
from harness import timed
from scipy import special

import modinf_pymc as mi


def _problem(family, n_rows, n_terms):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(n_rows, n_terms)) + 0.5 * rng.normal(size=(n_rows, 1))
    frame, eta = pd.DataFrame(columns).add_prefix("x"), columns[:, :5] @ [1, 0.5, 0.3, 0.15, 0.1]
    y = eta + rng.normal(size=n_rows) if family == "normal" else 1.0 * (rng.random(n_rows) < special.expit(eta))
    return mi.Model(family, "y ~ " + " + ".join(frame)), frame.assign(y=y)


def _against_loop(work, goal, problem, bic):
    """Time a warm search, and a loop that gives `bic` the mask of each subset of the terms."""
    model, frame = problem
    mi.search(model, frame)
    ours, result = timed(lambda: mi.search(model, frame, model_prior="uniform"), repeats=3)
    masks = np.array(list(itertools.product([False, True], repeat=frame.shape[1] - 1)))
    peer, scores = timed(lambda: np.array([bic(mask) for mask in masks]))
    agree = np.allclose(special.softmax(-scores / 2) @ masks, result.inclusion, atol=1e-6)
    return work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", goal, agree


def _peak_bytes(n_terms):
    problem = _problem("normal", 400, n_terms)
    tracemalloc.start()
    mi.search(*problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def search_linear():
    import statsmodels.api as sm

    _, frame = problem = _problem("normal", 400, 15)
    x, y = sm.add_constant(frame.drop(columns="y")).to_numpy(), frame.y.to_numpy()
    work = "`search` of 15 linear terms, against `OLS` on arrays"
    speed = _against_loop(work, 100, problem, lambda mask: sm.OLS(y, x[:, [True, *mask]]).fit().bic)
    small, large = _peak_bytes(16), _peak_bytes(22)
    measured = f"{large / 1e6:.0f} MB against {small / 1e6:.0f} MB"
    return [
        speed,
        ("Memory for 22 linear terms, against 16: 64 times the models", measured, large / small, "≤", 2, True),
    ]


def search_logistic():
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    _, frame = problem = _problem("bernoulli", 500, 10)
    x, y = sm.add_constant(frame.drop(columns="y")).to_numpy(), frame.y.to_numpy()
    peers = {
        "`logit` on formulas": lambda mask: smf.logit(" + ".join(["y ~ 1", *frame.columns[:-1][mask]]), frame),
        "`Logit` on arrays": lambda mask: sm.Logit(y, x[:, [True, *mask]]),
    }
    return [
        _against_loop(
            f"`search` of 10 logistic terms, against {name}", 10, problem, lambda m, f=f: f(m).fit(disp=0).bic
        )
        for name, f in peers.items()
    ]


def search_chains():
    seconds, result = timed(lambda: mi.search(*_problem("normal", 400, 60), by="evidence", seed=1))
    work, sound = "The largest Monte Carlo error for 60 linear terms on 400 rows", result.status == "ok"
    return [(work, f"{seconds:.3g} s", result.inclusion_se.max(), "≤", 0.01, sound and result.inclusion["x0"] > 0.99)]
