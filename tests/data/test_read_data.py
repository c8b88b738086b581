"""Files as people save them give the result of a clean file, or an error that says what to do."""

import datetime
import decimal
import gzip
import json
import random

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from modinf_pymc._data.files import read_data
from modinf_pymc.errors import DataError, SpecError

CLEAN = "store,units,price,sold\n007,1200,1234.5,true\nDE,3,0.25,false\nCafé,45,,true\n"
DATA = {
    "store": ["007", "DE", "Café"],
    "units": [1200, 3, 45],
    "price": [1234.5, 0.25, None],
    "sold": [True, False, True],
}
EXPECTED = pd.DataFrame(DATA)
RECORDS = [dict(zip(DATA, row, strict=True)) for row in zip(*DATA.values(), strict=True)]
SEMICOLONS = CLEAN.replace(",", ";")


def values(frame):
    return {name: [None if pd.isna(value) else value for value in frame[name].tolist()] for name in frame}


def notes(frame):
    return " ".join(frame.attrs["notes"])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


FORMS = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("0.25", '"0,25"'),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1234.5", '"1,234.5"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1200", "1 200").replace("1234", "1\u202f234"),
    "thousands apostrophes": CLEAN.replace("1200", "1'200").replace("1234", "1’234"),
    "full-width digits": CLEAN.replace("1234.5", "１２３４．５"),
    "signs and exponents": CLEAN.replace("1200", "+1200").replace("0.25", "2.5E\u221201"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    **{codec: CLEAN.encode(codec) for codec in ("utf-16", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Weekly sales\n" + CLEAN,
    "padded title": "Weekly sales,,,\n,,,\n" + CLEAN,
    "title with commas": "Sales, by store\nExported,2024\n\n" + CLEAN,
    "title that is a column's name": "Units\n" + SEMICOLONS,
    "names of groups of columns": "Shop,,Sales,\n" + CLEAN,
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "comment": "# a, b, c, d\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "stray spaces": CLEAN.replace(",", " ,\u00a0").replace("\n", " \n "),
    "quotes": "".join(" , ".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines()),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "TRUE and FALSE": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ("NA", "N/A", "n/a", "NaN", "null", "NULL", "None", "#N/A", "-", ".", "?", '""')
    },
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "json records": json.dumps(RECORDS, indent=1),
    "json columns": json.dumps(DATA),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json under a key": json.dumps({"count": 3, "data": RECORDS}),
    "json from pandas": EXPECTED.to_json(),
    "json by row label": EXPECTED.to_json(orient="index"),
    "parquet": EXPECTED.to_parquet(),
}


@pytest.mark.parametrize("options", [{}, {"columns": list(DATA), "text": ["store"]}], ids=["plain", "named"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(read, form, options):
    pd.testing.assert_frame_equal(read(FORMS[form], **options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x\n1\n2\n", {}, {"x": [1, 2]}),
        ("10.5\n20\n", {}, {"x": [10.5, 20]}),
        ("5", {"columns": "n"}, {"n": [5]}),
        ("NA\n2\n", {}, {"x": [None, 2]}),
        ("na\n2\n", {"columns": "Na"}, {"Na": [2]}),
        ("yes\nno\n", {"columns": "won"}, {"won": [True, False]}),
        ("heads\ntails\nheads\n", {}, {"x": ["heads", "tails", "heads"]}),
        ("colour\n" + "red\nblue\n" * 10, {}, {"colour": ["red", "blue"] * 10}),
        ("# by us\n# in May\nw\n1\n2\n", {}, {"w": [1, 2]}),
        ("colour\nred\nblue\n", {"columns": "Colour"}, {"Colour": ["red", "blue"]}),
        ("red\nblue\n", {"header": False}, {"x": ["red", "blue"]}),
        ("007\n010\n", {"text": "id"}, {"id": ["007", "010"]}),
        ("2020\n1\n", {"header": True}, {"2020": [1]}),
        ("Trial, day 2\n\nw\n1\n2\n", {}, {"w": [1, 2]}),
        ('Trial\n""\nw\n""\n2\n', {}, {"w": [None, 2]}),
        ("Trial\nw\n1\n2\n", {"columns": "w"}, {"w": [1, 2]}),
        ("body weight\n1,5\n2,25\n", {}, {"body weight": [1.5, 2.25]}),
        ("1,5\n2\n3,25\n", {}, {"x": [1.5, 2, 3.25]}),
        ("1,5\n2,25\n", {"decimal": ","}, {"x": [1.5, 2.25]}),
        ("1,500\n2,250\n", {"thousands": ","}, {"x": [1500, 2250]}),
        ("1,5\n2,25\n", {"sep": ",", "header": False}, {"x1": [1, 2], "x2": [5, 25]}),
        ('x\n1\n\n""\n \n2\n\n', {}, {"x": [1, None, 2]}),
        ("x;\n1,5;\n2;\n", {}, {"x": [1.5, 2]}),
        ("[1, 2.5, null]", {"name": "a.json", "columns": "y"}, {"y": [1, 2.5, None]}),
        ("1\n2\n", {"name": "a.jsonl"}, {"x": [1, 2]}),
    ],
)
def test_one_column(read, content, options, expected):
    assert values(read(content, **options)) == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("g;v\na;1,234\n", {"decimal": ","}, [1.234]),
        ("g;v\na;1,234\n", {"thousands": ","}, [1234]),
        ("g;v\na;1.234\n", {"decimal": ","}, [1234]),
        ("g;v\na;1.234\n", {"decimal": "."}, [1.234]),
        ("g;v\na;1,234\n", {"thousands": "space"}, [1.234]),
        ("g,v\na,1.234\n", {}, [1.234]),
        ("g;v\na;1,234\nb;0,125\n", {}, [1.234, 0.125]),
        ("g;v\na;1,234\nb;1,234,567\nc;12,34,567\n", {}, [1234, 1234567, 1234567]),
        ("g;v\n2,5;1,234\n", {"columns": "v"}, [1.234]),
        ("g,v\na,-inf\nb,\u22122\nc,Infinity\nd,.5\n", {}, [-np.inf, -2, np.inf, 0.5]),
        ("g,v\na,9007199254740993\nb,\n", {}, [9007199254740993, None]),
        ("g,v\na,123456789012345678901234567\nb,1\n", {}, [123456789012345678901234567, 1]),
        ('{"v": [9007199254740993, null]}', {}, [9007199254740993, None]),
        ('{"v": [1.234, "2,5", NaN]}', {}, [1.234, 2.5, None]),
        ('{"v": [1.50, "NA", null, ""]}', {"text": "v"}, ["1.50", "NA", None, None]),
        ("g,v\na,yes\nb,NA\nc,NO\n", {}, [True, None, False]),
        ("g,v\na,yes\nb,maybe\n", {}, ["yes", "maybe"]),
        ("g,v\n1,007\n2,12\n", {}, ["007", "12"]),
        ("g,v\n1,DE\n2,NA\n3,\n4,N/A\n", {"na": "NA"}, ["DE", None, None, None]),
        ("g,v\n1, 1.0 \n2,N/A\n3,\n4,few\n", {"text": "V"}, ["1.0", "N/A", None, "few"]),
        ("g,v\n1,0x10\n2,0x11\n", {}, ["0x10", "0x11"]),
        ('g,v\n1,"a,""b""\nc"\n2,5" nail\n', {}, ['a,"b"\nc', '5" nail']),
        ("g,v\n1,a;b\n2,c;d\n", {}, ["a;b", "c;d"]),
        (",v\n0,5\n1,6\n", {}, [5, 6]),
        ('g  v\n "a b" 1\n c\t2 \n', {"sep": "space"}, [1, 2]),
        ("g,v\na,1\nb,2\nTotal,3\n\nSource: us\n", {"footer": 2}, [1, 2]),
        ("g,v\nShell,1\nTotal,3\n", {"footer": 0}, [1, 3]),
        ("Sales,2024\ng,v\na,1\n", {"header": 2}, [1]),
        ("Sales, by store\n\ng,v\na,1\n", {"columns": "v"}, [1]),
        ("a,a,v\n1,x,1\noops,2,2\n", {"columns": "v"}, [1, 2]),
        ("V,v\n1,2\n", {"columns": "v"}, [2]),
        ("g,v\n1,Łódź\n".encode("cp1250"), {"encoding": "cp1250"}, ["Łódź"]),
    ],
)
def test_values(read, content, options, expected):
    assert values(read(content, **options))["v"] == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('g,v\na,5\nb,"1,234"\n', {}, r"'1,234' in line 3.*ambiguous.*thousands=\",\".*--decimal"),
        ("g;v\na;1.234\n", {}, r"'1.234' in line 2.*ambiguous"),
        ("g\tv\na\t987\nb\t12.500\n", {}, r"'12.500' in line 3.*ambiguous"),
        ("v\n1,234\n", {}, r"'1,234' in line 2.*ambiguous"),
        ("1,5\n2,5\n", {}, r"'1,5' in line 1.*decimal=\",\".*sep="),
        ("g;v\na;1.5\nb;2,5\n", {}, r"mixes.*line 2.*line 3"),
        ("g;v\na;1.5\n", {"decimal": ","}, r"'1.5' in line 2.*decimal=\",\""),
        ("Title\n\ng,v\na,1\n\nb,oops\nc,3\n", {}, r"'v'.*'oops' in line 6.*text=\[\"v\"\]"),
        ('g,v\n"a\nb",1\nc,oops\n', {}, "'oops' in line 4"),
        ("g,v\na,oops\nb,1\nc,2\n", {}, "'oops' in line 2"),
        ("v\noops\n1\n2\n", {}, "'oops' in line 2"),
        ("v\n1\n<5\n<5\n<5\n<5\n<5\n", {}, "'<5' in line 3"),
        ("g,v\na,$5\nb,$6\n", {}, r"'\$5' in line 2"),
        ("g,v\na,1e999\n", {}, "range of a float"),
        ("g,v\na,1e-999\n", {}, "range of a float"),
        ("g,v\na,1\nb,2,5\nc,3\n", {"columns": "g"}, "Line 3 has 3 cells"),
        ("g,v\na,1\nb\nc,3\n", {}, "Line 3 has 1 cell"),
        ("g,v\na,1,2\nb,3,4\n", {}, "Line 2 has 3 cells"),
        ('g,v\na,1\n"b,2\nc,3\n', {}, "Line 3 has a quote"),
        ("g,v\na,1\nb,2\nTotal,3\n", {"columns": "v"}, "Line 4.*footer=1"),
        ("g,v\na,1\nb,2\n,3\n", {}, "Line 4.*footer=1"),
        ("g,v\na,1\nb,2\n\nSource: us,\n", {}, "Line 5.*footer=1"),
        ("g,v\na,1\nb,2\nSource: us\n", {}, "Line 4.*footer=1"),
        ("a,1\nb,2\n", {}, "header=False"),
        ("red\nblue\n", {}, "'red' in line 1 is a header or a value"),
        ("green\nred\nblue\nred\n", {}, "'green' in line 1 is a header or a value"),
        ("g\tv\na\t1.234\n", {}, r"'1.234' in line 2.*ambiguous.*thousands=.*decimal="),
        ("1 2\n3 4\n", {}, "header=False"),
        ("v,v\n1,2\n", {}, "more than once"),
        ("Ab,aB\n1,2\n", {"columns": "ab"}, "ambiguous"),
        ("g,units\na,1\n", {"columns": "unit"}, "Did you mean 'units'"),
        ("g,units\nunit,1\nb,2\n", {"columns": "unit"}, "no column"),
        ("units\n1\n", {"columns": "unit"}, "Did you mean 'units'"),
        ("g,units\na,1\n", {"text": "unit"}, "Did you mean 'units'"),
        ("1\n2\n", {"columns": ["a", "b"]}, "one column"),
        ("g,v\na,1\n", {"header": 9}, "past the end"),
        ("", {}, "empty"),
        ("\ufeff \n\n", {}, "empty"),
        (",,\n,,\n", {}, "empty"),
        ("g,v\n", {}, "no rows"),
        (bytes(range(256)), {}, "binary"),
        (gzip.compress(b"x\n1\n", mtime=0)[:-4], {}, "compressed file is damaged"),
        ("<html></html>", {}, "HTML"),
        ("g,v\né,1\n".encode() + b"\x81,2\n", {}, "Line 3.*encoding"),
        ("g,v\né,1\n".encode() + b"\xe9,2\n", {"encoding": "utf-8"}, "Line 3.*encoding"),
        (b"PK\x03\x04junk", {"name": "a.xlsx"}, "workbook"),
        (FORMS["parquet"][:-20], {"name": "a.parquet"}, "Parquet"),
        ('[{"v": 1},\n{"v": ', {"name": "a.json"}, "JSON at line 2"),
        ('{"v": 1}\n\n{"v": "oops"}\n', {"name": "a.jsonl"}, "'oops' in line 3"),
        ('{"v": [1, 2], "w": [1]}', {}, "different lengths"),
        ('[{"v": 1, "v": 2}]', {}, "more than once"),
        ('[{"v": 1}, {"v": [2]}]', {}, "record 2"),
        ("[[1, 2], [3, 4]]", {"name": "a.json"}, "not a table"),
        ("[]", {"name": "a.json"}, "no rows"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_errors(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";;"},
        {"decimal": ";"},
        {"thousands": "x"},
        {"decimal": ",", "thousands": ","},
        {"encoding": "klingon"},
        {"header": 0},
        {"footer": -1},
        {"sheet": 0},
        {"columns": [1]},
    ],
)
def test_bad_options(read, options):
    with pytest.raises(SpecError, match=next(iter(options))):
        read(CLEAN, **options)


