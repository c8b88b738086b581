"""Try every estimator, criterion and question on a small model of each kind, for the manual's table."""

import re
import tempfile
import warnings
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import modinf_pymc as mi
from modinf_pymc._families import family_names, get_family
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._selection.criteria import all_criteria
from modinf_pymc._spec.model import plan_of

SHORT_RUN = {"draws": 300, "chains": 2, "cores": 1, "seed": 1}


def simulated_rows(n=72):
    rng = np.random.default_rng(1)
    x, g, h = rng.normal(size=n), np.arange(n) % 6, np.arange(n) // 6 % 4
    y = 0.5 * x + np.linspace(-1, 1, 6)[g] + np.linspace(-0.6, 0.6, 4)[h] + rng.normal(scale=0.5, size=n)
    count, wait = rng.poisson(np.exp(1 + y / 2)), np.exp(y / 2) * rng.weibull(2, size=n)
    columns = {"x": x, "g": g, "h": h, "y": y, "count": count, "wait": wait}
    return pd.DataFrame(columns).assign(
        site="a",
        t=np.arange(n),
        share=wait / (1 + wait),
        z=y + rng.normal(size=n),
        event=rng.binomial(1, 0.8, size=n),
        low=np.floor(4 * wait) / 4,
        high=np.floor(4 * wait + 1) / 4,
        seen=count + 1,
        sparse=count * rng.binomial(1, 0.6, size=n),
        clumped=y + 10 * rng.binomial(1, 0.5, size=n),
        label=np.array(["a", "b", "c"])[np.digitize(y, [-0.5, 0.5])],
        loss=1 + rng.pareto(4 * np.exp(0.2 * x)),
    )


def independent_rows(data):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * data["x"], pm.HalfNormal("sigma"), observed=data["y"])
    return model


def joint_density(data):
    with pm.Model() as model:
        correlation = 0.5 ** np.abs(np.subtract.outer(*[np.arange(len(data["y"]))] * 2))
        pm.MvNormal("y", pm.Normal("slope") * data["x"], cov=correlation, observed=data["y"])
    return model


KINDS = {
    "Normal linear regression": mi.Model("normal", "y ~ x"),
    "Regression in most families": mi.Model("poisson", "count ~ x"),
    "`laplace` (median) regression": mi.Model("laplace", "y ~ x"),
    "`pareto` regression": mi.Model("pareto", "loss ~ x"),
    "Several formulas": mi.Model("normal", ["y ~ x", "sigma ~ x"]),
    "Transformed response": mi.Model("normal", "log(wait) ~ x"),
    "Right-censored": mi.Model("weibull", "censored(wait, event) ~ x"),
    "Interval-censored": mi.Model("weibull", "interval(low, high) ~ x"),
    "Truncated": mi.Model("poisson", "seen ~ x", truncate={"lower": 1}),
    "Extra zeros": mi.Model("poisson", "sparse ~ x", zeros="hurdle"),
    "Mixture": mi.Model("normal", "clumped ~ x", components=2),
    "Ordinal": mi.Model("ordinal", "label ~ x", levels=["a", "b", "c"]),
    "Multinomial": mi.Model("categorical", "label ~ x"),
    "Vector response": mi.Model("multivariate_normal", "columns(y, z) ~ x"),
    "Curve": mi.Model("normal", "y ~ a * exp(b * x)", nonlinear=["a", "b"]),
    "Smooth": mi.Model("normal", "wait ~ s(x)"),
    "Autoregression": mi.Model("normal", "y ~ x + ar(t)"),
    "Linear mixed model": mi.Model("normal", "y ~ x + (1 | g)"),
    "Generalised linear mixed model": mi.Model("poisson", "count ~ x + (1 | g)"),
    "Crossed random effects": mi.Model("normal", "y ~ x + (1 | g) + (1 | h)"),
    "`CustomModel`, independent rows": mi.CustomModel(independent_rows),
    "`CustomModel`, one joint density": mi.CustomModel(joint_density),
}


def families_without_a_row():
    with_row = {model.family for model in KINDS.values() if isinstance(model, mi.Model)}
    return [name for name in family_names() if name not in with_row and get_family(name).predicted]


def regression_in(name):
    """Regress the first of the simulated columns that the family allows."""
    family, rows = get_family(name), simulated_rows()
    columns = ["count", "seen", "event"] if family.discrete else ["y", "wait", "share"]
    response = next(column for column in columns if not family.response.excludes(rows[column].to_numpy()).any())
    fixed = {item.name: 20 for item in family.parameters if item.support == "count"}
    return mi.Model(name, f"{response} ~ x", fixed=fixed)


def wrappers_tried():
    found = set()
    for family in (plan_of(model).family for model in KINDS.values() if isinstance(model, mi.Model)):
        while isinstance(family, Wrapper):
            found.add(type(family))
            family = family.base
    return found


