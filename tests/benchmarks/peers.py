"""The same work in plain PyMC, Bambi and SciPy.

PyMC samples with nutpie, on a new model with constant data each time. That was faster than `pm.set_data` on one
model, and than PyMC's own NUTS.
"""

import numpy as np
import pymc as pm
from scipy import optimize, special, stats

NUTS = {"draws": 1000, "chains": 4, "cores": 2, "progressbar": False, "random_seed": 1}


def sample_gamma(y):
    with pm.Model():
        pm.Gamma("y", pm.HalfNormal("alpha", 5), pm.HalfNormal("beta", 5), observed=y)
        return pm.sample(nuts_sampler="nutpie", **NUTS)


def sample_weibull(y):
    with pm.Model():
        pm.Weibull("y", pm.HalfNormal("alpha", 5), pm.HalfNormal("beta", 5), observed=y)
        return pm.sample(nuts_sampler="nutpie", **NUTS)


def bambi_regression(frame):
    import bambi

    wide = bambi.Prior("Normal", mu=0, sigma=10)
    priors = {"Intercept": wide, "common": wide, "sigma": bambi.Prior("HalfNormal", sigma=5)}
    return bambi.Model("y ~ a + b + c", frame, priors=priors, center_predictors=False).fit(
        inference_method="nutpie", **NUTS
    )


def logistic_folds(x, y, labels):
    """Give the summed held-out log density."""
    total = 0.0
    for label in np.unique(labels):
        test = labels == label
        with pm.Model():
            eta = pm.Normal("Intercept", 0, 2.5) + x[~test] @ pm.Normal("slopes", 0, 2.5, shape=x.shape[1])
            pm.Bernoulli("y", logit_p=eta, observed=y[~test])
            draws = pm.sample(nuts_sampler="nutpie", **NUTS)["posterior"]
        p = special.expit(draws["Intercept"].values[..., None] + draws["slopes"].values @ x[test].T)
        total += np.log(np.where(y[test], p, 1 - p).mean(axis=(0, 1))).sum()
    return total


def weibull_by_scipy(y):
    """Give the estimates and, from the observed information, their standard errors."""
    alpha, _, beta = stats.weibull_min.fit(y, floc=0)
    logs = np.log(y / beta)
    powers = np.exp(alpha * logs)
    cross = (len(y) - powers.sum() - alpha * powers @ logs) / beta
    information = [
        [len(y) / alpha**2 + powers @ logs**2, cross],
        [cross, alpha * ((alpha + 1) * powers.sum() - len(y)) / beta**2],
    ]
    return [alpha, beta], np.sqrt(np.diag(np.linalg.inv(information)))


def weibull_root(y):
    """Give the estimates to full precision, from the profile likelihood's equation."""
    logs = np.log(y)
    alpha = optimize.brentq(lambda a: y**a @ logs / (y**a).sum() - 1 / a - logs.mean(), 0.05, 50, xtol=1e-14)
    return [alpha, np.mean(y**alpha) ** (1 / alpha)]


def weibull_finder():
    """Give a function that calls `find_MAP` on one model again and again, with new data."""
    with pm.Model() as model:
        y = pm.Data("data", np.ones(2))
        pm.Weibull("y", pm.HalfFlat("alpha"), pm.HalfFlat("beta"), observed=y, shape=y.shape)

    def find(values):
        pm.set_data({"data": values}, model=model)
        found = pm.find_MAP(model=model, jitter=False, progressbar=False, return_inferencedata=True)["posterior"]
        return [found["alpha"].item(), found["beta"].item()]

    return find
