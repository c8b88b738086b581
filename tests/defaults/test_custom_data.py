"""A `CustomModel` is fitted to the data as it was given, and files hold only what a model read."""

import importlib
import pickle
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from oracles import close
from scipy import stats
from test_custom_optima import custom

import modinf_pymc as mi
from modinf_pymc._batch.jobs.custom_identity import custom_record

ROWS = pd.DataFrame(
    {"x": [0.0, 1, 2, 3, 4, 5], "y": [1.0, 3, 2, 5, 4, 7], "g": list("aabbcc"), "name": "PRIVATE", "salary": range(6)}
)


def line(data):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * data["x"].to_numpy(), 1, observed=data["y"])
    return model


@pytest.mark.parametrize("holder", [lambda values: values, lambda values: pm.Data("counts", values)])
def test_computed_counts_are_rounded_and_fractions_refused(holder):
    model = custom(lambda d: pm.Poisson("y", pm.HalfFlat("mu"), observed=holder(d["share"] * 100)))
    assert mi.fit_ml(model, {"share": [0.29, 0.57, 0.58]}).params["mu"] == close(48)
    with pytest.raises(mi.DataError, match=r"12\.5 in row 1.*whole numbers"):
        mi.fit_ml(model, {"share": [0.29, 0.125, 0.58]})


@pytest.mark.parametrize(
    ("x", "term"),
    [
        ([3 * 10**9, 5 * 10**9, 10**9], lambda x, data: data(x)),
        ([3 * 10**6, 5 * 10**6, 10**6], lambda x, data: data(1000 * x)),
        ([1990, 2000, 2020], lambda x, data: data(x) ** 3),
    ],
)
def test_large_integers_do_not_wrap(x, term):
    def body(d):
        slope = pm.Flat("slope", shape=1)[pm.Data("index", d["g"])]
        pm.Normal("y", slope * term(d["x"], lambda values: pm.Data("x", values)), 1e7, observed=d["y"])

    fit = mi.fit_ml(custom(body), {"x": x, "g": [0, 0, 0], "y": term(np.array(x), np.array)})
    assert fit.params["slope[0]"] == close(1)
    assert mi.predict(fit, {"x": [10**10], "g": [0]}).mean() == close([term(1e10, float)])


def test_total_size_scales_no_row():
    fit = mi.fit_ml(custom(lambda y: pm.Normal("y", pm.Flat("mu"), 1, observed=y, total_size=500)), np.arange(5.0))
    assert [mi.predict(fit).logprob(2), fit.stderr["mu"]] == close([stats.norm.logpdf(0), 5**-0.5])


def test_a_transform_restricts_the_prior_in_its_draws_and_its_evidence():
    log = pm.distributions.transforms.log
    model = custom(lambda y: pm.Normal("y", pm.Normal("mu", transform=log, initval=1), 1, observed=y))
    half = stats.halfnorm()
    assert mi.prior_predictive(model, [1.0], seed=1).mean() == close(half.mean(), 0, 4.5 * half.std() / np.sqrt(4000))
    found = mi.evidence(mi.sample(model, [1.0], seed=1), seed=1)
    assert found.log_evidence == close(stats.skewnorm(1, 0, np.sqrt(2)).logpdf(1), 0, 4.5 * found.se)


def test_prior_draws_keep_to_a_constraint_and_other_potentials_are_refused():
    def model(potential):
        def body(y):
            mu = pm.Normal("mu")
            pm.Potential("more", potential(mu))
            pm.Normal("y", mu, 1, observed=y)

        return custom(body)

    half = stats.halfnorm()
    mean = mi.prior_predictive(model(lambda mu: pm.math.switch(mu > 0, 0, -np.inf)), [1.0], seed=1).mean()
    assert mean == close(half.mean(), 0, 4.5 * half.std() / np.sqrt(4000))
    with pytest.raises(mi.SpecError, match="has potentials"):
        mi.prior_predictive(model(lambda mu: -(mu**2)), [1.0])


def test_a_gaussian_process_is_not_predicted_by_its_prior_mean():
    def body(d):
        process = pm.gp.Marginal(cov_func=pm.HalfNormal("eta") ** 2 * pm.gp.cov.ExpQuad(1, 2.0))
        process.marginal_likelihood("y", d[["x"]].to_numpy(), d["y"].to_numpy(), sigma=0.5)

    fit = mi.fit_ml(custom(body), ROWS)
    for ask in (mi.predict, lambda fit: mi.intervals(fit, "mean()")):
        with pytest.raises(mi.SpecError, match="joint density"):
            ask(fit)


@pytest.mark.parametrize(
    "source",
    [
        "import users_curves\ndef build(data):\n    return users_curves.mean(data)",
        "def build(data):\n    from users_curves import mean\n    return mean(data)",
    ],
)
def test_a_job_sees_a_change_in_an_imported_module(source, tmp_path, monkeypatch):
    def key(factor):
        (tmp_path / "users_curves.py").write_text(f"def inner(x): return {factor} * x\ndef mean(x): return inner(x)")
        (tmp_path / "users_build.py").write_text(source)
        importlib.invalidate_caches()
        try:
            return custom_record(mi.CustomModel(importlib.import_module("users_build").build))
        finally:
            del sys.modules["users_build"], sys.modules["users_curves"]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert key(1) == key(1) != key(2)


def test_a_saved_fit_holds_only_the_columns_read(tmp_path):
    model = mi.CustomModel(line)
    mi.save(mi.fit_ml(model, ROWS), path := tmp_path / "fit.json")
    assert not any(word in path.read_text() for word in ("PRIVATE", "salary"))
    assert mi.predict(mi.load(path, model=model), ROWS).mean() == close(
        np.polyval(np.polyfit(ROWS.x, ROWS.y, 1), ROWS.x)
    )


def test_a_column_that_the_function_could_do_without_still_counts_as_read(tmp_path):
    def body(d):
        pm.Normal("y", pm.Flat("mu") + np.asarray(d.get("x", 0)), 1, observed=d["y"])

    model = custom(body)
    mi.save(mi.fit_ml(model, ROWS), path := tmp_path / "fit.json")
    assert mi.predict(mi.load(path, model=model), {"x": [10.0]}).mean() == close([10 + (ROWS.y - ROWS.x).mean()])
    with pytest.raises(mi.DataError, match="missing value"):
        mi.fit_ml(model, ROWS.assign(x=[np.nan, 1, 2, 3, 4, 5]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: mi.fit_ml(mi.CustomModel(line), ROWS),
        lambda: mi.fit_ml(mi.Model("normal", "y ~ x"), ROWS),
        lambda: mi.fit_ml(mi.Model("normal", "y ~ 1 + (1 | g)"), ROWS),
        lambda: mi.exact(mi.Model("poisson", "y", priors={"mu": "Gamma(1, 1)"}), ROWS),
        lambda: mi.search(mi.Model("normal", "y ~ x"), ROWS),
        lambda: mi.average(
            mi.compare([mi.CustomModel(line), mi.Model("normal", "y")], ROWS, criteria=["aic"]), by="aic"
        ),
    ],
)
def test_a_pickle_holds_only_the_columns_read(make):
    result = make()
    content = cloudpickle.dumps(result)
    assert not any(word in content for word in (b"PRIVATE", b"salary"))
    assert mi.predict(pickle.loads(content), ROWS).mean() == close(mi.predict(result, ROWS).mean())
