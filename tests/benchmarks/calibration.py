"""Measure how often the default 95% intervals cover, for parameters and for new rows.

    python tests/benchmarks/calibration.py [--runs 1000] [--grouped-runs 400] [FAMILY ...]

Every model is ``y ~ x``, alone or with ``(1 | g)``, and x is standard normal. A parameter is covered if it lies in its
interval. A new row's coverage is the true probability of its interval, which varies far less than a count of hits.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import modinf_pymc as mi

ROWS, GROUPS, ROWS_A_GROUP = (6, 20, 200), (4, 10, 40), 5
SLOPE, SD = 0.5, 0.7
NEW_ROWS = 8  # of known groups, and as many of new ones
# By family: the intercept, any further parameters, and the distribution at a linear predictor.
TRUTHS = {
    "normal": (1.0, {"sigma": 1.0}, lambda eta: stats.norm(eta, 1.0)),
    "poisson": (1.5, {}, lambda eta: stats.poisson(np.exp(eta))),
    "negative_binomial": (2.0, {"alpha": 3.0}, lambda eta: stats.nbinom(3.0, 3.0 / (3.0 + np.exp(eta)))),
    "bernoulli": (0.2, {}, lambda eta: stats.bernoulli(special.expit(eta))),
    "gamma": (1.0, {"alpha": 3.0}, lambda eta: stats.gamma(3.0, scale=np.exp(eta) / 3.0)),
    "weibull": (1.0, {"alpha": 1.5}, lambda eta: stats.weibull_min(1.5, scale=np.exp(eta))),
}


def held(distribution, lower, upper):
    """The probability of each interval, or NaN where there is none."""
    below = lower - 1 if isinstance(distribution.dist, stats.rv_discrete) else lower
    return distribution.cdf(upper) - distribution.cdf(below)


def one_run(family, n_rows, n_groups, rng):
    """By what is covered, 1 or 0 or a probability, and NaN where no interval was given."""
    intercept, others, at = TRUTHS[family]
    truth = {"Intercept": intercept, "x": SLOPE, **others}
    effects = rng.normal(0, SD if n_groups else 0, n_groups + NEW_ROWS)
    g, x = np.arange(n_rows) % max(n_groups, 1), rng.normal(size=n_rows)
    y = at(intercept + SLOPE * x + effects[g]).rvs(random_state=rng)
    if n_groups:
        truth["sd(Intercept|g)"] = SD
    fit = mi.fit_ml(mi.Model(family, "y ~ x + (1 | g)" if n_groups else "y ~ x"), {"y": y, "x": x, "g": g})
    table = fit.summary(prob=0.95).loc[list(truth)]
    inside = (table["lower"] <= list(truth.values())) & (table["upper"] >= list(truth.values()))
    found = inside.astype(float).where(table[["lower", "upper"]].notna().all(axis=1))
    found = found.rename({"sigma": "spread", "alpha": "spread", "sd(Intercept|g)": "sd"}).to_dict()
    if fit.status == "unbounded":
        return found
    g = np.r_[np.arange(NEW_ROWS) % max(n_groups, 1), n_groups + np.arange(NEW_ROWS * bool(n_groups))]
    x = rng.normal(size=len(g))
    covered = held(at(intercept + SLOPE * x + effects[g]), *mi.predict(fit, {"x": x, "g": g}).interval())
    return found | {"new row": covered[:NEW_ROWS].mean(), "new group": covered[NEW_ROWS:].mean()}


def cell(family, n_rows, n_groups, runs):
    """The percentages covered, and of runs in which some interval was NaN."""
    rng = np.random.default_rng([list(TRUTHS).index(family), n_rows, n_groups])
    with warnings.catch_warnings(action="ignore"):
        found = pd.DataFrame([one_run(family, n_rows, n_groups, rng) for _ in range(runs)]).dropna(axis=1, how="all")
    return {**(100 * found.mean()).to_dict(), "no number": 100 * found.isna().any(axis=1).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(TRUTHS))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--grouped-runs", type=int, default=400)
    options = parser.parse_args()
    columns = ["Intercept", "x", "spread", "sd", "new row", "new group", "no number"]
    print("| " + " | ".join(["Family", "Rows", "Groups", *columns]) + " |\n" + "|---" * (3 + len(columns)) + "|")
    designs = [(n, 0, options.runs) for n in ROWS] + [(ROWS_A_GROUP * k, k, options.grouped_runs) for k in GROUPS]
    for family in options.families:
        for n_rows, n_groups, runs in (design for design in designs if design[2]):
            found = cell(family, n_rows, n_groups, runs)
            cells = [f"{found[name]:.1f}" if name in found else "" for name in columns]
            print("| " + " | ".join([family, str(n_rows), str(n_groups or ""), *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
