"""PyMC's ADVI (Kucukelbir and others, 2017), on a posterior that is centred and scaled as for NUTS."""

import numpy as np
import pymc as pm

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.problem import Problem
from modinf_pymc._backend.standardised import Standardised
from modinf_pymc.errors import FitError

STEPS, LATENT_STEPS = 6000, 20_000
LEARNING_RATE, LONGEST_GRADIENT = 0.005, 100.0


def fit_advi(
    problem: Problem, centre: np.ndarray, scale: np.ndarray, method: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean, and the standard deviations or a root of the covariance, of the standardised coordinates.

    The optimiser's iterates never come to rest, so those of the second half are averaged (Dhaka and others, 2020).
    """
    steps = STEPS if problem.n_dense == problem.dim else LATENT_STEPS
    with working_on_graphs(), Standardised(problem, centre, scale).model:
        inference = (pm.ADVI if method == "advi" else pm.FullRankADVI)(random_seed=seed)
        approximation = inference.approx
        totals = [np.zeros_like(own.get_value()) for own in approximation.params]

        def add_up(_: object, __: object, step: int) -> None:
            for total, own in zip(totals, approximation.params, strict=True) if step > steps // 2 else ():
                total += own.get_value(borrow=True)

        try:
            inference.fit(
                steps,
                score=True,  # without it, PyMC draws the same noise at every step
                callbacks=[add_up],
                progressbar=False,
                obj_optimizer=pm.adam(learning_rate=LEARNING_RATE),
                total_grad_norm_constraint=LONGEST_GRADIENT * np.sqrt(problem.dim),
            )
        except FloatingPointError:
            raise FitError(
                "ADVI stepped to where the posterior has no density. Use method='laplace', or sample."
            ) from None
        for total, own in zip(totals, approximation.params, strict=True):
            own.set_value(total / (steps - steps // 2))
        spread = approximation.std.eval() if method == "advi" else np.linalg.cholesky(approximation.cov.eval())
        return approximation.mean.eval(), spread
