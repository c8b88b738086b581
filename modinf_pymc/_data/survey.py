"""A survey's design: its weights, and its primary sampling units within strata."""

from collections.abc import Mapping

import numpy as np

from modinf_pymc._data.table import Table

NO_LIKELIHOOD = "Under a sampling design, the weighted log-likelihood is no likelihood."


def sampling_weights(table: Table, sampling: Mapping[str, str]) -> np.ndarray | None:
    """Give the weights, scaled to a mean of 1. A row of weight 0 still counts in the design."""
    sampling_units(table, sampling)
    if "weights" not in sampling:
        return None
    weights = table.finite(sampling["weights"])
    if (bad := (weights < 0) | (not weights.any())).any():
        table.refuse(sampling["weights"], bad, "sampling weights must be from 0 up, and not all 0")
    return weights / weights.mean()


def sampling_units(table: Table, sampling: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's unit, and each unit's stratum. The labels of clusters may start afresh in each stratum."""
    strata, clusters = (
        table.group_codes([sampling[key]], table.groups([sampling[key]])).astype(np.int64)
        if key in sampling
        else default
        for key, default in (("strata", np.zeros(len(table), np.int64)), ("cluster", np.arange(len(table))))
    )
    _, first, units = np.unique(strata * len(table) + clusters, return_index=True, return_inverse=True)
    if (is_alone := np.bincount(strata[first])[strata] < 2).any():
        name = sampling.get("strata") or sampling.get("cluster") or sampling["weights"]
        table.refuse(
            name, is_alone, "its stratum has one sampling unit, whose variance is unknown. Merge it with a like one"
        )
    return units, strata[first]
