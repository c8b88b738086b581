"""A `CustomModel` may use whatever PyMC offers."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
from oracles import LINE, assert_within_mc_error, close, maximise
from pytensor.conditional.op import ifelse
from scipy import special, stats
from test_custom import custom

import modinf_pymc as mi

Y = np.random.default_rng(0).gamma(3, 1, 20) + 0.5
COVARIANCE = 0.5 ** np.abs(np.subtract.outer(range(20), range(20)))


@custom
def correlated(data):
    pm.MvNormal("y", pm.Normal("mu", 0, 10) * np.ones(20), COVARIANCE, observed=data)


def test_a_joint_density_counts_once():
    weights = np.linalg.solve(COVARIANCE, np.ones(20))
    fit, mean = mi.fit_ml(correlated, Y), weights @ Y / weights.sum()
    assert [fit.params["mu"], fit.stderr["mu"]] == close([mean, weights.sum() ** -0.5])
    assert fit.loglik == close(stats.multivariate_normal(np.full(20, mean), COVARIANCE).logpdf(Y))
    precision = weights.sum() + 1 / 100
    posterior = mi.sample(correlated, Y, seed=1)
    assert_within_mc_error(posterior, {"mu": weights @ Y / precision}, {"mu": precision**-0.5})
    exact = stats.multivariate_normal(np.zeros(20), COVARIANCE + 100).logpdf(Y)
    found = mi.evidence(posterior, seed=1)
    assert found.log_evidence == close(exact, 1e-6, 4.5 * found.se)


def test_what_needs_a_density_for_each_row_is_refused():
    result = mi.compare({"joint": correlated}, Y, criteria=["aic", "waic", "kfold"], seed=1)
    assert result.table.loc["joint", ["aic", "elpd_waic", "elpd_kfold"]].isna().tolist() == [False, True, True]
    assert "joint density" in " ".join(result.notes)
    with pytest.raises(mi.SpecError, match="joint density"):
        mi.predict(mi.fit_ml(correlated, Y)).logprob(Y)


def test_an_autoregression():
    model = custom(lambda y: pm.AR("y", [pm.Normal("rho")], sigma=2, init_dist=pm.Normal.dist(0, 5), observed=y))
    fit, rho = mi.fit_ml(model, Y), Y[1:] @ Y[:-1] / (Y[:-1] @ Y[:-1])
    assert [fit.params["rho"], fit.stderr["rho"]] == close([rho, 2 / np.linalg.norm(Y[:-1])])
    assert fit.loglik == close(stats.norm(0, 5).logpdf(Y[0]) + stats.norm(rho * Y[:-1], 2).logpdf(Y[1:]).sum())


def gamma_with_free_shape():
    return pm.Gamma.dist(pm.HalfNormal("alpha", 5), pm.HalfNormal("beta", 5))


@pytest.mark.parametrize(
    ("body", "y", "terms"),
    [
        (
            lambda y: pm.Truncated("y", gamma_with_free_shape(), lower=0.5, observed=y),
            Y,
            lambda twin: twin.logpdf(Y) - twin.logsf(0.5),
        ),
        (
            lambda y: pm.Censored("y", gamma_with_free_shape(), lower=None, upper=4, observed=y),
            np.minimum(Y, 4),
            lambda twin: np.where(Y < 4, twin.logpdf(Y), twin.logsf(4)),
        ),
    ],
    ids=["truncated", "censored"],
)
def test_a_gamma_whose_tail_has_a_free_shape(body, y, terms):
    def log_likelihood(point):
        return terms(stats.gamma(point[0], scale=1 / point[1])).sum()

    fit, best = mi.fit_ml(custom(body), y), maximise(log_likelihood, [3, 1])
    assert (fit.status, [*fit.params, fit.loglik]) == ("ok", close([*best, log_likelihood(best)], 1e-5))


def test_ifelse():
    def body(y):
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("y", ifelse(mu > -100, 2 * mu, mu), 1, observed=y)

    fit = mi.fit_ml(custom(body), Y)
    assert [fit.params["mu"], fit.stderr["mu"]] == close([Y.mean() / 2, 0.5 / np.sqrt(20)])
    assert mi.predict(fit).mean() == close(Y.mean())


def test_named_dimensions():
    def build(data):
        with pm.Model(coords={"row": range(len(data["y"]))}) as model:
            x, y = (pmd.as_xtensor(np.asarray(data[name], float), dims=("row",)) for name in "xy")
            pmd.Normal("y", pmd.Normal("a") + pmd.Normal("b") * x, pmd.HalfNormal("sigma"), observed=y, dims="row")
        return model

    fit = mi.fit_ml(mi.CustomModel(build), LINE)
    assert fit.params.tolist() == close([1.4, 0.8, np.sqrt(0.72)])
    predictive = mi.predict(fit, {"x": [5]}, seed=1)
    assert (predictive.mean(), predictive.draws(3).shape) == (close([5.4]), (3, 1))
    assert_within_mc_error(mi.sample(mi.CustomModel(build), LINE, seed=1, target_accept=0.95), {})


def test_a_mean_that_does_not_exist_is_nan():
    fit = mi.fit_ml(custom(lambda y: pm.Cauchy("y", pm.Normal("mu"), 1, observed=y)), Y)
    predictive = mi.predict(fit, seed=1)
    assert np.isnan(predictive.mean())
    assert list(predictive.quantile([0.25, 0.75])) == close(fit.params["mu"] + np.array([-1, 1]))


def test_the_mean_of_an_ordered_response():
    model = custom(lambda y: pm.OrderedLogistic("y", pm.Normal("eta"), [-1, 1], observed=y, compute_p=False))
    fit = mi.fit_ml(model, [0, 1, 2, 2, 1, 2])
    assert mi.predict(fit).mean() == close(special.expit(fit.params["eta"] - np.array([-1, 1])).sum())


def test_single_precision_as_the_users_default():
    model = custom(lambda y: pm.Normal("y", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5), observed=y))
    with pytensor.config.change_flags(floatX="float32"):
        fits = [mi.fit_ml(model, Y), mi.fit_ml(mi.Model("normal"), Y)]
        assert mi.predict(fits[0], seed=1).draws(3).shape == (3,)
        assert mi.sample(model, Y, seed=1).status == "ok"
    for fit in fits:
        assert fit.params.tolist() == close([Y.mean(), Y.std()], 1e-9)


def test_a_number_beyond_a_float_is_our_own_error():
    with pytest.raises(mi.DataError, match="range of a float"):
        mi.fit_ml(correlated, [10**400, *range(19)])


def test_a_function_of_several_parameters_has_no_false_bound():
    def body(data):
        mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
        pm.Deterministic("high", mu + sigma / 10)
        pm.Deterministic("precision", sigma**-2)
        pm.Normal("y", mu, sigma, observed=data)

    y = np.array([2.1, 3.4, 1.9, 5.0, 4.2, 3.3, 2.8, 3.9])
    found = mi.intervals(mi.fit_ml(custom(body), y), method="wald")[["lower", "upper"]]
    z = stats.norm.ppf([0.025, 0.975])
    error = y.std() * np.sqrt((1 + 1 / 200) / 8)
    assert found.loc["high"].to_numpy() == pytest.approx(y.mean() + y.std() / 10 + z * error)
    assert found.loc["precision"].to_numpy() == pytest.approx(np.exp(z * np.sqrt(2 / 8)) / y.var())  # still positive


def test_an_angle_has_an_interval_and_a_note():
    y = np.random.default_rng(1).vonmises(1.0, 2, 60)
    with pytest.warns(mi.ModinfWarning, match="is an angle"):
        fit = mi.fit_ml(custom(lambda data: pm.VonMises("y", pm.VonMises("mu", 0, 0.5), 2, observed=data)), y)
    total = np.exp(1j * y).sum()  # the log-likelihood is 2 |total| cos(mu - angle), plus a constant
    half = np.arccos(1 - stats.chi2.ppf(0.95, 1) / (4 * abs(total)))
    found = mi.intervals(fit).loc["mu", ["lower", "upper"]].to_numpy(float)
    assert found == pytest.approx(np.angle(total) + np.array([-half, half]))


def test_a_start_without_a_slope_is_moved():
    def body(data):
        pm.SkewNormal("y", mu=pm.Normal("mu"), sigma=pm.HalfNormal("sigma"), alpha=pm.Normal("alpha"), observed=data)

    y = stats.skewnorm(-4, 1, 2).rvs(60, random_state=2)
    fit = mi.fit_ml(custom(body), y)
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(stats.skewnorm(*stats.skewnorm.fit(y)).logpdf(y).sum()))
