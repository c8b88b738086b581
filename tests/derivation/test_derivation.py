"""check_derivation: the worked cases, the corners of the truth, the forms of claims, and the report."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import modinf_pymc as mi
from modinf_pymc._backend.cache import OBJECTIVES

COIN = mi.Model("bernoulli", priors={"p": "Beta(a, b)"})
ANY = {"a": (0.2, 10), "b": (0.2, 10), "n": (1, 200)}
ABOVE_ONE = ANY | {"a": (1.1, 10), "b": (1.1, 10)}
MODE = "(sum(x) + a - 1) / (n + a + b - 2)"
WAITS = mi.Model("exponential", priors={"lam": "Gamma(2, 1)"})
LINE = {"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]}


def check(model, data=None, *, trials=16, seed=1, **options):
    return mi.check_derivation(model, data, trials=trials, seed=seed, **options)


def verdicts(report):
    return report.table["verdict"].to_dict()


def test_the_right_bernoulli_results_pass():
    claims = {
        "posterior": lambda x, n, a, b: stats.beta(a + x.sum(), b + n - x.sum()),
        "ml": lambda x, n: x.sum() / n,
        "mean": lambda x, n, a, b: (x.sum() + a) / (n + a + b),
        "gradient": lambda x, n, p: x.sum() / p - (n - x.sum()) / (1 - p),
    }
    report = check(COIN, vary=ANY, claims=claims)
    assert report.passed, report
    assert report.notes == [] and report.counterexamples == {}
    assert report.table["skipped"].sum() == 0
    report.raise_if_failed()


def test_the_mode_formula_holds_only_above_one():
    assert check(COIN, vary=ABOVE_ONE, claims={"map": MODE}).passed
    report = check(COIN, vary=ANY, claims={"map": MODE})
    example = report.counterexamples["map"]
    ones, n, a, b = example["x"].sum(), example["n"], example["a"], example["b"]
    assert n == len(example["x"]) == 1
    assert min(ones + a, n - ones + b) < 1
    assert example["claimed"] == pytest.approx((ones + a - 1) / (n + a + b - 2))
    assert example["true"] == (0 if ones + a < 1 else 1)
    assert "outside the support" in report.table.loc["map", "detail"]
    with pytest.raises(AssertionError, match="FAILED: map"):
        report.raise_if_failed()


@pytest.mark.parametrize("name", ["a", "b"])
def test_one_shape_just_below_one_is_enough_to_break_the_mode(name):
    report = check(COIN, vary=ABOVE_ONE | {name: (0.95, 10)}, claims={"map": MODE})
    assert report.counterexamples["map"][name] == 0.95


def test_the_mean_for_the_mode_and_swapped_counts_fail():
    claims = {"map": "(sum(x) + a) / (n + a + b)", "posterior": "Beta(a + n - sum(x), b + sum(x))"}
    report = check(COIN, vary=ABOVE_ONE, claims=claims)
    assert verdicts(report) == {"map": "fail", "posterior": "fail"}
    assert "posterior mean" in report.table.loc["map", "detail"]
    example = report.counterexamples["posterior"]
    ones, zeros, a, b = example["x"].sum(), (1 - example["x"]).sum(), example["a"], example["b"]
    assert example["true"] == pytest.approx(stats.beta.pdf(example["p"], a + ones, b + zeros), rel=1e-6)
    assert example["claimed"] == pytest.approx(stats.beta.pdf(example["p"], a + zeros, b + ones))


def test_a_wrong_constant_is_named():
    def density(p, a, b):
        return math.gamma(a + b) / (math.gamma(a) + math.gamma(b)) * p ** (a - 1) * (1 - p) ** (b - 1)

    assert (
        "right shape, wrong constant" in check(COIN, vary=ANY, claims={"prior": density}).table.loc["prior", "detail"]
    )
    # Γ(2) Γ(3) / (Γ(2) + Γ(3)) = 2 / 3
    assert "integrates to 0.666667" in str(check(COIN, [1], vary={"a": 2, "b": 3}, claims={"prior": density}))


@pytest.mark.parametrize(("text", "verdict"), [("Gamma(8, 4)", "fail"), ("Gamma(5, 7)", "pass")])
def test_the_exponential_posterior_on_given_data(text, verdict):
    assert verdicts(check(WAITS, [1, 2, 3], claims={"posterior": text})) == {"posterior": verdict}


@pytest.mark.parametrize(
    "claim",
    [
        stats.gamma(5, scale=1 / 7),
        stats.gamma(5, scale=1 / 7).pdf,
        {"lam": "Gamma(alpha=2 + n, beta=7)"},
        "7 ** 5 / gamma(5) * lam ** 4 * exp(-7 * lam)",
        lambda lam: 7**5 / 24 * lam**4 * math.exp(-7 * lam),
        lambda n: lambda rate: stats.gamma.pdf(rate, 2 + n, scale=1 / 7),
        lambda n: f"Gamma({2 + n}, 7)",
        lambda **given: stats.gamma.pdf(given["lam"], 2 + given["n"], scale=1 / 7),
    ],
)
def test_every_form_of_a_posterior(claim):
    assert check(WAITS, [1, 2, 3], claims={"posterior": claim}).passed
    assert not check(WAITS, [1, 2, 3.001], claims={"posterior": claim}).passed


@pytest.mark.parametrize(("kind", "true"), [("ml", 0.5), ("map", 4 / 7), ("mean", 5 / 7), ("variance", 5 / 49)])
def test_the_tolerance_is_one_in_a_million(kind, true):
    assert check(WAITS, [1, 2, 3], claims={kind: true * (1 + 5e-7)}).passed
    row = check(WAITS, [1, 2, 3], claims={kind: true * (1 + 3e-6)}).table.loc[kind]
    assert row["verdict"] == "fail"
    assert row["error"] == pytest.approx(3e-6, rel=1e-2)


def test_an_offset_in_the_data_hides_no_mistake():
    model, data = mi.Model("normal", fixed={"sigma": 1}, priors={"mu": "Flat()"}), 1e9 + np.arange(5)
    report = check(model, data, claims={"mean": "mean(x)", "ml": "mean(x) + 0.1", "variance": "1 / n"})
    assert verdicts(report) == {"mean": "pass", "ml": "fail", "variance": "pass"}
    assert "1000000002.1" in str(report)


@pytest.mark.parametrize(
    ("kind", "claim", "words"),
    [
        ("ml", lambda x: 1 / 0, "ZeroDivisionError: division by zero"),
        ("ml", lambda x: math.nan, "NaN"),
        ("ml", lambda x: None, "not a real number"),
        ("ml", "1 / x", "is a sum missing"),
        ("ml", "mean(x)", "reciprocal"),
        ("ml", "2 / mean(x)", "constant factor of 2"),
        ("ml", "-1 / mean(x)", "outside the support"),
        ("mean", "(1 + n) / (1 + sum(x))", "posterior mode"),
        ("gradient", "sum(x) - n / lam", "sign"),
        ("loglik", "n * log(lam) - lam * sum(x) + 3", "off by a constant, +3"),
        ("posterior", "Gamma(2, 1)", "this is the prior"),
        ("posterior", "Gamma(-n, 1)", "not valid"),
        ("posterior", "exp(-4 * lam)", "integrates to 0.25, not 1"),
        ("posterior", "-lam", "negative"),
    ],
)
def test_the_report_says_how_a_claim_is_wrong(kind, claim, words):
    row = check(WAITS, vary={"n": (2, 9)}, trials=8, claims={kind: claim}).table.loc[kind]
    assert row["verdict"] == "fail"
    assert words in row["detail"]


def test_a_claim_may_raise_where_the_truth_is_undefined():
    def estimate(x, n):
        return {"mu": x.mean(), "sigma": math.sqrt(x.var()) * (1 if np.ptp(x) else 1 / 0)}

    row = check(mi.Model("normal"), vary={"n": (1, 9)}, claims={"ml": estimate}).table.loc["ml"]
    assert row["verdict"] == "pass" and row["skipped"] > 0 and "unbounded" in row["detail"]
    with pytest.warns(mi.ModinfWarning, match="undecided: the likelihood is unbounded"):
        assert verdicts(check(mi.Model("normal"), [5, 5, 5], claims={"ml": estimate})) == {"ml": "undecided"}


def test_a_moment_that_does_not_exist_never_passes():
    # With one Cauchy observation and a flat prior, the posterior is Cauchy.
    model = mi.Model("student_t", fixed={"nu": 1, "sigma": 1}, priors={"mu": "Flat()"})
    report = check(
        model, [3.0], claims={"posterior": "Cauchy(3, 1)", "mean": 3, "variance": math.inf, "log_evidence": 0}
    )
    expected = {"posterior": "pass", "mean": "fail", "variance": "undecided", "log_evidence": "undecided"}
    assert verdicts(report) == expected
    assert "does not exist" in report.table.loc["mean", "detail"]
    # With two, it has two distant modes, and the variance 1 + 40².
    assert check(model, [-40.0, 40.0], claims={"mean": 0, "variance": 1601, "ml": -math.sqrt(1599)}).passed


def test_moments_that_barely_exist_and_mass_beyond_the_floats():
    spread = mi.Model("normal", fixed={"mu": 0}, priors={"variance": "InverseGamma(0.51, 1)"})
    assert check(spread, [2.0], claims={"mean": 3 / 0.01}).passed
    counts = mi.Model("poisson", priors={"mu": "Gamma(0.001, 0.001)"})
    claims = {"mean": 0.001 / 2.001, "log_evidence": 0.001 * math.log(0.001 / 2.001)}
    assert check(counts, [0, 0], claims=claims | {"predictive": "NegativeBinomial(0.001 / 2.001, 0.001)"}).passed


def test_an_improper_posterior_is_undecided():
    model = mi.Model("normal", priors={"mu": "Flat()", "sigma": "HalfFlat()"})
    claims = {"posterior": {"mu": "StudentT(n - 2, mean(x), sqrt(var(x) / (n - 2)))"}}
    assert verdicts(check(model, [1.0, 2.0], claims=claims)) == {"posterior": "undecided"}
    assert check(model, [1.0, 2.0, 4.0], claims=claims).passed


def test_equal_values_whose_mean_rounds():
    model = mi.Model("normal", priors={"mu": "Normal(0, sigma)", "variance": "InverseGamma(3, 2)"})
    assert check(model, [0.1] * 3, claims={"mean": {"mu": 0.3 / 4}}).passed


def test_marginals_given_as_density_functions():
    model, data = mi.Model("categorical", priors={"p": "Dirichlet([1, 1, 1])"}), list("aabc")
    report = check(
        model, data, claims={"posterior": {"p[a]": "60 * p[a] ** 2 * (1 - p[a]) ** 3", "p[c]": "Beta(2, 5)"}}
    )
    assert report.passed and "says nothing of p[b]" in str(report)
    assert "integrates to 0.5" in str(
        check(model, data, claims={"posterior": {"p[a]": "30 * p[a]**2 * (1 - p[a])**3"}})
    )
    example = check(model, data, claims={"posterior": {"p[c]": "Beta(2, 4)"}}).counterexamples["posterior"]
    assert (example["claimed"]["p[c]"], example["true"]["p[c]"]) == pytest.approx((2 / 6, 2 / 7))


def covariance(X):
    return np.linalg.inv(X.T @ X + np.eye(X.shape[1]) / 100)


RIDGE = {"fixed": {"sigma": 1}, "priors": {"Intercept": "Normal(0, 10)", "coefficients": "Normal(0, 10)"}}
POSTERIOR_CLAIMS = {
    "mean": lambda X, y: covariance(X) @ X.T @ y,
    "variance": lambda X: np.diag(covariance(X)),
    "posterior": lambda X, y: stats.multivariate_normal(covariance(X) @ X.T @ y, covariance(X)),
    "log_evidence": lambda X, y, n: stats.multivariate_normal(np.zeros(n), np.eye(n) + 100 * X @ X.T).logpdf(y),
    "predictive": lambda X, y, X_new: stats.norm(
        X_new @ covariance(X) @ X.T @ y, math.sqrt(1 + X_new @ covariance(X) @ X_new)
    ),
}


def test_a_regression_on_given_data():
    claims = POSTERIOR_CLAIMS | {
        "ml": {"Intercept": 1.4, "x": "sum((x - mean(x)) * y) / (n * var(x))"},
        "loglik": "-n / 2 * log(2 * pi) - sum((y - Intercept - params[x] * x) ** 2) / 2",
        "gradient": lambda data, params: {"x": data.x @ (data.y - params["Intercept"] - params["x"] * data.x)},
        "prior": {"x": "Normal(0, 10)"},
    }
    report = check(mi.Model("normal", "y ~ x", **RIDGE), LINE, claims=claims)
    assert report.passed, report


def test_three_parameters_go_to_nuts():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["u", "v", "y"])
    model = mi.Model("normal", "y ~ u + v", **RIDGE)
    report = check(model, data, claims=POSTERIOR_CLAIMS)
    assert report.passed, report
    assert set(report.table["method"]) == {"NUTS", "bridge sampling"}
    # Twice the prior's variance changes each of these by less than a part in a thousand, and the evidence by 1.
    wider = mi.Model("normal", "y ~ u + v", fixed={"sigma": 1}, priors=RIDGE["priors"] | {"u": "Normal(0, 14)"})
    claims = {kind: claim for kind, claim in POSTERIOR_CLAIMS.items() if kind != "predictive"}
    assert verdicts(check(wider, data, claims=claims)) == dict.fromkeys(claims, "fail")


def test_any_of_several_maxima_will_do():
    data = {"x": [0, 1, 2, 3], "z": [0, 2, 4, 6], "y": [1, 3, 2, 5]}
    model = mi.Model("normal", "y ~ x + z", fixed={"sigma": 1})
    assert check(model, data, claims={"ml": lambda X, y: np.linalg.pinv(X) @ y}).passed
    assert verdicts(check(model, data, claims={"ml": [1.1, 1.0, 0.0]})) == {"ml": "fail"}
    for median, verdict in ((2, "pass"), (3.5, "pass"), (4.01, "fail")):
        assert verdicts(check(mi.Model("laplace"), [1, 2, 4, 9], claims={"ml": [median, 2.5]})) == {"ml": verdict}


def test_a_gradient_is_not_tried_on_a_kink():
    claims = {"gradient": lambda x, mu, b: {"mu": np.sign(x - mu).sum() / b}}
    assert check(mi.Model("laplace"), np.arange(60) / 10, claims=claims).passed


def test_a_logistic_gradient_on_separated_data():
    data = {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 1]}
    claims = {"gradient": lambda X, y, coef: X.T @ (y - special.expit(X @ coef)), "ml": [-math.log(2), math.inf]}
    assert check(mi.Model("bernoulli", "y ~ x"), data, claims=claims).passed


def test_weights_are_written_out():
    model = mi.Model("poisson", "deaths", weights="corps", priors={"mu": "Gamma(1, 1)"})
    data = {"deaths": [0, 1, 2, 3, 4], "corps": [109, 65, 22, 3, 1]}
    assert check(model, data, claims={"ml": "sum(deaths) / n", "log_evidence": -208.69687433}).passed


def test_a_custom_model():
    def build(data):
        with pm.Model() as model:
            pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=data)
        return model

    claims = {"map": 11 / 4, "mean": 11 / 4, "posterior": "Gamma(11, 4)", "prior": "Gamma(2, 1)"}
    report = check(mi.CustomModel(build), [1, 2, 6], claims=claims)
    assert verdicts(report) == {"map": "fail", "mean": "pass", "posterior": "pass", "prior": "pass"}


def test_a_model_with_nothing_free():
    claims = {"loglik": "n * log(0.5)", "log_evidence": "n * log(p)", "predictive": "Bernoulli(p)"}
    assert check(mi.Model("bernoulli", fixed={"p": 0.5}), claims=claims).passed


def test_ranges_for_parameters_and_new_values_are_kept():
    claims = {
        "loglik": lambda x, n, lam: n * math.log(lam) - lam * x.sum() + (lam > 900),
        "predictive": lambda x, n, x_new: stats.lomax.pdf(min(x_new, 900), 2 + n, scale=1 + x.sum()),
    }
    assert check(WAITS, vary={"lam": (0.01, 800), "x_new": (0, 800)}, trials=8, claims=claims).passed
    examples = check(WAITS, vary={"lam": (0.01, 1000), "x_new": (0, 1000)}, trials=8, claims=claims).counterexamples
    assert 900 < examples["loglik"]["lam"] <= 1000 and 900 < examples["predictive"]["x_new"] <= 1000


def test_a_failure_is_shrunk_and_nothing_is_recompiled():
    claims = {"mean": lambda x, n, a, b: (x.sum() + a) / (n + a + b) + (x.sum() >= 3)}
    check(COIN, vary=ANY, claims=claims, trials=8)
    builds = OBJECTIVES.builds
    example = check(COIN, vary=ANY, claims=claims, seed=2).counterexamples["mean"]
    assert OBJECTIVES.builds == builds
    assert (list(example["x"]), example["a"], example["b"]) == ([1, 1, 1], 1, 1)


def test_equal_seeds_give_equal_reports_and_claims_cannot_change_the_data():
    def spoiling(x):
        x[:] = 0
        return 0.5

    first, second = (check(COIN, vary=ANY, claims={"mean": spoiling, "ml": "mean(x)"}, trials=6) for _ in range(2))
    assert str(first) == str(second) and first.seed == 1
    assert verdicts(first) == {"mean": "fail", "ml": "pass"}


def test_the_report_leads_with_the_verdict_and_shows_the_counterexample():
    report = check(COIN, [0] * 5, vary={"a": 0.5, "b": 0.5}, claims={"map": MODE, "ml": lambda: int("<b>")})
    assert str(report).startswith("FAILED: map and ml")
    assert "x = [0, 0, 0, 0, 0], n = 5, a = 0.5, b = 0.5" in str(report) and "claimed  -0.125" in str(report)
    assert "claimed  -0.125" in report._repr_html_() and "&lt;b&gt;" in report._repr_html_()
    assert report._details["trials"]["map"] == {"claimed": [-0.125], "true": [0.0], "failed": [True]}
    assert report._details["spec"] == COIN.to_dict() and "fingerprint" in report._details


def test_default_priors_are_pointed_out():
    with pytest.warns(mi.ModinfWarning, match="no prior for p"):
        assert check(mi.Model("bernoulli"), [1, 0, 1], claims={"mean": 3 / 5}).passed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"claims": {"mle": "mean(x)"}}, "Did you mean 'ml'"),
        ({"claims": {}}, "claims must be a dict"),
        ({"claims": {"ml": "mean(z)"}}, "reads 'z'"),
        ({"claims": {"ml": lambda p: p}}, "reads 'p'"),
        ({"claims": {"ml": {"q": "mean(x)"}}}, "names 'q'"),
        ({"claims": {"ml": "open(x)"}}, "not allowed"),
        ({"claims": {"posterior": "Betta(1, 1)"}}, "Did you mean 'Beta'"),
        ({"claims": {"posterior": stats.beta}}, "frozen"),
        ({"vary": {"a": (1, 2)}}, "'b', which has no value"),
        ({"vary": ANY | {"c": (1, 2)}}, "'c', which is not in the model"),
        ({"vary": ANY | {"a": (2, 1)}}, "lower end first"),
        ({"vary": ANY | {"a": (1, math.inf)}}, "finite"),
        ({"vary": ANY | {"a": (-2, -1)}}, "above 0"),
        ({"vary": ANY | {"n": (0, 5)}}, "whole numbers from 1"),
        ({"trials": 0}, "trials"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(mi.SpecError, match=words):
        check(COIN, **({"claims": {"ml": "mean(x)"}, "vary": ANY} | options))


def test_bad_data_is_refused():
    with pytest.raises(mi.DataError, match="row 1"):
        check(WAITS, [1, math.nan], claims={"ml": 1})
    with pytest.warns(mi.ModinfWarning):
        assert check(WAITS, [1, math.nan], claims={"ml": 1}, missing="drop").passed
    with pytest.raises(mi.DataError, match="needs data"):
        check(mi.Model("normal", "y ~ x"), claims={"ml": [0, 0, 1]})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_monte_carlo_raises_no_false_alarm(seed):
    claims = {
        "mean": "(counts + [a, 1, 2, 3]) / (n + a + 6)",
        "variance": "(counts + [a, 1, 2, 3]) * (n + a + 6 - counts - [a, 1, 2, 3]) / (n + a + 6) ** 2 / (n + a + 7)",
        "posterior": lambda counts, n, a: {"p[0]": stats.beta(counts[0] + a, n - counts[0] + 6)},
    }
    model = mi.Model("categorical", priors={"p": "Dirichlet([a, 1, 2, 3])"})
    report = check(model, vary={"a": (1, 5)}, claims=claims, trials=20, seed=seed)
    assert report.passed, report
