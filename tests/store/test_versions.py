"""Version 2 stores what was learnt, and version 1 opens through a migration."""

import json

import numpy as np
import pandas as pd
import pytest
from misread_cases import DATA, FOLDER, MISREAD, file_of, numbers

import modinf_pymc as mi
from modinf_pymc._data import factors, learnt, priors, table
from modinf_pymc._store.values import decode

RELEASED = json.loads((FOLDER / "numbers.json").read_text())
VERSION_2 = FOLDER.parent / "version_2"


def says_fit_again(result):
    return any("Fit it again" in note for note in result.notes)


@pytest.mark.parametrize("name", RELEASED)
def test_a_misread_file_keeps_its_numbers_and_says_to_fit_again(name, tmp_path):
    first = mi.load(file_of(name))
    mi.save(first, tmp_path / "again")
    second = mi.load(tmp_path / "again")
    assert second.notes == first.notes
    for result in (first, second):
        assert numbers(result) == pytest.approx(RELEASED[name], rel=1e-9, nan_ok=True)
        assert says_fit_again(result) == (name != "sound")
        if name in (*MISREAD, "exact", "posterior", "average"):
            assert says_fit_again(mi.predict(result))
            assert says_fit_again(mi.predict(result, DATA[4:5]))


def test_only_the_misread_model_of_a_comparison_is_marked():
    comparison = mi.load(file_of("comparison"))
    assert comparison.table["notes"].str.contains("Fit it again").to_dict() == {"sum": True, "flat": False}
    assert says_fit_again(mi.predict(mi.average(comparison, by="aic")))


def test_a_repeated_transform_in_an_old_file_now_predicts_rightly():
    fit = mi.load(file_of("twice"))
    assert mi.predict(fit, {"x": [9]}).mean() == pytest.approx(fit.params.iloc[0] + 16 * fit.params.iloc[1])


def test_version_2_holds_what_was_learnt():
    document = json.loads((VERSION_2 / "estimate.json").read_bytes())
    assert document["version"] == 2
    assert document["learnt"]["terms"]["mu"]["factors"] == [
        {"text": "center(x)", "levels": None, "transforms": {"center(x)": {"centre": 2.0, "spread": None}}}
    ]


def test_a_version_2_file_with_every_transform_predicts_its_saved_densities():
    document = decode(json.loads((VERSION_2 / "transforms.json").read_bytes()))
    rows = pd.DataFrame(document["data"]["columns"])[:3]  # whose day and month could be swapped
    found = mi.predict(mi.load(VERSION_2 / "transforms.json"), rows).logprob(rows["y"])
    assert found == pytest.approx(document["check"][:3])


def test_loading_learns_nothing(tmp_path, monkeypatch):
    terms = "poly(x, 2) + bs(scale(x), df=4) + C(g) + offset(center(w)) + (center(x) | k)"
    fits = [
        mi.sample(mi.Model("normal", f"y ~ {terms}"), DATA, draws=100, chains=1, seed=1),
        mi.fit_map(mi.Model("categorical", "g"), DATA),
        mi.fit_map(mi.Model("uniform", "y"), DATA),
    ]
    for i, fit in enumerate(fits):
        mi.save(fit, tmp_path / str(i))
    for owner, name in [
        (factors, "learn_transform"),
        (table.Table, "levels"),
        (learnt, "learn"),
        (priors._Defaults, "prior"),
    ]:
        monkeypatch.setattr(owner, name, lambda *arguments, name=name: pytest.fail(f"{name} was called"))
    for i, fit in enumerate(fits):
        loaded = mi.load(tmp_path / str(i))
        assert (loaded.priors, repr(loaded)) == (fit.priors, repr(fit))


def test_a_posterior_with_awkward_column_names(tmp_path):
    names = [".", "..", "draw", "draw_", "chain", "a/b", "a∕b"]
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=30) for name in [*names, "y"]}
    model = mi.Model("normal", "y ~ " + " + ".join(f"`{name}`" for name in names))
    posterior = mi.sample(model, data, draws=100, chains=2, seed=1)
    mi.save(posterior, tmp_path / "fit.nc")
    loaded = mi.load(tmp_path / "fit.nc")
    assert loaded.idata["posterior"].identical(posterior.idata["posterior"])
    shown = {"._": ".", ".._": "..", "draw__": "draw", "draw_": "draw_", "chain_": "chain", "a∕b_": "a/b"}
    for variable, name in shown.items():
        assert float(loaded.idata["posterior"][variable].mean()) == pytest.approx(posterior.mean[name])
