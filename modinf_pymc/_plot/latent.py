"""The latent variables of a PyMC model, in the model's own order."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from modinf_pymc._plot.canvas import BLUE, COLOURS, MAX_ROWS, SKY, Canvas, first_of, label, name_rows
from modinf_pymc._plot.forecast import status_remark
from modinf_pymc._plot.parameters import picked
from modinf_pymc._results.fit import DrawnFit

FEW_VALUES = len(COLOURS)  # of a discrete variable, each of which gets a line


def _continuous(ax: Axes, name: str, table: pd.DataFrame) -> None:
    centre = table["mode" if "mode" in table else "mean"].to_numpy()
    reach, places = special.ndtri(0.975) * table["sd"].to_numpy(), np.arange(len(table))
    if len(table) <= MAX_ROWS / 2:
        ax.hlines(places, centre - reach, centre + reach, color=BLUE)
        ax.plot(centre, places, "o", color=BLUE, markersize=4)
        name_rows(ax, [own.removeprefix(name).strip("[]") for own in table.index])
        ax.set_xlabel(label(name))
    else:
        ax.fill_between(places, centre - reach, centre + reach, color=SKY, alpha=0.4, linewidth=0)
        ax.plot(places, centre, color=BLUE, linewidth=1)
        ax.set(xlabel="position", ylabel=label(name))


def _discrete(ax: Axes, name: str, table: pd.DataFrame) -> None:
    shares = table["probability"].to_numpy().reshape(table.index.nunique(), -1)
    values = table["value"].to_numpy()[: shares.shape[1]]
    if len(shares) == 1:
        ax.bar(values, shares[0], color=BLUE)
        ax.set(xlabel=label(name), ylabel="probability")
    elif len(values) <= FEW_VALUES:
        edges = np.arange(len(shares) + 1) - 0.5
        labels = [f"{value:.0f}" for value in values]
        ax.stackplot(edges, np.vstack([shares, shares[-1]]).T, labels=labels, colors=COLOURS, step="post")
        ax.set(xlabel="position", ylabel=f"probability of each {label(name)}", xlim=edges[[0, -1]], ylim=(0, 1))
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    else:
        ax.pcolormesh(np.arange(len(shares)), values, shares.T, cmap="Blues", rasterized=True)
        ax.set(xlabel="position", ylabel=label(name))


def latent(canvas: Canvas, result: DrawnFit, parameter: Any) -> None:
    """Draw a panel for each latent variable."""
    table = result.latent
    variables = dict(list(table.groupby(table.index.str.partition("[").get_level_values(0), sort=False)))
    every = picked(parameter, list(variables))
    names = canvas.fitting(every)
    for ax, name in zip(canvas.panels(len(names)), names, strict=True):
        own = variables[name].dropna(axis=1, how="all")
        (_discrete if "probability" in own else _continuous)(ax, name, own)
    centre = "mode" if result._is_plug_in else "mean"
    meaning = f"{centre} ± 1.96 standard deviations" if "sd" in table else "probabilities"
    given = "given the data and the estimated parameters" if result._is_plug_in else "given the data"
    canvas.heading(
        "Latent variables", f"{meaning}, {given}", status_remark(result), first_of(len(names), len(every), "variables")
    )