def test_paths(tmp_path):
    for path, message in [(tmp_path / "no.csv", "no.csv.*not exist"), (tmp_path, "folder"), ("file:///a", "local")]:
        with pytest.raises(DataError, match=message):
            read_data(path)


def test_header_in_another_case_is_returned_as_requested(read):
    frame = read(" UNIT  Price ,G\n1,a\n", columns=["g", "unit price"])
    assert list(values(frame).items()) == [("g", ["a"]), ("unit price", [1])]
    assert "'G' as 'g'" in notes(frame)


def test_notes_record_what_was_inferred(read):
    assert read("g,v\na,1.5\n").attrs["notes"] == []
    text = notes(read("Café\ng,v\nDE,1\n\nFR,-\n".encode("cp1252")))
    for part in ("Windows-1252", "'Café'", "1 empty row, starting with line 4", "'-' (1 cell)"):
        assert part in text


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("label", ["½", "Å", "×", "É", "µg", "€", "São", "±", "BMI"])
def test_tiny_files_keep_their_letters(read, codec, label):
    for rows in (1, 2, 3):
        frame = read(f"v,{label}\n{f'1,{label}\r\n' * rows}".encode(codec))
        assert values(frame) == {"v": [1] * rows, label: [label] * rows}


def test_utf_16_that_has_no_mark_needs_its_name(read):
    content = "€,v\na,1\n".encode("utf-16-le")
    with pytest.raises(DataError, match="set encoding"):
        read(content)
    assert values(read(content, encoding="utf-16-le")) == {"€": ["a"], "v": [1]}


