"""A user's program over every family and model feature, which uses public names only.

`record.py` keeps what a release gave, and `test_released_values.py` holds later code to it.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import modinf_pymc as mi

FOLDER = Path(__file__).parent / "release_1"
DATA = pd.read_csv(FOLDER / "data.csv")
NEW = pd.DataFrame({"x": [-0.4, 0.9], "z": [1.2, 2.5], "g": ["b", "a"], "site": ["s1", "s3"], "trials": [9, 14]})

NO_REGRESSION = ("categorical", "uniform")
NO_CENSORING = ("bernoulli", "categorical", "uniform")
NO_MIXTURE = ("bernoulli", "categorical", "uniform", "zero_inflated_poisson")
FAMILIES = [
    *("bernoulli", "beta", "binomial", "categorical", "exponential", "gamma", "geometric", "laplace", "lognormal"),
    *("negative_binomial", "normal", "poisson", "student_t", "uniform", "weibull", "zero_inflated_poisson"),
]


def of_family(family, formula, **options):
    """Each family has columns of its own: `family`, `family_low`, `family_high` and `family_mixed`."""
    fixed = {"n": "trials"} if family == "binomial" else None
    return mi.Model(family, formula.replace("@", family), fixed=fixed, **options)


def saturating(data):
    import pymc as pm

    with pm.Model() as model:
        top, half = pm.HalfNormal("top", 20), pm.HalfNormal("half", 5)
        pm.Deterministic("slope", top / half)
        dose = np.asarray(data["z"])
        pm.Normal("rate", top * dose / (half + dose), pm.HalfNormal("sigma"), observed=data["rate"])
    return model


def family_models():
    models = {}
    for family in FAMILIES:
        models[family] = of_family(family, "@")
        models[f"{family} weighted"] = of_family(family, "@", weights="w")
        if family not in NO_REGRESSION:
            models[f"{family} regression"] = of_family(family, "@ ~ x + g")
        if family not in NO_CENSORING:
            models[f"{family} censored"] = of_family(family, "censored(@, event) ~ x")
            models[f"{family} interval"] = of_family(family, "interval(@_low, @_high)")
        if family not in NO_MIXTURE:
            models[f"{family} mixture"] = of_family(family, "@_mixed", components=2)
    return models


MODELS = family_models() | {
    "probit": mi.Model("bernoulli", "bernoulli ~ x", link="probit"),
    "cloglog": mi.Model("bernoulli", "bernoulli ~ x", link="cloglog"),
    "identity link": mi.Model("poisson", "poisson ~ z", link="identity"),
    "sqrt link": mi.Model("poisson", "poisson ~ x", link="sqrt"),
    "inverse link": mi.Model("gamma", "gamma ~ x", link="inverse"),
    "log link": mi.Model("normal", "rate ~ x", link="log"),
    "offset": mi.Model("poisson", "poisson ~ x + offset(log(z))"),
    "spread formula": mi.Model("normal", ["normal ~ x", "sigma ~ x"]),
    "share formula": mi.Model("zero_inflated_poisson", ["zero_inflated_poisson ~ x", "psi ~ x"]),
    "log response": mi.Model("normal", "log(gamma) ~ x"),
    "log10 response": mi.Model("student_t", "log10(gamma)", fixed={"nu": 5}),
    "sqrt response": mi.Model("normal", "sqrt(gamma) ~ x"),
    "logit response": mi.Model("normal", "logit(beta) ~ x"),
    "log1p censored": mi.Model("normal", "censored(log1p(gamma), event) ~ x"),
    "scalings": mi.Model("normal", "normal ~ center(x) * g + scale(z)"),
    "polynomial": mi.Model("normal", "normal ~ poly(x, 3)"),
    "splines": mi.Model("normal", "normal ~ bs(x, df=4) + cr(z, df=3, constraints='center')"),
    "contrasts": mi.Model("normal", "normal ~ C(g, Sum) + C(site, Treatment('s2')) + I(x > 0)"),
    "fixed coefficient": mi.Model("normal", "normal ~ x + z", fixed={"z": 0.25}),
    "fixed column": mi.Model("normal", "normal ~ x", fixed={"sigma": "z"}),
    "nothing free": mi.Model("poisson", "poisson", fixed={"mu": 3}),
    "variance": mi.Model("normal", "normal", priors={"variance": "InverseGamma(3, 2)", "mu": "Normal(0, 4 * sigma)"}),
    "precision": mi.Model("normal", "normal ~ x", priors={"tau": "Gamma(2, 1)", "coefficients": "StudentT(3, 0, 1)"}),
    "bounded priors": mi.Model("normal", "normal ~ x + z", priors={"x": "Uniform(-2, 3)", "z": "HalfNormal(2)"}),
    "lasso prior": mi.Model("normal", "normal ~ x + z", priors={"coefficients": "Laplace(0, 0.05)"}),
    "flat priors": mi.Model("normal", "normal", priors={"mu": "Flat()", "sigma": "Flat()"}),
    "truncated prior": mi.Model("gamma", "gamma", priors={"alpha": "TruncatedNormal(2, 1, lower=1)"}),
    "mixture regression": mi.Model("normal", "normal_mixed ~ x", components=2),
    "mixture priors": mi.Model("normal", "normal_mixed", components=2, priors={"mu[0]": "Normal(0, 2)"}),
    "censored mixture": mi.Model("lognormal", "censored(lognormal_mixed, event)", components=2),
    "boundary": mi.Model("bernoulli", "ones"),
    "separation": mi.Model("bernoulli", "positive ~ x"),
    "poisson limit": mi.Model("negative_binomial", "binomial"),
    "collinear": mi.Model("normal", "normal ~ x + I(2 * x)"),
    "exact fit": mi.Model("normal", "ones"),
    "custom": mi.CustomModel(saturating),
}
CONJUGATE = {
    "beta": mi.Model("binomial", "binomial", fixed={"n": "trials"}, priors={"p": "Beta(2, 3)"}),
    "dirichlet": mi.Model("categorical", "categorical"),
    "gamma": mi.Model("poisson", "poisson", priors={"mu": "Gamma(2, 1)"}),
    "linear": mi.Model("normal", "log(gamma) ~ x", fixed={"sigma": 0.7}),
    "variance": MODELS["variance"],
}
SAMPLED = {
    "regression": MODELS["poisson regression"],
    "censored": MODELS["weibull censored"],
    "mixture": MODELS["normal mixture"],
    "labels": MODELS["categorical"],
    "groups": mi.Model("normal", "normal ~ x + (x | site)"),
    "custom": MODELS["custom"],
}
RIVALS = {name: mi.Model("normal", f"normal ~ {name}") for name in ("1", "x", "scale(x) + g")}
JOB = {
    "data": "../data.csv",
    "by": ["g"],
    "methods": ["ml", "map"],
    "criteria": ["aic", "bic"],
    "seed": 1,
    "models": {name: {"family": name, "formula": "gamma ~ x"} for name in ("gamma", "weibull")},
}


def by_name(series):
    return {str(name): float(value) for name, value in series.items()}


def numbers(frame):
    return {name: column.astype(float).tolist() for name, column in frame.select_dtypes("number").items()}


def predictions(fit):
    predictive = mi.predict(fit, NEW, seed=1)
    if getattr(fit.model, "family", None) == "categorical":
        return {"prob": predictive.prob(["high", "low"]).tolist()}
    lower, upper = predictive.quantile(0.1), predictive.quantile(0.9)
    found = {"mean": predictive.mean(), "lower": lower, "upper": upper}
    found |= {"logprob": predictive.logprob(upper), "cdf": predictive.cdf(lower)}
    return {name: values.tolist() for name, values in found.items()}


def describe(fit):
    """Give a fit's numbers as plain data."""
    if isinstance(fit, mi.Estimate):
        found = {"params": by_name(fit.params), "stderr": by_name(fit.stderr), "loglik": fit.loglik}
        found["n_params"] = fit.n_params
    else:
        found = {"mean": by_name(fit.mean), "sd": by_name(fit.sd)}
    found |= {"status": fit.status, "n_obs": fit.n_obs}
    if fit.status == "ok":
        found["predictions"] = predictions(fit)
    return found


