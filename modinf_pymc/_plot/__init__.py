"""Pictures of results, with matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modinf_pymc._calls import quiet
from modinf_pymc._plot.canvas import Canvas
from modinf_pymc._plot.kinds import TAKES, pictures
from modinf_pymc.errors import FitError, SpecError

__all__ = ["plot"]


def plot(
    result: Any,
    *,
    kind: str | None = None,
    ax: Any = None,
    parameter: str | Sequence[str] | None = None,
    x: str | None = None,
    by: Any = None,
) -> Any:
    """Draw a result. No global style is changed, and nothing is shown or saved.

    Parameters
    ----------
    result : object
        The result of a fit, a prediction, `compare`, `average`, `evidence`, `tune_penalty`, `intervals`,
        `effects`, a test or a check.
    kind : str, optional
        The picture; by default, the natural one for the result.

        - Parameters: ``posterior``, ``coefficients``, ``profile``, ``trace``, ``groups``, ``latent``.
        - Predictions: ``fit``, ``qq``, ``band``, ``rows``.
        - Answers: ``curves``, ``means``, ``survival``, ``effects``, ``residuals``, ``intervals``, ``test``.
        - Selection: ``criteria``, ``probabilities``, ``validation``, ``path``, ``evidence``.
        - A search: ``inclusion``, ``models``.
        - Checks: ``claims``, ``ranks``, ``checks``.
    ax : matplotlib.axes.Axes or array of them, optional
        Where to draw; by default, on a new figure. With fewer axes than parameters, the first ones are drawn.
    parameter : str or list of str, optional
        The parameters, variables or claims to draw. A vector's name stands for all of its entries, and ``profile``
        also takes expressions.
    x : str, optional
        The column that ``band``, ``curves`` or ``residuals`` runs along.
    by : str, optional
        The column whose levels each get a curve, or an effect, of their own.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray
        The axes, or a flat array of them where there are several panels.

    Raises
    ------
    SpecError
        If the result has no such picture. The message lists those that it has.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> fit = mi.fit_ml(mi.Model("poisson", "goals"), {"goals": [0, 1, 1, 2, 4]})
    >>> ax = mi.plot(fit, ax=Figure().add_subplot())
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('goals', 'probability')
    """
    canvas, options = Canvas(ax), {"parameter": parameter, "x": x, "by": by}
    with quiet():
        found = pictures(result, parameter, x, by)
        kinds = f"Its kinds are {', '.join(map(repr, found))}."
        if kind is not None and (not isinstance(kind, str) or kind not in found):
            unbounded = " An unbounded estimate cannot predict." if getattr(result, "status", "") == "unbounded" else ""
            raise SpecError(f"This {type(result).__name__} has no picture of the kind {kind!r}.{unbounded} {kinds}")
        suited = list(found) if kind is None else [kind]
        for option in (name for name, value in options.items() if value is not None):
            if not (suited := [name for name in suited if name in TAKES[option]]):
                takers = ", ".join(map(repr, TAKES[option]))
                raise SpecError(f"{option}= acts only on {takers}, and not on this picture of the result. {kinds}")
        try:
            found[suited[0]](canvas)
        except Exception as error:
            canvas.discard()
            if isinstance(error, FitError):
                raise SpecError(f"The picture {suited[0]!r} cannot be drawn. {error}") from error
            raise
    return canvas.axes[0] if len(canvas.axes) == 1 else np.array(canvas.axes, dtype=object)
