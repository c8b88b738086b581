"""The lasso, Laplace's approximation and a tuned prior, against scikit-learn, our NUTS and SciPy."""

import numpy as np
import pandas as pd
from harness import timed
from scipy import optimize, special, stats

import modinf_pymc as mi


def lasso():
    from sklearn import linear_model

    from modinf_pymc._backend.bind import bind
    from modinf_pymc._inference.optimise.lasso import Lasso

    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 200)) + 0.5 * rng.normal(size=(5000, 1))
    y = x[:, :20] @ rng.normal(size=20) + rng.normal(size=5000)
    frame, model = pd.DataFrame(x).add_prefix("x").assign(y=y), mi.Model("normal", "y ~ .", fixed={"sigma": 1})
    grid = mi.tune_penalty(
        model, frame, l1_ratio=1, folds=2, progress=False
    ).path.index.to_numpy()  # it builds the graph
    ours, path = timed(lambda: list(Lasso(bind(model, frame)).path(grid, 1.0)))
    peer, (_, found, _) = timed(lambda: linear_model.lasso_path(x - x.mean(0), y - y.mean(), alphas=grid / 5000))
    agree = np.allclose([own.values[1:] for own in path], found.T, atol=0.02)
    tuned, _ = timed(lambda: mi.tune_penalty(model, frame, l1_ratio=1, progress=False))
    validated, _ = timed(lambda: linear_model.LassoCV(alphas=grid / 5000, cv=10).fit(x, y))
    return [
        (
            "A lasso path of 100 penalties, 5,000 rows by 200 columns, over `lasso_path`",
            f"{ours:.3g} s against {peer:.3g} s",
            ours / peer,
            "≤",
            2,
            agree,
        ),
        (
            "`tune_penalty` of the same with 10 folds, over `LassoCV`",
            f"{tuned:.3g} s against {validated:.3g} s",
            tuned / validated,
            "≤",
            2,
            agree,
        ),
    ]


def laplace():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 5))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=rng.binomial(1, special.expit(x @ rng.normal(size=5))))
    model = mi.Model("bernoulli", "y ~ .")
    mi.approximate(model, frame[:500], draws=100)  # it imports PyMC, and builds the graph
    ours, found = timed(lambda: mi.approximate(model, frame, seed=1))
    peer, other = timed(lambda: mi.sample(model, frame, seed=1, progress=False))
    agree = found.status == "ok" and (np.abs(found.mean - other.mean) < 0.1 * other.sd).all()
    work = "`approximate`, logistic, 100,000 rows, against `sample` with its compile"
    return [(work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", 10, agree)]


def tune_prior():
    rng = np.random.default_rng(0)
    n = rng.integers(5, 200, 10_000)
    y = rng.binomial(n, rng.beta(2, 5, 10_000))
    frame, model = (
        pd.DataFrame({"g": range(10_000), "y": y, "n": n}),
        mi.Model("binomial", "y", fixed={"n": "n"}, priors={"p": "Beta(a, b)"}),
    )
    mi.tune_prior(model, frame[:50], by="g")
    ours, found = timed(lambda: mi.tune_prior(model, frame, by="g"))
    peer, other = timed(
        lambda: optimize.minimize(lambda u: -stats.betabinom.logpmf(y, n, *np.exp(u)).sum(), [0, 0], method="L-BFGS-B")
    )
    work = "`tune_prior`, 10,000 binomial groups, against L-BFGS-B on SciPy's `betabinom`"
    return [
        (work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", 1, abs(found.log_evidence + other.fun) < 1e-3)
    ]
