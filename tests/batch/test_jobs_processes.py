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
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

import modinf_pymc as mi
from modinf_pymc._batch.jobs import work
from modinf_pymc._batch.jobs.ledger import Ledger
from modinf_pymc._batch.running import pools, schedule
from modinf_pymc._batch.sharing import history

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")

GROUPS = 24
NUTS_JOB = """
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
# Closed forms need no PyMC, so workers start quickly. The evidence makes each group a piece.
JOB = NUTS_JOB.replace('"ml", "sample"', '"exact"').replace('"aic", "loo"', '"evidence"')
NIGHTLY = JOB + '[predict]\ndata = "next.csv"\n'
# The command, with a pause after each piece, so that it can be stopped part-way.
SLOWLY = """
import time
from modinf_pymc._batch.jobs.ledger import Ledger
from modinf_pymc._cli import main
from modinf_pymc._report import job
add, job.picture = Ledger.add, lambda *arguments: ""
Ledger.add = lambda *arguments: (add(*arguments), time.sleep(0.15))
main()
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def write_job(folder, groups, text=JOB):
    units = np.random.default_rng(0).poisson(4, groups * 20)
    pd.DataFrame({"store": np.repeat(np.arange(groups), 20), "units": units}).to_csv(folder / "sales.csv", index=False)
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


@pytest.fixture(scope="module", params=["exact", pytest.param("nuts", marks=pytest.mark.slow)])
def local(request, tmp_path_factory):
    """The job's file, and its results from one undisturbed process."""
    folder = tmp_path_factory.mktemp("job")
    path = write_job(folder, GROUPS, JOB if request.param == "exact" else NUTS_JOB)
    return path, mi.run_job(path, out=folder / "out", workers=1)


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
    for name in ("estimates", "scores", "failures", *(["predictions"] if expected.predictions is not None else [])):
        pd.testing.assert_frame_equal(
            pd.read_parquet(out / f"{name}.parquet"), getattr(expected, name), check_exact=True
        )


def test_sigkill_and_ctrl_c_lose_nothing(local, tmp_path):
    (path, expected), out = local, tmp_path / "out"
    command = ["-c", SLOWLY, "run", path, "--out", out, "--workers", "2"]
    with started(*command) as process:
        wait_for(lambda: len(parts(out)) >= 3, process)
        with pytest.raises(mi.SpecError, match="Another run"):
            mi.run_job(path, out=out)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_for(lambda: not any(map(alive, children)))
    first = parts(out)
    assert len(children) >= 2
    assert not (out / "estimates.parquet").exists()
    with started(*command[:-1], "1", stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: len(parts(out)) > len(first), process)
        os.killpg(process.pid, signal.SIGINT)
        message = process.communicate()[1]
    assert (process.returncode, "Traceback" in message, "resume" in message) == (130, False, True)
    second = parts(out)
    assert mi.run_job(path, out=out, workers=1).n_kept == len(second) < GROUPS
    assert first.items() <= second.items() <= parts(out).items()
    assert_same(out, expected)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A client of a real scheduler, and a way to add workers, which share no folder with the job."""
    from distributed import Client

    elsewhere = tmp_path_factory.mktemp("elsewhere")
    card = elsewhere / "scheduler.json"
    with ExitStack() as stack:

        def dask(*arguments):
            return stack.enter_context(started("-m", "dask", *arguments, *LOOPBACK, cwd=elsewhere))

        def add_worker():
            # Without a limit of memory, nothing but a test pauses a worker or lets it go on.
            return dask("worker", address, "--no-nanny", "--nthreads", 1, "--memory-limit", 0)

        scheduler = dask("scheduler", "--port", "0", "--scheduler-file", card)
        wait_for(lambda: card.exists() and card.read_text().rstrip().endswith("}"), scheduler)
        address = json.loads(card.read_text())["address"]
        client = stack.enter_context(Client(address, set_as_default=False))
        yield SimpleNamespace(client=client, address=address, scheduler=scheduler, workers=[], add=add_worker)


@pytest.fixture
def cluster(servers):
    """The scheduler with two running workers, whatever an earlier test did to them."""
    servers.workers = [own for own in servers.workers if own.poll() is None]
    servers.workers += [servers.add() for _ in range(2 - len(servers.workers))]
    wait_for(lambda: len(servers.client.nthreads()) == 2, servers.scheduler)
    set_status(servers.client, "running")
    return servers


def set_status(client, status, workers=None):
    def change(dask_worker):
        dask_worker.status = type(dask_worker.status)[status]

    client.run(change, workers=workers)


def nights(folder):
    """Write three nights' data in turn: rows are added, changed and removed. Yield the number of unchanged groups."""
    write_job(folder, 12, NIGHTLY)
    pd.DataFrame({"store": range(14)}).to_csv(folder / "next.csv", index=False)
    sales = pd.read_csv(folder / "sales.csv")
    yield 0
    sales = pd.concat([sales[sales.store != 11], pd.DataFrame({"store": [*range(8), 12], "units": 5})])
    sales.to_csv(folder / "sales.csv", index=False)
    yield 3
    sales.iloc[0, 1] += 1
    sales[:-2].to_csv(folder / "sales.csv", index=False)
    yield 9


