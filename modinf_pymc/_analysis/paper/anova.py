"""A test for each term of a formula, of type 2 or 3 (Fox and Weisberg, 2019, section 5.3)."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, stats

from modinf_pymc._analysis.checks.likelihood_ratio import coefficient_test
from modinf_pymc._analysis.degrees_of_freedom.satterthwaite import coefficient_steps, degrees_of_freedom, restricted_fit
from modinf_pymc._analysis.intervals.tables import status_notes
from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._backend.problem import ML
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._calls import quiet, warn
from modinf_pymc._data.design import make_design
from modinf_pymc._data.matrix import Matrix
from modinf_pymc._diagnostics import Diagnostic, diagnostic, messages
from modinf_pymc._inference.methods.estimate import estimates
from modinf_pymc._inference.uncertainty.survey import design_df
from modinf_pymc._results.base import require
from modinf_pymc._results.estimate import Estimate, residual_df
from modinf_pymc._spec.factor import Contrast
from modinf_pymc._spec.model import Model
from modinf_pymc._terms._base import Interaction, term_name
from modinf_pymc._terms.fixed import FixedTerm
from modinf_pymc._terms.smooth import SmoothTerm
from modinf_pymc.errors import FitError, SpecError

COLUMNS = ["statistic", "df", "df_denominator", "p_value", "method"]
RANK = 1e-9  # a singular value of columns of length 1 that counts as 0
NO_SPREAD = 1e-12  # of a smooth that is left out

type Test = tuple[float, float, float, float, str]  # as COLUMNS


@dataclass(frozen=True)
class _Standardised:
    """The coefficients as `root` @ β, which has the identity as its covariance. `df` takes directions in that space."""

    root: np.ndarray
    estimate: np.ndarray
    df: Callable[[np.ndarray], float]


def _pooled_df(changes: np.ndarray, directions: np.ndarray) -> float:
    """Combine the df of independent contrasts by matching the mean of F (Fai and Cornelius, 1996)."""
    each = degrees_of_freedom(changes, directions)
    if np.ptp(each) < 1e-6 * each[0] or each.min() <= 2:
        return float(each.min())
    mean = (each / (each - 2)).sum()
    return float(2 * mean / (mean - len(each)))


def _standardised(fit: Estimate) -> _Standardised | None:
    """Give the main predictor's coefficients in that form, where their tests are by F."""
    bound = fit._bound
    main = next(iter(bound.plan.predictors))
    names = bound.layout.slots[0][main]
    if len(bound.plan.predictors) > 1 or not set(names) <= set(bound.names) or bound.mixture:
        return None
    places = list(bound.layout.positions(names))
    if df := residual_df(fit):
        weighted = bound.spec_design.rows.get("matrix", main) * np.sqrt(bound.counts)[:, None]
        root = np.linalg.qr(weighted, "r") / (fit.params["sigma"] * np.sqrt(fit.n_obs / df))
        return _Standardised(root, fit._point[places], lambda _: df)
    if bound.plan.sampling and np.isfinite(cov := fit._cov[np.ix_(places, places)]).all():
        return _Standardised(np.linalg.inv(np.linalg.cholesky(cov)), fit._point[places], lambda _: design_df(bound))
    if restricted := restricted_fit(fit):
        steps, changes = coefficient_steps(restricted)
        return _Standardised(np.linalg.inv(steps[places]), restricted._point[places], partial(_pooled_df, changes))
    return None


def _span(columns: np.ndarray) -> np.ndarray:
    return linalg.orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), RANK) if columns.size else columns


def _f_test(found: _Standardised, own: np.ndarray, others: np.ndarray) -> Test:
    """Test what the columns `own` add to the span of `others`. Both are combinations of the coefficients."""
    rest, tested = _span(found.root @ others), _span(found.root @ own)
    vectors, lengths, _ = np.linalg.svd(tested - rest @ (rest.T @ tested), full_matrices=False)
    if not (df := int((lengths > RANK).sum())):
        return np.nan, 0, np.nan, np.nan, "F"
    statistic, spare = ((vectors[:, :df].T @ found.root @ found.estimate) ** 2).mean(), found.df(vectors[:, :df])
    return statistic, df, spare, stats.f.sf(statistic, df, spare), "F"


