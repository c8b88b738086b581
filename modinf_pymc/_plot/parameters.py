"""Parameters with their intervals, and the traces of their draws."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from modinf_pymc._plot.canvas import (
    BLUE,
    COLOURS,
    LIGHT,
    MAX_ROWS,
    Canvas,
    few_ticks,
    first_of,
    interval_text,
    label,
    name_rows,
    rows_height,
)
from modinf_pymc._plot.forecast import status_remark
from modinf_pymc._plot.windows import widened
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._results.posterior import Posterior, divergences_of
from modinf_pymc.errors import SpecError, suggest


def picked(wanted: Any, names: Sequence[str], vectors: Mapping[str, Sequence[str]] | None = None) -> list[str]:
    """Check the caller's names; None is all of them. A vector's name, or a term's, stands for all of its entries."""
    if wanted is None:
        return list(names)
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        wanted = [wanted]
    found: list[str] = []
    for name in wanted:
        own = [name] if name in names else [item for item in names if item.startswith(f"{name}[")]
        if not (own := own or list((vectors or {}).get(str(name), ()))):
            raise SpecError(f"There is no parameter {name!r} to draw. {suggest(name, names)}")
        found += own
    if not found:
        raise SpecError("parameter must name at least one parameter.")
    return list(dict.fromkeys(found))


def chosen(result: ModelFit, parameter: Any) -> tuple[list[str], str]:
    """Give the parameters to draw: the caller's, or all but group effects, with a remark on those."""
    bound = result._bound
    if parameter is not None:
        return picked(parameter, bound.names, {name: own.names for name, own in bound.variables.items()}), ""
    effects = set(bound.layout.latent_names)
    names = [name for name in bound.names if name not in effects]
    if names and effects:
        return names, f"without the {len(effects):,} {'latent' if bound.layout.processes else 'group'} effects"
    return list(bound.names), ""


def _intervals(result: ModelFit, names: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    centre, _, low, high = np.array(result._limits())[:, list(result._bound.layout.positions(names))]
    return centre, low, high, result._limits_title


def _limits(result: ModelFit, names: list[str], ends: np.ndarray) -> tuple[float, float]:
    """Give the range to draw. An intercept or a spread that would dwarf the coefficients is left off it."""
    bound = result._bound
    free = bound.layout.free
    slopes = np.array([name in free and free[name].kind == "coefficient" for name in names])
    usable = np.isfinite(ends)
    if (own := ends[usable & slopes]).size and (size := np.abs(own).max()):
        usable &= slopes | (np.nanmax(np.abs(ends), axis=0) <= 4 * size)
    values = ends[usable]
    if slopes.any() or not values.size:
        values = np.append(values, 0.0)
    return widened(values.min(), values.max(), 0.08)


def coefficients(canvas: Canvas, result: ModelFit, parameter: Any) -> None:
    """Draw each parameter's estimate and 95% interval, and write them out."""
    every, remark = chosen(result, parameter)
    names = every[:MAX_ROWS]
    centre, low, high, meaning = _intervals(result, names)
    left, right = _limits(result, names, np.array([centre, low, high]))
    ax, rows = canvas.single(rows_height(len(names))), np.arange(len(names))
    inside, bounded = (centre >= left) & (centre <= right), np.isfinite(high - low)
    ax.hlines(rows[bounded], low[bounded], high[bounded], color=BLUE)
    ax.plot(centre[inside], rows[inside], "o", color=BLUE, markersize=5)
    for marker, place, off in (("<", 0.015, centre < left), (">", 0.985, centre > right)):
        if off.any():
            ax.plot(np.full(off.sum(), place), rows[off], marker, color=BLUE, transform=ax.get_yaxis_transform())
    if left < 0 < right:
        ax.axvline(0, color=LIGHT, linewidth=1, zorder=0)
    name_rows(ax, names, list(map(interval_text, centre, low, high)))
    ax.set(xlim=(left, right), xlabel=meaning)
    few_ticks(ax.xaxis, 5)
    arrows = "arrows: off the scale" if (~inside & ~np.isnan(centre)).any() else ""
    canvas.heading("Parameters", status_remark(result), arrows, remark, first_of(len(names), len(every), "parameters"))


def trace(canvas: Canvas, result: Posterior, parameter: Any) -> None:
    """Draw each chain's draws in order, with ArviZ."""
    import xarray as xr
    from arviz_plots import PlotCollection, plot_trace

    every, remark = chosen(result, parameter)
    names = canvas.fitting(every)
    chains, draws = result._values.shape[:2]
    coords, dims = {"chain": np.arange(chains), "draw": np.arange(draws)}, ("chain", "draw")
    places = [result._bound.names.index(name) for name in names]
    values = xr.Dataset({f"v{i}": (dims, result._values[..., i]) for i in places}, coords=coords)
    diverging = divergences_of(result)
    stats = xr.Dataset({"diverging": (dims, diverging)}, coords=coords)
    axes = canvas.panels(len(names), width=5, height=2.2 if len(names) > 1 else 3.2, columns=2 if len(names) > 3 else 1)
    panels = xr.Dataset({f"v{i}": ((), np.array(ax, dtype=object)) for i, ax in zip(places, axes, strict=True)})
    figure = xr.Dataset({"figure": ((), np.array(axes[0].figure, dtype=object))})
    collection = PlotCollection(
        values,
        xr.DataTree.from_dict({"/": figure, "plot": panels}),
        aes={"color": ["chain"], "overlay": ["chain"]},
        backend="matplotlib",
        color=[COLOURS[i % len(COLOURS)] for i in range(chains)],
    )
    plot_trace(
        xr.DataTree.from_dict({"posterior": values, "sample_stats": stats}),
        plot_collection=collection,
        visuals={"title": False, "xlabel": False, "ticklabels": False, "trace": {"width": 0.5, "alpha": 0.7}},
    )
    for ax, name in zip(axes, names, strict=True):
        ax.set(xlabel="draw", ylabel=label(name, 24))
    marks = f"ticks: {diverging.sum():,} divergences" if diverging.any() else ""
    left_out = first_of(len(names), len(every), "parameters")
    canvas.heading("Draws, in a colour for each chain", status_remark(result), marks, remark, left_out)