def test_three_nights_with_a_kill(tmp_path):
    path, out = tmp_path / "job.toml", tmp_path / "out"
    for night, n_unchanged in enumerate(nights(tmp_path)):
        if night == 1:
            before = {own: own.read_bytes() for own in out.glob("[!.]*.*")}
            with started("-c", SLOWLY, "run", path, "--out", out, "--update", "--workers", 1) as process:
                wait_for(lambda: len(parts(out)) >= 12 + 2, process)
                process.kill()
            assert {own: own.read_bytes() for own in before} == before
            n_unchanged += len(parts(out)) - 12
            assert n_unchanged < 12
        result = mi.run_job(path, out=out, update=True, workers=1)
        assert result.manifest["counts"]["reused"] == n_unchanged
        assert_same(out, mi.run_job(path, out=tmp_path / f"fresh{night}", workers=1))


def test_three_nights_on_dask_with_a_worker_paused(cluster, tmp_path, monkeypatch, capsys):
    path, out, client = tmp_path / "job.toml", tmp_path / "out", cluster.client
    add, first = Ledger.add, next(iter(client.nthreads()))

    def add_and_pause(*arguments):
        add(*arguments)
        set_status(client, "paused", [first])

    monkeypatch.setattr(pools, "LOOK_SECONDS", 0)
    for night, n_unchanged in enumerate(nights(tmp_path)):
        with monkeypatch.context() as patch:
            if night == 1:
                patch.setattr(Ledger, "add", add_and_pause)
            result = mi.run_job(path, out=out, update=True, scheduler=cluster.address, wait=60)
        assert result.n_kept == n_unchanged
        assert_same(out, mi.run_job(path, out=tmp_path / f"fresh{night}", workers=1))
    assert f"The worker {first} has paused" in capsys.readouterr().err
    set_status(client, "running")


def test_sharing_a_backtest_and_the_monitor_on_dask(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PIECE_GROUPS", 5)
    monkeypatch.setattr(schedule, "QUICK_PIECE", (10, 200_000))
    rng, rows = np.random.default_rng(0), pd.DataFrame({"store": np.repeat(range(12), 9), "t": np.tile(range(9), 12)})
    rows["units"] = rng.poisson(rng.gamma(3, 3, 12)[rows["store"]])
    job = {"data": tmp_path / "sales.csv", "by": "store", "share": True, "seed": 1}
    job["models"] = {"m": {"family": "poisson", "formula": "units", "priors": {"mu": "Gamma(a, b)"}}}
    job["backtest"], job["predict"] = (
        {"time": "t", "horizon": 2, "origins": 1},
        {"time": "t", "horizon": 2, "total": True},
    )
    for night in (8, 9):
        rows[rows["t"] < night].to_csv(job["data"], index=False)
        there = mi.run_job(job, out=tmp_path / "there", update=True, scheduler=cluster.address, wait=60)
        here = mi.run_job(job, out=tmp_path / "here", update=True, workers=1)
    assert len(there.monitor) == 12
    for name in ("priors", "estimates", "backtest", "predictions", "totals", "monitor"):
        pd.testing.assert_frame_equal(getattr(there, name), getattr(here, name), check_exact=True)


def test_a_job_stops_when_every_worker_stays_paused(cluster, tmp_path, monkeypatch):
    path, add = write_job(tmp_path, GROUPS), Ledger.add
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "add", lambda *arguments: (add(*arguments), set_status(cluster.client, "paused")))
        with pytest.raises(mi.FitError, match="No worker could work for 0.5 s: .*has paused.*Finished work is kept"):
            mi.run_job(path, out=tmp_path / "out", scheduler=cluster.address, wait=0.5)
    set_status(cluster.client, "running")
    assert 0 < mi.run_job(path, out=tmp_path / "out", scheduler=cluster.address).n_kept < GROUPS


