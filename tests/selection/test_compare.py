"""Criteria, evidence, model probabilities and averaging."""

import itertools

import arviz as az
import numpy as np
import pandas as pd
import pytest
from oracles import COIN, FLIPS, KICKS, LINE, close
from scipy import stats
from test_sampling import CONJUGATE

import modinf_pymc as mi

FAIR, FREE = mi.Model("bernoulli", fixed={"p": 0.5}), mi.Model("bernoulli", priors={"p": "Beta(1, 1)"})
OUTLIER = [0, 0, 0, 8]
EVERY = ["aic", "aicc", "bic", "loo", "waic", "holdout", "kfold", "exact_loo", "evidence"]


def test_the_coin_on_every_criterion():
    result = mi.compare({"fair": FAIR, "coin": COIN}, FLIPS, criteria=EVERY, draws=25_000, seed=1)
    row = result.table.loc["coin"]
    assert row[["aic", "bic", "elpd_exact_loo", "elpd_kfold", "log_evidence"]].tolist() == close(
        [14.21728604, 14.51987113, -7.00616877, -7.00616877, -7.31421989], 1e-8
    )
    assert row["aicc"] == close(14.21728604 + 4 / 8)
    # p_waic is a variance of 0.68 from some 30,000 effective draws, so its error is about 0.68 * sqrt(3 / 30,000).
    assert row[["elpd_waic", "p_waic", "elpd_loo"]].tolist() == close(
        [-7.00182225, 0.67717069, -7.00616877], 0, 4.5 * 0.007
    )
    assert result.table.loc["fair", ["elpd_loo", "elpd_waic", "elpd_kfold", "log_evidence"]].tolist() == close(
        [10 * np.log(0.5)] * 4
    )
    assert result.notes == []


def test_loo_and_its_differences_are_arvizs():
    result = mi.compare({"poisson": mi.Model("poisson"), "wide": mi.Model("negative_binomial")}, KICKS, seed=1)
    theirs = {name: az.loo(fits["posterior"].idata, pointwise=True) for name, fits in result.fits.items()}
    for name, loo in theirs.items():
        assert result.table.loc[name, ["elpd_loo", "elpd_loo_se", "p_loo"]].tolist() == close([loo.elpd, loo.se, loo.p])
        assert result.pareto_k[name].to_numpy() == close(loo.pareto_k.values)
    table = az.compare(theirs, round_to="none")
    expected = table.loc["wide", ["elpd_diff", "dse"]] * [1, np.sqrt(200 / 199)]  # here ArviZ divides by n
    assert result.differences("loo").loc["wide"].tolist() == close(expected.tolist())
    assert (result.best("bic"), result.table.loc["wide", "status"]) == ("poisson", "boundary")


def test_weights_equal_repeated_rows():
    counts = {"deaths": range(5), "years": [109, 65, 22, 3, 1]}
    criteria = [name for name in EVERY if name != "holdout"]
    weighted = mi.compare(
        {"m": mi.Model("poisson", "deaths", weights="years")}, counts, criteria=criteria, seed=1
    ).table
    repeated = mi.compare({"m": mi.Model("poisson")}, KICKS, criteria=criteria, seed=1).table
    pd.testing.assert_frame_equal(weighted, repeated, rtol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("priors", "shares", "heads"),
    [(None, [0.56313993, 0.43686007], 0.57281001), ({"free": 0.1, "fair": 0.9}, [0.92064476, 0.07935524], 0.51322587)],
)
def test_model_probabilities_and_their_average(order, priors, shares, heads):
    result = mi.compare(
        dict([("fair", FAIR), ("free", FREE)][::order]), FLIPS, criteria=["evidence"], model_priors=priors
    )
    table = result.table.loc[["fair", "free"]]
    assert table["log_evidence"].tolist() == close([-6.93147181, -7.18538702], 1e-8)
    assert table["probability"].tolist() == close(shares, 1e-7)
    assert result.bayes_factors.loc["fair", "free"] == close(0.56313993 / 0.43686007)
    assert mi.predict(mi.average(result)).prob(1) == close(heads, 1e-8)


def test_the_prior_predictive_over_models():
    assert mi.prior_predictive({"fair": FAIR, "coin": COIN}, model_priors={"coin": 3, "fair": 1}).prob(1) == close(
        0.425
    )


@pytest.mark.parametrize("prior", ["Normal(0, 10)", "StudentT(1e9, 0, 10)"])
def test_an_outlier_is_repaired(prior):
    model = mi.Model("normal", fixed={"sigma": 1}, priors={"mu": prior})
    result = mi.compare({"m": model}, OUTLIER, criteria=["loo", "exact_loo", "waic"], seed=1)
    row = result.table.loc["m"]
    assert row[["elpd_loo", "elpd_exact_loo"]].tolist() == close([-36.22294466] * 2, 0, 0.5)
    assert (row["loo_repaired"] > 0, row["loo_flagged"], row["pareto_k"] > 0.7) == (True, 0, True)
    assert "WAIC is unreliable" in row["notes"]
    if prior.startswith("Normal"):
        assert row["elpd_exact_loo"] == close(-36.22294466, 1e-9)
    else:
        assert result.folds["log_score"].iloc[3] == close(stats.norm(0, np.sqrt(1 + 1 / 3.01)).logpdf(8), 0, 0.01)


