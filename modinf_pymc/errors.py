"""The errors and the warning that the package raises."""

import difflib
from collections.abc import Iterable


class ModinfError(Exception):
    """Base class of every error that this package raises on purpose.

    Examples
    --------
    >>> issubclass(mi.DataError, mi.ModinfError)
    True
    """


class SpecError(ModinfError, ValueError):
    """A model, prior, formula, job or option is not valid.

    Examples
    --------
    >>> try:
    ...     mi.Model("poison")
    ... except mi.SpecError as error:
    ...     "poisson" in str(error)
    True
    """


class DataError(ModinfError, ValueError):
    """The data, or a file, cannot be used as it is.

    Examples
    --------
    >>> try:
    ...     mi.fit_ml(mi.Model("poisson"), [-1, 2])
    ... except mi.DataError as error:
    ...     "row 0" in str(error)
    True
    """


class FitError(ModinfError):
    """A valid model and valid data gave no result.

    Examples
    --------
    >>> issubclass(mi.FitError, mi.ModinfError)
    True
    """


class NotConjugateError(ModinfError):
    """The model has no closed-form posterior that `exact` knows.

    Examples
    --------
    >>> try:
    ...     mi.exact(mi.Model("weibull"), [1.0, 2.0])
    ... except mi.NotConjugateError:
    ...     print("use mi.sample")
    use mi.sample
    """


class ModinfWarning(UserWarning):
    """A result needs care. Its text is also kept in the result's ``notes``.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=mi.ModinfWarning):
    ...     mi.fit_ml(mi.Model("bernoulli"), [1, 1, 1]).status
    'boundary'
    """


def suggest(name: object, known: Iterable[object]) -> str:
    """End an error message with the nearest known name, or else with the list of them."""
    names = [str(item) for item in known]
    folded = {item.casefold(): item for item in names}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    listed = ", ".join(repr(item) for item in names[:20]) + (", ..." if len(names) > 20 else "")
    hint = f"Did you mean {folded[close[0]]!r}? " if close else ""
    return f"{hint}Choose from: {listed}." if names else "There are none to choose from."
