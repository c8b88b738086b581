"""The quantities that a claim can be about."""

from dataclasses import dataclass
from typing import Any

from modinf_pymc.errors import SpecError, suggest


@dataclass(frozen=True)
class Kind:
    """What a claim of one kind gives and reads, and what its truth rests on."""

    at_parameters: bool = False  # whether it is a function of the parameters
    at_new_row: bool = False
    one_number: bool = False
    density: bool = False  # whether it may be a distribution
    uses_prior: bool = False
    integrated: bool = False  # whether it is of the model with any group effects integrated out
    refits: bool = False  # whether one trial takes many fits, so that only a few trials are run
    shape_fails: bool = False  # whether an answer of the wrong shape is a failed trial, and not an error
    parts: tuple[str, ...] = ()  # the keys that its dict may have, besides parameters


KINDS = {
    "loglik": Kind(at_parameters=True, one_number=True, shape_fails=True),
    "loglik_kernel": Kind(at_parameters=True, one_number=True),
    "gradient": Kind(at_parameters=True, integrated=True, shape_fails=True),
    "hessian": Kind(at_parameters=True, integrated=True),
    "fisher": Kind(at_parameters=True),
    "ml": Kind(integrated=True, shape_fails=True),
    "map": Kind(uses_prior=True, integrated=True, shape_fails=True),
    "bias": Kind(at_parameters=True, refits=True),
    "sampling_variance": Kind(at_parameters=True, refits=True),
    "mean": Kind(uses_prior=True, shape_fails=True),
    "variance": Kind(uses_prior=True, shape_fails=True),
    "prior": Kind(at_parameters=True, density=True, uses_prior=True, shape_fails=True),
    "posterior": Kind(at_parameters=True, density=True, uses_prior=True, shape_fails=True),
    "log_kernel": Kind(at_parameters=True, one_number=True, uses_prior=True),
    "conditional": Kind(at_parameters=True, density=True, uses_prior=True),
    "log_evidence": Kind(one_number=True, uses_prior=True, shape_fails=True),
    "predictive": Kind(at_new_row=True, one_number=True, density=True, uses_prior=True, shape_fails=True),
    "prior_predictive": Kind(at_new_row=True, one_number=True, density=True, uses_prior=True),
    "cov": Kind(uses_prior=True),
    "laplace": Kind(
        at_parameters=True, density=True, uses_prior=True, integrated=True, parts=("mode", "cov", "log_evidence")
    ),
    "em_step": Kind(at_parameters=True, parts=("responsibilities",)),
    "elbo": Kind(one_number=True, uses_prior=True),
    "mean_field": Kind(density=True, uses_prior=True),
    "aic": Kind(one_number=True, integrated=True),
    "bic": Kind(one_number=True, integrated=True),
    "exact_loo": Kind(one_number=True, uses_prior=True, refits=True),
}


def kind_of(key: Any) -> str:
    """Give the quantity in a key such as ``"log_kernel: step 2"``."""
    kind = key.partition(":")[0].strip() if isinstance(key, str) else key
    if kind not in KINDS:
        raise SpecError(f"There is no claim {kind!r}. {suggest(kind, KINDS)}")
    return kind
