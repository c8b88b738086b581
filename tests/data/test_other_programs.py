"""Files as R, pandas and archivers write them; subtotals, dates, and numbers beyond a float."""

import bz2
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import tarfile
import zipfile
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
from test_read_data import CLEAN, EXPECTED, FORMS, notes, values, workbook

import modinf_pymc as mi
from modinf_pymc._data.files import compressed

TABLE = {"g": ["a", "b", "a"], "y": [5.5, None, 7]}
R_AND_SPACES = {
    "write.table": '"g" "y"\n"1" "a" 5.5\n"2" "b" NA\n"3" "a" 7\n',
    "named rows": '"g" "y"\n"Mazda RX4" "a" 5.5\n"Fiat 128" "b" NA\n"Valiant" "a" 7\n',
    "no quotes": "g y\n1 a 5.5\n4 b NA\n9 a 7\n",
    "no row names": '"g" "y"\n"a" 5.5\n"b" NA\n"a" 7\n',
    "tabs": '"g"\t"y"\n"1"\t"a"\t5.5\n"2"\t"b"\t\n"3"\t"a"\t7\n',
    "tabs, no quotes": "g\ty\ngene1\ta\t5.5\ngene2\tb\tNA\ngene3\ta\t7\n",
    "commas": '"g","y"\n"1","a",5.5\n"2","b",NA\n"3","a",7\n',
    "commas, no quotes": "g,y\n1,a,5.5\n2,b,NA\n3,a,7\n",
    "semicolons": '"g";"y"\n"1";"a";5,5\n"2";"b";NA\n"3";"a";7\n',
    "decimal commas": '"g" "y"\n"1" "a" 5,5\n"2" "b" NA\n"3" "a" 7\n',
    "plain": "g y\na 5.5\nb NA\na 7\n",
    "plain, decimal commas": "g y\na 5,5\nb NA\na 7,0\n",
    "aligned": "  g     y\n  a   5.5  \n  b    NA\n\n  a   7.0\n",
    "printed by R": "  g   y\n1 a 5.5\n2 b  NA\n3 a 7.0\n",
    "comments": "# made by a program, in 2024\n# second run\ng y\na 5.5\nb NA\na 7\n",
    "title": "Weekly sales\n\ng y\na 5.5\nb NA\na 7\n",
}


@pytest.mark.parametrize("options", [{}, {"columns": ["g", "y"]}], ids=["plain", "named"])
@pytest.mark.parametrize("form", R_AND_SPACES)
def test_r_tables_and_spaces(read, form, options):
    assert values(read(R_AND_SPACES[form], **options)) == TABLE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"g";"y"\n"1";"a";5\n', {"g": ["a"], "y": [5]}),
        ('"my label" "y"\n"a b" 5\n', {"my label": ["a b"], "y": [5]}),
        ('"g" "h"\n"1" "a, b" "c;d"\n"2" "e" "f"\n', {"g": ["a, b", "e"], "h": ["c;d", "f"]}),
        ('"x"\n"1" 5\n"2" 6\n', {"x": [5, 6]}),
        ('"","g","y"\n"1","a",5.5\n"2","b",NA\n', {"x1": [1, 2], "g": ["a", "b"], "y": [5.5, None]}),
        ('"";"g";"y"\n"1";"a";5,5\n"2";"b";NA\n', {"x1": [1, 2], "g": ["a", "b"], "y": [5.5, None]}),
        ("a b\n1 2\n3 4\n", {"a": [1, 3], "b": [2, 4]}),
        ("a b\n1 200\n3 40\n", {"a": [1, 3], "b": [200, 40]}),
        ('"y"\n' + "".join(f'"{row}" 0.5\n' for row in range(1200)), {"y": [0.5] * 1200}),
    ],
    ids=range(9),
)
def test_more_r_tables(read, content, expected):
    assert values(read(content)) == expected


def test_row_names_are_left_out_with_a_note(read):
    assert "'Mazda RX4'" in notes(read(R_AND_SPACES["named rows"]))


