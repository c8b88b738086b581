"""Fits with weights, for an averaged prediction."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from modinf_pymc._diagnostics import Diagnostics, plural
from modinf_pymc._results.base import Fitted, Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Average(Result):
    """Models with weights, as `average` returns them. Pass it to `predict`.

    Attributes
    ----------
    by : str
        Where the weights come from.
    weights : pandas.Series
        The weights, by model name.

    Examples
    --------
    >>> models = {"fair": mi.Model("bernoulli", fixed={"p": 0.5}), "free": mi.Model("bernoulli")}
    >>> mi.average(mi.compare(models, [1, 1, 0, 1], criteria=["aic"]), by="aic").weights.round(2).to_dict()
    {'fair': 0.62, 'free': 0.38}
    """

    by: str
    _weights: Mapping[str, float]
    _members: Mapping[str, tuple[float, Fitted]]  # those with a weight above 0

    @property
    def weights(self) -> pd.Series:
        """The weights."""
        return pd.Series(dict(self._weights), name="weight").rename_axis("model")

    def summary(self) -> pd.DataFrame:
        """Give the weights as a table."""
        return self.weights.to_frame()

    def _headline(self) -> list[str]:
        return [f"Average of {plural(len(self._weights), 'model')}, weighted by {self.by}"]

    def _remarks(self) -> Diagnostics:
        return ()


def remarks_of(result: Result) -> Diagnostics:
    """Give what must be said of every answer from an average's members, such as that they are not all the models."""
    return result._remarks() if isinstance(result, Average) else ()
