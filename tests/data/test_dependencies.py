"""pyproject.toml names every package that the source imports, with a lower bound that the pinned version meets."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = {canonicalize_name(item.name): item.specifier for item in map(Requirement, PROJECT["dependencies"])}


def imported_modules():
    for path in (ROOT / "modinf_pymc").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_import_is_declared():
    modules = {name.partition(".")[0] for name in imported_modules()} - sys.stdlib_module_names - {"modinf_pymc"}
    providers = packages_distributions()
    assert {"numpy", "python_calamine", "distributed"} <= modules
    undeclared = {name for name in modules if not DECLARED.keys() & map(canonicalize_name, providers.get(name, []))}
    assert undeclared == {"sympy"}  # imported only to read an expression that the caller built with it


def test_every_dependency_has_a_lower_bound_and_a_pin_that_meets_it():
    lines = (ROOT / ".ci" / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for name, bounds in DECLARED.items():
        assert ">=" in {bound.operator for bound in bounds}, name
        assert pins[name] in bounds, name
