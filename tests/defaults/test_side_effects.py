"""A call leaves the caller's files, processes and threads as they were."""

import logging
import stat
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loky
import pytest
from click.testing import CliRunner

import modinf_pymc as mi
from modinf_pymc._calls import quiet
from modinf_pymc._cli import main
from modinf_pymc._cores import shared_map


def test_files_that_are_written_again_keep_their_mode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = {"data": "y.csv", "models": {"m": {"family": "poisson", "formula": "y"}}}

    def write_everything(rows):
        Path("y.csv").write_text(rows)
        mi.save(mi.fit_ml(mi.Model("poisson", "y"), mi.read_data("y.csv")), "fit.json")
        assert CliRunner().invoke(main, "predict fit.json y.csv --out new.csv").exit_code == 0
        mi.run_job(job, out="out", update=True, workers=1)

    write_everything("y\n1\n2\n")
    paths = [Path(name) for name in ("fit.json", "new.csv", "out/estimates.parquet", "out/manifest.json")]
    before = [path.read_bytes() for path in paths]
    for path in paths:
        path.chmod(0o600)
    write_everything("y\n1\n5\n")
    assert all(path.read_bytes() != old for path, old in zip(paths, before, strict=True))
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}


def test_the_callers_loky_executor_goes_on():
    with loky.get_reusable_executor(1, timeout=7) as executor:
        assert list(shared_map(abs, [-1, -2], 2)) == [1, 2]
        assert executor.submit(abs, -3).result() == 3


def test_only_the_thread_that_fits_is_silenced(caplog):
    def speak(words):
        warnings.warn(words, stacklevel=1)
        logging.getLogger("pymc").warning(words)

    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(1) as other:
        filters = list(warnings.filters)
        with quiet():
            speak("from the fit")
            other.submit(speak, "from another thread").result()
        assert warnings.filters == filters
    assert [str(own.message) for own in caught] == caplog.messages == ["from another thread"]


def test_fractional_weights_are_told_apart_from_sampling_weights():
    with pytest.raises(mi.DataError, match="weights count rows.*sampling weights, use sampling=") as caught:
        mi.fit_ml(mi.Model("normal", "y", weights="w"), {"y": [1, 2, 4], "w": [1.5, 0.7, 2]})
    assert "round" not in str(caught.value)
