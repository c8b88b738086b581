"""Rank a job's groups by how much they need a person, and keep harmless limits apart."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import CODES, listed

NO_RESULT, SOME_FAILED, NO_PREDICTION, HAS_NOTES = "no result", "some fits failed", "predictions failed", "has notes"
DRIFTED = "drifted"
# From the most urgent to the least.
NEEDS = (
    DRIFTED,
    NO_RESULT,
    SOME_FAILED,
    NO_PREDICTION,
    "unbounded",
    "not_converged",
    "unidentified",
    "boundary",
    HAS_NOTES,
)


def unused_name(name: str, taken: Collection[str]) -> str:
    """Name one of our columns, with an underscore where a column of the user's has that name."""
    return f"{name}_" if name in taken else name


def is_harmless(rows: pd.DataFrame, by: list[str]) -> np.ndarray:
    """Mark the results whose only fault is a limit at which the model is a simpler one that fits as well."""
    codes = rows[unused_name("codes", by)].fillna("")
    faults = {own: {code for code in own.split() if CODES[code].status != "ok"} for own in codes.unique()}
    return codes.isin([own for own in faults if faults[own] == {"simpler_model"}]).to_numpy(bool)


def needs_care(rows: pd.DataFrame, by: list[str]) -> np.ndarray:
    """Mark the results that have notes, or a status which is neither ``ok`` nor harmless.

    A group's own coding is no trouble of that group. It matters only between groups, and one note sums it up.
    """
    has_notes = (rows["notes"].fillna("") != "") & ~rows[unused_name("codes", by)].str.fullmatch(
        "(other_coding ?)+", na=False
    )
    flagged = (rows["status"] != "failed") & ((rows["status"] != "ok") | has_notes)
    return flagged.to_numpy(bool) & ~is_harmless(rows, by)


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
    drifted: Sequence[Sequence[object]] = (),
) -> pd.DataFrame:
    """Give a row for each group that needs a person, with its gravest trouble. Ties go to more models in trouble.

    `drifted` has the key, a model and the reason of each group that has left its forecasts.
    """
    keys = [f"key {i}" for i in range(len(by))]  # a key may have the name of one of our columns

    def renamed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.rename(columns=dict(zip(by, keys, strict=True))).reset_index(drop=True)

    doubtful = [renamed(rows[needs_care(rows, by)]) for rows in (estimates, scores)]
    estimates, scores, failures = map(renamed, (estimates, scores, failures))
    has_result = _is_among(failures, estimates, keys) | _is_among(failures, scores[scores["status"] != "failed"], keys)
    found = [_findings(failures, keys, pd.Series(np.where(has_result, SOME_FAILED, NO_RESULT)), "reason")]
    found.append(_findings(pd.DataFrame(drifted, columns=[*keys, "model", "why"]), keys, DRIFTED, "why"))
    if predictions is not None:
        found.append(_findings(renamed(predictions[predictions["status"] == "failed"]), keys, NO_PREDICTION, "notes"))
    for rows in doubtful:
        found.append(_findings(rows, keys, rows["status"].replace("ok", HAS_NOTES), "notes"))
    each = pd.concat(found, ignore_index=True).assign(job=0)
    each["rank"] = pd.Index(NEEDS).get_indexer(each["need"])
    each["breadth"] = -each.groupby([*keys, "job", "rank"], dropna=False)["model"].transform("nunique")
    table = each.sort_values(["rank", "breadth"], kind="stable").drop_duplicates([*keys, "job"])
    return table[[*keys, "need", "model", "why"]].set_axis([*by, "need", "model", "why"], axis=1).reset_index(drop=True)


def harmless_limits(estimates: pd.DataFrame, scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Count, for each model and harmless limit, the groups that are at it. Scores alone do not show which limit."""
    fits = [*by, "model"]
    rows = estimates[is_harmless(estimates, by) & estimates["estimate"].isin([0, 1, np.inf])]
    limits: dict[tuple[object, ...], dict[str, None]] = {}
    for *fit, name, value in rows[[*fits, "parameter", "estimate"]].to_numpy(object):
        if value == np.inf or (name, value) == ("psi", 1) or (value == 0 and name.startswith("sd(")):
            limits.setdefault(tuple(fit), {})[f"{name} = {value:g}"] = None
    for fit in scores.loc[is_harmless(scores, by), fits].to_numpy(object):
        limits.setdefault(tuple(fit), {"a parameter at its limit": None})
    found = pd.DataFrame([(fit[-1], listed(list(own))) for fit, own in limits.items()], columns=["model", "limit"])
    return found.groupby(["model", "limit"], sort=False).size().rename("groups").reset_index()
