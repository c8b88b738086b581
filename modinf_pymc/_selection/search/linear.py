"""Score normal linear models in closed form, from one QR factorisation of all columns and the response.

Enumeration adds one column at a time by modified Gram-Schmidt, so that models share the work on their common terms.
No cross product is formed. Each column carries, after its own entries, the coefficients that make it from the
columns of the design, and so the residual of the response carries the estimates.
"""

import math
from collections.abc import Iterator

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import ML
from modinf_pymc._backend.spec.qr import EPS
from modinf_pymc._inference.methods.estimate import estimates
from modinf_pymc._reference.zellner import zellner_solution
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.search.scores import COLLINEAR, OK, UNBOUNDED, Scorer
from modinf_pymc._selection.search.space import Space, State
from modinf_pymc.errors import FitError

ROUNDING = 20 * EPS  # times the growth with the size of the design, it is what cannot be told from 0
TINY_PIVOT = 1e-100  # stands in for 0, so that the triangle of a collinear model can still be inverted


class LinearScorer(Scorer):
    """Columns are scaled to length 1 before they are centred, because that length sets their rounding error."""

    quick_enumeration, most_enumerated = 2**22, 2**28

    def __init__(self, space: Space, by: str, g: float | None) -> None:
        super().__init__(space, by)
        self._g = self.n_obs if g is None else g
        self.g = self._g if by == "evidence" else None
        self._n_columns, self._has_intercept = len(space.term_of_column), () in space.all_terms
        self._factorise()
        self._tolerance = ROUNDING * math.sqrt(self._n_columns + 1) * max(1.0, math.log2(len(space.design.table)))
        intercept_only = (np.arange(self._n_columns) == 0) & self._has_intercept
        self._null = self._least_squares(intercept_only[None])
        if by == "evidence" and self._fits_exactly(self._null[0])[0]:
            raise FitError("The response does not vary, so the g-prior gives no model a finite evidence.")

    def _factorise(self) -> None:
        design, size = self.space.design, self._n_columns + 1
        rows, seen = design.rows, design.rows.response["y"]
        y = design.plan.family.working(seen, {})
        self._log_jacobian = np.sum(rows.counts * rows.response.get("log_jacobian", 0.0))
        if not design.plan.family.shifts:  # a lognormal
            self._log_jacobian -= rows.counts @ y
        matrix = np.column_stack([rows.get("matrix", "mu"), y - rows.get("offset", "mu", 0.0)])
        norms = np.sqrt(rows.counts @ matrix**2)
        self._norms = np.where(norms > 0, norms, 1.0)
        means = np.zeros(size)
        if self._has_intercept:
            means[1:] = rows.counts @ matrix[:, 1:] / self.n_obs
        triangle = np.linalg.qr((matrix - means) / self._norms * np.sqrt(rows.counts)[:, None], mode="r")
        self._entries = np.pad(triangle, ((0, size - len(triangle)), (0, 0))).T  # a row for each column
        self._recipes = np.eye(size, self._n_columns)
        self._recipes[:, 0] -= means * self._norms[0] / self._norms

    def _least_squares(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each model's residual, as its length and then its coefficients, and the diagonal of (X'X)^-1."""
        size, counts = self._n_columns + 1, columns.sum(axis=1, keepdims=True)
        most, spare = counts.max(), np.ptp(counts)
        # Smaller models are filled up with unit columns that meet no other, so that all are factored at once.
        entries = np.block([[self._entries, np.zeros((size, spare))], [np.zeros((spare, size)), np.eye(spare)]])
        recipes = np.concatenate([self._recipes, np.zeros((spare, self._n_columns))])
        places = np.arange(most)
        chosen = np.where(places < counts, np.argsort(~columns, kind="stable")[:, :most], size + places - counts)
        with_response = np.column_stack([chosen, np.full(len(chosen), self._n_columns)])
        triangle = np.linalg.qr(entries[with_response].swapaxes(1, 2), mode="r")
        pivots = triangle[:, places, places]
        triangle[:, places, places] = np.where(np.abs(pivots) > TINY_PIVOT, pivots, TINY_PIVOT)
        orthonormal = np.linalg.inv(triangle[:, :-1, :-1]).swapaxes(1, 2) @ recipes[chosen]
        coefficients = self._recipes[-1] - (triangle[:, None, :-1, -1] @ orthonormal)[:, 0]
        return np.column_stack([triangle[:, -1, -1], coefficients]), (orthonormal**2).sum(axis=1)

    def _with_columns(self, state: State, count: int) -> State:
        """Project the first `count` of the columns that are left out of all those after them."""
        (left, inverse_diagonal), size = state, self._n_columns + 1
        for _ in range(count):
            unit = left[:, 0] / np.linalg.norm(left[:, 0, :size], axis=1, keepdims=True)
            left = left[:, 1:] - (left[:, 1:, :size] @ unit[:, :size, None]) * unit[:, None]
            inverse_diagonal = inverse_diagonal + unit[:, size:] ** 2
        return left, inverse_diagonal

    def score(self, included: np.ndarray) -> np.ndarray:
        return self._records(included, *self._least_squares(self.space.columns(included)))

    def score_all(self) -> Iterator[np.ndarray]:
        owners, size = self.space.term_of_column, self._n_columns + 1
        order = [*np.argsort(owners, kind="stable"), self._n_columns]
        n_kept, *widths = np.bincount(owners + 1, minlength=len(self.space.terms) + 1).tolist()

        def branch(state: State, j: int, may_add: np.ndarray) -> tuple[State, State]:
            left, inverse_diagonal = state
            added = self._with_columns((left[may_add], inverse_diagonal[may_add]), widths[j])
            return (left[:, widths[j] :], inverse_diagonal), added

        first = np.hstack([self._entries, self._recipes])[None, order], np.zeros((1, self._n_columns))
        for included, (left, inverse_diagonal) in self.space.walk(self._with_columns(first, n_kept), branch):
            residual = np.column_stack([np.linalg.norm(left[:, 0, :size], axis=1), left[:, 0, size:]])
            yield self._records(included, residual, inverse_diagonal)

    def _fits_exactly(self, residual: np.ndarray) -> np.ndarray:
        return np.abs(residual[:, 0]) <= self._tolerance * np.sqrt(1 + np.einsum("ij,ij->i", residual, residual))

    def _records(self, included: np.ndarray, residual: np.ndarray, inverse_diagonal: np.ndarray) -> np.ndarray:
        records, n, squares = self._blank(included), self.n_obs, residual[:, 0] ** 2
        n_columns, units = self.space.columns(included).sum(axis=1), self._norms[-1] / self._norms[:-1]
        records["n_params"] = n_columns + 1
        log_variance = np.log(squares / n) + 2 * math.log(self._norms[-1])
        records["loglik"] = self._log_jacobian - n / 2 * (log_variance + math.log(2 * math.pi) + 1)
        if self.by == "evidence":
            records["log_weight"], mean, variance = self._under_g_prior(n_columns, residual, inverse_diagonal)
        else:
            records["outcome"] = np.where(self._fits_exactly(residual), UNBOUNDED, OK)
            mean, variance = -residual[:, 1:], inverse_diagonal * (squares / n)[:, None]
        records["mean"], records["variance"] = mean * units, variance * units**2
        records["outcome"][~(inverse_diagonal.max(axis=1) < self._tolerance**-2)] = COLLINEAR
        return self._finished(records)

    def _under_g_prior(self, n_columns: np.ndarray, residual: np.ndarray, inverse_diagonal: np.ndarray) -> State:
        """Give the log Bayes factor against the intercept alone, and the posterior means and variances.

        The posterior lies g / (1 + g) of the way from that model to least squares (Liang et al., 2008, JASA 103).
        """
        g, dof, (null, null_diagonal) = self._g, self.n_obs - self._has_intercept, self._null
        squares = (null[0, 0] ** 2 + g * residual[:, 0] ** 2) / (1 + g)
        log_factor = -(n_columns - self._has_intercept) / 2 * math.log1p(g) - dof / 2 * np.log(
            squares / null[0, 0] ** 2
        )
        mean = -(null[:, 1:] + g * residual[:, 1:]) / (1 + g)
        variance = (null_diagonal + g * inverse_diagonal) / (1 + g) * (squares / max(dof - 2, 0))[:, None]
        return log_factor, mean, variance

    def fit(self, bounds: list[BoundModel]) -> list[ModelFit]:
        if self.by != "evidence":
            return list(estimates(bounds, ML))
        return [ExactPosterior(_bound=own, _solution=zellner_solution(own.spec_design, self._g)) for own in bounds]
