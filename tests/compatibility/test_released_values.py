"""Today's code gives the numbers of the first release, and opens what that release saved."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from catalogue import CASES, DATA, FOLDER, MODELS, SAMPLED, describe, posterior_summary

import modinf_pymc as mi


def recorded(name):
    return json.loads((FOLDER / name).read_text())


def differences(found, expected, place=""):
    """List where two nested results differ by more than the documented accuracy of an estimate, 1e-6."""
    if isinstance(expected, dict):
        if list(found) != list(expected):
            return [f"{place}: the keys are {list(found)}, not {list(expected)}"]
        return [line for key in expected for line in differences(found[key], expected[key], f"{place}/{key}")]
    if isinstance(expected, str):
        same = found == expected
    else:
        same = found == pytest.approx(expected, rel=1e-6, abs=1e-8, nan_ok=True)
    return [] if same else [f"{place}: {found}, not {expected}"]


def test_the_check_sees_a_small_change():
    assert differences({"a": [1.0, np.nan], "b": "ok"}, {"a": [1.0, np.nan], "b": "ok"}) == []
    assert len(differences({"a": [1.00001, np.nan], "b": "boundary"}, {"a": [1.0, np.nan], "b": "ok"})) == 2


@pytest.mark.parametrize("name", CASES)
def test_a_released_value(name):
    found, expected = CASES[name](), recorded("values.json")[name]
    if name == "estimate: separation":  # beside an infinite slope, any finite intercept fits as well
        assert np.isfinite([own["ml"]["params"].pop("Intercept") for own in (found, expected)]).all()
    if name == "tuning":  # that release divided by n, and not by n - 1
        expected["difference_se"] = [se * np.sqrt(len(DATA) / (len(DATA) - 1)) for se in expected["difference_se"]]
    assert differences(found, expected) == []


@pytest.mark.parametrize("name", SAMPLED)
def test_posterior_means_within_their_monte_carlo_error(name):
    found, expected = pd.DataFrame(posterior_summary(SAMPLED[name])), pd.DataFrame(recorded("posteriors.json")[name])
    assert list(found.index) == list(expected.index)
    error = np.hypot(found["mcse_mean"], expected["mcse_mean"])
    assert ((found["mean"] - expected["mean"]).abs() < 4.5 * error).all()


@pytest.mark.parametrize("name", recorded("saved.json"))
def test_saved_results_open_and_can_be_saved_again(name, tmp_path):
    model = MODELS["custom"] if name == "custom.json" else None
    result = mi.load(FOLDER / "saved" / name, model=model)
    assert differences(describe(result), recorded("saved.json")[name]) == []
    mi.save(result, tmp_path / name)
    assert differences(describe(mi.load(tmp_path / name, model=model)), recorded("saved.json")[name]) == []


def test_the_job_folder_opens_and_a_fresh_run_equals_it(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "copy") / "job"
    kept = mi.run_job(folder / "job.json", out=folder / "out", workers=1)
    fresh = mi.run_job(folder / "job.json", out=folder / "fresh", workers=1)
    assert (kept.n_kept, fresh.n_kept) == (3, 0)
    columns = [name for name in kept.estimates if name != "stderr"]  # that one now allows for the degrees of freedom
    pd.testing.assert_frame_equal(fresh.estimates[columns], kept.estimates[columns], rtol=1e-6)
    pd.testing.assert_frame_equal(fresh.scores[list(kept.scores)], kept.scores, rtol=1e-6)
