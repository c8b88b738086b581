"""`CustomModel`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from oracles import COIN, FLIPS, KICKS, LINE, assert_within_mc_error, close
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._backend.cache import SAMPLERS


def custom(body):
    def build(data):
        with pm.Model() as model:
            body(data)
        return model

    return mi.CustomModel(build)


@custom
def coin(data):
    p = pm.Beta("p", 2, 3)
    pm.Deterministic("odds", p / (1 - p))
    pm.Bernoulli("y", p, observed=data)


@custom
def line(data):
    b = pm.Normal("b", 0, 10, shape=2)
    mu = pm.Deterministic("mu", b[0] + b[1] * np.asarray(data["x"]))
    pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=data["y"])


@custom
def normal(data):
    pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=data)


def test_ml_ignores_the_priors_and_map_has_no_jacobian():
    ml = mi.fit_ml(coin, FLIPS)
    assert [*ml.params, ml.stderr["p"], ml.aic] == close([0.7, 7 / 3, 0.14491377, 14.21728604])
    assert mi.fit_map(coin, FLIPS).params["p"] == close(8 / 13)
    assert mi.fit_ml(coin, FLIPS, penalty=2).params["p"] == close(0.67037313)
    assert mi.predict(ml).prob(1) == close(0.7)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-9), (0, 1e6), (0, 1e9), (1e9, 1)])
def test_any_scale(shift, scale):
    fit = mi.fit_ml(normal, shift + scale * np.arange(1.0, 6.0))
    assert (fit.status, fit.params.tolist()) == ("ok", close([shift + 3 * scale, np.sqrt(2) * scale]))


def test_statuses():
    edge = mi.fit_ml(coin, [1, 1, 1])
    assert (edge.status, edge.params["p"], edge.loglik) == ("boundary", 1, close(0, abs=1e-12))
    assert mi.fit_ml(normal, [5.0, 5, 5]).status == "unbounded"
    assert mi.fit_ml(normal, [0.1] * 3).status == "unbounded"
    twice = custom(lambda data: pm.Normal("y", pm.Normal("a") + pm.Normal("b"), 1, observed=data))
    assert mi.fit_ml(twice, [1.0, 2]).status == "unidentified"
    logistic = custom(
        lambda data: pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * data["x"], observed=data["y"])
    )
    assert mi.fit_ml(logistic, {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 1]}).status == "boundary"
    spread = custom(
        lambda data: pm.NegativeBinomial("y", mu=pm.Gamma("mu", 1, 1), alpha=pm.Gamma("alpha", 1, 1), observed=data)
    )
    assert mi.fit_ml(spread, KICKS).status != "ok"


def test_a_laplace_likelihood():
    model = custom(lambda data: pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=data))
    assert mi.fit_ml(model, [1.0, 2, 4, 9, 30]).params.tolist() == close([4, 7.2])


def test_sampling_prediction_and_evidence():
    posterior = mi.sample(coin, FLIPS, seed=1)
    assert_within_mc_error(posterior, {"p": 0.6, "odds": 9 / 5})
    predictive = mi.predict(posterior, seed=1)
    assert [predictive.prob(1), predictive.mean(), predictive.cdf(0)] == close(
        [posterior.mean["p"]] * 2 + [1 - posterior.mean["p"]]
    )
    assert predictive.draws().shape == (4000,)
    found = mi.evidence(posterior, seed=1)
    assert found.log_evidence == close(-7.31421989, 0, 4.5 * found.se)
    assert not mi.verify(posterior).passed
    assert mi.prior_predictive(coin, FLIPS, seed=1).prob(1) == close(0.4, 0, 4.5 * 0.2 / np.sqrt(4000))


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_new_rows_of_any_number(container):
    fit = mi.fit_ml(line, container(LINE))
    assert fit.params.to_dict() == close({"b[0]": 1.4, "b[1]": 0.8, "sigma": 0.84852814})
    predictive, truth = mi.predict(fit, container({"x": [10, 20]}), seed=1), stats.norm([9.4, 17.4], 0.84852814)
    assert predictive.prob(9) == close(truth.pdf(9), 1e-5)
    assert predictive.quantile(0.95) == close(truth.ppf(0.95))
    student = stats.t(3, [9.4, 17.4], np.sqrt(1.2 * (1.2 + np.array([64, 324]) / 10)))
    assert student.cdf(predictive.interval(0.9)) == close(np.array([[0.05] * 2, [0.95] * 2]), 0, 0.005)
    assert predictive.draws(50).shape == (50, 2)
    with pytest.raises(mi.DataError, match="'x'"):
        mi.predict(fit, {"z": [1]})


def test_only_the_response_may_be_left_out_of_new_rows():
    logged = custom(lambda d: pm.Normal("z", pm.Normal("a") + pm.Normal("b") * d["x"], 1, observed=np.log(d["y"])))
    fit = mi.fit_ml(logged, {"x": [1.0, 2, 3], "y": np.exp([2.0, 4, 6]), "unused": ["a", "b", "c"]})
    assert mi.predict(fit, {"x": [10.0]}).mean() == close([20])
    with pytest.raises(mi.DataError, match=r"lack the columns \['x'\]"):
        mi.predict(fit, {"unused": ["a"]})


def test_an_unseen_level_is_refused():
    coded = custom(lambda d: pm.Normal("y", pm.Normal("a", shape=2)[pd.factorize(d["g"])[0]], 1, observed=d["y"]))
    fit = mi.fit_ml(coded, {"g": list("aab"), "y": [1.0, 3, 7]})
    assert mi.predict(fit, {"g": ["b"]}).mean() == close([7])
    with pytest.raises(mi.DataError, match="level"):
        mi.predict(fit, {"g": ["c"]})


def test_a_function_that_learns_from_its_data_cannot_mispredict():
    centred = custom(
        lambda d: pm.Normal("y", pm.Normal("a") + pm.Normal("b") * (d["x"] - d["x"].mean()), 1, observed=d["y"])
    )
    with pytest.raises(mi.SpecError, match="computes something from its data"):
        mi.predict(mi.fit_ml(centred, LINE), {"x": [10]})


def test_it_compares_like_the_same_spec_and_folds_do_not_recompile():
    builds = SAMPLERS.builds
    table = mi.compare({"custom": coin, "spec": COIN}, FLIPS, criteria=["aic", "kfold"], folds=5, seed=1).table
    assert SAMPLERS.builds <= builds + 2  # one for each model
    assert table["aic"].tolist() == close([14.21728604] * 2)
    # Each row's density has a Monte Carlo error below 0.01, and rows of one fold share theirs.
    assert table.loc["custom", "elpd_kfold"] == close(table.loc["spec", "elpd_kfold"], 0, 4.5 * 0.02 * np.sqrt(5))


@custom
def non_centred_groups(data):
    pm.Normal("y", pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=2)[[0, 1, 1]], 1, observed=data)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (custom(lambda data: pm.Normal("y")), "no observed variable"),
        (mi.CustomModel(lambda data: None), "must return a pm.Model"),
    ],
)
def test_refusals(model, words):
    for fit in (mi.fit_ml, mi.fit_map):
        with pytest.raises(mi.SpecError, match=words):
            fit(model, [1.0, 2.0, 3.0])


def test_latent_variables_are_sampled():
    assert mi.sample(non_centred_groups, [1.0, 2.0, 3.0], seed=1).status == "ok"


def test_a_prior_scaled_by_sigma_is_no_hierarchy():
    @custom
    def conjugate(data):
        sigma = pm.HalfNormal("sigma")
        b = pm.Normal("b", 0, 10 * sigma, shape=2)
        pm.Normal("y", b[0] + b[1] * data["x"], sigma, observed=data["y"])

    assert mi.fit_ml(conjugate, LINE).params["b[1]"] == close(0.8)


@pytest.mark.parametrize("y", [[0.9, 1.9], [1, np.nan], [3_000_000_000, 1]])
def test_pymc_changes_no_data_in_silence(y):
    model = custom(lambda data: pm.Poisson("y", pm.Gamma("mu", 1, 1), observed=data))
    with pytest.raises(mi.DataError, match="row"):
        mi.fit_ml(model, y)


def test_an_ordered_transform_gets_its_constant():
    @custom
    def ordered(data):
        mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.Normal("y", mu.sum(), 1, observed=data)

    found = mi.evidence(mi.sample(ordered, [1.0], seed=1), seed=1)
    assert found.log_evidence == close(stats.norm(0, 3).logpdf(1), 0, 4.5 * found.se)
