"""A model without group effects, computed in NumPy and SciPy alone, as a check on its PyMC model."""

import functools
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution, chunks
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Params
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY


def _parameters(design: Design, values: np.ndarray, rows: Rows) -> Params:
    plan, get = design.plan, design.layout.getter(values)
    components = []
    for slot in design.layout.slots:
        p: dict[str, Any] = {}
        for name, names in slot.items():
            if name in plan.predictors:
                eta = get(names) @ rows.get("matrix", name).T + rows.get("offset", name, 0.0)
                p |= LINKS[plan.predictors[name].link].apply(name, eta, NUMPY)
            elif plan.parameter(name).is_vector:
                p[name] = get(names)[:, None]
            else:
                p[name] = rows.get("column", name, get(names))
        components.append(plan.family.native(p))
    return {**plan.family.joined(components, [get([share]) for share in design.layout.shares]), **rows.bounds}


def scipy_distribution(design: Design, values: np.ndarray, rows: Rows) -> FamilyDistribution:
    """Give the distribution of encoded rows, at each row of `values`."""
    family, parameters = design.plan.family, functools.partial(_parameters, design)
    return FamilyDistribution(
        values=values,
        discrete=family.discrete,
        labels=design.encoder.labels,
        family=family,
        rows=rows,
        parameters=parameters,
    )


def component_probabilities(design: Design, values: np.ndarray, rows: Rows) -> np.ndarray:
    """Give the probability of each of a mixture's components, as rows by components, averaged over `values`."""
    distribution, found = scipy_distribution(design, values, rows), []
    for part in chunks(rows.n, len(values) * design.plan.components):
        found.append(special.softmax(distribution.with_rows(part).joint_terms(), axis=0).mean(axis=1).T)
    return np.concatenate(found)
