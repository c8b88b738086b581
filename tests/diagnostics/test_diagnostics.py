"""Findings are data: their catalogue is complete, and notes, statuses, files and jobs are views of them."""

import ast
import pickle
import string
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi
from modinf_pymc._diagnostics import CODES, diagnostic
from modinf_pymc._diagnostics.codes import AREAS

SOURCES = [path for path in Path(mi.__file__).parent.rglob("*.py") if "_diagnostics" not in path.parts]
TRIAL = {"dose": [1, 2, 3, 4, 5, 6, None], "cured": [0, 0, 0, 1, 1, 1, 1]}


def lacks(call):
    """Name the values that a call's text needs and does not get. A code that is not in the catalogue raises."""
    if any(keyword.arg is None for keyword in call.keywords):
        return set()
    codes = [node.value for node in ast.walk(call.args[0]) if isinstance(node, ast.Constant)]
    needed = {name for code in codes for _, name, _, _ in string.Formatter().parse(CODES[code].text) if name}
    return needed - {keyword.arg for keyword in call.keywords}


def test_every_code_is_used_and_gets_the_values_of_its_text():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "diagnostic"]
    assert [ast.unparse(call) for call in calls if lacks(call)] == []
    assert lacks(ast.parse('diagnostic("unidentified")', mode="eval").body) == {"parameters"}
    assert CODES.keys() - {node.value for node in nodes if isinstance(node, ast.Constant)} == set()
    assert len(CODES) == sum(map(len, AREAS.values()))


def test_a_users_braces_stay_text():
    assert str(diagnostic("unidentified", parameters=["{a}", "{0.x}"])).startswith("Several values of {a} and {0.x} ")


def test_notes_and_the_status_are_views_that_survive_a_file(tmp_path):
    fit = mi.fit_ml(mi.Model("bernoulli", "cured ~ dose"), TRIAL, missing="drop")
    table = fit.diagnostics
    assert table.drop(columns="message").to_numpy().tolist() == [
        ["dropped_rows", "caution", [], ["6"]],
        ["boundary", "caution", ["Intercept", "dose"], []],
    ]
    assert (table["message"].tolist(), fit.status) == (fit.notes, "boundary")
    mi.save(fit, tmp_path / "fit.json")
    for copy in (mi.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.diagnostics, table)
    assert list(mi.fit_ml(mi.Model("poisson"), [1, 2]).diagnostics)[:3] == ["code", "severity", "message"]


def test_an_old_file_keeps_its_notes_and_its_status():
    old = mi.load(Path(__file__).parents[1] / "compatibility" / "release_1" / "saved" / "groups.nc")
    assert (old.status, set(old.diagnostics["code"])) == ("not_converged", {"saved_note"})


def test_a_comparison_names_the_model_of_each_finding():
    result = mi.compare(
        {"flat": mi.Model("poisson"), "wide": mi.Model("negative_binomial")}, [4, 5, 4, 5], criteria=["aic"]
    )
    assert result.diagnostics[["code", "severity"]].to_numpy().tolist() == [["simpler_model", "info"]]
    assert result.notes == [f"wide: {result.table.loc['wide', 'notes']}"]


@pytest.mark.parametrize("key", ["store", "codes"])
def test_a_job_has_codes_and_no_label_can_pass_for_one(key, tmp_path):
    names = ["calm", "at the boundary, alpha = inf. ", "wild"]
    rows = pd.DataFrame({key: np.repeat(names, 4), "y": [4, 5, 4, 5, 0, 0, 0, 0, 0, 30, 2, 9]})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    pd.DataFrame({key: ["calm", "new"]}).to_csv(tmp_path / "new.csv", index=False)
    job = {"data": str(tmp_path / "rows.csv"), "by": [key], "criteria": ["aic"]}
    job |= {
        "models": {"m": {"family": "negative_binomial", "formula": "y"}},
        "predict": {"data": str(tmp_path / "new.csv")},
    }
    result, column = mi.run_job(job, out=tmp_path / "out", workers=1), "codes_" if key == "codes" else "codes"
    assert result.scores[column].tolist() == ["boundary", "simpler_model", ""]
    assert result.estimates[column].tolist() == np.repeat(result.scores[column], 2).tolist()
    assert result.predictions[column].tolist() == ["predicted_from_status simpler_model", "failed"]
    assert result.attention["need"].tolist() == ["predictions failed", "boundary"]
    again = mi.run_job(job, out=tmp_path / "out", workers=1)
    pd.testing.assert_frame_equal(again.diagnostics, result.diagnostics)
