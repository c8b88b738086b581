"""The notebooks run, and are saved with clean outputs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# In a process of its own, so that the kernel's sockets and event loop meet none of pytest's warning filters.
EXECUTE = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
nbclient.NotebookClient(notebook, timeout=900).execute()
nbformat.write(notebook, sys.argv[2])
"""


def code_cells(path):
    return [cell for cell in json.loads(path.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == "code"]


def outputs(path):
    return [output for cell in code_cells(path) for output in cell["outputs"]]


def n_pictures(path):
    return sum("image/png" in output.get("data", {}) for output in outputs(path))


def test_they_are_numbered_in_order():
    assert [path.name[0] for path in NOTEBOOKS] == list("123456789")


@each_notebook
def test_saved_after_one_clean_run(path):
    counts = [cell["execution_count"] for cell in code_cells(path)]
    assert counts == list(range(1, len(counts) + 1))
    assert n_pictures(path)
    for output in outputs(path):
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        assert output["output_type"] != "display_data" or "image/png" in output["data"]  # progress bars leave these
        text = json.dumps([output.get("text"), {k: v for k, v in output.get("data", {}).items() if k != "image/png"}])
        assert not re.search(r"/(tmp|home|root|work|Users)/|widget|\\u2501", text)


@pytest.mark.notebooks
@each_notebook
def test_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel then shows pictures inline
    shutil.copytree(FOLDER / "data", tmp_path / "data")
    fresh = tmp_path / path.name
    done = subprocess.run([sys.executable, "-c", EXECUTE, path, fresh], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert n_pictures(fresh) == n_pictures(path)
