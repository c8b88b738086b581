"""The map from unconstrained coordinates to parameters, in blocks, for NumPy and PyTensor alike.

Every array has the parameter along its last axis and may have any leading axes. Numbers that depend on the data
are read from `inputs`, so that the blocks themselves describe structure alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._data.prior_draws import correlation_factor, correlations
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._spec.expression import Expression

type Ref = tuple[int, int]  # a block's number and a position in it
type Inputs = Mapping[str, Array]

_TINY = 1e-300


class Values:
    """The values of the blocks so far. Indexing takes a `Ref`, or the name of an input."""

    def __init__(self, blocks: Sequence["Block"], inputs: Inputs, xp: Ops) -> None:
        self.inputs, self.xp = inputs, xp
        self.sizes = [block.size for block in blocks]
        self.blocks: list[Array] = []
        self.raw: list[Array] = []  # each block's coordinates

    def __getitem__(self, key: Ref | str) -> Array:
        return self.inputs[key] if isinstance(key, str) else self.span(key[0], key[1], key[1] + 1)

    def span(self, block: int, start: int, stop: int) -> Array:
        """Give a run of a block's values."""
        values = self.blocks[block]
        return values if stop - start == self.sizes[block] else values[..., start:stop]

    def gather(self, refs: Sequence[Ref]) -> Array:
        """Give values side by side."""
        if list(refs) == [(refs[0][0], refs[0][1] + i) for i in range(len(refs))]:
            return self.span(refs[0][0], refs[0][1], refs[-1][1] + 1)
        parts = [self[ref] for ref in refs]
        return self.xp.concatenate(np.broadcast_arrays(*parts) if self.xp is NUMPY else parts, axis=-1)

    def evaluate(self, expression: Expression) -> Array:
        """Compute an expression whose names are keys."""
        lookup: Any = self
        return expression.evaluate(lookup, self.xp)


@dataclass(frozen=True)
class Block:
    """`size` values from `dim` coordinates. `key` starts the names of its inputs. This base class is fixed."""

    key: str
    size: int
    dim: int

    def forward(self, u: Array, at: Values) -> Array:
        """Give the values."""
        return at[self.key]

    def backward(self, values: np.ndarray, at: Values) -> np.ndarray:
        """Give the coordinates."""
        return values[..., :0]

    def log_jacobian(self, u: Array, at: Values) -> Array | None:
        """Give the terms of the log Jacobian that are not constant."""
        return None


@dataclass(frozen=True)
class Affine(Block):
    """Unbounded numbers, as origin + basis @ u."""

    def centred(self, u: Array, at: Values) -> Array:
        """Give the values less the origin, with all their digits."""
        basis = at[f"{self.key}.basis"]
        return basis[..., 0] * u if self.dim == 1 else (basis * u[..., None, :]).sum(axis=-1)

    def forward(self, u: Array, at: Values) -> Array:
        return at[f"{self.key}.origin"] + self.centred(u, at)

    def backward(self, values: np.ndarray, at: Values) -> np.ndarray:
        return (values - at[f"{self.key}.origin"]) @ at[f"{self.key}.inverse"].T


@dataclass(frozen=True)
class Bounded(Block):
    """One number with a lower bound, an upper bound or both. Each bound is the tightest of its expressions."""

    low: tuple[Expression, ...] = ()
    high: tuple[Expression, ...] = ()
    natural: bool = False  # whether the bounds are just 0, or 0 and 1, which PyTensor knows how to stabilise

    def bounds(self, at: Values) -> tuple[Array, Array]:
        """Give the two bounds."""
        low, high = [at.evaluate(e) for e in self.low] or [-np.inf], [at.evaluate(e) for e in self.high] or [np.inf]
        return low[0] if len(low) == 1 else at.xp.maximum(*low), high[0] if len(high) == 1 else at.xp.minimum(*high)

    def forward(self, u: Array, at: Values) -> Array:
        step = at.xp.sigmoid(u) if self.low and self.high else at.xp.exp(u)
        if self.natural:
            return step
        low, high = self.bounds(at)
        return low + (high - low) * step if self.low and self.high else low + step if self.low else high - step

    def backward(self, values: np.ndarray, at: Values) -> np.ndarray:
        low, high = self.bounds(at)
        if self.low and self.high:
            return special.logit(np.clip((values - low) / (high - low), _TINY, 1 - 1e-16))
        return np.log(np.maximum(values - low if self.low else high - values, _TINY))

    def log_jacobian(self, u: Array, at: Values) -> Array:
        if not (self.low and self.high):
            return u
        low, high = self.bounds(at)
        return (0 if self.natural else at.xp.log(high - low)) - at.xp.softplus(u) - at.xp.softplus(-u)


@dataclass(frozen=True)
class Derived(Block):
    """One number computed from others."""

    expression: Expression

    def forward(self, u: Array, at: Values) -> Array:
        return at.evaluate(self.expression)


