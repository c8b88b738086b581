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
import what_works
from doc_examples import agrees, pictures_of, run_page
from generated_docs import DOCS, refreshed

import modinf_pymc as mi
from modinf_pymc._families.wrappers import _wrappers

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


def sections_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.M)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_is_current_and_links_to_what_exists(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    for example, printed in run_page(text, tmp_path):
        assert example["language"] != "text", f"no example prints this:\n{example['code']}"
        if example["shown"] is not None:
            assert agrees(example["shown"], printed), f"{example[0]}\nIt now prints:\n{printed}"
    assert [name for name in pictures_of(text) if not (tmp_path / name).exists()] == []
    assert refreshed(text) == text, "run python tests/generated_docs.py"
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.S)
    for name, section in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)[^)]*\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not section or section in sections_of(target), f"{name}#{section}"


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("mu  0.610", "mu 0.611", True),
        ("mu  0.610", "mu 0.612", False),
        ("mu  0.610", "mu -0.610", False),
        ("mu  0.610", "nu 0.610", False),
        ("mu  0.610", "mu NaN", False),
        ("mu  1", "mu 0.9999", True),
        ("mu  1", "mu 0.5", False),
        ("20 rows", "21 rows", False),
        ("error 3.1e-13", "error 0", True),
        ("error 3.1e-13", "error 3.1e-06", False),
        ("a\n...\nd", "a\nb\nc\nd", True),
        ("a\n...\nd", "a\nb\nc", False),
        ("a", "a\nb", False),
    ],
)
def test_output_may_differ_only_in_its_last_digit(shown, printed, expected):
    assert agrees(shown, printed) == expected


def table_of_what_works():
    return [line for line in (DOCS / "what-works.md").read_text(encoding="utf-8").splitlines() if line.startswith("|")]


def test_the_table_of_what_works_has_every_kind_of_model_and_every_criterion():
    titles, rule, *rows = table_of_what_works()
    assert [titles, rule] == what_works.heading()
    assert [row.split("|")[1].strip() for row in rows] == list(what_works.KINDS)
    assert what_works.wrappers_tried() == set(_wrappers())


@pytest.mark.slow
@pytest.mark.parametrize("kind", what_works.KINDS)
def test_the_table_of_what_works_is_true(kind):
    assert what_works.row(kind) in table_of_what_works()


@pytest.mark.slow
@pytest.mark.parametrize("family", what_works.families_without_a_row())
def test_a_family_without_a_row_takes_every_question(family, tmp_path):
    trial = what_works.Trial(what_works.regression_in(family), tmp_path)
    columns = ("Intervals", "Questions", "Jobs and files")
    assert [what_works.cell(what_works.COLUMNS[name], trial) for name in columns] == ["all"] * 3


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