def test_a_file_of_mixed_encodings_has_a_note(read):
    assert "Windows-1252" in notes(read("g,v\né,1\n".encode() + b"\xe9,2\n"))


def test_json_whose_outer_keys_may_be_years_or_rows(read):
    content = '{"2020": {"north": 1}, "2021": {"north": 2}}'
    with pytest.raises(DataError, match=r"ambiguous.*columns=\['2020', '2021'\].*columns=\['north'\]"):
        read(content)
    assert values(read(content, columns=["north"])) == {"north": [1, 2]}
    assert values(read(content, columns=["2020", "2021"])) == {"2020": [1], "2021": [2]}


def test_two_sheets_with_the_same_columns_are_ambiguous(tmp_path):
    path = workbook(tmp_path / "a.xlsx", May=[["g", "v"], ["a", 1]], June=[["g", "v"], ["a", 2]])
    for options in ({}, {"columns": "v"}):
        with pytest.raises(DataError, match='sheet="May".*sheet="June"'):
            read_data(path, **options)


def test_a_sheet_with_the_exact_name_comes_first(tmp_path):
    path = workbook(tmp_path / "a.xlsx", **{"May": [["v"], [1]], "May ": [["v"], [2]]})
    assert values(read_data(path, sheet="May ")) == {"v": [2]}


