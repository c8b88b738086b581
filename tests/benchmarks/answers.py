"""The bootstrap, against a loop over statsmodels."""

import shutil
import subprocess

import numpy as np
import pandas as pd
from harness import faster, in_process, released, timed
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


def _slopes_data():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(20), 8)
    x = rng.normal(size=160)
    eta = 1 + 0.4 * x + rng.normal(0, 0.6, 20)[g] + rng.normal(0, 0.35, 20)[g] * x
    return pd.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(eta))})


def _questions():
    """Give the times of the intervals and of the bootstrapped test, the interval of the slope, and the p-value."""
    rows, (null, slopes) = _slopes_data(), (mi.Model("poisson", f"y ~ x + ({own} | g)") for own in "1x")
    fit = mi.fit_ml(slopes, rows)
    first, table = timed(lambda: mi.intervals(fit))
    second, test = timed(lambda: mi.likelihood_ratio(null, slopes, rows, method="bootstrap", seed=1))
    return first, second, table.loc["x", ["lower", "upper"]].to_numpy(float), test.p_value


def slow_questions():
    with released("f494b53") as folder:
        old = in_process(_questions, env={"PYTHONPATH": folder})
    new = in_process(_questions)
    same_ends = np.allclose(new[2], old[2], atol=0.03)
    rows = [
        faster(
            "`intervals` of a Poisson `(x \\| g)` on 160 rows, against commit f494b53", new[0], old[0], 5, same_ends
        ),
        faster(
            "Its bootstrapped `likelihood_ratio`, against that commit", new[1], old[1], 5, abs(new[3] - old[3]) < 0.01
        ),
    ]
    if shutil.which("Rscript"):
        code = (
            'rows <- read.csv(file("stdin")); f <- lme4::glmer(y ~ x + (x | g), rows, poisson);'
            'cat(system.time(ends <- confint(f, quiet = TRUE))[3], ends["x", ])'
        )
        printed = subprocess.check_output(["Rscript", "-e", code], input=_slopes_data().to_csv(), text=True)
        seconds, *ends = map(float, printed.split())
        rows.append(
            faster("Those intervals, against lme4's profile", new[0], seconds, 1, np.allclose(new[2], ends, atol=0.03))
        )
    return rows