@pytest.mark.parametrize(
    "lines",
    [
        ["full name", "John Smith", "Mary Jones", "John Smith"],
        ["store name", "Store 1", "Store 2", "Store 1"],
        ["body weight", "70 kg", "80 kg", "70 kg"],
        ["date of sale", "1 May 2024", "2 May 2024", "1 May 2024"],
        ["model", "Pixel 6", "iPhone 12", "Pixel 6"],
        ["start time", "2024-01-01 10:00", "2024-01-01 11:00", "2024-01-01 10:00"],
    ],
)
def test_one_column_of_labels_with_spaces_stays_whole(read, lines):
    assert values(read("\n".join(lines))) == {lines[0]: lines[1:]}


def test_the_wanted_names_settle_what_spaces_mean(read):
    ages = "age group\nunder 18\nover 65\n"
    assert values(read(ages, columns="age group")) == {"age group": ["under 18", "over 65"]}
    numbers = "a b\n1 200\n3 400\n"
    assert values(read(numbers, columns="b")) == {"b": [200, 400]}
    assert values(read(numbers, thousands=" ")) == {"a b": [1200, 3400]}
    with pytest.raises(mi.DataError, match='ambiguous.*thousands=" ".*sep="space"'):
        read(numbers)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,v\n1,1,5\n2,2,25\n", "Line 2 has 3 cells"),
        ("name,v\nSmith, John,5\nJones, Mary,6\n", "Line 2 has 3 cells"),
        ('"g";"y"\n"1";"a";5\n"1";"b";6\n', "Line 2 has 3 cells"),
        ('"g" "y"\n"1" "a" 5\n"2" "b" 6\n"3" 7\n"4" "b" 6\n', "Line 4 has 2 cells"),
        ('"g" "y"\n"1" "a" 5\n"2" "b" 6\n"Sum" NA 11\n', "Line 4.*total"),
    ],
)
def test_an_extra_cell_that_is_no_row_name(read, content, message):
    with pytest.raises(mi.DataError, match=message):
        read(content, columns=["g", "y"] if content.startswith('"') else ())


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": lambda content: bz2.compress(content, 1),
    "xz": lzma.compress,
    "zip": lambda content: zipped({"d/": "", "d/a": content, "__MACOSX/d/._a": "x", ".DS_Store": "x"}),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files(read, tmp_path, monkeypatch, suffix):
    pack = PACKERS[suffix]
    for content in (CLEAN.encode(), FORMS["utf-16"], FORMS["json lines"].encode(), FORMS["parquet"]):
        pd.testing.assert_frame_equal(read(pack(content), f"a.{suffix}"), EXPECTED)
    assert values(read(pack(workbook(tmp_path / "a.xlsx", A=[["v"], [1]]).read_bytes()))) == {"v": [1]}
    for content, message in [(pack(CLEAN.encode())[:-9], "damaged"), (pack(pack(b"1")), "twice"), (pack(b""), "empty")]:
        with pytest.raises(mi.DataError, match=message):
            read(content, f"a.{suffix}")
    monkeypatch.setattr(compressed, "MAX_EXPANDED", 1000)
    assert len(read(pack(b"1\n" * 500))) == 500
    with pytest.raises(mi.DataError, match=r"limit of 0\.001 MB"):
        read(pack(b"1\n" * 501))


def test_archives_that_must_be_unpacked(read):
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    for content in (zipped({"a": "1", "b": "2"}), zipped({}), zipped({"a": "1"}, zipfile.ZIP_BZIP2), tar.getvalue()):
        with pytest.raises(mi.DataError, match="Unpack"):
            read(content)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2001, 2004, name="year"),
        pd.RangeIndex(2010, 1995, -5, name="year"),
        pd.Index([2001, 2002, 2003], name="year"),
        pd.Index([2001, 2005, 2006], name="year"),
        pd.period_range("2020", periods=3, freq="Y", name="year"),
        pd.MultiIndex.from_arrays([[2001, 2002, 2003], list("abc")], names=["year", "g"]),
    ],
)
def test_a_named_index_is_a_column(read, index):
    frame = pd.DataFrame({"y": [1, 2, 3]}, index)
    assert values(read(frame.to_parquet())) == values(frame.reset_index())
    assert values(read(frame.to_parquet(), text="year"))["year"] == list(map(str, frame.reset_index()["year"]))


