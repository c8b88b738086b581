"""`days` counts elapsed time, and the calendar is that of the training rows' time zone."""

import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi
from modinf_pymc._data import factors

TREND = mi.Model("normal", "y ~ days(d)", fixed={"sigma": 1})
WEEK = mi.Model("normal", "y ~ 0 + weekday(d)", fixed={"sigma": 1})
HOURS = pd.date_range("2024-03-29", periods=96, freq="h", tz="UTC")  # Paris changes its clocks on 31 March
PARIS = HOURS.tz_convert("Europe/Paris")
COLUMNS = {"utc": HOURS, "named": PARIS, "offsets": [time.isoformat() for time in PARIS]}


def with_saved_copy(fit, folder):
    mi.save(fit, folder / "fit.json")
    return fit, mi.load(folder / "fit.json")


@pytest.mark.parametrize("name", COLUMNS)
def test_days_counts_the_time_between_instants(name, tmp_path):
    fit = mi.fit_ml(TREND, {"d": COLUMNS[name], "y": np.arange(96)})
    assert fit.params["days(d)"] == pytest.approx(24)
    assert mi.effects(fit)["estimate"].tolist() == pytest.approx([24])
    new_york = HOURS[50].tz_convert("America/New_York")
    on_the_clock = pd.Timestamp(COLUMNS[name][50]).tz_localize(None)
    for own in with_saved_copy(fit, tmp_path):
        for time in (new_york, new_york.isoformat(), on_the_clock):
            assert mi.predict(own, {"d": [time]}).mean() == pytest.approx([50])


@pytest.mark.parametrize("name", ["named", "offsets"])
def test_the_calendar_is_that_of_the_training_zone(name, tmp_path):
    fit = mi.fit_ml(WEEK, {"d": COLUMNS[name], "y": PARIS.day_of_week})
    # 22:30 in UTC is still Friday in Paris before the change, and already Monday after it.
    new = {"d": ["2024-03-29T22:30Z", "2024-03-31T22:30Z", "2024-03-30T07:30+09:00"]}
    for own in with_saved_copy(fit, tmp_path):
        assert mi.predict(own, new).mean() == pytest.approx([4, 0, 4], abs=1e-6)


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (HOURS.tz_localize(None), [HOURS[0]], "training rows have no time zone"),
        (PARIS, ["2024-10-27 02:30"], "skip or show twice"),
        (PARIS, ["2024-04-01 10:00Z", "2024-04-01 10:00"], "with a time zone, and .* without"),
    ],
)
def test_a_time_that_is_no_one_instant_is_refused(training, new, message):
    with pytest.raises(mi.DataError, match=message):
        mi.predict(mi.fit_ml(TREND, {"d": training, "y": np.arange(96)}), {"d": new})


def test_a_fit_that_was_saved_without_a_zone_still_reads_the_clock(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        state = {"spellings": [], "first": pd.Timestamp("2024-03-29")}  # as version 2 first wrote it
        patch.setattr(factors, "learn_dates", lambda *arguments: state)
        mi.save(mi.fit_ml(TREND, {"d": HOURS, "y": np.arange(96)}), tmp_path / "fit.json")
    new = {"d": [HOURS[50].tz_convert("America/New_York")]}
    assert mi.predict(mi.load(tmp_path / "fit.json"), new).mean() == pytest.approx([46])
