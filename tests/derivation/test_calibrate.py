"""Simulation-based calibration."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import modinf_pymc as mi

COUNTS = mi.Model("poisson", priors={"mu": "Gamma(2, 1)"})
RIGHT = "Gamma(2 + sum(x), 1 + n)"
NORMAL = mi.Model("normal", priors={"mu": "Normal(0, sigma)", "variance": "InverseGamma(3, 2)"})
VARIANCE = "InverseGamma(3 + n / 2, 2 + n * var(x) / 2 + n * mean(x) ** 2 / (2 + 2 * n))"


def test_nuts_on_a_right_model_passes():
    report = mi.calibrate(COUNTS, n=5, trials=30, seed=1)
    assert report.passed, report
    assert list(report.table.index) == ["mu", "log-likelihood"]
    ranks = report._details["ranks"]["mu"]
    assert len(ranks) == 30 and 0 <= min(ranks) < max(ranks) <= report._details["max_rank"]


def test_a_biased_sampler_is_caught(monkeypatch):
    module = importlib.import_module("modinf_pymc._derivation.calibrate")
    honest = module.draw_posterior

    def biased(*arguments):
        posterior = honest(*arguments)
        return replace(posterior, _values=2 * posterior._values)

    monkeypatch.setattr(module, "draw_posterior", biased)
    assert "too high" in mi.calibrate(COUNTS, n=5, trials=20, seed=1).table.loc["mu", "detail"]


@pytest.mark.parametrize("posterior", [RIGHT, lambda x, n: stats.gamma(2 + x.sum(), scale=1 / (1 + n))])
def test_a_right_posterior_passes(posterior):
    assert mi.calibrate(COUNTS, n=5, posterior=posterior, seed=1).passed


def test_a_posterior_given_as_a_density():
    assert mi.calibrate(COUNTS, n=5, posterior="mu ** (1 + sum(x)) * exp(-6 * mu)", trials=25, seed=1).passed
    assert not mi.calibrate(COUNTS, n=5, posterior="mu ** (1 + sum(x)) * exp(-3 * mu)", trials=25, seed=1).passed


@pytest.mark.parametrize(
    ("posterior", "row", "words"),
    [
        ("Gamma(4 + sum(x), 1 + n)", "mu", "too high"),
        ("Gamma(2 + sum(x), 3 + n)", "mu", "too low"),
        ("Gamma(8 + 4 * sum(x), 4 + 4 * n)", "mu", "too narrow"),
        ("Normal((2 + sum(x)) / (1 + n), 2 * sqrt(2 + sum(x)) / (1 + n))", "mu", "too wide"),
        ("Gamma(2, 1)", "log-likelihood", "does not follow the data"),  # the ranks of mu itself are uniform
        (lambda x: 1 / 0, "posterior", "ZeroDivisionError"),
    ],
)
def test_a_wrong_posterior_is_caught(posterior, row, words):
    report = mi.calibrate(COUNTS, n=5, posterior=posterior, seed=1)
    assert report.table.loc[row, "verdict"] == "fail"
    assert words in report.table.loc[row, "detail"] and words in str(report)


def test_several_parameters():
    conditional = {"mu": "Normal(sum(x) / (n + 1), sigma / sqrt(n + 1))", "variance": VARIANCE}
    assert mi.calibrate(NORMAL, posterior=conditional, trials=20, seed=1).passed
    assert mi.calibrate(NORMAL, posterior={"variance": VARIANCE}, seed=1).passed
    assert not mi.calibrate(NORMAL, posterior={"variance": "InverseGamma(3, 2)"}, seed=1).passed


def test_a_regression_takes_its_predictors_from_the_data():
    model = mi.Model("normal", "y ~ 0 + x", fixed={"sigma": 1}, priors={"x": "Normal(0, 1)"})
    right = "Normal(sum(x * y) / (1 + sum(x ** 2)), tau=1 + sum(x ** 2))"
    assert mi.calibrate(model, {"x": np.arange(5.0)}, posterior=right, seed=1).passed
    assert not mi.calibrate(model, {"x": np.arange(5.0)}, n=12, posterior=right.replace("tau", "sigma"), seed=1).passed


def test_few_trials_are_undecided_and_seeds_repeat():
    with pytest.warns(mi.ModinfWarning, match="at least 20"):
        first, second = (mi.calibrate(COUNTS, posterior=RIGHT, trials=5, seed=3) for _ in range(2))
    assert set(first.table["verdict"]) == {"undecided"}
    assert first.table.equals(second.table)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (mi.Model("poisson", priors={"mu": "HalfFlat()"}), {}, "improper"),
        (mi.Model("poisson"), {}, "no prior"),
        (mi.Model("poisson", priors={"mu": "Gamma(a, 1)"}), {}, "hyperparameter"),
        (mi.Model("poisson", fixed={"mu": 1}), {}, "nothing free"),
        (COUNTS, {"n": 0}, "n must be"),
        (COUNTS, {"posterior": "Gamma(2 + sum(z), 1)"}, "reads 'z'"),
        (NORMAL, {"posterior": "exp(-mu ** 2 - variance)"}, "joint density"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(model, options, words):
    with pytest.raises(mi.SpecError, match=words):
        mi.calibrate(model, seed=1, **options)


@pytest.mark.slow
def test_a_model_without_a_formula_passes():
    model = mi.Model("weibull", priors={"alpha": "LogNormal(0.5, 0.3)", "beta": "Gamma(3, 1)"})
    assert mi.calibrate(model, n=10, trials=300, seed=1).passed


@pytest.mark.slow
def test_false_alarms_are_rare_and_half_a_standard_deviation_is_caught():
    model = mi.Model("normal", fixed={"sigma": 1}, priors={"mu": "Normal(0, 1)"})
    right, shifted = (
        sum(mi.calibrate(model, n=3, posterior=text, seed=seed).passed for seed in range(50))
        for text in ("Normal(sum(x) / 4, 0.5)", "Normal(sum(x) / 4 + 0.25, 0.5)")
    )
    assert right >= 49 and shifted <= 15
