"""A spec as a plain PyMC model on the user's scale."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.blocks import moved_inside
from modinf_pymc._backend.cache import LOCK
from modinf_pymc._calls import quiet, warn
from modinf_pymc._data.design import Design
from modinf_pymc._data.layout import variable_name
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.prior_draws import correlation_factor, correlations, lkj_shapes
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Params
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import Array, tensor_ops
from modinf_pymc._families._special import log_between
from modinf_pymc._spec.model import CustomModel, Model


class _Builder:
    """Adds variables to the model whose context is open."""

    def __init__(self, design: Design) -> None:
        self.design, self.layout, self.xp = design, design.layout, tensor_ops()
        self.values: dict[str, Array] = {name: self.xp.array(value) for name, value in self.layout.fixed.items()}
        self.factors: dict[int, list[list[Array]]] = {}
        self.effects: list[list[Array]] = []

    def get(self, names: Sequence[str]) -> Array:
        return pt.stack([self.values[name] for name in names])

    def dims(self, variable: str) -> str:
        ((dim, labels),) = self.layout.variables[variable].coords
        pm.modelcontext(None).add_coord(variable_name(dim), labels)
        return variable_name(dim)

    def add_priors(self, within_data: bool) -> None:
        limits = self.design.plan.family.limits(self.design.rows.typical) if within_data else {}
        for name, prior in self.design.priors.items():
            item, label = self.layout.free[name], variable_name(name)
            given = {key: value.evaluate(self.values, self.xp) for key, value in prior.arguments}
            arguments = {
                key: value for key, value in given.items() if not (isinstance(value, float) and np.isinf(value))
            }
            if item.support == "simplex":
                shares = pm.Dirichlet(label, **arguments, dims=self.dims(name))
                self.values |= {entry: shares[i] for i, entry in enumerate(item.entries)}
            elif item.support == "correlation":
                order = len(self.layout.effects[item.group].sds)
                shapes = lkj_shapes(order, arguments["eta"])
                self.factors[item.group] = correlation_factor(
                    2 * pm.Beta(f"{label}_partial", shapes, shapes) - 1, order, self.xp
                )
                found = correlations(self.factors[item.group], self.xp)
                self.values |= {n: pm.Deterministic(variable_name(n), found[i]) for i, n in enumerate(item.entries)}
            else:
                options = {}
                if item.parameter in limits and not prior.names:  # start, and stay, where the likelihood is not 0
                    low, high = (end.evaluate({}) for end in prior.bounds())
                    low, high = max(low, limits[item.parameter][0]), min(high, limits[item.parameter][1])
                    ends = [None if np.isinf(end) else np.float64(end) for end in (low, high)]
                    inside = moved_inside(np.asarray(self.design.guess[name]), low, high)
                    options = {"default_transform": pm.distributions.transforms.Interval(*ends), "initval": inside}
                self.values[name] = getattr(pm, prior.distribution)(label, **arguments, **options)
        for name, (source, power) in self.layout.derived.items():
            self.values[name] = pm.Deterministic(name, self.values[source] ** power)

    def add_effects(self) -> None:
        for number, group in enumerate(self.layout.effects):
            names = [sd.removeprefix("sd(").removesuffix(")") for sd in group.sds]
            raw = [pm.Normal(f"{variable_name(name)}_raw", dims=self.dims(name)) for name in names]
            mixed = (
                [sum(w * z for w, z in zip(row, raw, strict=False)) for row in self.factors[number]]
                if group.correlations
                else raw
            )
            self.effects.append(
                [
                    pm.Deterministic(variable_name(name), self.values[sd] * column, dims=self.dims(name))
                    for name, sd, column in zip(names, group.sds, mixed, strict=True)
                ]
            )

    def parameters(self, j: int, rows: Rows) -> Params:
        plan, p = self.design.plan, {}
        for name, names in self.layout.slots[j].items():
            if name not in plan.predictors:
                p[name] = (
                    self.get(names)
                    if plan.family.labelled
                    else self.values[names[0]]
                    if names
                    else self.xp.array(rows.arrays[f"column:{name}"])
                )
                continue
            eta = self.xp.array(rows.arrays.get(f"offset:{name}", np.zeros(rows.n)))
            eta = eta + pt.dot(rows.arrays[f"matrix:{name}"], self.get(names)) if names else eta
            for number, group in enumerate(self.layout.effects):
                for c, effects in enumerate(self.effects[number] if group.parameter == name else ()):
                    eta = eta + effects[rows.arrays[f"level:{number}"]] * rows.arrays[f"matrix:{number}"][:, c]
            p |= LINKS[plan.predictors[name].link].apply(name, eta, self.xp)
        return plan.family.native(p)

    def add_observed(self, name: str, rows: Rows) -> None:
        family = self.design.plan.family
        assert rows.y is not None
        observed = rows.y  # floats, because PyMC would wrap integers to 32 bits
        parts = [self.parameters(j, rows) for j in range(self.design.plan.components)]
        if len(parts) == 1:
            family.pymc_variable(name, parts[0], observed=observed, shape=rows.n)
        else:
            components = [family.pymc_variable(None, p, shape=rows.n) for p in parts]
            pm.Mixture(name, self.get(self.layout.shares), components, observed=observed, shape=rows.n)

    def censored(self, rows: Rows, kind: str) -> Array:
        family, terms = self.design.plan.family, []
        for j in range(self.design.plan.components):
            p = self.parameters(j, rows)
            low, high = (
                None if skip else family.tails(self.xp.array(end), p, self.xp)
                for end, skip in ((rows.y, kind == "left"), (rows.upper, kind == "right"))
            )
            terms.append(log_between(low, high, self.xp) if low and high else low[1] if low else high[0])  # type: ignore[index]
        return (
            pt.logsumexp(pt.stack(terms, axis=-1) + pt.log(self.get(self.layout.shares)), axis=-1)
            if len(terms) > 1
            else terms[0]
        )

    def add_likelihood(self) -> None:
        design = self.design
        rows = (
            design.rows if design.weights is None else design.rows.take(repeated(design.weights, "a plain PyMC model"))
        )
        name = variable_name(design.response_name)
        name = f"{design.encoder.response.transform}({name})" if design.transform else name
        name += "_observed" * (name in pm.modelcontext(None).named_vars)
        if rows.log_jacobian is not None:
            pm.Potential("jacobian", self.xp.array(rows.log_jacobian.sum()))
        for kind, mask in rows.kinds().items():
            if mask.any() and kind == "exact":
                self.add_observed(name, rows.take(np.flatnonzero(mask)))
            elif mask.any():
                pm.Potential(f"{name}_{kind}_censored", self.censored(rows.take(np.flatnonzero(mask)), kind))

    def add_order(self) -> None:
        places = [
            self.layout.location(j, self.get, self.design.average_row, self.xp)
            for j in range(self.design.plan.components)
        ]
        ordered = functools.reduce(pt.and_, [a <= b for a, b in itertools.pairwise(places)])
        pm.Potential("order", pt.where(ordered, 0.0, -np.inf).sum())


def plain_model(design: Design, *, within_data: bool = True) -> Any:
    """Build the PyMC model of a bound spec. `within_data` transforms a uniform's ends so that they cover the data."""
    builder = _Builder(design)
    with LOCK, pm.Model(model=None) as model:
        builder.add_priors(within_data)
        builder.add_effects()
        builder.add_likelihood()
        if design.plan.components > 1 and not design.exchangeable():
            builder.add_order()
    return model


def to_pymc(model: Model | CustomModel, data: Any, *, missing: str = "error") -> Any:
    """Build a plain PyMC model on the user's scale, to inspect or extend.

    Variables carry the names that results use. Weighted rows are written out. Censored rows and the Jacobian of a
    transformed response are potentials. Where a mixture's components have the same priors they are not ordered,
    so sort their draws.

    Parameters
    ----------
    model : Model or CustomModel
        The spec.
    data : sequence or table
        The observations.
    missing : {"error", "drop"}
        What to do with rows that have missing values.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> [variable.name for variable in mi.to_pymc(mi.Model("normal"), [1.0, 2.5, 3.0]).free_RVs]
    ['mu', 'sigma']
    """
    with quiet():
        bound: Any = bind(model, data, missing)
        built = plain_model(bound) if isinstance(bound, Design) else bound.built.model
    warn(bound.notes)
    return built
