"""The PyMC model in which each group has its own parameters, and the numbers in their priors are free."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._data.design import Design
from modinf_pymc._data.matrix import repeated
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import tensor_ops
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc._spec.prior import Prior, in_order
from modinf_pymc.errors import SpecError

_FLAT = {"real": pm.Flat, "positive": pm.HalfFlat, "unit": pm.Uniform}


class _Numbers(dict[str, Any]):
    """The model's numbers by name. A normal's spread answers to each of its names."""

    def __missing__(self, name: str) -> Any:
        powers = {"sigma": 1.0, **SPREADS}
        source = next(own for own in powers if own in self)
        return self[source] ** (powers[source] / powers[name])


def _add_latent(design: Design, numbers: _Numbers, n_groups: int) -> list[tuple[list[str], Any]]:
    """Add one variable, as groups by parameters, for the parameters that have the same prior."""
    free, sharing = design.layout.free, defaultdict[Prior, list[str]](list)
    priors = {name: item.prior for name, item in free.items() if item.prior and name not in numbers}
    for name in in_order({name: prior.names for name, prior in priors.items()}):
        if free[name].entries or priors[name].kinked or priors[name].is_joint:
            raise SpecError(f"tune_prior cannot integrate {name!r} out: it needs one number with a smooth prior.")
        sharing[priors[name]].append(name)
    found: list[tuple[list[str], Any]] = []
    for prior, names in sharing.items():
        arguments = {key: value.evaluate(numbers, tensor_ops()) for key, value in prior.arguments}
        label, shape = f"own {len(found)}", (n_groups, len(names))
        if prior.distribution == "Normal":  # not centred, so that no digits are lost on the way to complete pooling
            variable = arguments["mu"] + arguments["sigma"] * pm.Normal(label, shape=shape)
        else:
            variable = getattr(pm, prior.distribution)(label, shape=shape, **arguments)
        numbers |= {name: variable[:, [j]] for j, name in enumerate(names)}
        found.append((names, variable))
    return found


def hierarchical_model(
    design: Design, groups: np.ndarray, supports: Mapping[str, str], start: Mapping[str, float]
) -> tuple[Any, list[str]]:
    """Give the model, and the names of its latent variables. The free numbers have these `supports`."""
    index, layout, plan = repeated(design.rows.counts, "tune_prior"), design.layout, design.plan
    rows, groups = design.rows.take(index), groups[index]
    with working_on_graphs(), pm.Model(model=None) as model:
        numbers = _Numbers(
            layout.fixed | {name: _FLAT[own](name, initval=start[name]) for name, own in supports.items()}
        )
        latent = _add_latent(design, numbers, int(groups.max()) + 1)
        parameters = {}
        for item in plan.parameters:
            names = layout.slots[0][item.name]
            if item.name not in plan.predictors:
                value = numbers[names[0]] if names else rows.get("column", item.name)
                parameters[item.name] = value[groups, 0] if np.ndim(value) == 2 else value
                continue
            matrix = rows.get("matrix", item.name)
            eta = matrix @ [layout.fixed.get(name, 0.0) for name in names] + rows.get("offset", item.name, 0.0)
            for own, variable in latent:
                if columns := [j for j, name in enumerate(own) if name in names]:
                    eta = eta + (matrix[:, [names.index(own[j]) for j in columns]] * variable[:, columns][groups]).sum(
                        axis=1
                    )
            parameters |= LINKS[plan.predictors[item.name].link].apply(item.name, eta, tensor_ops())
        others = {name: own for name, own in rows.response.items() if name != "y"}
        distribution = plan.family.distribution({**plan.family.native(parameters), **rows.bounds, **others}, (rows.n,))
        model.register_rv(distribution, "the response", observed=rows.y)
    return model, [own.name for own in model.free_RVs if own.name not in supports]
