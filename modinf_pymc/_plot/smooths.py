"""Each smooth by itself, with a band that allows for its penalty."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from modinf_pymc._backend.mixed.builder import marginal_builder
from modinf_pymc._data.design import Design
from modinf_pymc._inference.uncertainty.draws import parameter_draws
from modinf_pymc._numerics.quasi_random import even_normals
from modinf_pymc._plot.canvas import BLUE, GREY, MAX_POINTS, Canvas, first_of, label, spaced
from modinf_pymc._plot.forecast import status_remark
from modinf_pymc._results.fit import DrawnFit
from modinf_pymc._terms.smooth import SmoothTerm

GRID, DRAWS, REPEATS = 200, 128, 32


def _with_effects(result: DrawnFit) -> tuple[Design, np.ndarray, np.ndarray]:
    """Give the design with the smooths' coefficients, their central values, and draws."""
    if (builder := marginal_builder(result._bound)) is None:
        return result._bound.spec_design, result._draws.mean(axis=0), result._draws
    given, values = builder.given_data, parameter_draws(result, DRAWS, 0)
    z = even_normals(len(values) * REPEATS, given.size, 0).reshape(len(values), REPEATS, -1)
    draws = given.joint_values(np.repeat(values, REPEATS, axis=0), given.effects(values, z))
    return builder.design, builder.with_latent(result._bound, result._draws)[1][0], draws


def _slope(design: Design, term: SmoothTerm, x: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give the slope of a smooth's straight line, which is among the fixed effects, for each row of values."""
    matrix, names = design.encoder.matrices[term.parameter], design.layout.slots[0][term.parameter]
    columns, deviations = design.rows.get("matrix", term.parameter)[rows], x[rows] - x[rows].mean()
    factors = {own.text for own in term.slope} | {term.terms[0][0].text[2:-1].strip("`"), *term.by}
    is_line = np.array([bool(term.slope) and set(own.split(":")) <= factors for own in matrix.terms], bool)
    return design.layout.getter(values)(names) @ (is_line * (deviations @ columns) / (deviations @ deviations))


def _curves(design: Design, values: np.ndarray) -> Iterator[tuple[str, str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each smooth's name, its argument, the values of that, a grid, and the curves there as draws by points."""
    labels = {prior.names[0]: prior.label for prior in design.layout.processes}
    for term in design.encoder.learnt.smooths:
        x, counts = term.matrix.encode(design.table)[:, 0], design.rows.counts
        codes = design.table.group_codes(term.by, term.levels) if term.by else np.zeros(len(x), int)
        grid = np.linspace(term.knots[0], term.knots[-1], GRID)
        for level, names in enumerate(design.layout.terms[term]):
            curves = design.layout.getter(values)(names) @ term.basis(grid).T
            curves += np.outer(_slope(design, term, x, codes == level, values), grid - np.average(x, weights=counts))
            yield labels[names], term.terms[0][0].text[2:-1], x[codes == level], grid, curves


def _panel(ax: Axes, x: np.ndarray, grid: np.ndarray, curves: np.ndarray) -> None:
    ax.axhline(0, color=GREY, linewidth=0.5)
    ax.plot(grid, curves[0], color=BLUE)
    ax.fill_between(grid, *np.quantile(curves[1:], [0.025, 0.975], axis=0), color=BLUE, alpha=0.2, linewidth=0)
    shown = np.sort(x)[spaced(len(x), MAX_POINTS)]
    ax.plot(shown, np.full(len(shown), 0.02), "|", color=GREY, alpha=0.5, transform=ax.get_xaxis_transform())


def smooths(canvas: Canvas, result: DrawnFit) -> None:
    """Draw what each smooth adds to its predictor."""
    design, centre, draws = _with_effects(result)
    every = list(_curves(design, np.vstack([centre, draws])))
    shown = canvas.fitting(every)
    for ax, (name, argument, *numbers) in zip(canvas.panels(len(shown), height=3.6), shown, strict=True):
        _panel(ax, *numbers)
        ax.set(xlabel=label(argument), ylabel=label(name))
    remarks = status_remark(result), first_of(len(shown), len(every), "smooths")
    canvas.heading("Smooths, on the scale of the predictor", "bands: pointwise 95% intervals", *remarks)
