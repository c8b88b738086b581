"""The README, the manual and the docstrings run, and say what the code does."""

import doctest
import importlib
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated_docs import DOCS, refreshed

import modinf_pymc as mi

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
MODULES = [item.name for item in pkgutil.walk_packages(mi.__path__, "modinf_pymc.") if "__main__" not in item.name]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    shutil.copytree(ROOT / "notebooks" / "data", tmp_path / "notebooks" / "data")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_is_current_and_links_to_what_exists(page, workplace):
    text, scope = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for block in re.findall(r"^```python\n(.*?)^```", text, flags=re.S | re.M):
        exec(compile(block, page.name, "exec"), scope)
    assert refreshed(text) == text, "run python tests/generated_docs.py"
    for target in re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.S)):
        assert (page.parent / target).exists(), target


def test_the_examples_in_docstrings(workplace):
    modules = [mi, *map(importlib.import_module, MODULES)]
    results = [doctest.testmod(module, extraglobs={"mi": mi, "np": np, "pd": pd}, verbose=False) for module in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > len(mi.__all__)


@pytest.mark.parametrize("name", mi.__all__)
def test_every_public_name_has_an_example(name):
    assert ">>>" in getattr(mi, name).__doc__


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert re.search(r"^python -m venv.*pytest.*$", readme, flags=re.M)[0] in Path(ROOT, ".ci", "run").read_text()
