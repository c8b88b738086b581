"""Fits with weights, for an averaged prediction."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from modinf_pymc._diagnostics import Diagnostics, plural
from modinf_pymc._results.fit import Fit, ModelFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Average(Fit):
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

    _noun = "an average"
    _predictive_kind = "averaged"
    by: str
    _weights: Mapping[str, float]
    _members: Mapping[str, tuple[float, ModelFit]]  # those with a weight above 0

    @property
    def weights(self) -> pd.Series:
        """The weights."""
        return pd.Series(dict(self._weights), name="weight").rename_axis("model")

    def summary(self) -> pd.DataFrame:
        """Give the weights as a table."""
        return self.weights.to_frame()

    def _headline(self) -> list[str]:
        return [f"Average of {plural(len(self._weights), 'model')}, weighted by {self.by}"]

    @property
    def _weighted_fits(self) -> list[tuple[float, ModelFit]]:
        return list(self._members.values())

    @property
    def _model_name(self) -> str:
        return "average"

    def _cautions(self) -> Diagnostics:
        return (*self._diagnostics, *self._remarks())
