"""The latent effects given the data, at any values of the parameters: their modes, spreads and draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.latent.modes import NoModeError
from modinf_pymc._backend.mixed.problem import Latent
from modinf_pymc._backend.spec.serial import Residuals
from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import Rows
from modinf_pymc._families._ops import NUMPY
from modinf_pymc._terms._series import predictors
from modinf_pymc.errors import FitError

LEAST_SD = 1e-100  # the model with effects divides them by it

type Effects = list[np.ndarray]  # for each Gaussian prior, draws by levels by columns


@dataclass(frozen=True, eq=False)
class GivenData:
    """`design` has the effects among its numbers, and `values` here do not. `likelihood` gives its problem.

    Values may go on with a standard normal number for each coefficient of the smooths. These move those from their
    modes, so that a function of such values carries the smooths' own uncertainty.
    """

    design: Design
    marginal: Design
    likelihood: Any

    def _latent(self, values: np.ndarray) -> Iterator[Latent]:
        problem = self.likelihood()
        try:
            yield from problem.latent_at(problem.unconstrain(values))
        except NoModeError:
            raise FitError("The latent effects have no mode at these parameters. See the fit's notes.") from None

    @cached_property
    def size(self) -> int:
        """The number of effects."""
        return len(self.design.layout.latent_names)

    @cached_property
    def _smooths(self) -> list[int]:
        return [i for i, prior in enumerate(self.design.layout.latent) if prior.kind == "smooth"]

    def effects(self, values: np.ndarray, z: np.ndarray | None = None) -> Effects:
        """Give the modes, or draws about those. `z` holds standard normal vectors, as values by repeats by effects."""
        parts, done = [], 0
        for latent in self._latent(values) if self.size else ():
            standardised = latent.modes[:, None]
            if z is not None:
                standardised = standardised + latent.precision.deviations(z[done : done + len(standardised)])
            done += len(standardised)
            pairs = zip(self.likelihood().places, latent.roots, strict=True)
            parts.append([np.concatenate(standardised[:, :, places] @ roots.mT[:, None]) for places, roots in pairs])
        return [np.concatenate(term) for term in zip(*parts, strict=True)]

    def _smooth_roots(self, values: np.ndarray) -> np.ndarray:
        """Give a root of the covariance of all the smooths' coefficients, for each row of values."""
        each = [self.likelihood().places[i].ravel() for i in self._smooths]
        places, found = np.concatenate(each), []
        for latent in self._latent(values):
            units = np.equal.outer(places, np.arange(self.size)) * np.ones((len(latent.modes), 1, 1))
            sds = np.hstack(
                [np.repeat(latent.roots[i][:, 0], len(own), axis=1) for i, own in zip(self._smooths, each, strict=True)]
            )
            found.append(sds[..., None] * np.linalg.cholesky(latent.precision.solve(units)[..., places]))
        return np.concatenate(found)

    def modes(self, values: np.ndarray) -> Effects:
        """Give the modes, with the smooths moved as any further columns of the values say."""
        own, z = np.hsplit(values, [len(self.marginal.names)])
        if not z.size:
            return self.effects(own)
        distinct, inverse = np.unique(own, axis=0, return_inverse=True)
        effects = [each[inverse.ravel()] for each in self.effects(distinct)]
        moves = self._smooth_roots(distinct)[inverse.ravel()] @ z[..., None]
        for i in self._smooths:
            move, moves = np.hsplit(moves, [effects[i].shape[1]])
            effects[i] = effects[i] + move
        return effects

    def drawn_states(self, values: np.ndarray, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the states of a latent series, once for each of the picked values."""
        turns = pd.Series(picks).groupby(picks).cumcount().to_numpy()
        z = rng.standard_normal((len(values), turns.max() + 1, self.size))
        return self.effects(values, z)[-1][picks * z.shape[1] + turns]

    def table(self, values: np.ndarray) -> pd.DataFrame:
        """Give each effect's mode and standard deviation, under the name that a posterior gives it."""
        (latent,), layout = self._latent(values[None]), self.design.layout
        pairs = zip(latent.roots, self.likelihood().level_covariances(latent), strict=True)
        variances = np.concatenate([np.einsum("ca,abg,cb->cg", root, own, root).ravel() for (root,), own in pairs])
        modes = np.concatenate([own[0].T.ravel() for own in self.effects(values[None])])
        get = self.marginal.layout.getter(values)
        varies = np.concatenate([np.repeat(get(prior.sds) > 0, len(prior.names[0])) for prior in layout.latent])
        columns = {"mode": modes, "sd": np.sqrt(np.maximum(variances, 0))}
        return pd.DataFrame({name: np.where(varies, own, 0.0) for name, own in columns.items()}, layout.latent_names)

    def effective_df(self, values: np.ndarray) -> pd.Series:
        """Give the trace of each smooth's hat matrix: 1 for its slope, and for each coefficient what the data tells."""
        (latent,), layout = self._latent(values[None]), self.design.layout
        learnt = [(1 - own).sum() for own in self.likelihood().level_covariances(latent)]
        slopes = [not term.cyclic for term in self.design.encoder.learnt.smooths for _ in layout.terms[term]]
        pairs = zip(self._smooths, slopes, strict=True)
        return pd.Series({layout.latent[i].label: max(learnt[i], 0.0) + slope for i, slope in pairs}, name="edf")

    def joint_values(self, values: np.ndarray, effects: Effects) -> np.ndarray:
        """Give the values of the model with its effects."""
        layout, names = self.design.layout, self.marginal.names
        joint = np.empty((len(values), len(layout.names)))
        joint[:, list(layout.positions(names))] = values[:, : len(names)]
        for prior, own in zip(layout.latent, effects, strict=True):
            joint[:, np.array([layout.positions(names) for names in prior.names]).T] = own
            sds = [layout.index[name] for name in prior.sds if name in layout.free]
            joint[:, sds] = np.maximum(joint[:, sds], LEAST_SD)
        return joint

    @cached_property
    def residuals(self) -> Residuals:
        """Those of a normal model with an autoregression, which take joint values."""
        from modinf_pymc._backend.spec.row_model import row_distribution

        design, term = self.design, self.design.encoder.learnt.serial
        assert term is not None
        return Residuals(
            design, term, row_distribution(design, np.empty((1, len(design.names))), design.rows).parameters
        )

    def series_at(self, values: np.ndarray, states: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and the variance of a latent series at some rows, for one draw and its states' modes."""
        term, get = self.design.encoder.learnt.serial, self.marginal.layout.getter(values)
        assert term is not None
        windows = term.past.windows(rows.serial("series"), rows.serial("time"))
        weights, variance = (own[windows.pattern] for own in predictors(get(term.coefficients), windows, NUMPY))
        is_known = rows.serial("state") < len(states)
        weights[is_known], variance[is_known] = np.eye(1, weights.shape[1]), 0.0
        previous = np.where(weights != 0, windows.previous, windows.previous[:, :1])
        previous[is_known] = rows.serial("state")[is_known, None]
        if weights.any():
            (latent,), places = (
                self._latent(values[None, : len(self.marginal.names)]),
                self.likelihood().places[-1][previous, 0],
            )
            covariances = self.likelihood().covariances(latent, places[..., None], places[:, None])
            variance = variance + np.einsum("ia,iab,ib->i", weights, covariances, weights)
        own = rows.serial("state weight")
        return own * (weights * states[previous]).sum(axis=1), own * get(["sd(ar)"]) ** 2 * variance
