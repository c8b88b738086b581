"""Updates, many files, data that goes through the disk, and folders of each version."""

import errno
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi
from modinf_pymc._batch.files import shuffle, sources
from modinf_pymc._batch.jobs import tasks, work
from modinf_pymc._batch.jobs.custom_identity import custom_record
from modinf_pymc._batch.running import run, schedule

FORMATS = Path(__file__).parents[1] / "compatibility" / "formats"
POISSON = {"family": "poisson", "formula": "units", "priors": {"mu": "Gamma(2, 1)"}}
JOB = {"data": "sales.csv", "by": ["store"], "seed": 1, "methods": "exact", "models": {"m": POISSON}}
SALES = "store,x,units\na,1,1\nb,1,6\nc,2,4\na,2,3\nb,3,10\nc,1,4\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text(SALES)


@pytest.fixture
def done(monkeypatch):
    """List the group and the model of each task that gets done."""
    found = []

    def recorded(piece):
        pairs = zip(piece.batch.keys, piece.orders, strict=True)
        found.extend((*key, task.model) for key, order in pairs for task in order.tasks)
        return work.do_piece(piece)

    monkeypatch.setattr(schedule, "do_piece", recorded)
    return found


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(shuffle, "SHARD_CELLS", 150)
    monkeypatch.setattr(sources, "BLOCK_ROWS", 40)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 600)


def job(rows=None, out="out", update=True, **keys):
    if rows is not None:
        Path("sales.csv").write_text(rows)
    return mi.run_job(JOB | keys, out=out, workers=1, update=update)


def assert_same(result, expected, names=("estimates", "scores", "failures")):
    for name in names:
        pd.testing.assert_frame_equal(getattr(result, name), getattr(expected, name), rtol=1e-6)


def test_only_new_groups_and_models_are_fitted(done):
    job()
    done.clear()
    result = job("store,x,units\nd,1,2\nb,3,10\nb,9,6\na,1,1\na,2,4\n")  # b's rows moved, and its unused x changed
    assert (done, result.manifest["counts"]["reused"]) == ([("a", "m"), ("d", "m")], 1)
    np.testing.assert_allclose(result.estimates.estimate, [7 / 3, 6, 2])
    done.clear()
    models = {"line": {"family": "poisson", "formula": "x"}, "m": POISSON}
    result = job(models=models)
    assert done == [("a", "line"), ("b", "line"), ("d", "line")]
    assert_same(result, job(out="fresh", models=models))
    assert job().manifest["counts"]["reused"] == 3


def test_a_gap_or_a_word_in_one_group_changes_no_other(done):
    job()
    done.clear()
    job(SALES + "c,1,\nd,1,lots\n")
    assert done == [("c", "m"), ("d", "m")]


def test_notes_name_the_lines_that_rows_are_in_now():
    rows = SALES + "c,1,\nd,1,lots\ne,1,-1\n"
    job(rows, missing="drop")
    result = job(rows.replace("a,1,1\n", ""), missing="drop")
    assert_same(result, job(out="fresh", missing="drop"))
    assert "line 8" in result.failures.reason[0]


def test_the_folder_does_not_grow():
    sizes = []
    for units in range(6):
        job(f"{SALES}a,1,{units}\n", keep=True)
        sizes.append(len(list(Path("out").rglob("*"))))
    assert sizes[-1] == sizes[1]


