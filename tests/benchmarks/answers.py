"""The bootstrap, against a loop over statsmodels."""

import numpy as np
import pandas as pd
from harness import timed
from scipy import special

import modinf_pymc as mi


def bootstrap():
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
    x = sm.add_constant(frame.to_numpy())
    y = (rng.random(200) < special.expit(x @ [0.2, 0.8, -0.5, 0.3])).astype(int)
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ a + b + c"), frame.assign(y=y))

    def loop(make):
        return np.array([make(y[rows], x[rows]).params for rows in rng.integers(200, size=(1000, 200))])

    peers = {
        "`GLM`": lambda y, x: sm.GLM(y, x, family=sm.families.Binomial()).fit(),
        "`Logit`": lambda y, x: sm.Logit(y, x).fit(disp=0),
    }
    ours, table = timed(lambda: mi.intervals(fit, method="bootstrap", seed=1), 5)
    rows = []
    for name, make in peers.items():
        peer, estimates = timed(lambda make=make: loop(make), 3)
        agree = bool(np.allclose(table["stderr"], estimates.std(axis=0), rtol=4.5 / 1000**0.5))
        work = f"1,000 bootstrap replicates, logistic, 200 rows, against a loop over statsmodels' {name}"
        rows.append((work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", 10, agree))
    return rows
