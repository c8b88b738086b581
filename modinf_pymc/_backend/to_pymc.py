"""A model on the user's scale."""

from typing import Any

from modinf_pymc._backend.bind import bind
from modinf_pymc._calls import quiet, warn


def to_pymc(model: Any, data: Any = None, *, missing: str = "error") -> Any:
    """Build a plain PyMC model on the user's scale, to inspect or extend.

    It comes from the builder that every fit uses, without the whitening. Variables carry the names that results use.
    All rows, censored ones too, are in one observed variable, and weighted rows are written out. The density of a
    transformed response includes its Jacobian. Where a mixture's components have the same priors they are not
    ordered, so sort their draws.

    Parameters
    ----------
    model : Model, pymc.Model or CustomModel
        The spec.
    data : sequence or table
        The observations. A ready ``pm.Model`` needs none, and takes any by the names of its ``pm.Data``.
    missing : {"error", "drop"}
        What to do with rows that have missing values.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> [variable.name for variable in mi.to_pymc(mi.Model("normal"), [1.0, 2.5, 3.0]).free_RVs]
    ['mu', 'sigma']
    """
    with quiet():
        bound = bind(model, data, missing)
        built = bound.builder.user_model()
    warn(bound.notes)
    return built
