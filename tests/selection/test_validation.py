"""Hold-out, K-fold and leave-one-out, and `tune_penalty`."""

import numpy as np
import pandas as pd
import pytest
from oracles import close
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)

import modinf_pymc as mi
from modinf_pymc._backend.cache import OBJECTIVES, SAMPLERS
from modinf_pymc._selection import validate
from modinf_pymc._selection.data import assemble
from modinf_pymc._selection.splits import Splitting

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "site": np.arange(60) % 12, "day": RNG.permutation(60) // 2})
DATA = DATA.assign(
    y=1 + DATA.x + RNG.normal(size=60), hit=RNG.random(60) < special.expit(DATA.x), rare=np.arange(60) < 10
)
LINEAR = mi.Model("normal", "y ~ x")


def splits(kind="kfold", model=LINEAR, seed=1, **options):
    found = getattr(assemble({"m": model}, DATA, "error").splitter(Splitting(**options), seed), kind)()
    return [(np.flatnonzero(split.training_counts(np.ones(60))), split.test) for split in found]


def test_a_splitter_that_counts_dropped_rows_is_refused():
    rows = DATA.assign(x=DATA.x.mask(DATA.index == 0))
    with pytest.raises(mi.SpecError, match="beyond the 59 rows"):
        mi.compare([LINEAR], rows, criteria=["kfold"], folds=PredefinedSplit(DATA.site), missing="drop")


def by_hand(train, test):
    line = np.polyfit(DATA.x[train], DATA.y[train], 1)
    errors = DATA.y - np.polyval(line, DATA.x)
    return stats.norm(0, errors[train].std(ddof=0)).logpdf(errors[test]).sum(), (errors[test] ** 2).mean()


@pytest.mark.parametrize("splitter", [KFold(4), TimeSeriesSplit(3), GroupKFold(3)])
def test_folds_equal_refits_by_hand(splitter):
    by = "site" if isinstance(splitter, GroupKFold) else None
    pairs = list(splitter.split(DATA, groups=by and DATA[by]))
    expected = np.array([by_hand(*pair) for pair in pairs])
    for options in ({"folds": splitter, "split_by": by}, {"folds": iter(pairs)}):
        result = mi.compare({"m": LINEAR}, DATA, criteria=["kfold", "holdout"], refit="ml", **options)
        assert result.folds.query("criterion == 'kfold'")[["log_score", "squared_error"]].to_numpy() == close(expected)
        assert result.table.loc["m", ["elpd_kfold", "elpd_holdout"]].tolist() == close(
            [expected[:, 0].sum(), expected[0, 0]]
        )


def test_repeated_folds_count_each_row_once():
    splitter = RepeatedKFold(n_splits=3, n_repeats=4, random_state=0)
    found = mi.compare({"m": LINEAR}, DATA, criteria=["kfold"], refit="ml", folds=splitter).table["elpd_kfold"].item()
    assert found == close(sum(by_hand(*pair)[0] for pair in splitter.split(DATA)) / 4)


def test_exact_loo_by_ml():
    expected = sum(by_hand(np.delete(np.arange(60), i), [i])[0] for i in range(60))
    assert mi.compare({"m": LINEAR}, DATA, criteria=["exact_loo"], refit="ml").table["elpd_exact_loo"].item() == close(
        expected
    )


def test_the_error_rate_is_scikit_learns():
    folds = mi.compare(
        {"m": mi.Model("bernoulli", "hit ~ x")}, DATA, criteria=["kfold"], refit="ml", folds=np.arange(60) // 20
    ).folds
    wrong = cross_val_predict(LogisticRegression(alpha=0, tol=1e-10), DATA[["x"]], DATA.hit, cv=KFold(3)) != DATA.hit
    assert folds["error_rate"].tolist() == close(wrong.to_numpy().reshape(3, 20).mean(axis=1).tolist())


def test_schemes():
    shuffled = splits(folds=7)
    assert sorted(np.concatenate([test for _, test in shuffled])) == list(range(60))
    assert not np.array_equal(shuffled[0][1], splits(folds=7, seed=2)[0][1])
    rare = mi.Model("bernoulli", "rare")
    assert [DATA.rare[test].sum() for _, test in splits(model=rare, folds=5, split="stratified")] == [2] * 5
    assert [
        (DATA.rare[test].sum(), len(test)) for _, test in splits("holdout", rare, test_size=0.3, split="stratified")
    ] == [(3, 18)]
    for kind in ("kfold", "holdout"):
        for train, test in splits(kind, folds=4, split="grouped", split_by="site"):
            assert (set(DATA.site[train]) & set(DATA.site[test]), len(test)) == (set(), 15)
        for train, test in splits(kind, folds=4, split="time", split_by="day"):
            assert DATA.day[train].max() + 1 == DATA.day[test].min() >= DATA.day.nunique() // 2
        assert len(test) in ((6, 8) if kind == "kfold" else (12,))