def test_without_a_budget_an_outlier_is_flagged():
    model = mi.Model("normal", fixed={"sigma": 1}, priors={"mu": "StudentT(1e9, 0, 10)"})
    notes = " ".join(mi.compare({"m": model}, OUTLIER, criteria=["loo", "exact_loo"], max_refits=0, seed=1).notes)
    assert "Pareto k is too high" in notes
    assert "rest on a few draws" in notes


def test_a_transformed_response_is_compared_on_one_scale():
    models = {
        "normal": mi.Model("normal", "y"),
        "lognormal": mi.Model("lognormal", "y"),
        "logged": mi.Model("normal", "log(y)"),
    }
    table = mi.compare(models, {"y": [10, 20, 40, 80]}, criteria=["aic", "exact_loo"], refit="ml").table
    assert table["loglik"].tolist() == close([-18.83078132, -18.02521301, -18.02521301], 1e-9)
    assert table.loc["logged", "elpd_exact_loo"] == close(table.loc["lognormal", "elpd_exact_loo"])


def test_all_models_get_the_same_rows():
    data, models = (
        {"x": [*LINE["x"], np.nan], "y": [*LINE["y"], 30]},
        [mi.Model("normal", "y ~ 1"), mi.Model("normal", "y ~ x")],
    )
    with pytest.raises(mi.DataError, match="row 5 of column 'x'"):
        mi.compare(models, data, criteria=["aic"])
    result = mi.compare(models, data, criteria=["aic"], missing="drop")
    assert result.table["aic"].to_dict() == close({"y ~ 1": 21.65512123, "y ~ x": 18.546865}, 1e-8)
    assert "Dropped 1" in result.notes[0]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (mi.Model("poisson", "y"), "mass and a density"),
        (mi.Model("normal", "x"), "same response"),
        (mi.Model("normal", "censored(y, e)"), "same response"),
        (mi.Model("normal", "y", weights="x"), "same rows"),
    ],
)
def test_unfair_comparisons_are_refused(other, words):
    with pytest.raises(mi.SpecError, match=words):
        mi.compare({"a": mi.Model("normal", "y"), "b": other}, LINE | {"e": [1, 1, 0, 1, 1]}, criteria=["aic"])


def test_a_model_that_fails_leaves_its_reason():
    models = {
        "normal": mi.Model("normal", "y"),
        "gamma": mi.Model("gamma", "y"),
        "exact": mi.Model("normal", "y ~ x"),
        "typo": mi.Model("normal", "y ~ q"),
    }
    result = mi.compare(models, {"x": [1, 2, 3, 4], "y": [-1, 0, 1, 2]}, criteria=["aic"])
    table = result.table
    assert table["status"].tolist() == ["ok", "failed", "unbounded", "failed"]
    assert "-1 in row 0" in table.loc["gamma", "notes"]
    assert (result.best("aic"), result.weights("aic").tolist()) == ("normal", [1, 0, 0, 0])


def test_improper_and_default_priors():
    models = {"flat": mi.Model("poisson", priors={"mu": "HalfFlat()"}), "default": mi.Model("poisson")}
    table = mi.compare(models, KICKS, criteria=["evidence"]).table
    assert table["probability"].tolist() == pytest.approx([np.nan, 1], nan_ok=True)
    assert "improper" in table.loc["flat", "notes"]
    assert "a default stands in" in table.loc["default", "notes"]


@pytest.mark.parametrize(
    "options",
    [
        {"criteria": ["dic"]},
        {"criteria": []},
        {"refit": "mle"},
        {"folds": 1},
        {"test_size": 1.5},
        {"model_priors": {"fair": 1}},
        {"model_priors": {"fair": 1, "fre": 1}},
    ],
)
def test_bad_options(options):
    with pytest.raises(mi.SpecError, match=next(iter(options)).replace("criteria", "criteri")):
        mi.compare({"fair": FAIR, "free": FREE}, FLIPS, **{"criteria": ["evidence"]} | options)


def test_the_verdict_says_when_criteria_disagree_or_cannot_tell():
    verdict = mi.compare(
        {"fair": FAIR, "free": FREE}, [1] * 58 + [0] * 42, criteria=["aic", "bic", "exact_loo"]
    ).verdict
    assert "disagree: free is best on aic and exact_loo; fair is best on bic" in verdict
    assert "within noise" in verdict
    clear = mi.compare({"fair": FAIR, "free": FREE}, [1] * 90 + [0] * 10, criteria=["aic", "exact_loo"]).verdict
    assert not any(word in clear for word in ("disagree", "noise", "too little"))


