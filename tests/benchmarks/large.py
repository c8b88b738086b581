"""Single large problems against the specialist tools, and the README's command against the first release."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from harness import faster, released, timed
from scipy import special

import modinf_pymc as mi

ROOT, FIRST_RELEASE = Path(__file__).parents[2], "00d5fa5"


def _predictors(n, columns):
    """Give the columns, a linear predictor, the formula, and the generator."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({f"x{i}": rng.normal(size=n) for i in range(columns)})
    return x, 0.5 + x @ rng.normal(0, 0.7 / np.sqrt(columns), columns), "y ~ " + " + ".join(x), rng


def _allocated(function):
    """Give the most memory that a call holds at one time, beyond what was held before."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _regression(work, model, frame, theirs, goal=1):
    """Both sides start from the same data frame, and end with estimates and standard errors."""
    mi.fit_ml(model, frame[:5000])
    (ours, fit), (peer, other) = timed(lambda: mi.fit_ml(model, frame), 5), timed(theirs, 5)
    agree = fit.status == "ok" and np.allclose([fit.params, fit.stderr], other, rtol=1e-4, atol=1e-9)
    mine, its = _allocated(lambda: mi.fit_ml(model, frame)), _allocated(theirs)
    memory = f"{mine / 1e9:.2f} GB against {its / 1e9:.2f} GB"
    return [faster(work, ours, peer, goal, agree), ("the same: memory", memory, mine / its, "≤", 1, agree)]


def _estimates(fit):
    return [fit.params, fit.bse]


def many_columns():
    import statsmodels.api as sm

    x, eta, formula, rng = _predictors(20_000, 200)
    frame = x.assign(y=rng.poisson(np.exp(eta)))
    return _regression(
        "`fit_ml`, Poisson, 20,000 rows × 200 columns, against `GLM`",
        mi.Model("poisson", formula),
        frame,
        lambda: _estimates(sm.GLM(frame.y, sm.add_constant(frame[x.columns]), sm.families.Poisson()).fit()),
    )


def million_rows():
    import statsmodels.api as sm

    x, eta, formula, rng = _predictors(1_000_000, 10)
    frame = x.assign(y=rng.binomial(1, special.expit(eta)))
    return _regression(
        "`fit_ml`, logistic, 1,000,000 rows × 10 columns, against `Logit`",
        mi.Model("bernoulli", formula),
        frame,
        lambda: _estimates(sm.Logit(frame.y, sm.add_constant(frame[x.columns])).fit(disp=0)),
        goal=1.5,
    )


def loo():
    import arviz as az

    x, eta, formula, rng = _predictors(10_000, 10)
    frame, model = x.assign(y=rng.normal(eta)), mi.Model("normal", formula)
    mi.compare([model], frame[:2000], criteria=["loo"], seed=1)
    (first, _), (again, result) = (
        timed(lambda: mi.compare([model], frame, criteria=["loo"], seed=1), repeats) for repeats in (1, 3)
    )
    idata = result.fits["normal"]["posterior"].idata
    peer, other = timed(lambda: az.loo(idata), 3)
    agree = abs(result.table["elpd_loo"].item() - other.elpd) < 1e-3
    work = "`compare` by LOO, sampling included, 10,000 rows, against `az.loo` alone"
    return [faster(work, first, peer, 2.5, agree), faster("the same, with its helper running", again, peer, 2.5, agree)]


def _compare_horse_kicks(package):
    data = ROOT / "notebooks/data/horse_kicks.csv"
    command = [sys.executable, "-m", "modinf_pymc", "compare", data, "--column", "deaths", "--seed", "1"]
    subprocess.run(command, cwd=package, check=True, capture_output=True)  # fills the cache on disk
    seconds, done = timed(lambda: subprocess.run(command, cwd=package, check=True, capture_output=True, text=True), 3)
    return seconds, done.stdout.startswith("poisson is best on aic, bic")


def command():
    with released(FIRST_RELEASE) as folder:
        (ours, right), (peer, also_right) = _compare_horse_kicks(ROOT), _compare_horse_kicks(folder)
    work = f"the README's `modinf compare`, whole process, against commit {FIRST_RELEASE}"
    return [faster(work, ours, peer, 1, right and also_right)]
