"""A stationary autoregression of variance 1, seen at any times: each value's distribution given the earlier ones.

Given p successive values, what follows is independent of all before them. So a value depends on a window of earlier
ones, which goes back to the last p that have no gap. Its mean is w'e and its variance 1 - w'r, where Rw = r, R is the
correlation matrix of the window's values e, and r holds their correlations with it. The product of these normal
densities is the exact likelihood. The formulas take NumPy arrays, with any leading axes of draws, or PyTensor's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc.errors import DataError

MAX_WINDOW = 60


class Windows(NamedTuple):
    """The window of each of some rows. Those whose values lie at the same lags share a pattern."""

    previous: Array  # rows by places: the position of each earlier value, or any where a window is shorter
    pattern: Array  # of each row
    pairs: Array  # patterns by places by places, with the row itself last: positions in `lags`, or one past them
    lags: Array
    digits: Array  # the binary digits of the lags, from the lowest up; none where time is continuous


def _shape(x: Array) -> tuple[int, ...]:
    return x.type.shape if hasattr(x, "type") else x.shape


def coefficients_of(partial: Array, xp: Ops) -> Array:
    """Give the coefficients from the partial autocorrelations, by Durbin and Levinson's recursion."""
    phi = partial[..., :1]
    for k in range(1, _shape(partial)[-1]):
        last = partial[..., k : k + 1]
        phi = xp.concatenate([phi - last * phi[..., ::-1], last], axis=-1)
    return phi


def _lower_orders(phi: Array) -> list[Array]:
    """Undo that recursion: give the coefficients of the best predictors of order 1 to p."""
    orders = [phi]
    for k in range(_shape(phi)[-1] - 1, 0, -1):
        rest, last = orders[-1][..., :k], orders[-1][..., k : k + 1]
        orders.append((rest + last * rest[..., ::-1]) / (1 - last * last))
    return orders[::-1]


def partial_autocorrelations(phi: Array, xp: Ops) -> Array:
    """Give them from the coefficients. The series is stationary just if all lie between -1 and 1."""
    return xp.concatenate([own[..., k : k + 1] for k, own in enumerate(_lower_orders(phi))], axis=-1)


def _autocorrelations(phi: Array, windows: Windows, xp: Ops) -> Array:
    """Give ρ at the lags. From the first p, it follows the companion matrix, whose powers are found by squaring."""
    order, n_digits = _shape(phi)[-1], _shape(windows.digits)[0]
    if not n_digits:
        return xp.exp(windows.lags * xp.log(xp.maximum(phi, 1e-300)))
    first = 1 + 0 * phi[..., :1]
    for own in _lower_orders(phi)[:-1]:
        first = xp.concatenate([first, (own * first[..., ::-1]).sum(axis=-1, keepdims=True)], axis=-1)
    states = first[..., None, :]
    power = np.eye(order, 1) * phi[..., None, :] + np.eye(order, k=-1)
    for place in range(n_digits):
        moved = (power[..., None, :, :] * states[..., None, :]).sum(axis=-1)
        states = states + windows.digits[place][:, None] * (moved - states)
        power = (power[..., None] * power[..., None, :, :]).sum(axis=-2)
    return states[..., 0]


def predictors(phi: Array, windows: Windows, xp: Ops) -> tuple[Array, Array]:
    """Give each pattern's weights w and variance, by Gauss and Jordan's elimination."""
    rho, (count, size, _) = _autocorrelations(phi, windows, xp), _shape(windows.pairs)
    entries = xp.concatenate([rho, 0 * rho[..., :1]], axis=-1)[..., windows.pairs.ravel()]
    matrix = entries.reshape((*_shape(phi)[:-1], count, size, size))
    for k, unit in enumerate(np.eye(size)[:-1]):
        row = matrix[..., k, :] / matrix[..., k, k, None]
        matrix = matrix - (matrix[..., k] - unit)[..., None] * row[..., None, :]
    return matrix[..., :-1, -1], matrix[..., -1, -1]


def given_past(phi: Array, windows: Windows, values: Array, xp: Ops) -> tuple[Array, Array]:
    """Give each row's mean and variance, given the `values` that the windows point to."""
    weights, variances = predictors(phi, windows, xp)
    first, *others = (
        weights[..., k][..., windows.pattern] * values[..., windows.previous[:, k]]
        for k in range(_shape(windows.previous)[1])
    )
    return sum(others, first), variances[..., windows.pattern]


