"""Data reaches a fit, and leaves with its predictions, as it was given. An ambiguous file is an error."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import modinf_pymc as mi
from modinf_pymc._cli import main

MEANS = mi.Model("normal", "y ~ 0 + C(g)", fixed={"sigma": 1})
NFC, NFD = "caf\xe9", "cafe\u0301"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    Path("data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return mi.read_data("data.csv", **options)


def modinf(command):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def job(formula="y", **keys):
    models = {"m": {"family": "normal", "formula": formula, "fixed": {"sigma": 1}}}
    return mi.run_job({"data": "data.csv", "models": models} | keys, out="out", workers=1)


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,1\nb,2\nc,4\nd,3\nAll,10\n", 6),
        ("Total,10\na,1\nb,2\nc,4\nd,3\n", 2),
        ("Overall,10\na,1\nb,2\nc,4\nd,3\n", 2),
        ("a,1\nb,2\nNorth total,3\nc,4\nd,3\nSouth total,7\n,10\n", 4),
        ("a,1\nb,2\nc,4\nTotal,6\nd,3\n", 5),
        ("a,1\nb,2\nc,4\nd,3\nNorth total,3\nSouth total,7\n", 6),
        ("1,1\n2,2\n3,4\n4,3\nИтого,10\n", 6),
    ],
)
def test_a_total_anywhere_is_named(rows, line):
    with pytest.raises(mi.DataError, match=f"Line {line} .* a total.*If it is one, set.*If it is data, set"):
        read("g,y\n" + rows, columns="y")
    assert read("g,y\n" + rows, columns="y", totals="drop")["y"].tolist() == [1, 2, 4, 3]


def test_a_total_of_any_name_or_format():
    frame = pd.DataFrame({"g": ["World", "a", "b", "c"], "y": [1074, 311, 240, 523]})
    for content in (frame.to_csv(index=False), frame.to_parquet(), frame.to_json(orient="records")):
        with pytest.raises(mi.DataError, match="World.* a total"):
            read(content)
        assert read(content, totals="drop")["y"].tolist() == [311, 240, 523]


@pytest.mark.parametrize(
    "content",
    [
        "g,y\na,1\nb,2\nc,3\nd,6\n",
        "g,y\nPoor,1\nAverage,2\nGood,3\n",
        "g,y\nShell,5\nTotal,4\nBP,7\n",
        "g,y\nNone,1\nSome,2\nAll,7\n",
        "id,g,y\n1,a,5\n2,b,7\n3,,4\n4,a,1\n",
    ],
)
def test_rows_that_are_no_totals_are_read(content):
    assert len(read(content)) == content.count("\n") - 1


def test_a_total_under_a_key_of_its_own_is_a_group_of_a_job():
    Path("data.csv").write_text("g,y\na,1\nb,2\nAll,3\na,4\nb,3\nAll,7\n")
    assert job(by="g").estimates["estimate"].tolist() == pytest.approx([5, 2.5, 2.5])


@pytest.mark.parametrize("sep", [",", " ", "\t"])
def test_a_bare_na_among_quoted_labels_is_missing(sep):
    rows = '"g","y"\n' + '"a",1\n"NA",2\nNA,9\n' * 100
    for options in ({}, {"text": "g"}):
        assert read(rows.replace(",", sep), **options)["g"].fillna("gap").tolist() == ["a", "NA", "gap"] * 100


@pytest.mark.parametrize("cell", ["NA", "?", "-"])
@pytest.mark.parametrize("row", ["{},{}\n", '"{}","{}"\n'])
def test_any_other_na_among_labels_is_ambiguous(cell, row):
    content = "g,y\n" + row.format("a", 1) + row.format(cell, 9)
    with pytest.raises(mi.DataError, match=r'line 3, which is ambiguous.*na=.*text=\["g"\]'):
        read(content)
    assert read(content, na=cell)["g"].isna().tolist() == [False, True]
    assert read(content, text="g")["g"].tolist() == ["a", cell]


def test_words_and_signs_that_are_labels():
    assert read("g,h\nNone,+\nMild,-\n").to_dict("list") == {"g": ["None", "Mild"], "h": ["+", "-"]}


@pytest.mark.parametrize("pair", [("1.1", "1.10"), ("1", "1.0"), ("1000", "1E3"), ("Male", "male")])
def test_cells_that_may_be_one_label_or_two(pair):
    content = f"g,y\n{pair[0]},1\n{pair[1]},2\n"
    message = f"'{pair[0]}' in line 2 and '{pair[1]}' in line 3.*text="
    with pytest.raises(mi.DataError, match=message):
        mi.fit_ml(MEANS, read(content))
    with pytest.raises(mi.DataError, match=message):
        mi.fit_many(mi.Model("poisson", "y"), read(content), by="g")
    assert sorted(mi.fit_ml(MEANS, read(content, text="g")).params) == pytest.approx([1, 2])


def test_two_spellings_of_a_number_matter_only_to_labels():
    frame = read("g,y\n1,1\n1.0,2\n2,4.50\n2,4.5\n")
    assert mi.fit_ml(mi.Model("normal", "y ~ g"), frame).params["g"] == pytest.approx(3)
    assert "'1.0' in line 3" in job("y ~ C(g)").failures["reason"][0]


def test_strings_stay_text():
    frame = pd.DataFrame({"g": ["1.1", "1.10", "1.2", "NA"], "y": [1, 2, 4, 8]})
    for data in (frame, read(frame.to_parquet())):
        assert mi.fit_ml(MEANS, data).params.tolist() == pytest.approx([1, 2, 4, 8])


@pytest.mark.parametrize("container", [list, pd.Categorical, "file"])
def test_labels_that_look_the_same_are_one(container):
    labels = [NFC, NFD, "a b", " a\xa0b "]
    data = pd.DataFrame({"g": labels if container == "file" else container(labels), "y": [1, 3, 5, 9]})
    fit = mi.fit_ml(MEANS, read(data.to_csv(index=False)) if container == "file" else data)
    assert fit.params.to_dict() == pytest.approx({"C(g)[a b]": 7, f"C(g)[{NFC}]": 2})
    assert mi.predict(fit, {"g": [NFD + " ", "a b"]}).mean() == pytest.approx([2, 7])
    found = mi.predict_many(mi.Model("poisson", "y"), data, pd.DataFrame({"g": [NFD]}), by="g")
    assert (found["g"].tolist(), found["mean"].tolist()) == ([NFD], pytest.approx([2]))


def test_a_spec_may_spell_a_level_either_way():
    model = mi.Model("normal", f"y ~ C(g, Treatment('{NFD}'))", fixed={"sigma": 1})
    assert mi.fit_ml(model, {"g": ["a", NFD], "y": [1, 3]}).params.tolist() == pytest.approx([3, -2])


def test_labels_with_colons_are_different_groups():
    y = np.array([1, 2, 3, 7, 8, 9])
    data = {"a": ["x:y"] * 3 + ["x"] * 3, "b": ["1"] * 3 + ["y:1"] * 3, "y": y}
    fit = mi.fit_ml(mi.Model("normal", "y ~ 1 + (1 | a:b)"), data)
    # Each group's mean is 3 from the overall 5, and is shrunk by 1 - 1 / 27.
    assert mi.predict(fit, data).mean() == pytest.approx(np.repeat([5 - 26 / 9, 5 + 26 / 9], 3), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"header": True}, {"sep": "tab"}, {"columns": ["g", "x", "y"]}])
@pytest.mark.parametrize("header", ["g x y", "g   x\ty", '"g" "x" "y"'])
def test_a_header_split_by_spaces_over_tabs(header, options):
    frame = read(f"{header}\nNew York\t1\t2\nRome\t3\t4\n", **options)
    assert frame.to_dict("list") == {"g": ["New York", "Rome"], "x": [1, 3], "y": [2, 4]}


def test_a_title_over_tabs_is_no_header():
    assert read("Weekly sales\ng\ty\na\t1\n").to_dict("list") == {"g": ["a"], "y": [1]}


PASSED = {
    "plot": ["1.10", "1.2"],
    "phone": ["+4412345", "+44 12 345"],
    "code": ["12E3", "-1E2"],
    "answer": ["yes", "No"],
    "remark": ["N/A", f" {NFD} "],
    "count": ["7", ""],
}


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_columns_that_only_pass_through_are_unchanged(name):
    Path("data.csv").write_text("x,y\n0,1\n1,3\n")
    new = pd.DataFrame(PASSED | {"x": [1, 2]})
    Path(name).write_bytes(new.to_parquet() if name == "new.parquet" else new.to_csv(index=False).encode())
    job("y ~ x", keep=True, predict={"data": name})
    printed = pd.read_csv(io.StringIO(modinf(f"predict out {name}")), dtype=str, keep_default_na=False)
    stored = pd.read_parquet("out/predictions.parquet").astype("string").fillna("")
    for table in (printed, stored):
        assert table[list(PASSED)].to_dict("list") == PASSED


def test_the_jobs_options_hold_for_new_rows():
    Path("data.csv").write_text("x;y\n0;0\n1.000;1\n")
    Path("new.csv").write_text("x\n2.500\n")
    job("y ~ x", keep=True, read={"thousands": "."})
    for flags, mean in [("", 2.5), ("--decimal .", 0.0025)]:
        assert pd.read_csv(io.StringIO(modinf(f"predict out new.csv {flags}")))["mean"][0] == pytest.approx(mean)


@pytest.mark.parametrize("sep", [";", "\t", ","])
def test_one_jobs_files_are_read_alike(sep):
    Path("1.csv").write_text(f"g{sep}y\na{sep}2.500\n")
    Path("2.csv").write_text(f'g{sep}y\nb{sep}"1.200,5"\n')
    assert job(data="?.csv", by="g").estimates["estimate"].tolist() == pytest.approx([2500, 1200.5])


def test_files_of_different_makes_do_not_settle_each_other():
    Path("1.csv").write_text("g,y\na,2.500\n")
    Path("2.csv").write_text("g;y\nb;1.200,5\n")
    with pytest.raises(mi.DataError, match="1.csv.*ambiguous"):
        job(data="?.csv", by="g")
