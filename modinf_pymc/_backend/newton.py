"""Newton's method for a stack of problems. Each takes its own steps and stops by its own tests.

Two measures decide, and neither depends on the data's scale: the Newton decrement (the squared distance to the
optimum in standard errors), and the length of the step in each coordinate's natural unit. At a regular optimum both
vanish. On the way to a boundary the first vanishes and the second does not.
"""

from dataclasses import dataclass

import numpy as np

from modinf_pymc._backend.stack import Stack

MAX_ITERATIONS = 300
FLAT = 1e-12  # an eigenvalue of the information, scaled to a unit diagonal, that counts as zero


@dataclass
class State:
    """Where each run stands. Every array has one entry a run."""

    u: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    information: np.ndarray
    decrement: np.ndarray
    step: np.ndarray  # the length of the last Newton step, in natural units
    curvature: np.ndarray  # the smallest scaled eigenvalue
    blocked: np.ndarray  # the coordinates that press on their limits
    ran: np.ndarray  # whether it ever took long steps for almost no gain


def _direction(information: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give an uphill step, its decrement, and the smallest scaled eigenvalue."""
    scale = np.sqrt(np.abs(np.diagonal(information, axis1=1, axis2=2)))
    scale = np.where(scale > 1e-140, scale, 1.0)
    # Far from an optimum, a diagonal entry can be tiny beside the rest of its row.
    scale *= np.sqrt(np.maximum(np.abs(information / scale[:, None] / scale[..., None]).max(axis=2) / 2, 1))
    values, vectors = np.linalg.eigh(information / scale[:, None] / scale[..., None])
    slopes = np.einsum("gij,gi->gj", vectors, gradient / scale)
    lengths = np.where(
        (np.abs(values) < FLAT) & (np.abs(slopes) < 1e-6), 0.0, slopes / np.maximum(np.abs(values), FLAT)
    )
    decrement = (slopes * lengths).sum(axis=1)
    saddle = (values[:, 0] < -1e-6) & (np.abs(lengths[:, 0]) < 0.1) & (decrement < 1e-3)
    lengths[saddle, 0] = np.copysign(0.3, slopes[saddle, 0])
    return np.einsum("gij,gj->gi", vectors, lengths) / scale, decrement, values[:, 0]


def _search(
    stack: Stack, which: np.ndarray, state: State, runs: np.ndarray, step: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Shorten each step until it is uphill, and take it. Give the fraction taken, which is 0 where none would do."""
    fraction, left = np.ones(len(runs)), np.arange(len(runs))
    for _ in range(25):
        own = runs[left]
        point = np.clip(state.u[own] + fraction[left, None] * step[left], limits[0, own], limits[1, own])
        value, gradient = stack.gradient(point, which[own])
        moved, gain = point - state.u[own], value - state.value[own]
        before, after = (state.gradient[own] * moved).sum(axis=1), (gradient * moved).sum(axis=1)
        # Near the optimum, gains drown in the value's rounding error, while the slope can still be trusted.
        level = (after >= -0.1 * before) & (gain > -0.02 - 1e-12 * np.abs(value))
        good = np.isfinite(value) & np.isfinite(gradient).all(axis=1) & ((gain > 1e-4 * np.abs(before)) | level)
        state.u[own[good]], state.value[own[good]], state.gradient[own[good]] = point[good], value[good], gradient[good]
        left = left[~good]
        if not len(left):
            return fraction
        fraction[left] /= 3
    fraction[left] = 0
    return fraction


def maximise(
    stack: Stack, which: np.ndarray, start: np.ndarray, unit: np.ndarray, limits: np.ndarray, close: float = 1e-8
) -> State:
    """Climb from each row of `start`, on problem `which`, within `limits`, until a step is shorter than `close`."""
    count, dim = start.shape
    value, gradient = stack.gradient(start, which)
    unknown = [np.full(count, np.inf), np.full(count, np.inf), np.full(count, np.nan)]
    state = State(
        start.copy(),
        value,
        gradient,
        np.zeros((count, dim, dim)),
        unknown[0],
        unknown[1],
        unknown[2],
        np.zeros((count, dim), bool),
        np.zeros(count, bool),
    )
    runs = np.flatnonzero(np.isfinite(value) & np.isfinite(gradient).all(axis=1))
    radius, best, stalls = np.full(count, 2.0), np.full(count, np.inf), np.zeros(count, int)
    for _ in range(MAX_ITERATIONS):
        if not len(runs):
            break
        information = stack.information(state.u[runs], which[runs])
        usable = np.isfinite(information).all(axis=(1, 2))
        state.decrement[runs[~usable]] = np.inf
        runs, information = runs[usable], information[usable]
        u, g = state.u[runs], state.gradient[runs]
        blocked = ((u <= limits[0, runs]) & (g <= 0)) | ((u >= limits[1, runs]) & (g >= 0))
        own = unit[runs]
        inner = np.where(
            blocked[:, None] | blocked[..., None], np.eye(dim), information * own[:, None] * own[..., None]
        )
        step, decrement, curvature = _direction(inner, np.where(blocked, 0.0, g * own))
        size = np.abs(step).max(axis=1)
        state.information[runs], state.blocked[runs] = information, blocked
        state.decrement[runs], state.step[runs], state.curvature[runs] = decrement, size, curvature
        concave = curvature > -1e-6
        state.ran[runs] |= concave & (decrement < 1e-6) & (size > 1e-2)
        stalls[runs] = np.where((decrement < 1e-6) & (decrement > 0.8 * best[runs]) & concave, stalls[runs] + 1, 0)
        best[runs] = np.where(decrement < 1e-6, np.minimum(best[runs], decrement), np.inf)
        arrived = (size < close) & ((decrement < 1e6 * close**2) | (size < 1e-15))
        state.u[runs[arrived]] += (step * own)[arrived]
        going = ~(arrived | (stalls[runs] >= 4) | (concave & (decrement < 1e-13) & (size > 1e-3)))
        runs, step, size = runs[going], (step * own)[going], size[going]
        if len(runs):
            cut = np.minimum(1, radius[runs] / size)
            fraction = _search(stack, which, state, runs, step * cut[:, None], limits)
            radius[runs] = np.where(
                fraction < 1, np.maximum(3 * fraction * cut * size, 1e-12), np.maximum(radius[runs], 3 * cut * size)
            )
            runs = runs[fraction > 0]
    return state
