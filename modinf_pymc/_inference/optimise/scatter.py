"""Choose starts for a likelihood that may have several maxima, from guesses on the scale of the data."""

from typing import TYPE_CHECKING

import numpy as np

from modinf_pymc._backend.objective import Objective

if TYPE_CHECKING:
    from modinf_pymc._backend.custom.problem import CustomProblem

MOST_STARTS, FEWEST_STARTS = 24, 2
WORK = 1_000_000  # starts times rows times squared parameters, which is the cost of one Newton step for all
GUESSES_A_START = 32
MAX_EXCHANGED = 12  # coordinates


def _values(objective: Objective, points: np.ndarray) -> np.ndarray:
    values = objective.value(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
    return np.where(np.isfinite(values), values, -np.inf)


def _best_of_each(objective: Objective, points: np.ndarray) -> np.ndarray:
    """Pick the highest point in each row of an array of starts by guesses by coordinates."""
    return points[np.arange(len(points)), _values(objective, points).argmax(axis=1)]


def scattered_starts(problem: "CustomProblem", objective: Objective) -> np.ndarray:
    """Give starts, one a row: fewer where rows or parameters are many. They are the same in every call.

    Each is the best of a few guesses. With several parameters a guess is seldom right in all, so half of the starts
    then exchange one coordinate at a time for a better guess. The others are left as they are, to keep some variety.
    """
    count = int(np.clip(WORK / (max(problem.n_rows, problem.work / 4) * problem.dim**2), FEWEST_STARTS, MOST_STARTS))
    guesses = problem.guesses(count * GUESSES_A_START).reshape(count, GUESSES_A_START, problem.dim)
    starts = _best_of_each(objective, guesses)
    half = count // 2
    for j in range(min(problem.dim, MAX_EXCHANGED)):
        points = np.repeat(starts[:half, None], GUESSES_A_START + 1, axis=1)
        points[:, 1:, j] = guesses[-half:, :, j]
        starts[:half] = _best_of_each(objective, points)
    return starts


def best_guess(problem: "CustomProblem", objective: Objective) -> np.ndarray:
    """Give one row: the highest of the initial point and a few guesses."""
    return _best_of_each(objective, np.vstack([problem.starts, problem.guesses(GUESSES_A_START)])[None])
