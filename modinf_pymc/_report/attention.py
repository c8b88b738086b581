"""Rank a job's groups by how much they need a person, and keep harmless limits apart."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

NO_RESULT, SOME_FAILED, NO_PREDICTION, HAS_NOTES = "no result", "some fits failed", "predictions failed", "has notes"
# From the most urgent to the least.
NEEDS = (NO_RESULT, SOME_FAILED, NO_PREDICTION, "unbounded", "not_converged", "unidentified", "boundary", HAS_NOTES)
# At these limits a model is a simpler one that fits as well: no extra zeros, or no differences between groups.
_SIMPLER = r"psi = 1|sd\([^=]*\) = 0"
# So it is with no overdispersion, or with normal tails. In other families, such as the Weibull, the same words mean
# that the fit has no spread.
_SIMPLER_IN_FAMILY = {
    "negative_binomial": "alpha = inf",
    "beta_binomial": "(?:alpha|beta|nu) = inf",
    "student_t": "nu = inf",
}

type Specs = Mapping[str, Mapping[str, Any]]  # a job's models by name, as in its manifest


def harmless_limit(family: str | None, notes: str) -> str | None:
    """Name the limit of a fit whose status is ``boundary``, if all it does is make the model a simpler one."""
    limit = f"(?:{_SIMPLER}|{_SIMPLER_IN_FAMILY.get(family or '', _SIMPLER)})"
    found = re.findall(rf"at the boundary, ({limit}(?:(?:, | and ){limit})*)\. ", f"{notes} ")
    return found[0] if 0 < len(found) == notes.count("at the boundary") else None


def _harmless(rows: pd.DataFrame, specs: Specs) -> np.ndarray:
    """Give the harmless limit of each estimate or score, or None."""
    limits, at_limit = np.full(len(rows), None), (rows["status"] == "boundary").to_numpy(bool)
    pairs = zip(rows["model"][at_limit], rows["notes"][at_limit].fillna(""), strict=True)
    limits[at_limit] = [harmless_limit(specs.get(model, {}).get("family"), notes) for model, notes in pairs]
    return limits


def needs_care(rows: pd.DataFrame, specs: Specs) -> np.ndarray:
    """Mark the results that have notes, or a status which is neither ``ok`` nor harmless."""
    flagged = (rows["status"] != "failed") & ((rows["status"] != "ok") | (rows["notes"].fillna("") != ""))
    return flagged.to_numpy(bool) & pd.isna(_harmless(rows, specs))


def _findings(rows: pd.DataFrame, by: list[str], need: pd.Series | str, why: str) -> pd.DataFrame:
    return rows[[*by, "model"]].astype(object).assign(need=need, why=rows[why])


def _is_among(rows: pd.DataFrame, others: pd.DataFrame, by: list[str]) -> np.ndarray:
    if not by:
        return np.full(len(rows), bool(len(others)))
    return pd.MultiIndex.from_frame(rows[by].astype(object)).isin(pd.MultiIndex.from_frame(others[by].astype(object)))


def ranked(
    estimates: pd.DataFrame,
    scores: pd.DataFrame,
    failures: pd.DataFrame,
    predictions: pd.DataFrame | None,
    by: list[str],
    specs: Specs,
) -> pd.DataFrame:
    """Give a row for each group that needs a person, with its gravest trouble. Ties go to more models in trouble."""
    keys = [f"key {i}" for i in range(len(by))]  # a key may have the name of one of our columns

    def renamed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.rename(columns=dict(zip(by, keys, strict=True))).reset_index(drop=True)

    estimates, scores, failures = map(renamed, (estimates, scores, failures))
    has_result = _is_among(failures, estimates, keys) | _is_among(failures, scores[scores["status"] != "failed"], keys)
    found = [_findings(failures, keys, pd.Series(np.where(has_result, SOME_FAILED, NO_RESULT)), "reason")]
    if predictions is not None:
        found.append(_findings(renamed(predictions[predictions["status"] == "failed"]), keys, NO_PREDICTION, "notes"))
    for rows in (estimates, scores):
        rows = rows[needs_care(rows, specs)]
        found.append(_findings(rows, keys, rows["status"].replace("ok", HAS_NOTES), "notes"))
    each = pd.concat(found, ignore_index=True).assign(job=0)
    each["rank"] = pd.Index(NEEDS).get_indexer(each["need"])
    each["breadth"] = -each.groupby([*keys, "job", "rank"], dropna=False)["model"].transform("nunique")
    table = each.sort_values(["rank", "breadth"], kind="stable").drop_duplicates([*keys, "job"])
    return table[[*keys, "need", "model", "why"]].set_axis([*by, "need", "model", "why"], axis=1).reset_index(drop=True)


def harmless_limits(estimates: pd.DataFrame, scores: pd.DataFrame, by: list[str], specs: Specs) -> pd.DataFrame:
    """Count, for each model and harmless limit, the groups that are at it."""
    columns = [*by, "model", "status", "notes"]
    rows = pd.concat([own.loc[pd.notna(_harmless(own, specs)), columns] for own in (estimates, scores)])
    rows = rows.drop_duplicates([*by, "model"])
    found = pd.DataFrame({"model": rows["model"].to_numpy(), "limit": _harmless(rows, specs)})
    return found.groupby(["model", "limit"], sort=False).size().rename("groups").reset_index()