def test_a_very_long_cell(read):
    assert values(read(f"g,v\n{'a' * 200_000},1\n")) == {"g": ["a" * 200_000], "v": [1]}


def test_floats_are_correctly_rounded(read):
    rng = np.random.default_rng(0)
    numbers = (rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, 2000)).tolist()
    typed = [*map(repr, numbers), "2.2250738585072011e-308", "1.00000000000000011102230246251565404236316680908203126"]
    assert read("v\n" + "\n".join(typed))["v"].tolist() == [float(cell) for cell in typed]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b,oops", "'oops' in line 1003"),
        ("b", "Line 1003 has 1"),
        ('"b,1', "Line 1003 has a quote"),
        ('b,"1"2', "1003"),
    ],
)
def test_errors_far_down_a_file_have_their_line(read, line, message):
    with pytest.raises(DataError, match=message):
        read("g,v\n" + "a,1\n" * 500 + "\n" + "a,1\n" * 500 + line + "\na,1\n")


@pytest.mark.parametrize("block", ['"a,b",1\n\n,\n"",2\n', ' "a" ,1\n"b\nc",\n', '1\n\n""\n2\n', "1,5\n2\n"])
def test_long_files_are_read_like_short_ones(read, block):
    header = "v\n" if block[0] == "1" else "g,v\n"
    short = values(read(header + block))
    assert values(read(header + block * 300)) == {name: column * 300 for name, column in short.items()}


