"""A quadratic with an L1 penalty, minimised exactly by an active set (Osborne, Presnell and Turlach, 2000)."""

import numpy as np
from scipy.linalg import lapack

MAX_ROUNDS = 1000
FEWEST_ADDED = 10  # in one round; as many as half of those that are active may enter
SLACK = 1e-10  # by which a slope must beat its penalty


def _on_face(hessian: np.ndarray, linear: np.ndarray, penalties: np.ndarray, x: np.ndarray, signs: np.ndarray) -> None:
    """Move `x` to the minimum with these `signs`. Each coordinate that reaches 0 on the way is dropped."""
    while len(active := np.flatnonzero((signs != 0) | (penalties == 0))):
        _, target, failed = lapack.dposv(hessian[active][:, active], (linear - penalties * signs)[active])
        if failed:
            raise np.linalg.LinAlgError
        here, crosses = x[active], (target * signs[active] <= 0) & (penalties[active] > 0)
        if not crosses.any():
            x[active] = target
            return
        reach = np.where(crosses, np.where(here == 0, 0, here / (here - target)), np.inf)
        x[active] = here + reach.min() * (target - here)
        dropped = active[reach <= reach.min()]
        x[dropped] = signs[dropped] = 0


def minimise_l1(hessian: np.ndarray, linear: np.ndarray, penalties: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise x'Hx / 2 − c'x + Σ λ_j |x_j| for a positive definite H with a diagonal near 1. Zeros are exact."""
    x, signs = start.copy(), np.sign(start)
    for done in range(MAX_ROUNDS):
        before = x.copy()
        _on_face(hessian, linear, penalties, x, signs)
        slopes = linear - hessian @ x
        excess = np.where((x == 0) & (penalties > 0), np.abs(slopes) - penalties * (1 + SLACK), 0)
        entering = np.argsort(-excess)[: min((excess > 0).sum(), max(FEWEST_ADDED, np.count_nonzero(x) // 2))]
        if not len(entering) or (done and np.array_equal(x, before)):
            break
        signs[entering] = np.sign(slopes[entering])
    return x
