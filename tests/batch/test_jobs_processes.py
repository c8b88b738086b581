"""Jobs on real processes, which get killed. Every server here listens on loopback only."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import modinf_pymc as mi
from modinf_pymc._batch import pools, prepared, run, work

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")

GROUPS = 60
JOB = """
data = "sales.csv"
by = ["store"]
methods = ["ml", "sample"]
criteria = ["aic", "loo"]
seed = 1

[models.poisson]
family = "poisson"
formula = "units"
priors = { mu = "Gamma(2, 0.5)" }
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def write_job(folder, groups, text=JOB):
    units = np.random.default_rng(0).poisson(4, groups * 20)
    pd.DataFrame({"store": np.repeat(np.arange(groups), 20), "units": units}).to_csv(folder / "sales.csv", index=False)
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """The job's file, and its results from one undisturbed process."""
    folder = tmp_path_factory.mktemp("job")
    return write_job(folder, GROUPS), mi.run_job(folder / "job.toml", out=folder / "out", workers=1)


@contextmanager
def started(*arguments, **options):
    """Start Python in a process group of its own, and end that group afterwards."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.02)


def parts(out):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.glob("parts/*.json")}


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_same(out, expected):
    for name in ("estimates", "scores", "failures"):
        pd.testing.assert_frame_equal(
            pd.read_parquet(out / f"{name}.parquet"), getattr(expected, name), check_exact=True
        )


def test_sigkill_and_ctrl_c_lose_nothing(local, tmp_path):
    (path, expected), out = local, tmp_path / "out"
    command = ["-m", "modinf_pymc", "run", path, "--out", out, "--workers", "2"]
    with started(*command) as process:
        wait_for(lambda: len(parts(out)) >= 10, process)
        with pytest.raises(mi.SpecError, match="Another run"):
            mi.run_job(path, out=out)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_for(lambda: not any(map(alive, children)))
    first = parts(out)
    assert len(children) >= 2
    assert not (out / "estimates.parquet").exists()
    with started(*command, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: len(parts(out)) > len(first), process)
        os.killpg(process.pid, signal.SIGINT)
        message = process.communicate()[1]
    assert (process.returncode, "Traceback" in message, "resume" in message) == (130, False, True)
    second = parts(out)
    assert mi.run_job(path, out=out, workers=1).n_kept == len(second) < GROUPS
    assert first.items() <= second.items() <= parts(out).items()
    assert_same(out, expected)


def test_a_dask_cluster_that_loses_a_worker(local, tmp_path):
    from distributed import Client

    (path, expected), out, card = local, tmp_path / "out", tmp_path / "scheduler.json"
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with ExitStack() as stack:

        def dask(*arguments):
            return stack.enter_context(started("-m", "dask", *arguments, *LOOPBACK, cwd=elsewhere))

        scheduler = dask("scheduler", "--port", "0", "--scheduler-file", card)
        wait_for(lambda: card.exists() and card.read_text().rstrip().endswith("}"), scheduler)
        address = json.loads(card.read_text())["address"]
        workers = [dask("worker", address, "--no-nanny", "--nthreads", threads) for threads in (1, 2)]
        job = stack.enter_context(started("-m", "modinf_pymc", "run", path, "--out", out, "--scheduler", address))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            wait_for(lambda: len(parts(out)) >= 10 and all(client.processing().values()), job)
        sockets = [
            own for process in (scheduler, *workers, job) for own in psutil.Process(process.pid).net_connections()
        ]
        workers[0].kill()
        assert len(parts(out)) < GROUPS
        assert {own.laddr.ip for own in sockets} == {"127.0.0.1"}
        assert job.wait(300) == 0
    assert_same(out, expected)


def test_no_scheduler_at_the_address(local, tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "CONNECT_SECONDS", 1)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(mi.SpecError, match="No Dask scheduler answers"):
            mi.run_job(local[0], out=tmp_path, scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")


def test_a_script_without_a_main_guard(tmp_path):
    write_job(tmp_path, 300, JOB.replace('"ml", "sample"', '"exact"').replace('"aic", "loo"', ""))
    script = (
        "import modinf_pymc as mi\nprint('started')\nprint(len(mi.run_job('job.toml', out='out', workers=2).estimates))"
    )
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("started\n300\n", "")


def test_a_local_pool_outlives_a_worker():
    with closing(pools.LocalPool(2)) as pool:
        assert list(pool.map(os._exit, [("dies", 1)])) == [("dies", None)]
        assert dict(pool.map(abs, [("a", -1), ("b", -2)])) == {"a": 1, "b": 2}


def test_a_group_that_kills_its_worker_fails_alone(tmp_path, monkeypatch):
    deadly = {("4",)}

    def fragile(piece):
        return None if deadly & set(piece.batch.keys) else work.do_piece(piece)

    path = write_job(tmp_path, 10, JOB.replace(', "sample"', "").replace(', "loo"', ""))
    monkeypatch.setattr(run, "do_piece", fragile)
    monkeypatch.setattr(prepared, "QUICK_PIECE", (3, 1000))
    result = mi.run_job(path, out=tmp_path / "out", workers=1)
    assert result.failures[["store", "error"]].values.tolist() == [["4", "WorkerDied"]]
    assert result.estimates.store.tolist() == list("012356789")
    deadly |= {(str(i),) for i in range(10)}
    with pytest.raises(mi.FitError, match="keep dying"):
        mi.run_job(path, out=tmp_path / "hopeless", workers=1)
    deadly.clear()
    result = mi.run_job(path, out=tmp_path / "out", workers=1)
    assert (result.n_kept, len(result.estimates)) == (7, 10)


@pytest.mark.slow
def test_workers_start_together_on_a_cold_cache(local, tmp_path):
    cold = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'pytensor'}", "NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    command = ["-m", "modinf_pymc", "run", local[0], "--out", tmp_path / "out", "--workers", "4"]
    with started(*command, env=os.environ | cold) as process:
        assert process.wait(900) == 0
    assert_same(tmp_path / "out", local[1])


@pytest.mark.slow
def test_memory_stays_flat_over_thousands_of_fits(tmp_path):
    path, out, sizes = write_job(tmp_path, 2000), Path(tmp_path / "out"), []
    with started("-m", "modinf_pymc", "run", path, "--out", out, "--workers", "1") as process:
        for count in (25, 245):
            while len(parts(out)) < count:
                assert process.poll() is None
                time.sleep(0.2)
            sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
    print(f"{sizes[0]:.0f} MB after 200 groups, {sizes[1]:.0f} MB after 1,960")
    assert sizes[1] - sizes[0] < 30
