"""Predictive distributions."""

import numpy as np
import pandas as pd
import pytest
from oracles import COIN, FLIPS, LINE, close
from scipy import stats

import modinf_pymc as mi


def test_the_coins_four_predictives():
    found = [
        mi.prior_predictive(COIN),
        mi.predict(mi.fit_ml(COIN, FLIPS)),
        mi.predict(mi.fit_map(COIN, FLIPS)),
        mi.predict(mi.exact(COIN, FLIPS)),
    ]
    assert [predictive.prob(1) for predictive in found] == close([0.4, 0.7, 8 / 13, 0.6], 1e-9)


def test_posterior_probabilities_average_the_likelihood_and_draws_come_from_pymc(monkeypatch):
    import pymc as pm

    calls, real = [], pm.sample_posterior_predictive
    monkeypatch.setattr(
        pm, "sample_posterior_predictive", lambda *args, **options: calls.append(1) or real(*args, **options)
    )
    posterior = mi.sample(mi.Model("poisson"), [1, 4, 2], seed=1)
    predictive, rates = mi.predict(posterior, seed=2), posterior._draws
    assert predictive.prob([0, 40]) == close(stats.poisson(rates).pmf([0, 40]).mean(axis=0), 1e-10)
    draws = predictive.draws()
    assert (draws.shape, calls) == ((4000,), [1])
    assert np.array_equal(draws, mi.predict(posterior, seed=2).draws())
    assert stats.pearsonr(draws, rates[:, 0]).statistic > 0.3
    assert predictive.draws(7).shape == (7,)


def test_one_value_a_row():
    fit = mi.fit_ml(mi.Model("normal", "y ~ x"), LINE)
    new = pd.DataFrame({"x": [10, 20, 30], "unused": None}, index=list("abc"))
    predictive, truth = mi.predict(fit, new), stats.norm([9.4, 17.4, 25.4], np.sqrt(0.72))
    assert predictive.prob(9) == close(truth.pdf(9))
    assert predictive.cdf([9, 17, 26]) == close(truth.cdf([9, 17, 26]))
    assert predictive.logprob([[9], [17]]) == close(truth.logpdf([[9], [17]]))
    assert np.array(mi.predict(fit, new, uncertainty=False).interval(0.5)) == close(np.array(truth.interval(0.5)))
    assert (predictive.draws().shape, predictive.summary().index.tolist()) == ((4000, 3), list("abc"))
    assert mi.predict(fit).mean() == close([1.4, 2.2, 3, 3.8, 4.6])
    with pytest.raises(mi.DataError, match="3 rows"):
        predictive.prob([1, 2])
    with pytest.raises(mi.DataError, match="missing value"):
        mi.predict(fit, {"x": [1, np.nan]})


def test_requests_too_large_for_memory_are_refused():
    predictive = mi.predict(mi.fit_ml(mi.Model("normal", "y ~ x"), LINE), {"x": np.zeros(1_000_000)})
    for request in (lambda: predictive.draws(10**7), lambda: predictive.prob(np.zeros((10**6, 1)))):
        with pytest.raises(mi.SpecError, match="GB of memory"):
            request()


def test_a_fixed_column_is_read_from_new_rows():
    fit = mi.fit_ml(mi.Model("binomial", "k", fixed={"n": "trials"}), {"k": [1, 5], "trials": [4, 8]})
    assert mi.predict(fit, {"trials": [2, 100]}).mean() == close([1, 50])


def test_a_prior_predictive_without_a_closed_form():
    model = mi.Model(
        "normal", "y ~ x", priors={"Intercept": "Normal(1, 2)", "x": "Normal(0, 1)", "sigma": "Uniform(0.999, 1.001)"}
    )
    found = mi.prior_predictive(model, {"x": [0, 2]}, seed=1).cdf(2.5)
    assert found == close(stats.norm(1, np.sqrt([5, 9])).cdf(2.5), 0, 4.5 * 0.5 / np.sqrt(20_000))
    with pytest.raises(mi.SpecError, match="'mu' has no prior"):
        mi.prior_predictive(mi.Model("poisson"))
    assert mi.prior_predictive(mi.Model("poisson"), [2, 2]).mean() == close(5)


@pytest.mark.parametrize(
    "model",
    [
        mi.Model("poisson", priors={"mu": "LogNormal(0, 3)"}),
        mi.Model("normal", priors={"mu": "Cauchy(0, 1)", "sigma": "HalfNormal(0.1)"}),
    ],
)
def test_an_interval_inverts_the_averaged_cdf(model):
    predictive = mi.prior_predictive(model, seed=1)
    ends = np.array(predictive.interval(0.998))
    assert (predictive.cdf(ends) >= np.array([0.001, 0.999]) - 1e-9).all()
    assert (predictive.cdf(ends - 1e-3) <= np.array([0.001, 0.999]) + 1e-9).all()


def test_a_posterior_predicts_labels():
    posterior = mi.sample(mi.Model("categorical", priors={"p": "Dirichlet([2, 1, 3])"}), list("abacca"), seed=1)
    predictive = mi.predict(posterior, seed=1)
    assert predictive.prob("b") == close(posterior.mean["p[b]"])
    assert set(predictive.draws()) == set("abc")
    assert posterior.idata["posterior"]["p"].sel(label="b").mean() == close(posterior.mean["p[b]"])
    with pytest.raises(mi.DataError, match="'d' is not a label"):
        predictive.prob("d")
    with pytest.raises(mi.SpecError, match="not numbers"):
        predictive.mean()
