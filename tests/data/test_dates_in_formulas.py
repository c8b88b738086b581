"""Dates in formulas, in new rows, in folds and in splits by time."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._data.dates import column_spellings, parse_dates, with_spellings
from modinf_pymc._data.table import make_table

DATES = pd.date_range("2022-01-01", periods=45)
Y = 3 + 0.5 * np.arange(45) + np.cos(np.arange(45))
SLOPE, INTERCEPT = np.polyfit(np.arange(45), Y, 1)
MONTHS = pd.date_range("2022-01-01", periods=24, freq="MS")
TREND = mi.Model("normal", "y ~ days(d)")
SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y", "%d.%m.%y"),
    *("%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%d%b%Y", "%a, %d %b %Y", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S+02:00"),
]
COLUMNS = {spelling: DATES.strftime(spelling) for spelling in SPELLINGS} | {
    "datetimes": DATES,
    "dates": DATES.date,
    "zoned": DATES.tz_localize("Asia/Tokyo"),
    "periods": DATES.to_period("D"),
    "categorical": pd.Categorical(DATES.strftime("%d/%m/%Y")),
    "numbers": DATES.strftime("%Y%m%d").astype(int),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_every_spelling_gives_the_same_fit_and_predicts_one_row(name, tmp_path):
    data = pd.DataFrame({"d": COLUMNS[name], "y": Y})
    fit = mi.fit_ml(TREND, data[::-1])
    assert fit.params.tolist()[:2] == pytest.approx([INTERCEPT, SLOPE])
    mi.save(fit, tmp_path / "fit")
    for own in (fit, mi.load(tmp_path / "fit")):
        for new in (data[31:32], {"d": ["2022-02-01"]}, {"d": [DATES[31]]}):
            assert mi.predict(own, new).mean() == pytest.approx([INTERCEPT + 31 * SLOPE])


def test_the_calendar_gives_categories_in_its_own_order():
    dates = pd.date_range("2021-12-01", periods=90)
    data = pd.DataFrame({"d": dates.strftime("%d.%m.%Y"), "y": np.cos(np.arange(90))})
    parts = {"weekday": dates.day_of_week, "month": dates.month, "year": dates.year}
    firsts = {"weekday": ["Mon", "Tue"], "month": ["Jan", "Feb"], "year": [2021, 2022]}
    for name, codes in parts.items():
        found = mi.fit_ml(mi.Model("normal", f"y ~ 0 + {name}(d)"), data).params.drop("sigma")
        assert found.tolist() == pytest.approx(data["y"].groupby(codes).mean().tolist(), abs=1e-7)
        assert list(found.index[:2]) == [f"{name}(d)[{level}]" for level in firsts[name]]
    fit = mi.fit_ml(mi.Model("normal", "y ~ C(month(d), Treatment('Dec'))"), data)
    assert fit.params["Intercept"] == pytest.approx(data["y"][:31].mean())
    with pytest.raises(mi.DataError, match="'05.03.2022' in row 0, but its month is not among"):
        mi.predict(fit, {"d": ["05.03.2022"]})


def test_an_ambiguous_column_says_how_to_settle_it():
    data = {"d": MONTHS.strftime("%d/%m/%Y"), "y": Y[:24]}
    with pytest.raises(mi.DataError, match=r"ambiguous.*days\(d, '%d/%m/%Y'\)"):
        mi.fit_ml(TREND, data)
    fit = mi.fit_ml(mi.Model("normal", "y ~ days(d, '%d/%m/%Y')"), data)
    assert fit.params.iloc[1] == pytest.approx(np.polyfit((MONTHS - MONTHS[0]).days, Y[:24], 1)[0])


def test_new_rows_in_another_spelling_are_refused():
    fit = mi.fit_ml(TREND, {"d": COLUMNS["%d/%m/%Y"], "y": Y})
    with pytest.raises(mi.DataError, match="'02/13/2022', which is not a date in the column's spelling"):
        mi.predict(fit, {"d": ["02/01/2022", "02/13/2022"]})


@pytest.mark.parametrize(
    "values",
    [
        ["2022-01-31", "today"],
        ["2022-01-31", "2022"],
        ["2022-02-30"],
        ["13/01/2022", "01/13/2022"],
        [1.5],
        ["a"],
        [DATES[0], "2022-01-02"],
    ],
)
def test_what_is_not_dates_in_one_spelling_is_refused(values):
    with pytest.raises(mi.DataError, match="^Here has"):
        parse_dates(np.array(values, object), subject="Here", advice="")


def test_missing_dates():
    found = parse_dates(np.array(["31/01/2022", None, np.nan], object), subject="", advice="")
    assert found.equals(pd.DatetimeIndex(["2022-01-31", None, None]))


@pytest.mark.parametrize(
    "terms", ["I(year(d) - 1)", "days(log(d))", "days(d, '%d/%m')", "days(d, 3)", "days(d, 'mixed')"]
)
def test_bad_date_terms(terms):
    with pytest.raises(mi.SpecError):
        mi.Model("normal", f"y ~ {terms}")


def test_a_bare_column_of_dates():
    fit = mi.fit_ml(mi.Model("normal", "y ~ d"), {"d": np.repeat(COLUMNS["%d/%m/%Y"][:3], 15), "y": Y})
    assert fit.n_params == 4
    assert "days(d)" in fit.notes[0]
    with pytest.raises(mi.DataError, match=r"days\(d\)"):
        mi.fit_ml(mi.Model("normal", "y ~ d"), {"d": DATES, "y": Y})


@pytest.mark.parametrize("name", ["%d/%m/%Y", "categorical"])
def test_a_fold_is_read_in_the_spelling_of_the_whole_column(name):
    train, test = np.arange(10), np.arange(10, 45)  # alone, the first ten are ambiguous
    found = mi.compare([TREND], {"d": COLUMNS[name], "y": Y}, criteria="kfold", folds=[(train, test)], refit="ml")
    line = np.poly1d(np.polyfit(train, Y[train], 1))
    expected = stats.norm.logpdf(Y[test], line(test), np.std(Y[train] - line(train))).sum()
    assert found.table["elpd_kfold"].item() == pytest.approx(expected, rel=1e-5)


def test_the_spelling_travels_with_rows_to_other_processes():
    rows = with_spellings(make_table({"d": COLUMNS["%d/%m/%Y"]})).take(np.arange(3))
    assert column_spellings(pickle.loads(pickle.dumps(rows)).columns["d"]) == ["%d/%m/%Y"]


def test_each_group_counts_days_from_its_own_first_date():
    data = {"d": COLUMNS["%d/%m/%Y"], "y": Y, "k": np.arange(45) // 23}
    found = mi.fit_many(TREND, data, by="k").set_index(["k", "parameter"])["estimate"]
    assert [found[1, "days(d)"], found[1, "Intercept"]] == pytest.approx(np.polyfit(np.arange(22), Y[23:], 1))


def test_a_group_is_read_in_the_spelling_of_the_whole_column():
    data = {"d": COLUMNS["%d/%m/%Y"], "y": Y, "k": np.arange(45) // 10}  # alone, the first group is ambiguous
    found = mi.fit_many(TREND, data, by="k").set_index(["k", "parameter"])["estimate"]
    assert found[0, "days(d)"] == pytest.approx(np.polyfit(np.arange(10), Y[:10], 1)[0])


def holdout(times):
    data = pd.DataFrame({"d": times, "y": np.arange(24)}).sample(frac=1, random_state=0)
    options = {"split": "time", "split_by": "d", "test_size": 6, "refit": "ml"}
    return mi.compare([mi.Model("normal", "y ~ 1")], data, criteria="holdout", **options)


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d.%m.%Y", "%b %Y", "%d %B %Y", "%Y-%m"])
@pytest.mark.parametrize("container", [list, pd.Categorical])
def test_a_split_in_time_orders_dates_as_dates(spelling, container):
    found = holdout(container(MONTHS.strftime(spelling)))
    assert (found.table["elpd_holdout"].item(), found.notes) == (pytest.approx(-31.77, abs=0.005), [])


def test_a_split_in_time_refuses_an_ambiguous_order():
    with pytest.raises(mi.DataError, match="different orders in time"):
        holdout([f"{day:02}/{month:02}/2022" for month in (1, 2) for day in range(1, 13)])


def test_a_split_in_time_shows_the_order_of_other_text():
    weeks = [f"week {i}" for i in range(24)]
    assert "'week 0', 'week 1', 'week 10'" in holdout(weeks).notes[0]
    assert holdout(pd.Categorical(weeks, weeks, ordered=True)).notes == []
    data = {"x": np.arange(24), "y": Y[:24], "d": weeks}
    tuned = mi.tune_penalty(mi.Model("normal", "y ~ x"), data, penalties=[0], folds=2, split="time", split_by="d")
    assert "'week 10'" in tuned.notes[0]
