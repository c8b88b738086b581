"""The distribution of any rows under a spec's model with its latent effects. New ones are drawn."""

from dataclasses import replace

import numpy as np

from modinf_pymc._backend.spec.serial import Residuals, SerialDistribution
from modinf_pymc._calls import child_seed
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.layout import SpecLayout
from modinf_pymc._data.rows import Encoder, Rows
from modinf_pymc._numerics.quasi_random import even_normals
from modinf_pymc._terms.autoregression import AutoregressionTerm


def _wider(design: Design, encoder: Encoder, values: np.ndarray) -> tuple[Design, np.ndarray]:
    """Give the design of an encoder with more effects, and the values in their new places. The rest are left unset."""
    old, new = design.layout, SpecLayout(encoder)
    wider = np.empty((len(values), len(new.names)))
    shared = [name for name in new.names if name in old.index]
    wider[:, list(new.positions(shared))] = old.getter(values)(shared)
    return replace(design, encoder=encoder, layout=new), wider


def _with_new_groups(design: Design, values: np.ndarray, rows: Rows, seed: int) -> tuple[Design, np.ndarray]:
    """Add the levels that only `rows` have, with effects from the distribution of groups."""
    groupings = design.encoder.groupings
    sizes = [max(len(own.levels), rows.get("level", i).max() + 1) for i, own in enumerate(groupings)]
    if sizes == [len(own.levels) for own in groupings]:
        return design, values
    new, wider = _wider(design, design.encoder.with_group_counts(sizes), values)
    get, rng = design.layout.getter(values), np.random.default_rng(seed)
    for before, after, size in zip(design.layout.effects, new.layout.effects, sizes, strict=True):
        known = np.stack([get(names) for names in before.names], axis=1)
        z = even_normals(len(values), known.shape[1] * (size - known.shape[2]), rng)
        fresh = before.covariance_factor(get) @ z.reshape(*known.shape[:2], -1)
        places = np.array([new.layout.positions(names) for names in after.names])
        wider[:, places] = np.concatenate([known, fresh], axis=2)
    return new, wider


def _with_new_states(design: Design, values: np.ndarray, rows: Rows, seed: int) -> tuple[Design, np.ndarray]:
    """Add the times that only `rows` have, with states that go on from the earlier ones."""
    encoder, term = design.encoder, design.encoder.learnt.serial
    if term is None or not term.is_latent or rows.serial("state").max() < len(term.time):
        return design, values
    states, first = np.unique(rows.serial("state"), return_index=True)
    first = first[states >= len(term.time)]
    series, time = rows.serial("series")[first], rows.serial("time")[first]
    prior, get = design.layout.processes[-1], design.layout.getter(values)
    known, noise = get(prior.names[0]), get(prior.sds) * even_normals(len(values), len(first), child_seed(seed, "ar"))
    fresh = term.past.continued(get(term.coefficients), lambda places: known[:, places], series, time, noise)

    labels = (*term.labels, *(f"new state {i}" for i in range(len(first))))
    longer = {"series": np.r_[term.series, series], "time": np.r_[term.time, time], "labels": labels}
    learnt = encoder.learnt.with_changes(AutoregressionTerm, {term.owner: longer})
    new, wider = _wider(design, Encoder(encoder.plan, encoder.response, learnt), values)
    wider[:, -len(first) :] = fresh
    return new, wider


def distribution_of_rows(design: Design, values: np.ndarray, rows: Rows, seed: int) -> FamilyDistribution:
    """Give the distribution of encoded rows."""
    from modinf_pymc._backend.spec.row_model import row_distribution

    design, values = _with_new_states(*_with_new_groups(design, values, rows, seed), rows, seed)
    alone, term = row_distribution(design, values, rows), design.encoder.learnt.serial
    if term is None or term.is_latent:
        return alone
    return SerialDistribution.of(
        alone, Residuals(design, term, row_distribution(design, values, design.rows).parameters)
    )
