"""Two views of a design with group effects, and the rules for how those are integrated out."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from modinf_pymc._backend.latent.sparse import LatentSet, counts_by_factor
from modinf_pymc._data.design import Design
from modinf_pymc._data.layout import Layout, ParameterInfo, SpecLayout
from modinf_pymc._data.rows import Key, Rows
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._families.wrappers.transformed import Transformed
from modinf_pymc._spec.plan import Plan
from modinf_pymc._spec.prior import Prior, make_prior

MAX_OTHER_EFFECTS = 4000  # outside the largest factor; they share one dense matrix


def grouped_parameters(plan: Plan) -> tuple[str, ...]:
    """Name the parameters whose formulas have group effects, or other latent ones."""
    return tuple(name for name, own in plan.predictors.items() if any(term.is_latent for term in own.side.further))


def has_processes(plan: Plan) -> bool:
    """Tell whether the effects are tied together in other ways than by groups, so that their pattern must be found."""
    return plan.has_smooths or plan.serial is not None


def is_linear_mixed(plan: Plan) -> bool:
    """Tell whether the response is normal, with effects that are added to its means alone."""
    family = plan.family.base if isinstance(plan.family, Transformed) else plan.family
    is_normal = (family.gaussian or bool(family.columns)) and not isinstance(family, Wrapper)
    means = [item.name for item in plan.parameters if item.role == "location"]
    return is_normal and all(
        name in means and plan.predictors[name].link == "identity" for name in grouped_parameters(plan)
    )


def latent_sets(design: Design) -> list[LatentSet]:
    """Describe the group terms to the integrator."""
    rows = design.rows
    return [
        LatentSet(own.parameter, own.by, rows.get("level", i), len(own.levels), rows.get("group matrix", i).T)
        for i, own in enumerate(design.encoder.groupings)
    ]


def obstacle(design: Design) -> str | None:
    """Say why the effects cannot be integrated out, if they cannot."""
    plan, counts = design.plan, counts_by_factor(latent_sets(design)).values()
    if plan.family.kinked:
        return (
            f"Latent effects are integrated out of a smooth density, and that of the {plan.family.name} family has a "
            "corner. Use sample, or the student_t family."
        )
    if bounded := [name for name in grouped_parameters(plan) if name in plan.link_bounds]:
        return (
            f"Under the {plan.predictors[bounded[0]].link} link, normal effects can take {bounded[0]!r} out of "
            "its range, so there is no smooth density to integrate them out of. Use the default link, or sample."
        )
    if (others := sum(counts) - max(counts, default=0)) > MAX_OTHER_EFFECTS:
        return (
            f"Besides its largest grouping factor, this model has {others:,} group effects. The limit for ML and MAP "
            f"is {MAX_OTHER_EFFECTS:,}. Drop a group term, or use sample."
        )
    return None


def effect_labels(design: Design) -> pd.DataFrame:
    """Give the group, term and level of each effect, by its name."""
    tables = []
    for grouping, group in zip(design.encoder.groupings, design.layout.effects, strict=True):
        levels = grouping.labels
        for column, names in zip(grouping.matrix.names, group.names, strict=True):
            term = design.plan.predictors[group.parameter].prefix + column
            tables.append(pd.DataFrame({"group": grouping.name, "term": term, "level": levels}, list(names)))
    return pd.concat(tables) if tables else pd.DataFrame()


def marginal_layout(joint: Layout) -> Layout:
    """Leave the effects out. Their standard deviations and correlations stay."""
    effects = set(joint.latent_names)
    layout = copy.copy(joint)
    vars(layout).pop("known", None)
    layout.variables = {name: own for name, own in joint.variables.items() if own.names[0] not in effects}
    layout.names = tuple(name for name in joint.names if name not in effects)
    layout.index = {name: i for i, name in enumerate([*layout.names, *layout.fixed])}
    layout.terms = {term: vectors for term, vectors in joint.terms.items() if not term.is_latent}
    layout.effects, layout.processes = (
        [replace(own, names=tuple(() for _ in own.sds)) for own in priors]
        for priors in (joint.effects, joint.processes)
    )
    return layout


def with_offsets(rows: Rows, plan: Plan) -> Rows:
    """Give each parameter with group effects an offset, which is where they are added."""
    zeros = {Key("offset", name): np.zeros(rows.n) for name in grouped_parameters(plan)}
    return replace(rows, arrays={**zeros, **rows.arrays})


def _is_of_effects(item: ParameterInfo, layout: Layout) -> bool:
    """Tell the correlations of a group term from everything else, which includes those of a response."""
    return item.support == "correlation" and any(item.entries == group.correlations for group in layout.effects)


def _partial_priors(design: Design) -> dict[str, Prior]:
    """Write each LKJ density as a product over partial correlations (Lewandowski, Kurowicka and Joe, 2009)."""
    priors: dict[str, Prior] = {}
    for name, prior in design.priors.items():
        item = design.layout.free[name]
        if _is_of_effects(item, design.layout):
            eta = float(prior.values()["eta"])
            priors |= dict.fromkeys(item.entries, make_prior("Beta", eta, eta))
        else:
            priors[name] = prior
    return priors


def conditional_design(design: Design, *, priors: bool) -> Design:
    """Give the design of the rows without their effects. `design` has a marginal layout.

    Standard deviations and correlations keep their places, and act on no row. The place of a correlation holds a
    partial correlation, mapped onto (0, 1).
    """
    layout = copy.copy(design.layout)
    layout.effects, layout.processes, layout.free = [], [], {}
    for name, item in design.layout.free.items():
        if _is_of_effects(item, design.layout):
            layout.free |= dict.fromkeys(item.entries, ParameterInfo("unit", None, item.parameter, kind="covariance"))
        else:
            layout.free[name] = replace(item, kind="covariance") if item.kind == "sd" else item
    inherited = _partial_priors(design) if priors else {}
    return replace(design, layout=layout, inherited=inherited)


def resampled(design: Design, clusters: np.ndarray, picks: np.ndarray) -> Design:
    """Give the rows of the picked clusters, each of which holds whole groups. Each copy has groups of its own."""
    sizes = np.bincount(clusters)
    members = np.split(np.argsort(clusters, kind="stable"), np.cumsum(sizes))
    index, copies = np.concatenate([members[pick] for pick in picks]), np.repeat(np.arange(len(picks)), sizes[picks])
    rows, counts = design.rows.take(index), []
    arrays = dict(rows.arrays)
    for i, own in enumerate(design.encoder.groupings):
        distinct, levels = np.unique(copies * len(own.levels) + rows.get("level", i), return_inverse=True)
        arrays[Key("level", i)] = levels.astype(np.int32)
        counts.append(len(distinct))
    encoder = design.encoder.with_group_counts(counts)
    table, rows = design.table.take(index), replace(rows, arrays=arrays)
    return replace(design, table=table, encoder=encoder, rows=rows, layout=SpecLayout(encoder), notes=())