def test_an_average_is_a_mixture_of_predictives():
    y = np.random.default_rng(0).gamma(6, size=30)
    result = mi.compare([mi.Model("normal"), mi.Model("lognormal")], y, criteria=["bic"])
    parts = [stats.norm(y.mean(), y.std()), stats.lognorm(np.log(y).std(), scale=np.exp(np.log(y).mean()))]
    weights = np.exp([part.logpdf(y).sum() for part in parts])
    predictive = mi.predict(mi.average(result, by="bic"), seed=1)

    def mixed(method, *x):
        return sum(
            weight * getattr(part, method)(*x) for weight, part in zip(weights / weights.sum(), parts, strict=True)
        )

    assert [predictive.prob(5), predictive.prob(-1), predictive.mean()] == close(
        [mixed("pdf", 5), mixed("pdf", -1), mixed("mean")]
    )
    assert mixed("cdf", predictive.quantile([0.05, 0.95])) == close([0.05, 0.95])
    assert stats.kstest(predictive.draws(), lambda x: mixed("cdf", x)).pvalue > 1e-4
    with pytest.raises(mi.SpecError, match="not computed"):
        mi.average(result)


@pytest.mark.parametrize("times", [1, 20_000])
def test_stacking_finds_the_best_mixture(times):
    models = {
        name: mi.Model("bernoulli", "y", weights="w", fixed={"p": p}) for name, p in (("low", 0.2), ("high", 0.9))
    }
    result = mi.compare(models, {"y": [1, 0], "w": [7 * times, 3 * times]}, criteria=["loo"])
    assert result.weights("stacking").to_dict() == close({"low": 2 / 7, "high": 5 / 7}, 1e-3)
    assert mi.predict(mi.average(result, by="stacking")).prob(1) == close(0.7, 1e-3)


@pytest.mark.parametrize("method", ["exact", "bridge", "smc", "laplace"])
def test_each_method_of_evidence(method):
    found = mi.evidence(
        mi.sample(mi.Model("poisson", priors={"mu": "Gamma(1, 1)"}), KICKS, seed=1), method=method, seed=1
    )
    # Laplace's error here is that of Stirling's formula, 1 / (12 * 123).
    assert (found.method, found.log_evidence) == (
        method,
        close(-208.69687433, 0, 1e-3 if method == "laplace" else 1e-8 + 4.5 * found.se),
    )


@pytest.mark.parametrize("pair", ["categorical", "both", "tau", "geometric"])
def test_bridge_sampling_gets_the_constants_of_transforms(pair):
    found = mi.evidence(mi.sample(*CONJUGATE[pair], seed=1), method="bridge", seed=1)
    assert found.log_evidence == close(mi.exact(*CONJUGATE[pair]).log_evidence, 0, 4.5 * found.se)


@pytest.mark.slow
def test_the_bridge_standard_error_is_honest():
    rates = {}
    for pair, (model, y) in CONJUGATE.items():
        runs = [mi.evidence(mi.sample(model, y, seed=seed), method="bridge", seed=seed) for seed in range(200)]
        rates[pair] = np.mean([abs(run.log_evidence - mi.exact(model, y).log_evidence) <= 2 * run.se for run in runs])
    print(rates)
    assert min(rates.values()) >= 0.85


def test_hald_cement(reference):
    data, expected = reference("hald_cement")
    subsets = [subset for size in range(5) for subset in itertools.combinations(["x1", "x2", "x3", "x4"], size)]
    result = mi.compare(
        {"+".join(s) or "null": mi.Model("normal", f"y ~ {'+'.join(s) or 1}") for s in subsets}, data, criteria=["aicc"]
    )
    assert result.table["aicc"].to_dict() == close(
        {name: own["aicc"] for name, own in expected["models"].items()}, 1e-10
    )
    assert result.weights("aicc").to_dict() == close(
        {name: own["weight_aicc"] for name, own in expected["models"].items()}
    )


def test_roaches(reference):
    data, expected = reference("loo_roaches")
    formula = "y ~ roach100_c + treatment_c + senior_c + offset(log_exposure)"
    priors = {"Intercept": "Normal(0, 5)"} | {
        name: f"Normal(0, {2.5 / data[name].std()})" for name in ("roach100_c", "treatment_c", "senior_c")
    }
    models = {
        "poisson": mi.Model("poisson", formula, priors=priors),
        "negbin": mi.Model("negative_binomial", formula, priors=priors | {"alpha": "Exponential(1)"}),
    }
    table = mi.compare(models, data, criteria=["loo"], seed=1).table
    assert table.loc["negbin", "elpd_loo"] == close(expected["negbin"]["elpd_loo"], 0, 1)
    assert table.loc["poisson", "elpd_loo"] == close(expected["poisson"]["elpd_loo"], 0, 5)
    assert (table.loc["poisson", "loo_repaired"] > 10, table["loo_flagged"].sum()) == (True, 0)