def point_estimates(model):
    return {"ml": describe(mi.fit_ml(model, DATA)), "map": describe(mi.fit_map(model, DATA))}


def penalised(penalty):
    return describe(mi.fit_ml(MODELS["poisson regression"], DATA, penalty=penalty))


def closed_form(model):
    posterior = mi.exact(model, DATA)
    return describe(posterior) | {"log_evidence": posterior.log_evidence}


def comparison(**options):
    result = mi.compare(RIVALS, DATA, seed=1, progress=False, **options)
    return {"table": numbers(result.table), "folds": numbers(result.folds)}


def tuning():
    return numbers(mi.tune_penalty(RIVALS["scale(x) + g"], DATA, penalties=[0, 3, 30], folds=4, seed=1).table)


def many(name, method):
    return numbers(mi.fit_many(MODELS[name], DATA, by="g", method=method))


CASES = {
    **{f"estimate: {name}": partial(point_estimates, model) for name, model in MODELS.items()},
    **{f"exact: {name}": partial(closed_form, model) for name, model in CONJUGATE.items()},
    "penalty: ridge": partial(penalised, 4.0),
    "penalty: lasso": partial(penalised, lambda p: 6 * abs(p["x"])),
    "compare: information": partial(comparison, criteria=["aic", "aicc", "bic"]),
    "compare: ml folds": partial(comparison, criteria=["kfold", "holdout", "exact_loo"], folds=4, refit="ml"),
    "compare: map folds": partial(comparison, criteria=["kfold"], folds=3, refit="map", split="time", split_by="z"),
    "compare: grouped": partial(comparison, criteria=["kfold"], folds=3, refit="ml", split="grouped", split_by="site"),
    "compare: laplace": partial(comparison, criteria=["evidence"], evidence_method="laplace"),
    "tuning": tuning,
    "many: ml": partial(many, "weibull censored", "ml"),
    "many: map": partial(many, "negative_binomial", "map"),
}


def posterior_summary(model):
    """Give means with their Monte Carlo errors. Seeded draws may differ between releases."""
    summary = mi.sample(model, DATA, seed=1, progress=False).summary()
    return {name: by_name(summary[name]) for name in ("mean", "mcse_mean")}


def results_to_save():
    """Give results by the name of their file."""
    learnt = ("scalings", "polynomial", "splines", "contrasts", "censored mixture", "categorical", "separation")
    results = {f"{name.replace(' ', '_')}.json": mi.fit_map(MODELS[name], DATA) for name in learnt}
    results["custom.json"] = mi.fit_ml(MODELS["custom"], DATA)
    results["exact.json"] = mi.exact(CONJUGATE["linear"], DATA)
    results["groups.nc"] = mi.sample(SAMPLED["groups"], DATA, draws=8, chains=2, seed=1)
    return results