class _Tests:
    """For type 3, every category is coded by contrasts that add up to 0."""

    def __init__(self, fit: Estimate, kind: int) -> None:
        self.fit, self.kind, self.bound = fit, kind, fit._bound
        self.fixed_terms = [term for term in self.bound.learnt.terms if isinstance(term, FixedTerm)]
        self.matrices = {term.parameter: self._coded(term) if kind == 3 else term.matrix for term in self.fixed_terms}
        self.standardised = _standardised(fit)
        self._fits: dict[frozenset[str], Estimate] = {}
        if self.bound.plan.sampling and not self.standardised:
            raise SpecError(
                "A survey's terms are tested only under one formula, with every coefficient free and identified."
            )

    def _coded(self, term: FixedTerm) -> Matrix:
        terms = [tuple(replace(factor, contrast=Contrast("Sum")) for factor in own) for own in term.terms]
        return Matrix(terms, self.bound.table, None, term.matrix.saved(), has_cuts=term.has_cuts)

    def _without(self, held: Mapping[str, float]) -> Estimate:
        if (key := frozenset(held)) not in self._fits:
            spec, changes = (
                self.bound.spec_design.model,
                {name: {"matrices": (own,)} for name, own in self.matrices.items()},
            )
            fixed = {name: value for name, value in spec.fixed.items() if name not in held} | dict(held)
            model = Model.from_dict(spec.to_dict() | {"priors": {}, "fixed": fixed})
            design = make_design(model, self.bound.table, learnt=self.bound.learnt.with_changes(FixedTerm, changes))
            method = "laplace" if self.bound.builder.method == "laplace" else None
            (self._fits[key],) = estimates([integrated(bind_design(design), method=method)], ML)
        return self._fits[key]

    def _by_ratio(self, own: Mapping[str, float], left_out: Mapping[str, float]) -> Test:
        null, alternative = self._without({**own, **left_out}), self._without(left_out)
        if not (null._knows_its_uncertainty and alternative._knows_its_uncertainty):
            return np.nan, np.nan, np.nan, np.nan, "LR"
        statistic, df, spare, p_value = coefficient_test(null, alternative)
        if spreads := sum(value > 0 for value in own.values()):  # under the null, each is estimated at 0 half the time
            count = np.arange(spreads + 1)
            tails = np.nan_to_num(stats.chi2.sf(statistic, df - count), nan=float(statistic < 1e-6))
            spare, p_value = np.inf, stats.binom.pmf(count, spreads, 0.5) @ tails
        return statistic if df else np.nan, df, spare, p_value, "LR"

    def _of_term(self, fixed: FixedTerm, term: Interaction) -> Test:
        above = [term_name(other) for other in fixed.terms if set(term) < set(other) and self.kind == 2]
        if self.standardised is None:
            prefix = self.bound.plan.predictors[fixed.parameter].prefix
            prefix = "" if self.bound.plan.predictors[fixed.parameter].suffix else prefix
            return self._by_ratio({prefix + term_name(term): 0}, {prefix + name: 0 for name in above})
        matrix, columns = self.matrices[fixed.parameter], np.eye(len(fixed.matrix.names))
        if self.kind == 3:
            given = self.bound.spec_design.rows.get("matrix", fixed.parameter)
            size = np.maximum(np.linalg.norm(given, axis=0), 1e-300)
            columns = np.linalg.lstsq(given / size, matrix.encode(self.bound.table))[0] / size[:, None]
        is_own = np.array(matrix.terms) == term_name(term)
        return _f_test(self.standardised, columns[:, is_own], columns[:, ~is_own & ~np.isin(matrix.terms, above)])

    def _of_smooth(self, smooth: SmoothTerm) -> Test:
        predictor = self.bound.plan.predictors[smooth.parameter]
        slopes = {
            predictor.prefix + term_name(own): 0.0 for own in predictor.side.implied if smooth.text in term_name(own)
        }
        priors = [
            own for own in self.bound.layout.processes if smooth.text in own.label and own.parameter == smooth.parameter
        ]
        return self._by_ratio(slopes | {own.sds[0]: NO_SPREAD for own in priors}, {})

    def rows(self) -> Iterator[tuple[str, Test]]:
        """Yield each term's name and test. Those of a vector's entries are tested together."""
        seen = set()
        for fixed in self.fixed_terms:
            predictor = self.bound.plan.predictors[fixed.parameter]
            for term in fixed.terms:
                name = ("" if predictor.suffix else predictor.prefix) + term_name(term)
                if term and term not in predictor.side.implied and name not in seen:
                    seen.add(name)
                    yield name, self._of_term(fixed, term)
        for smooth in self.bound.learnt.smooths:
            yield self.bound.plan.predictors[smooth.parameter].prefix + smooth.text, self._of_smooth(smooth)


def anova_table(fit: Estimate, kind: int) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Do the work of `anova`, and give its notes."""
    require(fit, Estimate, "anova takes the result of fit_ml")
    if isinstance(kind, bool) or kind not in (2, 3):
        raise SpecError(f"type must be 2 or 3, not {kind!r}. To test terms in sequence, use likelihood_ratio.")
    if fit.method != "ml" or fit.penalty or not fit._bound.plan.predictors:
        raise SpecError("anova needs a formula with terms, fitted by fit_ml without a penalty.")
    if not fit._knows_its_uncertainty:
        raise FitError(f"The fit's status is {fit.status}, so its terms cannot be tested. {' '.join(fit.notes)}")
    rows, notes = dict(_Tests(fit, kind).rows()), list(status_notes(fit))
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), COLUMNS).astype(
        dict.fromkeys(COLUMNS[:4], float)
    )
    if kind == 3 and fit.status == "unidentified":
        table[COLUMNS[:4]] = np.nan
        notes.append(diagnostic("type_3_undefined"))
    elif untested := list(table.index[table["p_value"].isna()]):
        notes.append(diagnostic("untested_terms", parameters=untested))
    return table, notes


def anova(result: Estimate, *, type: int = 2) -> pd.DataFrame:
    """Test each term of the formulas.

    Parameters
    ----------
    result : Estimate
        A fit by `fit_ml`.
    type : {2, 3}
        2 tests a term given all that do not contain it. 3 tests it given all the others, with the levels of each
        category weighted equally, whatever contrasts the formula has.

    Returns
    -------
    pandas.DataFrame
        By term: ``statistic``, ``df``, ``df_denominator``, ``p_value`` and ``method``. That is ``F`` for a normal
        model, with Satterthwaite's degrees of freedom under group effects, and for a survey. Otherwise it is ``LR``.

    Examples
    --------
    >>> data = {"g": list("aaabbb"), "y": [1, 2, 3, 5, 6, 7]}
    >>> mi.anova(mi.fit_ml(mi.Model("normal", "y ~ g"), data))["statistic"].round(6).to_dict()
    {'g': 24.0}
    """
    with quiet():
        table, notes = anova_table(result, type)
    table.attrs["notes"] = messages(notes)
    warn(notes)
    return table
