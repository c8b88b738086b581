"""Timing, fresh processes, and checks that two answers agree."""

import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np


def timed(function, repeats=1):
    """Give the median time in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def faster(work, ours, peer, goal, agree):
    """Give the row for a goal of being `goal` times as fast as the peer."""
    return work, f"{ours:.3g} s against {peer:.3g} s", peer / ours, "≥", goal, bool(agree)


def in_process(function, *args, env=None):
    """Call a function of the benchmarks in a new interpreter, and give its result."""
    code = (
        "import json, logging, warnings; warnings.simplefilter('ignore'); logging.disable(logging.WARNING); "
        f"from {function.__module__} import {function.__name__} as f; "
        f"print(json.dumps(f(*{args!r}), default=lambda value: value.tolist()))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parent,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{function.__name__} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


@contextlib.contextmanager
def released(commit):
    """Give a folder that holds the package as it was at a commit."""
    archive = subprocess.check_output(["git", "archive", commit, "modinf_pymc"], cwd=Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        yield folder


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def summarise(idata, names):
    import arviz as az

    return az.summary(idata, var_names=list(names), round_to="none").loc[list(names)]


def same_means(ours, theirs):
    """Tell whether two summaries agree within five Monte Carlo standard errors."""
    error = np.hypot(ours["mcse_mean"].to_numpy(), theirs["mcse_mean"].to_numpy())
    return bool((np.abs(ours["mean"].to_numpy() - theirs["mean"].to_numpy()) < 5 * error).all())
