"""A coefficient's name never changes its meaning between groups unannounced."""

import html
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi
from modinf_pymc._batch.groups.contrast_consistency import find_recodings
from modinf_pymc._batch.groups.keys import split
from modinf_pymc._batch.jobs import prepared
from modinf_pymc._batch.jobs.job import load_job
from modinf_pymc._batch.running import schedule
from modinf_pymc._data.table import make_table
from modinf_pymc._store.migrate_jobs import LATER_KEYS

WEEK = pd.DataFrame({"g": list("AAABB"), "day": ["Fri", "Mon", "Sat", "Mon", "Sat"], "y": [20, 5, 10, 5, 10]})
BY_DAY = mi.Model("poisson", "y ~ day")


def notes(model, data, **options):
    table = mi.fit_many(model, data, by="g", **options)
    assert (table.groupby("g").notes.nunique() == 1).all()
    return dict(zip(table.g, table.notes, strict=True))


def reasons(model, data):
    found = find_recodings(model, make_table(data), split(data[["g"]]), range(data.g.nunique()))
    return {i: set(recoding.reasons) for i, recoding in found.items()}


def job(data, formula, out, family="poisson", **keys):
    data.to_csv(out.parent / "data.csv", index=False)
    models = {"m": {"family": family, "formula": formula}}
    settings = {"data": out.parent / "data.csv", "by": "g", "seed": 1, "models": models}
    return mi.run_job(settings | keys, out=out, workers=1)


def report_rows(out):
    rows = re.findall("<tr>(.*?)</tr>", (out / "report.html").read_text(encoding="utf-8"))
    return [[html.unescape(cell) for cell in re.findall("<td[^>]*>(.*?)</td>", row)] for row in rows]