def test_users_positions_refer_to_their_own_rows_when_some_are_dropped():
    pairs, gappy = [(np.arange(40), np.arange(40, 60))], DATA.assign(x=DATA.x.mask(DATA.index == 3))
    found = mi.compare({"m": LINEAR}, gappy, criteria=["holdout"], refit="ml", folds=pairs, missing="drop")
    assert found.table["elpd_holdout"].item() == close(by_hand(np.delete(np.arange(40), 3), np.arange(40, 60))[0])


@pytest.mark.parametrize(
    ("folds", "words"),
    [
        ([([0, 1, 2], [2, 3])], "none that is both"),
        ([([0, 1], [99])], "positions"),
        (61, "at least 61 rows"),
        ([0, 1], "each of the 60"),
    ],
)
def test_bad_folds(folds, words):
    with pytest.raises(mi.SpecError, match=words):
        mi.compare({"m": LINEAR}, DATA, criteria=["kfold"], folds=folds)


@pytest.mark.parametrize("refit", ["ml", "map", "posterior"])
def test_held_out_rows_cannot_influence_their_folds_fit(refit, monkeypatch):
    fits, real = [], validate._fits
    monkeypatch.setattr(validate, "_fits", lambda *args: [fits.append(fit) or fit for fit in real(*args)])
    wild = DATA.assign(x=DATA.x.mask(DATA.index >= 50, 1e3), y=DATA.y.mask(DATA.index >= 50, -1e6))
    for data in (DATA, wild):
        mi.compare(
            {"m": mi.Model("normal", "y ~ scale(x)")},
            data,
            criteria=["holdout"],
            refit=refit,
            folds=[(range(50), range(50, 60))],
            max_refits=0,
            seed=1,
        )
    assert fits[0].priors == fits[1].priors
    pd.testing.assert_frame_equal(fits[0].summary(), fits[1].summary(), check_exact=True)


def test_folds_do_not_recompile_and_models_share_their_splits():
    model = mi.Model("bernoulli", "hit ~ x")
    mi.sample(model, DATA, seed=1)
    samplers = SAMPLERS.builds
    mi.compare({"m": model}, DATA, criteria=["kfold"], folds=2, seed=2)  # builds what scores held-out rows
    builds = OBJECTIVES.builds, samplers
    assert np.isfinite(mi.compare({"m": model}, DATA, criteria=["kfold"], folds=5, seed=1).table["elpd_kfold"].item())
    assert (OBJECTIVES.builds, SAMPLERS.builds) == builds
    assert mi.compare({"a": model, "b": model}, DATA, criteria=["kfold"], refit="map").differences(
        "kfold"
    ).to_numpy() == close(np.zeros((2, 2)))


def test_a_level_seen_only_in_the_test_rows_fails_that_model_alone():
    data = DATA.assign(g=["a", "b"] * 29 + ["a", "c"])
    table = mi.compare(
        {"levels": mi.Model("normal", "y ~ g"), "line": LINEAR}, data, criteria=["kfold"], refit="ml", seed=1
    ).table
    assert table["elpd_kfold"].isna().tolist() == [True, False]
    assert "'c'" in table.loc["levels", "notes"]


def test_an_impossible_held_out_row_is_said_plainly():
    result = mi.compare(
        [mi.Model("uniform", "y"), mi.Model("normal", "y")], DATA, criteria=["kfold"], refit="ml", seed=1
    )
    assert (result.table.loc["uniform", "elpd_kfold"], result.best("kfold")) == (-np.inf, "normal")
    assert "probability 0" in " ".join(result.notes)
    assert result.weights("stacking").tolist() == [0, 1]


def test_tune_penalty_equals_ridge_by_scikit_learn():
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(30, 12))).add_prefix("x")
    data, penalties = x.assign(y=x.to_numpy() @ rng.normal(0, 0.3, 12) + rng.normal(size=30)), [0.01, 1, 10, 100, 1e4]
    found = mi.tune_penalty(
        mi.Model("normal", "y ~ " + " + ".join(x), fixed={"sigma": 1}), data, penalties=penalties, folds=KFold(5)
    )
    expected = [
        stats.norm(cross_val_predict(Ridge(value), x, data.y, cv=KFold(5))).logpdf(data.y).sum() for value in penalties
    ]
    assert found.table["elpd_kfold"].tolist() == close(expected)
    assert found.best == penalties[np.argmax(expected)]
    assert found.estimate.params.to_numpy()[1:] == close(Ridge(found.best).fit(x, data.y).coef_)
    assert "Best penalty" in str(found)