def test_an_index_without_a_name_or_of_other_rows_is_left_out(read, tmp_path):
    assert "no name" in notes(read(pd.DataFrame({"y": [1]}, ["a"]).to_parquet()))
    table = pq.read_table(io.BytesIO(pd.DataFrame({"y": [1, 2]}, pd.RangeIndex(2, name="t")).to_parquet()))
    pq.write_table(table[1:], tmp_path / "a.parquet")
    assert values(mi.read_data(tmp_path / "a.parquet")) == {"y": [2]}


def test_periods(tmp_path):
    typed = {"m": ["2020-01", None], "q": ["2020Q3", "1969Q1"]}
    frame = pd.DataFrame({"m": pd.PeriodIndex(typed["m"], freq="M"), "q": pd.PeriodIndex(typed["q"], freq="Q-MAR")})
    frame.to_parquet(path := tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(mi.read_data(path), frame)
    assert values(mi.read_data(path, text=["m", "q"])) == typed
    assert values(mi.read_data(path, dates="m"))["m"] == [pd.Timestamp("2020-01-01"), None]
    # In a new process, Arrow does not know pandas' types.
    code = "import sys, modinf_pymc as mi; print(*mi.read_data(sys.argv[1], text='m').iloc[0])"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split() == ["2020-01", "2020Q3"]


BELOW = "S,z,1\n" * 6


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("N,a,1\nN,b,2\nSubtotal,,4\n" + BELOW, 4),
        ("N,a,1\nN,b,2\nTotal,,3\n" + BELOW, 4),
        ("N,a,1\nN,b,2\nN,Total,3\nS,a,4\nS,Total,4\n", 4),
        ('N,a,"1.000,5"\nN,b,"2,25"\nN Total,,"1.002,8"\n' + BELOW, 4),
        ("N,a,1\nN,b,2\nTotal N,,3\n" + BELOW, 4),
        ("N,a,1\nN,b,2\n,,3\n" + BELOW, 4),
        ("N,a,1\nN,b,2\nN,,3\n" + BELOW, 4),
        ("N,All,3\nN,a,1\nN,b,2\nS,All,6\n" + BELOW, 2),
    ],
)
def test_subtotals_are_refused(read, rows, line):
    with pytest.raises(mi.DataError, match=f'Line {line} .* a subtotal.*totals="drop".*totals="keep"'):
        read("region,store,v\n" + rows)
    assert len(read("region,store,v\n" + rows, totals="keep")) == rows.count("\n")


@pytest.mark.parametrize(
    "rows",
    ["Shell,a,1\nBP,b,2\nTotal,c,9\n", "N,a,1\n,b,1\n", "N,a,1\nN,b,2\n,c,3\nN,a,5\n,d,4\n", "N,a,0\nTotal,b,0\n"],
)
def test_labels_and_gaps_that_add_up_nothing_are_data(read, rows):
    assert len(read("region,store,v\n" + rows + BELOW)) == (rows + BELOW).count("\n")


DAYS = [pd.Timestamp("2024-01-31"), None, pd.Timestamp("2024-02-03")]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%S"])
def test_dates(read, spelling):
    content = f"D;y\n{DAYS[0]:{spelling}};1\nNA;2\n{DAYS[2]:{spelling}};3\n"
    frame = read(content, dates=["d"])
    assert (values(frame)["D"], frame["D"].dtype.kind) == (DAYS, "M")
    assert read(content)["D"].dtype.kind != "M"


