"""Where a picture is drawn, and the colours, labels and legends that all pictures share."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from modinf_pymc.errors import SpecError

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = BLUE, RED, GREEN, PINK, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
GREY, LIGHT = "#707070", "#c4c4c4"
MARKERS = "osD^vP*Xh"
LINES = ("-", "--", "-.", ":")
MAX_ROWS = 40  # of a picture with a row for each thing
MAX_PANELS = 12
MAX_POINTS = 2000


def label(text: Any, most: int = 36) -> str:
    """Make users' text safe to draw: on one line, short, and never read as mathematics."""
    plain = "".join(char if char.isprintable() else " " for char in str(text))
    if len(plain) > most:  # long names tend to differ at their ends
        plain = f"{plain[: most // 2]}…{plain[1 - most // 2 :]}"
    return plain.replace("$", r"\$")


def number(value: float, spread: float = math.nan) -> str:
    """Write a number with enough digits to show a difference the size of `spread`."""
    digits = 4
    if value and math.isfinite(value) and 0 < spread < math.inf:
        digits = min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 2, 3), 15)
    if abs(value) < 1e6:
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value + 0.0:.{digits}g}".replace("inf", "∞").replace("nan", "undefined").replace("-", "−")


def interval_text(centre: float, low: float, high: float) -> str:
    """Write an estimate with its interval."""
    width = high - low
    ends = "(no interval)" if np.isnan([low, high]).all() else f"[{number(low, width)}, {number(high, width)}]"
    return f"{number(centre, width)} {ends}"


def spaced(n: int, most: int) -> np.ndarray:
    """Give at most `most` evenly spaced positions among `n`, with the first and the last."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(int)


def _pyplot_figure(**options: Any) -> Figure:
    from matplotlib import pyplot

    return pyplot.figure(**options)


class Canvas:
    """The caller's axes, or else a new figure. `make` is `Figure` where pyplot must not know of it."""

    def __init__(self, ax: Any = None, make: Callable[..., Figure] = _pyplot_figure) -> None:
        self.axes: list[Axes] = [] if ax is None else list(np.asarray(ax, dtype=object).ravel())
        if ax is not None and not (self.axes and all(isinstance(item, Axes) for item in self.axes)):
            raise SpecError(f"ax must be a matplotlib Axes, or an array of them, not {type(ax).__name__}.")
        self.given, self._make = len(self.axes), make
        self.figure: Figure | None = None  # where it is ours

    def panels(self, n: int, *, width: float = 4.2, height: float = 3.2, columns: int = 3) -> list[Axes]:
        """Give `n` panels, each of about this size in inches."""
        if self.given:
            if self.given < n:
                raise SpecError(f"This picture has {n} panels, but ax holds {self.given}. Give {n}, one, or none.")
            self.axes = self.axes[:n]
            return self.axes
        rows = math.ceil(n / columns)
        columns = math.ceil(n / rows)
        self.figure = self._make(figsize=(max(7.0, width * columns), height * rows), layout="constrained")
        self.axes = [self.figure.add_subplot(rows, columns, i + 1) for i in range(n)]
        return self.axes

    def single(self, height: float = 4.2) -> Axes:
        """Give the one panel."""
        return self.panels(1, height=height)[0]

    def discard(self) -> None:
        """Close an unfinished figure of pyplot's, which a notebook would otherwise show."""
        if self.figure is not None and self.figure.canvas.manager is not None:
            from matplotlib import pyplot

            pyplot.close(self.figure)

    def fitting[T](self, items: Sequence[T]) -> Sequence[T]:
        """Keep as many things as there can be panels for."""
        return items[: self.given or MAX_PANELS]

    def heading(self, text: str, *remarks: str) -> None:
        """Head the picture. Remarks say what a reader must know, such as what is left out."""
        first, figure = self.axes[0], self.figure

        def wrapped(inches: float) -> str:
            lines = [text, "; ".join(filter(None, remarks))]
            return "\n".join(textwrap.fill(line, max(int(inches * 11), 28)) for line in lines if line)

        if figure and len(self.axes) > 1:
            figure.suptitle(wrapped(figure.get_figwidth()), fontsize="medium")
        else:
            inches = 5.8 if figure else first.bbox.width / first.figure.dpi
            first.set_title("\n".join(filter(None, [wrapped(inches), first.get_title()])), fontsize="medium")
        if figure:
            self._widen(figure)

    def _widen(self, figure: Figure) -> None:
        """Make room for long names and values beside the panels."""
        ax = self.axes[0]
        sides = [own.yaxis.get_ticklabels() for own in (ax, *ax.child_axes)]
        letters = sum(max((len(text.get_text()) for text in side), default=0) for side in sides)
        figure.set_figwidth(figure.get_figwidth() + 0.08 * max(letters - 14, 0))

    def legend(self) -> None:
        """Explain the marks: under our own figure, where that hides nothing, or inside the caller's axes."""
        found: dict[str, Any] = {}
        for ax in self.axes:
            handles, texts = ax.get_legend_handles_labels()
            found |= dict(zip(texts, handles, strict=True))
        if not found:
            return
        entries = list(found.values()), list(found)
        if self.figure is None:
            self.axes[0].legend(*entries, fontsize="small", framealpha=0.6, loc="best")
            return
        most = max(int(self.figure.get_figwidth() * 14 / (max(map(len, found)) + 9)), 1)
        columns = math.ceil(len(found) / math.ceil(len(found) / most))
        self.figure.legend(*entries, loc="outside lower center", ncols=columns, fontsize="small", frameon=False)


def entry(name: Any) -> str:
    """Make users' text an entry of a legend, which skips any that starts with an underscore."""
    return f" {label(name)}" if str(name).startswith("_") else label(name)


def name_rows(ax: Axes, names: Sequence[Any], values: Sequence[str] = ()) -> None:
    """Name rows 0, 1, ... from the top down, with any values written out at the right."""
    ax.set_yticks(range(len(names)), [label(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    if values:
        right = ax.secondary_yaxis("right")
        right.set_yticks(range(len(names)), values, fontsize="small")
        right.tick_params(length=0)


def name_columns(ax: Axes, names: Sequence[Any]) -> None:
    """Name positions 0, 1, ... along the x axis."""
    texts = [label(name, 20) for name in names]
    slanted: dict[str, Any] = {"rotation": 45 if len(texts) <= 20 else 90, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(texts)), texts, **(slanted if len(texts) * max(map(len, texts)) > 48 else {}))


def few_ticks(axis: Axis, most: int, *, integer: bool = False) -> None:
    """Keep the numbers along a short axis apart."""
    axis.set_major_locator(MaxNLocator(most + 1, steps=[1, 2, 5, 10], integer=integer, min_n_ticks=1))


def rows_height(n: int) -> float:
    """Give the height in inches of a panel with `n` rows."""
    return 1.7 + 0.28 * n


def first_of(shown: int, total: int, noun: str) -> str:
    """Say that some things are left out, if any are."""
    return f"the first {shown:,} of {total:,} {noun}" if shown < total else ""