def test_excel(tmp_path):
    rows = [["Weekly sales"], [], [None, *DATA], *([None, *record.values()] for record in RECORDS)]
    other = [["id", "v", "day"], [7, 1.234, datetime.date(2024, 1, 2)], ["007", "2,5"]]
    path = workbook(tmp_path / "a.xlsx", Empty=[], Sales=rows, Other=other, Bad=[[], ["v"], [1], ["oops"]])
    frame = read_data(path)
    pd.testing.assert_frame_equal(frame, EXPECTED)
    assert "'Sales'" in notes(frame)
    expected = {"id": ["7", "007"], "v": [1.234, 2.5], "day": ["2024-01-02", None]}
    assert values(read_data(path, sheet="other", text="id")) == values(read_data(path, sheet=3)) == expected
    for sheet, message in [("Bad", "'oops' in row 4"), ("Sale", "Did you mean 'Sales'"), ("Empty", "empty")]:
        with pytest.raises(DataError, match=message):
            read_data(path, sheet=sheet)


def test_parquet_types(tmp_path):
    columns = {
        "id": [7, None],
        "big": [2**53 + 1, None],
        "won": [True, None],
        "price": [decimal.Decimal("1.234"), None],
        "level": pa.array(["1", "b"]).dictionary_encode(),
    }
    pq.write_table(pa.table({**columns, "nested": [[1], [2]]}), path := tmp_path / "a.parquet")
    assert values(read_data(path, columns=list(columns), text="id")) == {
        **columns,
        "id": ["7", None],
        "price": [1.234, None],
        "level": ["1", "b"],
    }
    with pytest.raises(DataError, match="'nested'"):
        read_data(path)


@pytest.mark.parametrize(
    "form", ["clean", "quotes", "utf-16", "json records", "json lines", "parquet", "excel", "gzip"]
)
def test_damage_never_raises_a_foreign_exception(read, tmp_path, form):
    content = FORMS.get(form) or workbook(tmp_path / "a.xlsx", A=[["v"], [1]]).read_bytes()
    rng = random.Random(0)
    for _ in range(60):
        damaged = bytearray(content if isinstance(content, bytes) else content.encode())
        for _ in range(3):
            damaged[rng.randrange(len(damaged))] = rng.choice(b'",;\n 0.e{]\xff')
        try:
            assert len(read(bytes(damaged)))
        except DataError as error:
            assert "data.csv" in str(error)


def test_excel_finds_the_sheet_and_reports_error_cells(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Cover=[["Report"]], Data=[["g", "v"], ["a", 1], ["b", "#DIV/0!"]])
    frame = read_data(path, columns="v")
    assert values(frame) == {"v": [1, None]}
    assert "#DIV/0!" in notes(frame)


@pytest.mark.parametrize("usual", ["5", "-2.5", "2,5", "1.234", "word"])
@pytest.mark.parametrize(
    "odd",
    [
        *["", "-", "007", "+1", "1e", "1e3", "1e999", "1e-999", "1-2", ".", "5.", ",5", "1,234", "1.2.3", "0x1"],
        *["nan", "+-1.5", "1/2", " 7\u00a0", "1 200", str(2**53 + 1), str(2**63)],
    ],
)
def test_the_fast_routes_change_nothing(read, monkeypatch, usual, odd):
    def outcome(repeats):
        try:
            column = read("g|v\n" + f"a|{usual}\n" * repeats + f"b|{odd}\n")["v"]
        except DataError as error:
            return str(error).replace(f"line {repeats + 2}", "the last line").replace(f"{repeats} cells", "many")
        return column.dtype, values({"v": column.iloc[[0, -1]]})

    fast = outcome(1100)
    monkeypatch.setattr("modinf_pymc._data.files.values.parse_plain", lambda cells, mark: None)
    assert fast == outcome(10)


@pytest.mark.parametrize("content", ["v\n1\n2\n", "v\n1.5\n2\n", "g,v\na,1.5\nb,2\n"])
def test_a_frame_can_be_changed(read, content):
    frame = read(content)
    frame.loc[0, "v"] = 7
    assert frame["v"].tolist() == [7, 2]