@dataclass(frozen=True)
class Simplex(Block):
    """Shares, from their log ratios to the last one."""

    def logs(self, u: Array, xp: Ops) -> Array:
        """Give the logs of the shares."""
        if not self.dim:
            return u.sum(axis=-1, keepdims=True)
        full = xp.concatenate([u, xp.zeros_like(u[..., :1])], axis=-1)
        full = full - xp.constant(full.max(axis=-1, keepdims=True))
        return full - xp.log(xp.exp(full).sum(axis=-1, keepdims=True))

    def forward(self, u: Array, at: Values) -> Array:
        return at.xp.exp(self.logs(u, at.xp))

    def backward(self, values: np.ndarray, at: Values) -> np.ndarray:
        logs = np.log(np.maximum(values, _TINY))
        return logs[..., :-1] - logs[..., -1:]

    def log_jacobian(self, u: Array, at: Values) -> Array:
        return self.logs(u, at.xp)


@dataclass(frozen=True)
class Correlation(Block):
    """Correlations, from partial correlations tanh(u). Its prior is put on the coordinates directly."""

    order: int

    def factor(self, u: Array, xp: Ops) -> list[list[Array]]:
        """Give the rows of the Cholesky factor."""
        return correlation_factor(xp.tanh(u), self.order, xp)

    def forward(self, u: Array, at: Values) -> Array:
        return correlations(self.factor(u, at.xp), at.xp)

    def backward(self, values: np.ndarray, at: Values) -> np.ndarray:
        i, j = np.triu_indices(self.order, 1)
        matrix = np.broadcast_to(np.eye(self.order), (*values.shape[:-1], self.order, self.order)).copy()
        matrix[..., i, j] = matrix[..., j, i] = values * (1 - 1e-14)
        factor = np.linalg.cholesky(matrix)
        left = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, axis=-1)[..., ::-1])
        return np.arctanh(factor[..., j, i] / left[..., j, i])


@dataclass(frozen=True)
class GroupEffects(Block):
    """Non-centred effects: standard normal coordinates, correlated and scaled. One column's levels come first."""

    sds: tuple[Ref, ...]
    correlation: tuple[int, Correlation] | None  # that block, with its number

    def _mixing(self, at: Values) -> list[list[Array]]:
        if self.correlation is None:
            return [[None] * i + [1.0] for i in range(len(self.sds))]
        return self.correlation[1].factor(at.raw[self.correlation[0]], at.xp)

    def _split(self, values: Array) -> list[Array]:
        n = self.size // len(self.sds)
        return [values[..., i * n : (i + 1) * n] for i in range(len(self.sds))]

    def columns(self, u: Array, at: Values) -> list[Array]:
        """Give each column's effects."""
        parts = self._split(u)
        return [
            at[sd] * sum(weight * part for weight, part in zip(row, parts, strict=False) if weight is not None)
            for sd, row in zip(self.sds, self._mixing(at), strict=True)
        ]

    def forward(self, u: Array, at: Values) -> Array:
        return at.xp.concatenate(self.columns(u, at), axis=-1)

    def backward(self, values: np.ndarray, at: Values) -> np.ndarray:
        parts: list[np.ndarray] = []
        for effects, sd, row in zip(self._split(values), self.sds, self._mixing(at), strict=True):
            earlier = sum(weight * part for weight, part in zip(row, parts, strict=False) if weight is not None)
            parts.append((effects / at[sd] - earlier) / row[-1])
        return np.concatenate(parts, axis=-1)


def forward(blocks: Sequence[Block], u: Array, inputs: Inputs, xp: Ops) -> Values:
    """Compute every block's values."""
    at, start = Values(blocks, inputs, xp), 0
    for block in blocks:
        at.raw.append(u[..., start : start + block.dim])
        at.blocks.append(block.forward(at.raw[-1], at))
        start += block.dim
    return at


def moved_inside(value: np.ndarray, low: Array, high: Array) -> np.ndarray:
    """Move a value that is not strictly inside its bounds to a little way inside."""
    edge = np.where(value <= low, low, high)
    margin = np.minimum(
        0.1 * np.where(value == edge, np.abs(edge) + (edge == 0), np.abs(value - edge)), (high - low) / 4
    )
    return np.where(value <= low, low + margin, np.where(value >= high, high - margin, value))


def backward(blocks: Sequence[Block], values: np.ndarray, inputs: Inputs, *, repair: bool = False) -> np.ndarray:
    """Give the coordinates of values that are laid out block after block. `repair` first moves them into bounds."""
    at, start = Values(blocks, inputs, NUMPY), 0
    for block in blocks:
        own = values[..., start : start + block.size]
        if repair and isinstance(block, Bounded):
            low, high = block.bounds(at)
            own = own if ((own > low) & (own < high)).all() else moved_inside(own, low, high)
        at.raw.append(block.backward(own, at))
        at.blocks.append(own if block.dim else block.forward(own, at))
        start += block.size
    return np.concatenate(at.raw, axis=-1) if blocks else values[..., :0]