class Trial:
    """One model on the simulated rows. Each method gives numbers, which are all finite if the call works."""

    def __init__(self, model, folder):
        self.model, self.folder, self.data = model, Path(folder), simulated_rows()

    @cached_property
    def fit(self):
        return mi.fit_ml(self.model, self.data)

    def score(self, criterion):
        options = {"criteria": [criterion], "refit": "ml", "folds": 3, "max_refits": 0, **SHORT_RUN}
        table = mi.compare([self.model], self.data, **options).table
        return table.filter(regex=f"^(elpd_|log_)?{criterion}$").iloc[0, 0]

    def interval(self, method):
        first = {"first": f"`{self.fit.params.index[0]}`"}
        return mi.intervals(self.fit, first, method=method, replicates=100, seed=1)[["lower", "upper"]]

    def likelihood_ratio(self):
        if isinstance(self.model, mi.CustomModel):
            null = mi.CustomModel(
                lambda data: pm.do(self.model.build(data), {"slope": 0.0}, make_interventions_shared=False)
            )
        else:
            spec = self.model.to_dict()
            formulas = [re.sub(r"~ (x|s\(x\)|a \* exp.*)", "~ 1", text) for text in np.atleast_1d(spec["formula"])]
            null = mi.Model.from_dict(spec | {"formula": formulas, "nonlinear": None})
        return mi.likelihood_ratio(null, self.model, self.data, replicates=50, seed=1).p_value

    def reloaded(self):
        mi.save(self.fit, self.folder / "fit.json")
        code = self.model if isinstance(self.model, mi.CustomModel) else None
        return mi.load(self.folder / "fit.json", model=code).loglik

    def job(self, out, **keys):
        self.data.to_csv(self.folder / "rows.csv", index=False)
        job = {"data": str(self.folder / "rows.csv"), "by": ["site"], "models": {"only": self.model}, **keys}
        return mi.run_job(job, out=self.folder / out, workers=1)

    def forecast(self):
        table = self.job("forecast", predict={"data": str(self.folder / "rows.csv")}).predictions
        return table.filter(regex=r"^(mean|p\[)").dropna(axis="columns", how="all")  # labels have no mean


COLUMNS = {
    "Estimators": {
        "ML": lambda t: t.fit.params,
        "REML": lambda t: mi.fit_ml(t.model, t.data, reml=True).params,
        "MAP": lambda t: mi.fit_map(t.model, t.data).params,
        "NUTS": lambda t: mi.sample(t.model, t.data, **SHORT_RUN).mean,
    },
    "Criteria": {f"`{name}`": partial(Trial.score, criterion=name) for name in all_criteria()},
    "Intervals": {name: partial(Trial.interval, method=name) for name in ("wald", "profile", "robust", "bootstrap")},
    "Questions": {
        "`predict`": lambda t: mi.predict(t.fit, t.data[:2], seed=1).summary().select_dtypes("number"),
        "`effects`": lambda t: mi.effects(t.fit, "x", seed=1)["estimate"],
        "`likelihood_ratio`": Trial.likelihood_ratio,
        "`residuals`": lambda t: mi.residuals(t.fit, seed=1),
        "`check_fit`": lambda t: mi.check_fit(t.fit, replicates=100, seed=1).table["p_adjusted"].min(),
        "`search`": lambda t: mi.search(t.model, t.data, seed=1).inclusion,
    },
    "Jobs and files": {
        "estimates": lambda t: t.job("estimates").estimates["estimate"].iloc[0],
        "forecasts": Trial.forecast,
        "`save`": Trial.reloaded,
    },
}


def works(call, trial):
    """A refusal, or a NaN, is a no. Any other exception is a fault, and is raised."""
    try:
        numbers = np.asarray(call(trial), dtype=float)
    except mi.ModinfError:
        return False
    return numbers.size > 0 and np.isfinite(numbers).all()


def cell(calls, trial):
    refused = [name for name, call in calls.items() if not works(call, trial)]
    if not refused:
        return "all"
    if len(refused) < len(calls) / 2:
        return "all but " + ", ".join(refused)
    return ", ".join(name for name in calls if name not in refused) or "none"


def heading():
    titles = [f"{title}: {', '.join(calls)}" for title, calls in COLUMNS.items()]
    return [f"| Model | {' | '.join(titles)} |", "|---" * (len(titles) + 1) + "|"]


def row(kind):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", mi.ModinfWarning)
        trial = Trial(KINDS[kind], folder)
        return f"| {kind} | {' | '.join(cell(calls, trial) for calls in COLUMNS.values())} |"


def table():
    return "\n".join([*heading(), *map(row, KINDS)])
