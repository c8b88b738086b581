"""Read the manifest and the tables of a job's folder as the latest version would have written them."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._store.migrate import saved_notes
from modinf_pymc._store.values import decode

# The keys that folders of version 1 lack, with their defaults.
LATER_KEYS: dict[str, Any] = {"penalty": None, "quantities": {}, "keep": False, "predict": None}
# And those that folders of version 2 lack too, of the job itself and of its tables.
NEWEST_KEYS: dict[str, Any] = {"l1_ratio": 0.0, "share": False, "backtest": None}
NEWEST_TABLE_KEYS: dict[str, dict[str, Any]] = {
    "read": {"na": [], "totals": None},
    "predict": {"time": None, "horizon": None, "total": False},
}


def settings_of(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Give a manifest's job, with the defaults of any keys that its version did not have."""
    job = NEWEST_KEYS | (LATER_KEYS | manifest["job"] if manifest["version"] == 1 else manifest["job"])
    # Up to version 2, false was the default, and was written out whether or not the job file had it.
    if manifest["version"] == 2 and isinstance(job.get("predict"), dict) and job["predict"].get("uncertainty") is False:
        job = job | {"predict": job["predict"] | {"uncertainty": None}}
    return job | {name: keys | job[name] for name, keys in NEWEST_TABLE_KEYS.items() if isinstance(job.get(name), dict)}


def diagnostics_in(manifest: Mapping[str, Any]) -> list[Diagnostic]:
    """Give the diagnostics of a finished job."""
    return decode(manifest["findings"]) if "findings" in manifest else saved_notes(manifest["notes"])


def with_codes(table: pd.DataFrame, specs: Mapping[str, Mapping[str, Any]], column: str) -> pd.DataFrame:
    """Add codes to the estimates or scores of a job of version 1 or 2, whose notes alone tell the harmless limits."""

    def code(model: str, notes: str) -> str:
        tails = {"negative_binomial": "|alpha = inf", "beta_binomial": r"|\w+ = inf", "student_t": "|nu = inf"}
        limit = rf"(?:psi = 1|sd\([^=]*\) = 0{tails.get(specs[model].get('family', ''), '')})"
        harmless = re.findall(rf"at the boundary, {limit}(?:(?:, | and ){limit})*\. ", f"{notes} ")
        return "simpler_model" if 0 < len(harmless) == notes.count("at the boundary") else "saved_note"

    pairs = zip(table["model"], table["notes"].fillna(""), strict=True)
    return table.assign(**{column: [code(model, notes) if notes else "" for model, notes in pairs]})