class Past:
    """Rows of some `series` at distinct times. A `time` counts steps, and is whole if it lies `on_grid`."""

    def __init__(self, series: np.ndarray, time: np.ndarray, order: int, *, on_grid: bool) -> None:
        self.order, self.on_grid = order, on_grid
        self.rows = np.lexsort((time, series))
        self._series, self._time = series[self.rows], time[self.rows]
        self._keys = self._series + 1j * self._time  # complex numbers sort as pairs do
        places, is_first = np.arange(len(time)), np.diff(self._series, prepend=-1) != 0
        run_start = np.maximum.accumulate(np.where(is_first | (np.diff(self._time, prepend=0) != 1), places, 0))
        has_run = places - run_start + 1 >= order
        self._window_start = np.maximum.accumulate(np.where(has_run, places - order + 1, places * is_first))

    def position(self, series: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Give the row of each series at each time, or -1."""
        places = np.searchsorted(self._keys, series + 1j * time).clip(max=len(self._keys) - 1)
        return np.where(self._keys[places] == series + 1j * time, self.rows[places], -1)

    def _window(self, series: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the places in sorted order of each window's values, from the latest back, and mark those it has."""
        last = np.searchsorted(self._keys, series + 1j * time) - 1
        sizes = np.where((last >= 0) & (self._series[last] == series), last - self._window_start[last] + 1, 0)
        if sizes.max(initial=0) > MAX_WINDOW:
            raise DataError(
                f"An autoregression of order {self.order} needs {self.order} successive times at least once in every "
                f"{MAX_WINDOW} rows, and this series has too many gaps. Lower p, or number the times without the gaps."
            )
        back = np.arange(sizes.max(initial=1))
        is_there = back < sizes[:, None]
        return np.where(is_there, last[:, None] - back, 0), is_there

    def windows(self, series: np.ndarray, time: np.ndarray) -> Windows:
        """Give the windows of any rows: of the values that their series has before their time."""
        places, is_there = self._window(series, time)
        distances, pattern = np.unique((time[:, None] - self._time[places]) * is_there, axis=0, return_inverse=True)
        is_there = np.column_stack([distances > 0, np.ones(len(distances), bool)])
        distances = np.column_stack([distances, np.zeros(len(distances))])
        between = np.abs(distances[:, None] - distances[..., None])
        lags, pairs = np.unique(between, return_inverse=True)
        is_pair = (is_there[:, None] & is_there[..., None]) | np.eye(distances.shape[1], dtype=bool)
        n_digits = max(int(lags[-1]).bit_length(), 1) if self.on_grid else 0
        digits = lags // 2.0 ** np.arange(n_digits)[:, None] % 2
        pairs = np.where(is_pair, pairs.reshape(between.shape), len(lags))
        previous, patterns, positions = (x.astype(np.int32) for x in (self.rows[places], pattern.ravel(), pairs))
        return Windows(previous, patterns, positions, lags, digits)

    def continued(
        self,
        phi: np.ndarray,
        known: Callable[[np.ndarray], np.ndarray],
        series: np.ndarray,
        time: np.ndarray,
        noise: np.ndarray,
    ) -> np.ndarray:
        """Turn white noise, as draws by rows, into values of the series. `known` gives those of some earlier rows.

        Rows that follow the same earlier row are drawn jointly, each given those before it.
        """
        places, is_there = self._window(series, time)
        _, first, origin = np.unique(series + 1j * np.where(is_there[:, 0], places[:, 0], -1), True, True)
        new, examples, copies = np.unique(origin + 1j * time, True, True)
        old = places[first][is_there[first]]
        owners = np.r_[np.nonzero(is_there[first])[0], new.real]
        joined = Past(owners, np.r_[self._time[old], new.imag], self.order, on_grid=self.on_grid)
        windows = joined.windows(new.real, new.imag)
        weights, variances = predictors(phi, windows, NUMPY)
        fresh = noise[:, examples] * np.sqrt(variances[:, windows.pattern])
        values = np.hstack([known(self.rows[old]) if len(old) else fresh[:, :0], fresh])
        depth = np.arange(len(new)) - np.searchsorted(new.real, new.real)
        for rows in np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth))[:-1]):
            earlier = weights[:, windows.pattern[rows]] * values[:, windows.previous[rows]]
            values[:, len(old) + rows] += earlier.sum(axis=2)
        return values[:, len(old) + copies]