def two_groups(lacking):
    """B is A without one day, and has its own values of x."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(["A", "B"], 160), "day": np.resize(["Fri", "Mon", "Sat", "Sun"], 320)})
    data = data.assign(h=rng.choice(["u", "v"], 320), x=rng.uniform(1, 2, 320), z=rng.normal(size=320))
    data.loc[data.g == "B", "x"] *= 1.5
    return data[(data.g == "A") | (data.day != lacking)].assign(y=lambda rows: rng.normal(size=len(rows)))


def test_a_group_without_the_reference_level_names_its_own():
    with pytest.warns(mi.ModinfWarning, match="g='B'.*reference level of day is 'Mon'"):
        table = mi.fit_many(BY_DAY, WEEK, by="g")
    np.testing.assert_allclose(table.estimate[table.parameter == "day[T.Sat]"], np.log([0.5, 2]), rtol=1e-6)
    assert set(table.status) == {"ok"}
    assert set(table.notes[table.g == "A"]) == {""}
    assert set(table.notes[table.g == "B"]) == {
        "The reference level of day is 'Mon' here, since this group has no 'Fri', so Intercept and day[T.Sat] may not "
        "mean the same as in other groups."
    }


@pytest.mark.parametrize("lacking", ["Fri", "Mon"])
@pytest.mark.parametrize(
    "terms",
    [
        "day + x + h",
        "0 + day + x",
        "0 + h + day",
        "0 + day + h",
        "z + x * day",
        "x + x:day",
        "x:day",
        "day * h",
        "day:h",
        "0 + day:h",
        "day / x",
        "h + h:x + day:x",
        "C(day, Treatment('Sat')) + x",
        "C(day, Sum) * x + z",
        "0 + C(day, Sum)",
        "C(day, Helmert) + z",
        "C(day, contr.poly) + z",
        "center(x) + z",
        "center(x) * h + z",
        "center(x) * center(z)",
        "scale(x) + z",
        "scale(x, center=1, scale=2)",
        "x + I(center(x) ** 2) + z",
        "poly(x, 2) + z",
        "poly(x, 2, raw=True) + z",
    ],
)
def test_what_is_left_unmarked_is_what_agrees_between_groups(terms, lacking):
    """Both groups lie on one surface of the model, so estimates that mean the same are equal, and others are not."""
    data, model = two_groups(lacking), mi.Model("normal", f"y ~ {terms}", fixed={"sigma": 1})
    data["y"] = np.asarray(mi.predict(mi.fit_ml(model, data), data).mean())
    table = mi.fit_many(model, data, by="g")
    both = table.pivot(index="parameter", columns="g", values="estimate").dropna()
    unequal = set(both.index[(both.A - both.B).abs() > 1e-6])
    marked = set().union(*reasons(model, data).values()) & set(both.index)
    if "Helmert" in terms or "** 2" in terms:  # all of such a term is marked, though some of it may happen to agree
        assert unequal <= marked and "z" not in marked
    else:
        assert marked == unequal
    assert table.notes.any() == bool(unequal)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ C(day, Diff)", {"Intercept", "C(day, Diff)[D.Sat]", "C(day, Diff)[D.Sun]"}),
        ("y ~ bs(x, df=3) + z", {"Intercept", *(f"bs(x, df=3)[{i}]" for i in (1, 2, 3))}),
        ("y ~ 0 + cr(x, df=3) + z", {f"cr(x, df=3)[{i}]" for i in (1, 2, 3)}),
        ("y ~ bs(x, knots=[1.8], lower_bound=1, upper_bound=3)", set()),
        ("y ~ z + offset(center(x))", {"Intercept"}),
        (["y ~ z", "sigma ~ center(x)"], {"sigma.Intercept"}),
        ("y ~ C(day, levels=['Fri', 'Mon', 'Sat', 'Sun'])", set()),
        ("y ~ (center(x) | h)", {"sd(Intercept|h)", "cor(Intercept,center(x)|h)", "Intercept|h[u]", "Intercept|h[v]"}),
    ],
)
def test_splines_offsets_and_other_formulas(formula, expected):
    assert reasons(mi.Model("normal", formula), two_groups("Fri")).get(1, set()) == expected


def test_each_component_of_a_mixture_is_marked():
    model = mi.Model("normal", "y ~ center(x)", components=2)
    assert reasons(model, two_groups(None))[0] == {"Intercept[0]", "Intercept[1]"}


def test_contrasts_name_the_levels_that_they_are_among():
    found = notes(mi.Model("poisson", "y ~ C(day, Sum)"), WEEK)
    assert found["A"] == ""
    assert "only 2 of the data's 3 levels here: 'Mon' and 'Sat'" in found["B"]


def test_transforms_of_the_same_values_mean_the_same():
    data = pd.DataFrame({"g": list("AAAABBBB"), "x": [1, 2, 3, 5, 5, 3, 1, 2], "y": [1, 4, 2, 6, 9, 3, 2, 2]})
    assert notes(mi.Model("poisson", "y ~ scale(x)"), data) == {"A": "", "B": ""}
    weighted = notes(mi.Model("poisson", "y ~ scale(x)", weights="w"), data.assign(w=[1] * 7 + [2]))
    assert all("scale(x) is learnt from this group's own rows" in note for note in weighted.values())


def test_a_level_is_lost_with_its_rows():
    data = pd.concat([WEEK, pd.DataFrame({"g": ["B"], "day": ["Fri"], "y": [20]})], ignore_index=True)
    assert notes(BY_DAY, data) == {"A": "", "B": ""}
    dropped = notes(BY_DAY, data.assign(y=data.y.where(data.index < 5)), missing="drop")["B"]
    assert "Dropped 1 of 3 rows" in dropped and "is 'Mon' here" in dropped
    assert "is 'Mon' here" in notes(mi.Model("poisson", "y ~ day", weights="w"), data.assign(w=[1] * 5 + [0]))["B"]


def test_the_order_of_a_categorical_decides_the_reference():
    data = pd.DataFrame({"g": list("AABBC"), "day": ["Fri", "Mon", "Sat", "Sun", "Sun"], "y": [1, 2, 3, 4, 5]})
    assert [g for g, note in notes(BY_DAY, data).items() if note] == ["B", "C"]
    found = notes(BY_DAY, data.assign(day=pd.Categorical(data.day, ["Wed", "Sun", "Sat", "Mon", "Fri"])))
    assert "is 'Mon' here, since this group has no 'Sun'" in found["A"]
    assert found["B"] == found["C"] == ""


def test_a_failed_group_sets_no_standard():
    data = pd.concat([WEEK, pd.DataFrame({"g": ["C", None], "day": ["Any", "All"], "y": [-1, 1]})])
    table = mi.fit_many(BY_DAY, data, by="g")
    assert set(table.notes[table.g == "A"]) == {""}


def test_labels_in_one_group_and_numbers_in_another():
    found = notes(BY_DAY, WEEK.assign(day=[1, 2, 3, "Mon", "Sat"]))
    assert found["A"] == ""
    assert "a number in other groups, but here a category with the reference level 'Mon'" in found["B"]


def test_the_report_pools_only_what_means_the_same(tmp_path):
    data = pd.concat([WEEK, WEEK[:3].assign(g="C", y=[40, 5, 10])])
    result = job(data, "y ~ day", tmp_path / "out")
    assert dict(zip(result.estimates.g, result.estimates.notes, strict=True)) == notes(BY_DAY, data)
    assert any("g='B'" in note and "is 'Mon' here" in note for note in result.notes)
    left_out, spread = (row[3:] for row in report_rows(result.out) if row[:3] == ["m", "ml", "day[T.Sat]"])
    assert left_out == ["day lacks a level that its coding rests on", "1"]
    assert [float(spread[i]) for i in (0, 1, -1)] == pytest.approx([2, np.log(0.25), np.log(0.5)], rel=1e-5)
    assert job(data, "y ~ day", tmp_path / "out").notes == result.notes


@pytest.mark.parametrize("term", ["scale(x)", "poly(x, 2)"])
def test_the_report_pools_no_transform_that_each_group_learns(tmp_path, term):
    rows = report_rows(job(two_groups(None), f"y ~ z + {term}", tmp_path / "out", "normal").out)
    assert [row[2] for row in rows if row[:2] == ["m", "ml"] and len(row) == 9] == ["z", "sigma"]
    assert ["m", "ml", "Intercept", f"{term} is learnt within each group", "2"] in rows


def test_notes_do_not_depend_on_the_pieces(tmp_path, monkeypatch):
    data = pd.concat([WEEK, WEEK[3:].assign(g="C")]).assign(k=[2, 9, 10, 9, 10, 9, 10])
    together = job(data, "y ~ C(k)", tmp_path / "together", methods=["ml", "map"])
    monkeypatch.setattr(schedule, "QUICK_PIECE", (1, 100))
    apart = job(data, "y ~ C(k)", tmp_path / "apart", methods=["ml", "map"])
    pd.testing.assert_frame_equal(apart.estimates, together.estimates, rtol=1e-6)
    assert "is '9' here, since this group has no '2'" in apart.estimates.notes.iloc[-1]


def test_a_folder_that_was_written_without_these_notes_opens_with_one(tmp_path):
    manifest = job(WEEK, "y ~ day", tmp_path / "out").manifest
    settings = {key: value for key, value in manifest["job"].items() if key not in LATER_KEYS}
    fingerprint = prepared.version_1_fingerprint(prepared.prepare(load_job(settings), None))
    old = manifest | {"version": 1, "job": settings, "notes": [], "fingerprint": fingerprint}
    del old["findings"]
    (tmp_path / "out" / "manifest.json").write_text(json.dumps(old))
    shutil.rmtree(tmp_path / "out" / "parts")
    (note,) = job(WEEK, "y ~ day", tmp_path / "out").notes
    assert "is 'Mon' here" in note and "its report pools them" in note


def test_cut_points_change_their_meaning_as_an_intercept_does():
    data = pd.DataFrame(
        {"g": list("AAAAAABBBB"), "x": [1, 2, 3, 1, 2, 3, 2, 3, 2, 3], "y": [1, 1, 1, 2, 2, 2, 1, 1, 2, 2]}
    )
    assert reasons(mi.Model("ordinal", "y ~ C(x)"), data) == {1: {"C(x)[T.3]", "cut[1|2]"}}
    assert reasons(mi.Model("ordinal", "y ~ center(x)"), data) == {0: {"cut[1|2]"}, 1: {"cut[1|2]"}}
    assert reasons(mi.Model("ordinal", "y ~ center(x)", fixed={"cut": [0]}), data) == {}
