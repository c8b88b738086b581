"""The result of a search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from modinf_pymc._backend.bind import bind
from modinf_pymc._calls import quiet
from modinf_pymc._diagnostics import Diagnostics, diagnostic, gravest, plural
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import MAX_SHOWN_ROWS
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.search.chains import CHAINS
from modinf_pymc._selection.search.scores import Scorer
from modinf_pymc._selection.search.tally import keys
from modinf_pymc._spec.model import Model
from modinf_pymc._terms._base import term_name

SHOWN_MODELS = 5
UNUSED = 1e-6  # the part of the table's probability that is not worth fitting models for


def percent(share: float) -> str:
    """Write a share, so that neither a little nor nearly all is rounded away."""
    if 0.999 < share < 1 - 10 * UNUSED:
        return "over 99.9%"
    return f"{100 * share:.3g}%"


class Members(Mapping[str, tuple[float, ModelFit]]):
    """The fits that answers average, with weights that add up to 1. They are made when one is first needed.

    The best models have their own probabilities, which add up to `share`. The others in a `sample` from the posterior
    stand for the rest, because the best alone would understate the uncertainty.
    """

    def __init__(self, scorer: Scorer, included: np.ndarray, probabilities: pd.Series, sample: np.ndarray) -> None:
        after = probabilities[::-1].cumsum()[::-1]
        best = probabilities[after >= UNUSED * probabilities.sum()]
        self.scorer, self.sample, self.n_best, self.share = scorer, sample, len(best), float(best.sum())
        outside = ~np.isin(keys(sample), keys(included)) & (self.share < 1 - 10 * UNUSED)
        others, counts = np.unique(sample[outside], axis=0, return_counts=True)
        weights = np.r_[best, (1 - self.share) * counts / max(int(counts.sum()), 1)]
        names = [*best.index, *map(scorer.space.formula, others)]
        self._included = np.concatenate([included[: len(best)], others])
        self._weights = dict(zip(names, (weights / weights.sum()).tolist(), strict=True))

    @cached_property
    def _fits(self) -> dict[str, ModelFit]:
        space = self.scorer.space
        with quiet():
            bounds = [bind(space.model(included), space.design.table) for included in self._included]
            return dict(zip(self._weights, self.scorer.fit(bounds), strict=True))

    def __getitem__(self, name: str) -> tuple[float, ModelFit]:
        return self._weights[name], self._fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Search(Average):
    """The posterior over a formula's subsets of terms, as `search` returns it. Pass it to `predict`.

    Attributes
    ----------
    table : pandas.DataFrame
        The most probable models by formula, best first: ``probability``, the score, ``n_params`` and ``status``.
    inclusion, inclusion_se : pandas.Series
        The probability that each term is in, and its Monte Carlo error, which is 0 after an enumeration.
    mean, sd : pandas.Series
        Each coefficient averaged over all models, counting as 0 where it is left out.
    best, median : Model
        The most probable model, and the one with the terms whose inclusion probability is above a half. Standard
        errors from fitting either to the same data ignore the selection, and are too small.
    status : str
        ``ok``, or ``not_converged`` where the chains disagree.
    method : str
        ``enumerate`` or ``mcmc``.
    n_models, n_obs : int
        The number of models that were scored, and of observations.

    Examples
    --------
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "z": [1, 0, 0, 1, 1, 0], "y": [0.1, 1.2, 1.9, 3.2, 3.8, 5.1]}
    >>> mi.search(mi.Model("normal", "y ~ x + z"), data).best
    Model('normal', 'y ~ x')
    """

    method: str
    model_prior: str | float
    g: float | None
    n_models: int
    steps: int  # of each chain, after its warm-up
    _members: Members
    _table: pd.DataFrame
    _included: np.ndarray  # the optional terms of each model in the table
    _terms: pd.DataFrame
    _coefficients: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The most probable models."""
        return self._table.copy()

    @property
    def inclusion(self) -> pd.Series:
        """The probability that each term is in the model."""
        return self._terms["inclusion"].copy()

    @property
    def inclusion_se(self) -> pd.Series:
        """The Monte Carlo errors of those probabilities."""
        return self._terms["inclusion_se"].copy()

    @property
    def mean(self) -> pd.Series:
        """The averaged coefficients."""
        return self._coefficients["mean"].copy()

    @property
    def sd(self) -> pd.Series:
        """Their standard deviations, within and between models."""
        return self._coefficients["sd"].copy()

    @property
    def best(self) -> Model:
        """The most probable model."""
        return self._members.scorer.space.model(self._included[0])

    @property
    def median(self) -> Model:
        """The median probability model."""
        space = self._members.scorer.space
        return space.model(self.inclusion[[term_name(term) for term in space.terms]].to_numpy() > 0.5)

    @property
    def n_obs(self) -> int:
        """The number of observations, counting frequency weights."""
        return int(self._members.scorer.n_obs)

    def summary(self) -> pd.DataFrame:
        """Give each term's inclusion probability, with its averaged coefficient where it has just one."""
        return self._terms.join(self._coefficients)

    def _by_coefficient(self) -> pd.DataFrame:
        """Give a term with several coefficients, such as a category, a row for each."""
        space = self._members.scorer.space
        rows: dict[str, dict[str, float]] = {}
        for term, inclusion in self._terms.to_dict("index").items():
            names = [name for name, column in space.coefficients.items() if space.matrix.terms[column] == term]
            rows |= dict.fromkeys(names or [term], inclusion)
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("term").join(self._coefficients)

    def _shown(self) -> pd.DataFrame:
        table = self._by_coefficient() if len(self._coefficients) <= MAX_SHOWN_ROWS else self.summary()
        table = table.sort_values("inclusion", ascending=False, kind="stable")
        table = table.round({"inclusion": 4, "inclusion_se": 4})
        return table.drop(columns="inclusion_se") if self.method == "enumerate" else table

    def _headline(self) -> list[str]:
        space, prior = self._members.scorer.space, self.model_prior
        subject = f"{space.design.model.family}, {plural(self.n_obs, 'observation')}"
        how = f"All {plural(self.n_models, 'model')} scored"
        if self.method == "mcmc":
            how = f"{CHAINS} chains of {self.steps:,} steps, seed {self.seed}; scored"
        prior = (
            f"a {prior} prior on models" if isinstance(prior, str) else f"a prior inclusion probability of {prior:g}"
        )
        best = self._table["probability"][:SHOWN_MODELS]
        return [
            f"Search of {plural(len(space.terms), 'term')} ({subject}): {self.status}",
            f"{how} by {self._members.scorer.description}, with {prior}.",
            "The most probable models:",
            *(f"  {probability:<9.4g} {name}" for name, probability in best.items()),
        ]

    @property
    def status(self) -> str:
        """``not_converged`` where the chains disagree, and else ``ok``."""
        return gravest(own.status for own in self._diagnostics)

    def _remarks(self) -> Diagnostics:
        members, notes = self._members, []
        if members.share < 1 - 10 * UNUSED:
            n_others = len(members) - members.n_best
            rest = (
                f"A random sample of {plural(n_others, 'other')} stands for the rest"
                if n_others
                else "The rest is left out"
            )
            notes.append(diagnostic("partial_average", count=members.n_best, share=percent(members.share), rest=rest))
        if self.status != "ok":
            notes.append(diagnostic("unconverged_weights"))
        return tuple(notes)