@pytest.mark.parametrize("step", range(14))
def test_outputs_stay_whole_through_a_stop_at_any_move(monkeypatch, step):
    old, new, left, real = job(), job(SALES + "a,1,9\n", out="fresh"), iter(range(step)), os.replace

    def replace(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        real(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace)
        job()
        raise KeyboardInterrupt
    assert any(pd.read_parquet("out/estimates.parquet").equals(own.estimates) for own in (old, new))
    result = job()
    assert_same(result, new)
    assert (result.n_kept, result.notes) == (3 if step else 2, [])


def test_work_is_keyed_by_the_version(monkeypatch, done):
    job()
    later = tasks.versions() | {"modinf_pymc": "99"}
    monkeypatch.setattr(tasks, "versions", lambda: later)
    assert (job(update=False).n_kept, job().n_kept, len(done)) == (3, 0, 6)


@pytest.mark.parametrize("name", ["job", "version_2/job", "version_3/job"])
def test_a_folder_of_each_version_opens_and_is_updated(name):
    shutil.copytree(FORMATS / name, "kept")
    opened = mi.run_job("kept/job.toml", out="kept/out")
    assert opened.n_kept == 3
    np.testing.assert_allclose(opened.estimates.estimate, [2, 8])
    if name != "job":
        assert opened.predictions["mean"][0] == opened.fit("7").params["mu"] == pytest.approx(8)
    Path("kept/sales.csv").write_text(Path("kept/sales.csv").read_text().replace("lots", "6"))
    with pytest.raises(mi.SpecError, match="its data changed.*--update"):
        mi.run_job("kept/job.toml", out="kept/out")
    updated = mi.run_job("kept/job.toml", out="kept/out", update=True, workers=1)
    np.testing.assert_allclose(updated.estimates.estimate, [2, 8, 5])
    assert_same(updated, mi.run_job("kept/job.toml", out="fresh", workers=1))
    assert not list(Path("kept/out/parts").glob("*-*"))


def test_a_read_only_folder(monkeypatch):
    def forbidden(**options):
        raise OSError(errno.EROFS, "Read-only file system")

    first = job(keep=True)
    Path("out/.lock").unlink(missing_ok=True)
    before = sorted(Path("out").rglob("*"))
    monkeypatch.setattr(tempfile, "TemporaryFile", forbidden)  # permissions would not stop a test that runs as root
    assert_same(opened := job(keep=True, update=False), first)
    assert opened.fit("a").mean["mu"] == pytest.approx(2)
    with pytest.raises(mi.SpecError, match="Read-only"):
        job(SALES + "a,1,1\n", keep=True)
    assert sorted(Path("out").rglob("*")) == before


def shuffled_rows():
    rng = np.random.default_rng(0)
    keys = {"region": rng.choice(["n", "n e", "é"], 400), "store": rng.choice(["007", "7", "NA"], 400)}
    return pd.DataFrame(keys | {"day": rng.choice(["Mon", "Sat", "Sun"], 400), "units": rng.poisson(5, 400)})


@pytest.mark.parametrize(
    "data",
    ["parts", "one.csv", *(pytest.param(own, marks=pytest.mark.slow) for own in ("parts/*", "one.parquet", "hive"))],
)
def test_any_layout_gives_the_results_of_one_small_file(data, request):
    rows = shuffled_rows().query("not (store == 'NA' and day == 'Mon')")
    rows.to_csv("one.csv", index=False)
    rows.to_parquet("one.parquet", index=False)
    rows.to_parquet("hive", partition_cols=["region"], index=False)
    Path("parts").mkdir()
    rows[:100].to_parquet("parts/a.parquet", index=False)
    rows[100:200].astype({"units": float}).iloc[:, ::-1].to_csv("parts/b.csv", index=False)
    rows[200:].to_csv("parts/c.csv.gz", index=False)
    rows[:0].to_csv("parts/d.csv", index=False)
    keys = {"by": ["region", "store"], "methods": "ml", "models": {"m": {"family": "normal", "formula": "units ~ day"}}}
    expected = job(data="one.csv", out="whole", **keys)
    request.getfixturevalue("small_memory")
    result = job(data=data, **keys)
    assert_same(result, expected)
    assert "since this group has no 'Mon'" in result.estimates.notes.iloc[-1]
    assert not Path("out/.modinf-scratch").exists()
    assert job(data="one.csv", **keys).n_kept == 9


@pytest.mark.parametrize("through_the_disk", [False, True])
def test_bad_cells_are_named_by_file_and_line(through_the_disk, request):
    if through_the_disk:
        request.getfixturevalue("small_memory")
    Path("days").mkdir()
    Path("days/1.csv").write_text("store,units\n" + "good,2\n" * 300 + "minus,-1\n,4\n")
    Path("days/2.csv").write_text("store,units\nword,lots\n")
    Path("days/3.csv").write_text("store,units\ngap,\ngap,\n")
    result = job(data="days/*.csv")
    assert result.estimates[["store", "n_obs"]].values.tolist() == [["good", 300]]
    for reason, place in zip(result.failures.reason, ["1.csv:303", "3.csv:2", "1.csv:302", "2.csv:2"], strict=True):
        assert place in reason


def test_labels_that_one_file_takes_for_numbers():
    Path("days").mkdir()
    Path("days/1.csv").write_text("store,code,units\na,01,2\na,12,4\n")
    Path("days/2.csv").write_text("store,code,units\na,12,6\n")
    result = job(data="days", methods="ml", models={"m": {"family": "poisson", "formula": "units ~ 0 + C(code)"}})
    assert result.estimates.parameter.tolist() == ["C(code)[01]", "C(code)[12]"]
    np.testing.assert_allclose(np.exp(result.estimates.estimate), [2, 5], rtol=1e-6)


def test_what_a_folder_holds_besides_data_files_is_named():
    Path("days").mkdir()
    for name in ("1.csv", "2.dat", "_SUCCESS"):
        Path("days", name).write_text(SALES)
    Path("days/3.csv").symlink_to("gone.csv")
    assert job(data="days").notes == ["Did not read what does not look like a data file: 2.dat and 3.csv."]


def test_workers_start_only_for_work_that_is_long_or_of_unknown_length(monkeypatch):
    started, clock = [], itertools.count()
    monkeypatch.setattr(schedule, "QUICK_PIECE", (1, 100))
    monkeypatch.setattr(run, "LocalPool", lambda count: started.append(count) or run.Pool())
    monkeypatch.setattr(work, "time", SimpleNamespace(process_time=lambda: next(clock)))  # a second for each piece

    def starts_workers(rows, **keys):
        Path("sales.csv").write_text(rows)
        started.clear()
        mi.run_job(JOB | keys, out="out", workers=2, update=True)
        return bool(started)

    assert starts_workers(SALES)
    assert not starts_workers(SALES + "a,1,2\nb,1,2\n")
    assert starts_workers(SALES + "".join(f"{store},1,2\n" for store in "defgh"))
    assert starts_workers(SALES + "d,1,2\n" * 20 + "e,1,3\n")
    assert starts_workers(SALES, seed=2)


SETTINGS = {
    "class": "class S:\n    rate = {}\nbuild = lambda data: S.rate",
    "inherited": "class A:\n    rate = {}\nclass S(A): pass\ns = S()\nbuild = lambda data: s.rate",
    "property": "class S:\n    rate = property(lambda self: {})\nbuild = lambda data: S().rate",
    "class method": "class S:\n    rate = classmethod(lambda cls: {})\nbuild = lambda data: S.rate()",
    "cached": "import functools\n@functools.cache\ndef rate(): return {}\nbuild = lambda data: rate()",
    "enum": "import enum\nclass S(enum.Enum):\n    rate = {}\nbuild = lambda data: S.rate.value",
    "dataclass": "import dataclasses as d\n@d.dataclass\nclass S:\n    rate: int = {}\nbuild = lambda data: S().rate",
    "tuple": "import typing\nclass S(typing.NamedTuple):\n    rate: int = {}\nbuild = lambda data: S().rate",
}


@pytest.mark.parametrize("source", SETTINGS.values(), ids=SETTINGS)
def test_a_custom_model_is_keyed_by_the_values_that_it_refers_to(source, monkeypatch):
    def key(rate):
        monkeypatch.setitem(sys.modules, "users_models", module := ModuleType("users_models"))
        exec(source.format(rate), vars(module))
        return custom_record(mi.CustomModel(module.build))

    assert key(1) == key(1) != key(2)
