"""`fit_many` against closed forms, SciPy, and single fits."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, stats

import modinf_pymc as mi
from modinf_pymc._inference.methods import estimate

POISSON = mi.Model("poisson", "y", priors={"mu": "Gamma(2, 1)"})
COUNTS = pd.DataFrame({"g": ["b", "a", "b", "a", "b"], "y": [6, 1, 10, 3, 2]})


def weibull_ml(y):
    z = y / y.max()
    shape = optimize.brentq(
        lambda k: (z**k @ np.log(z)) / (z**k).sum() - 1 / k - np.log(z).mean(), 0.01, 200, xtol=1e-13
    )
    return shape, y.max() * np.mean(z**shape) ** (1 / shape)


def test_layout_and_closed_form():
    before = COUNTS.copy()
    table = mi.fit_many(POISSON, COUNTS, by="g", seed=5)
    assert list(table) == ["g", "parameter", "estimate", "stderr", "status", "notes"]
    assert table[["g", "parameter", "status", "notes"]].values.tolist() == [
        ["a", "mu", "ok", ""],
        ["b", "mu", "ok", ""],
    ]
    np.testing.assert_allclose(table[["estimate", "stderr"]], [[2, 1], [6, np.sqrt(2)]], rtol=1e-7)
    assert table.attrs == {"seed": 5, "notes": []}
    pd.testing.assert_frame_equal(COUNTS, before)


def test_other_methods():
    np.testing.assert_allclose(mi.fit_many(POISSON, COUNTS, by="g", method="map").estimate, [5 / 3, 19 / 4], rtol=1e-7)
    exact = mi.fit_many(POISSON, COUNTS, by="g", method="exact")
    np.testing.assert_allclose(exact[["estimate", "stderr"]], [[2, np.sqrt(6) / 3], [5, np.sqrt(20) / 4]])
    normal = mi.Model("normal", "y", fixed={"sigma": 1})
    np.testing.assert_allclose(mi.fit_many(normal, COUNTS, by="g", penalty=2).estimate, [4 / 4, 18 / 5], rtol=1e-7)


def test_draws_depend_on_the_seed_and_the_key_alone():
    def run(data, seed=1):
        return mi.fit_many(POISSON, data, by="g", method="sample", seed=seed).set_index("g").estimate

    data = pd.DataFrame({"g": [1, 1, 2, 2, 3], "y": [1, 3, 1, 3, 9]})
    whole = run(data)
    np.testing.assert_allclose(whole, [2, 2, 5.5], rtol=0.05)
    assert whole[1] != whole[2] != run(data, seed=2)[2]
    assert run(data[data.g == 2])[2] == whole[2]
    assert run(data.astype({"g": float}).iloc[[4, 2, 3]])[2] == whole[2]


def test_no_group_sways_another():
    rng = np.random.default_rng(0)
    groups = {i: rng.weibull(rng.uniform(0.5, 5), rng.integers(5, 80)) * 10.0 ** (i % 19 - 9) for i in range(100)}
    bad = {100: [2.0, 2.0, 2.0], 101: [1.0, -1.0], 102: [1.0, np.nan, 2.0], 103: [3.0], 104: [1.0, np.inf]}
    data = pd.DataFrame([(key, y) for key, own in (groups | bad).items() for y in own], columns=["g", "y"])
    with pytest.warns(mi.ModinfWarning) as caught:
        table = mi.fit_many(mi.Model("weibull", "y"), data.sample(frac=1, random_state=1), by="g")
    assert len(caught) == 2
    wide = table.pivot(index="g", columns="parameter", values="estimate")
    np.testing.assert_allclose(wide[:100], [weibull_ml(y) for y in groups.values()], rtol=1e-6)
    first = table.groupby("g").first()
    assert first.status.tolist() == ["ok"] * 100 + ["unbounded", "failed", "failed", "unbounded", "failed"]
    assert f"-1.0 in row {data.index[data.y == -1][0]}" in first.notes[101]
    assert "missing value" in first.notes[102]


def test_regressions_learn_within_each_group():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.repeat([0, 1, 2], 12), "x": rng.normal(size=36), "y": rng.normal(size=36)})
    data["x"] += 10 * data.g
    mixed = data.astype({"x": object})
    mixed.loc[30, "x"] = "oops"
    with pytest.warns(mi.ModinfWarning, match="'oops' in row 30"):
        table = mi.fit_many(mi.Model("normal", "y ~ center(x)"), mixed, by="g").set_index(["g", "parameter"])
    for key in (0, 1):
        own = data[data.g == key]
        line = stats.linregress(own.x - own.x.mean(), own.y)
        np.testing.assert_allclose(table.estimate[key][:2], [line.intercept, line.slope], rtol=1e-6)
    assert table.status[2].tolist() == ["failed"] * 3


def test_labels_are_each_groups_own():
    data = {"g": [1, 1, 1, 2, 2], "y": ["a", "b", "b", "b", "c"]}
    table = mi.fit_many(mi.Model("categorical", "y"), data, by="g")
    assert table.parameter.tolist() == ["p[a]", "p[b]", "p[b]", "p[c]"]
    np.testing.assert_allclose(table.estimate, [1 / 3, 2 / 3, 0.5, 0.5], rtol=1e-6)


def test_weights_and_dropped_rows():
    data = {"g": [1, 1, 1, 2, 2, 2], "y": [1, 4, 9, 2, np.nan, 6], "w": [2, 1, 0, 1, 1, 3]}
    with pytest.warns(mi.ModinfWarning, match="Dropped 1 of 3 rows"):
        table = mi.fit_many(mi.Model("poisson", "y", weights="w"), data, by="g", missing="drop")
    np.testing.assert_allclose(table.estimate, [2, 5], rtol=1e-7)


@pytest.mark.parametrize("keys", [["a", None, "a", " "], pd.array([2**60 + 1, None, 2**60 + 1, None], "Int64")])
def test_empty_keys_are_reported(keys):
    data = pd.DataFrame({"g": keys, "y": [1, 50, 3, 60]})
    with pytest.warns(mi.ModinfWarning, match="2 rows with an empty group key .* row 1 and 3"):
        table = mi.fit_many(POISSON, data, by="g")
    assert table.status.tolist() == ["ok", "failed"]
    assert table.g[0] == keys[0]
    assert pd.isna(table.g[1])
    assert table.estimate[0] == pytest.approx(2)


def test_several_keys_keep_their_types():
    days = pd.to_datetime(["2024-01-02", "2024-01-01", "2024-01-02"])
    data = pd.DataFrame({"s": pd.Categorical(["u", "u", "t"], ["u", "t", "v"]), "day": days, "y": [1, 2, 3]})
    table = mi.fit_many(mi.Model("poisson"), data, by=["s", "day"])
    pd.testing.assert_frame_equal(table[["s", "day"]], data.loc[[1, 0, 2], ["s", "day"]].reset_index(drop=True))
    np.testing.assert_allclose(table.estimate, [2, 1, 3], rtol=1e-7)


def test_polars_and_nothing_free():
    table = mi.fit_many(mi.Model("poisson", "y", fixed={"mu": 2}), pl.DataFrame(COUNTS.to_dict("list")), by="g")
    assert table.status.tolist() == ["ok", "ok"]
    assert table.parameter.isna().all()


def test_custom_model():
    import pymc as pm

    def build(data):
        with pm.Model() as model:
            pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=data["y"])
        return model

    np.testing.assert_allclose(mi.fit_many(mi.CustomModel(build), COUNTS, by="g").estimate, [2, 6], rtol=1e-6)


def test_an_error_inside_a_stack_fails_one_group(monkeypatch):
    real = estimate.estimates

    def fragile(bounds, *others):
        if any(bound.n_obs == 3 for bound in bounds):
            raise np.linalg.LinAlgError("singular")
        return real(bounds, *others)

    monkeypatch.setattr(estimate, "estimates", fragile)
    with pytest.warns(mi.ModinfWarning, match="LinAlgError: singular"):
        assert mi.fit_many(POISSON, COUNTS, by="g").status.tolist() == ["ok", "failed"]


@pytest.mark.parametrize(
    ("model", "options", "error", "text"),
    [
        (POISSON, {"by": "gg"}, mi.DataError, "Did you mean 'g'"),
        (POISSON, {"by": []}, mi.SpecError, "at least one"),
        (POISSON, {"by": "status"}, mi.SpecError, "Rename"),
        (POISSON, {"method": "mle"}, mi.SpecError, "Did you mean 'ml'"),
        (POISSON, {"method": "map", "penalty": 1}, mi.SpecError, "penalty"),
        (POISSON, {"missing": "skip"}, mi.SpecError, "missing"),
        ("poisson", {}, mi.SpecError, "must be a Model"),
        (mi.Model("weibull", "y"), {"method": "exact"}, mi.NotConjugateError, "closed-form"),
        (mi.Model("poisson", "y", priors={"mu": "Gamma(a, 1)"}), {"method": "map"}, mi.SpecError, "hyperparameter"),
    ],
)
def test_what_would_fail_every_group_is_raised(model, options, error, text):
    with pytest.raises(error, match=text):
        mi.fit_many(model, COUNTS, **{"by": "g"} | options)
