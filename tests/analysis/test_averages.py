"""Questions to an average whose models name, order or code things differently."""

import numpy as np
import pandas as pd
import pytest
from oracles import close
from scipy import stats

import modinf_pymc as mi

RNG = np.random.default_rng(0)
X = RNG.normal(size=90)
GRADES = np.digitize(X + RNG.logistic(size=90), [-1.1, 1.1])
LEVELS = ["none", "few", "many"]
FRAME = pd.DataFrame({"x": X, "grade": GRADES, "load": np.array(LEVELS)[GRADES], "y": X + RNG.normal(size=90)})


def averaged(*models):
    result = mi.compare(dict(enumerate(models)), FRAME, criteria=["aic"])
    average = mi.average(result, by="aic")
    assert average.weights.min() > 0.02
    return average


def assert_within_steps(scores, below, above):
    assert (stats.norm.cdf(scores) >= below - 1e-9).all()
    assert (stats.norm.cdf(scores) <= above + 1e-9).all()


def test_labels_are_matched_by_name():
    average = averaged(mi.Model("ordinal", "load ~ x", levels=LEVELS), mi.Model("categorical", "load ~ x"))
    found = mi.effects(average, at=FRAME[:5], seed=1).loc["x", "estimate"]
    step = [mi.predict(average, {"x": X[:5] + own}).summary() for own in (1e-5, -1e-5)]
    assert found.to_dict() == close(((step[0] - step[1]).mean() / 2e-5).to_dict(), 1e-5)
    reached = np.column_stack([np.zeros(90), mi.predict(average).summary()[LEVELS].cumsum(axis=1)])
    assert_within_steps(mi.residuals(average, seed=1), *(reached[range(90), GRADES + i] for i in (0, 1)))
    share = {"none": lambda y: (y == "none").mean()}
    table = mi.check_fit(average, statistics=share, replicates=100, seed=1).table
    assert table.loc["none", "statistic"] == close((GRADES == 0).mean())


def test_labels_that_another_model_takes_as_numbers():
    numbers = mi.Model("binomial", "grade ~ x", fixed={"n": 2})
    average = averaged(mi.Model("ordinal", "grade ~ x", levels=[2, 1, 0]), numbers)
    means = mi.predict(average, {"x": [-1e-5, 1e-5]}).mean()
    assert mi.effects(average, at={"x": [0.0]}, seed=1).loc["x", "estimate"] == close(np.diff(means)[0] / 2e-5, 1e-5)
    predictive = mi.predict(average)
    assert_within_steps(mi.residuals(average, seed=1), predictive.cdf(GRADES - 1), predictive.cdf(GRADES))


def test_a_hurdle_changes_what_the_coefficients_mean():
    average = averaged(mi.Model("poisson", "grade"), mi.Model("poisson", "grade", zeros="hurdle"))
    assert "may not mean the same" in mi.intervals(average, seed=1).loc["mu", "notes"]


def test_a_constant_parameter_has_no_intercept_of_0():
    average = averaged(mi.Model("normal", "y ~ 0 + x"), mi.Model("normal", ["y ~ x", "sigma ~ x"]))
    assert set(mi.intervals(average, seed=1).index) == {"Intercept", "x", "sigma.x"}
    with pytest.raises(mi.SpecError, match="no parameter of all the models"):
        mi.intervals(average, "`sigma.Intercept`")
    row = mi.intervals(average, "sqrt(x - 1)", seed=1).iloc[0]
    assert np.isnan(row["lower"])
    assert "does not exist" in row["notes"]


def test_an_offset_is_not_a_coefficient_of_0_in_silence():
    average = averaged(mi.Model("normal", "y ~ offset(x)"), mi.Model("normal", "y ~ x"))
    assert "differ in their offsets" in mi.intervals(average, seed=1).loc["x", "notes"]


def test_a_parameter_without_a_standard_error_still_varies():
    average = averaged(mi.Model("uniform", "x", fixed={"lower": X.min() - 0.05}))
    found, length = mi.intervals(average, "upper", seed=1).iloc[0], np.ptp(X) + 0.05
    ends = np.array([found["lower"], found["upper"]]) - X.min() + 0.05
    assert stats.pareto.cdf(ends, len(X), scale=length) == pytest.approx([0.025, 0.975], abs=0.01)


def test_the_interval_of_a_mean_over_new_groups():
    rows = FRAME.assign(g=np.arange(90) % 9, y=FRAME.y + np.arange(90) % 9 / 3)
    result = mi.compare([mi.Model("normal", "y ~ 1 + (1 | g)")], rows, criteria=["aic"])
    found = mi.intervals(mi.average(result, by="aic"), "mean()", at={"g": [0]}, seed=1).iloc[0]
    means = rows.groupby("g").y.mean()
    right = stats.t(8, means.mean(), means.sem())
    assert right.cdf([found["lower"], found["upper"]]) == pytest.approx([0.025, 0.975], abs=0.01)  # of 1,024 draws