def test_dates_in_other_formats(read, tmp_path):
    rows = [["d", "y"], [datetime.date(2024, 1, 31), 1], [None, 2], [datetime.datetime(2024, 2, 3), 3]]
    frame = pd.DataFrame({"d": DAYS})
    excel = workbook(tmp_path / "a.xlsx", A=rows).read_bytes()
    as_dates = frame.assign(d=frame["d"].dt.date).to_parquet()
    for content in (excel, frame.to_parquet(), as_dates, frame.to_json(date_format="iso")):
        assert values(read(content, dates="d"))["d"] == DAYS


def test_a_format_settles_ambiguous_dates(read):
    content = "d,y\n01/01/2024,1\n01/02/2024,2\n"
    with pytest.raises(mi.DataError, match=r"'d' is ambiguous: '01/02/2024' in line 3.*dates=\{'d': '%d/%m/%Y'\}"):
        read(content, dates="d")
    assert read(content, dates={"d": "%d/%m/%Y"})["d"].dt.month.tolist() == [1, 2]
    assert read(content, dates={"d": "%m/%d/%Y"})["d"].dt.day.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dates": "d"}, mi.DataError, "'soon' in line 3"),
        ({"dates": "y"}, mi.DataError, "'1' in line 2"),
        ({"dates": "day"}, mi.DataError, "no column 'day'"),
        ({"dates": {"d": "%Q"}}, mi.DataError, "Column 'd'"),
        ({"dates": "d", "text": "D"}, mi.SpecError, "both text and dates"),
        ({"dates": {"d": "dd/mm/yyyy"}}, mi.SpecError, "a format such as"),
        ({"dates": True}, mi.SpecError, "dates must be"),
    ],
)
def test_bad_dates(read, options, error, message):
    with pytest.raises(error, match=message):
        read("d,y\n2024-01-31,1\nsoon,2\n", **options)


@pytest.mark.parametrize("huge", [10**400, -(10**5000), Fraction(10**400, 3)], ids=["400", "5000", "fraction"])
@pytest.mark.parametrize(
    "make",
    [
        dict,
        lambda d: pd.DataFrame(d, dtype=object),
        lambda d: {name: np.array(column, object) for name, column in d.items()},
        lambda d: {name: tuple(column) for name, column in d.items()},
        lambda d: [dict(zip(d, row, strict=True)) for row in zip(*d.values(), strict=True)],
        lambda d: xr.Dataset({name: ("row", np.array(column, object)) for name, column in d.items()}),
    ],
)
def test_a_number_beyond_a_float_is_refused_with_its_row(make, huge):
    data = make({"y": [1, 2, 4, 3], "b": [1, 2.5, huge, 3], "c": [1, 2, huge, 3]})
    for formula in ("b", "c", "y ~ b", "y ~ log(c)", "y ~ C(c)", "y ~ (1 | c)", "interval(y, c)"):
        with pytest.raises(mi.DataError, match=r"e\+\d+ in row 2.*range of a float"):
            mi.sample(mi.Model("normal", formula), data)
    for family in ("poisson", "categorical"):
        with pytest.raises(mi.DataError, match="in row 1"):
            mi.fit_ml(mi.Model(family), [1, huge])


def test_a_long_cell_fails_its_group_alone(read, tmp_path):
    frame = read(f"g,y\na,1\na,3\nb,{'9' * 400}\nb,2\n")
    with pytest.raises(mi.DataError, match="in row 2"):
        mi.fit_ml(mi.Model("poisson", "y"), frame)
    job = {"data": str(tmp_path / "data.csv"), "by": "g", "models": {"m": {"family": "poisson", "formula": "y"}}}
    result = mi.run_job(job, out=tmp_path / "out", workers=1)
    assert result.failures["g"].tolist() == ["b"]
    assert "line 4" in result.failures["reason"][0]
    assert result.estimates["estimate"].dropna().tolist() == pytest.approx([2])
    for cell in ("9" * 5000, "9" * 400 + ".5"):
        with pytest.raises(mi.DataError, match="in line 3"):
            read(f"g,y\na,1\nb,{cell}\n")
