"""The criteria that models are compared by: one file each, found by looking in this folder."""

from functools import cache

from modinf_pymc._folders import collect
from modinf_pymc._selection.criteria._base import Criterion, Score

__all__ = ["Criterion", "Score", "all_criteria", "criteria_named", "table_columns"]


@cache
def all_criteria() -> dict[str, Criterion]:
    """Give every criterion by name. Each module here whose name has no leading underscore is one."""
    found = collect(__name__, "CRITERION")
    return {criterion.name: criterion for criterion in sorted(found, key=lambda criterion: criterion.rank)}


def criteria_named(names: tuple[str, ...]) -> list[Criterion]:
    """Look criteria up."""
    return [all_criteria()[name] for name in names]


def table_columns(names: tuple[str, ...]) -> dict[str, type]:
    """Give the columns of a comparison by these criteria, with their types."""
    criteria = criteria_named(names)
    columns: dict[str, type] = {name: float for criterion in criteria for name in criterion.fit_columns}
    for criterion in criteria:
        columns |= dict.fromkeys([*criterion.shown, *criterion.diagnostics], float) | dict.fromkeys(
            criterion.words, str
        )
    return columns | {"status": str, "notes": str}