def test_the_work_of_a_frozen_worker_is_moved(cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pools, "SILENT_SECONDS", 3)
    cluster.workers[0].send_signal(signal.SIGSTOP)
    try:
        result = mi.run_job(write_job(tmp_path, 8), out=tmp_path / "out", scheduler=cluster.address, wait=60)
    finally:
        cluster.workers[0].send_signal(signal.SIGCONT)
    assert len(result.estimates) == 8
    assert "has been silent" in capsys.readouterr().err


@pytest.mark.parametrize("text", [JOB, pytest.param(NUTS_JOB, marks=pytest.mark.slow)], ids=["exact", "nuts"])
def test_a_dask_cluster_that_loses_one_worker_and_then_all(cluster, text, tmp_path, monkeypatch):
    path, out, add, workers = write_job(tmp_path, 12, text), tmp_path / "out", Ledger.add, cluster.workers
    expected = mi.run_job(path, out=tmp_path / "local", workers=1)
    sockets = [
        own for process in (cluster.scheduler, *workers) for own in psutil.Process(process.pid).net_connections()
    ]
    assert {own.laddr.ip for own in sockets} == {"127.0.0.1"}

    def add_and_kill(*arguments):
        add(*arguments)
        if len(parts(out)) == 3:
            workers[0].kill()

    monkeypatch.setattr(Ledger, "add", add_and_kill)
    mi.run_job(path, out=out, scheduler=cluster.address)
    assert_same(out, expected)
    workers[1].kill()
    workers[1].wait()
    with pytest.raises(mi.FitError, match="No worker could work for 0.5 s: the scheduler has none"):
        mi.run_job(path, out=tmp_path / "alone", scheduler=cluster.address, wait=0.5)


def test_no_scheduler_at_the_address(tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "CONNECT_SECONDS", 1)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(mi.SpecError, match="No Dask scheduler answers"):
            mi.run_job(write_job(tmp_path, 2), out=tmp_path, scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")


@pytest.mark.slow
def test_a_script_without_a_main_guard(tmp_path):
    write_job(tmp_path, 3)
    script = (
        "import modinf_pymc as mi\nprint('started')\nprint(len(mi.run_job('job.toml', out='out', workers=2).estimates))"
    )
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("started\n3\n", "")


def test_a_local_pool_outlives_a_worker():
    with closing(pools.LocalPool(2)) as pool:
        assert list(pool.map(os._exit, [("dies", 1)])) == [("dies", None)]
        assert dict(pool.map(abs, [("a", -1), ("b", -2)])) == {"a": 1, "b": 2}


def test_a_group_that_kills_its_worker_fails_alone(tmp_path, monkeypatch):
    deadly = {("4",)}

    def fragile(piece):
        return None if deadly & set(piece.batch.keys) else work.do_piece(piece)

    path = write_job(tmp_path, 10, JOB.replace('"evidence"', ""))
    monkeypatch.setattr(schedule, "do_piece", fragile)
    monkeypatch.setattr(schedule, "QUICK_PIECE", (3, 1000))
    result = mi.run_job(path, out=tmp_path / "out", workers=1)
    assert result.failures[["store", "error"]].values.tolist() == [["4", "WorkerDied"]]
    assert result.estimates.store.tolist() == list("012356789")
    deadly |= {(str(i),) for i in range(10)}
    with pytest.raises(mi.FitError, match="keep dying"):
        mi.run_job(path, out=tmp_path / "hopeless", workers=1)
    deadly.clear()
    result = mi.run_job(path, out=tmp_path / "out", workers=1)
    assert (result.n_kept, len(result.estimates)) == (9, 10)


@pytest.mark.slow
def test_workers_start_together_on_a_cold_cache(local, tmp_path):
    cold = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'pytensor'}", "NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    command = ["-m", "modinf_pymc", "run", local[0], "--out", tmp_path / "out", "--workers", "4"]
    with started(*command, env=os.environ | cold) as process:
        assert process.wait(900) == 0
    assert_same(tmp_path / "out", local[1])


@pytest.mark.slow
def test_memory_stays_flat_over_thousands_of_fits(tmp_path):
    path, out, sizes = write_job(tmp_path, 2000, NUTS_JOB), Path(tmp_path / "out"), []
    with started("-m", "modinf_pymc", "run", path, "--out", out, "--workers", "1") as process:
        for count in (25, 245):
            while len(parts(out)) < count:
                assert process.poll() is None
                time.sleep(0.2)
            sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
    print(f"{sizes[0]:.0f} MB after 200 groups, {sizes[1]:.0f} MB after 1,960")
    assert sizes[1] - sizes[0] < 30
