"""The errors and the warning that the package raises."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 200  # far more than any list of our own, so only users' labels and columns are ever abridged
_LONG_NAME = 10  # letters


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
    """End an error message with the known names, and before them the nearest if it may be what was meant."""
    names = [str(item) for item in known]
    if not names:
        return "There are none to choose from."
    typed, folded = str(name).casefold(), {item.casefold(): item for item in names}
    close = [item for item in difflib.get_close_matches(typed, folded, n=5) if _is_slip(typed, item)]
    hint = f"Did you mean {folded[close[0]]!r}? " if close else ""
    if len(names) > _MOST_LISTED:
        return f"{hint}There are {len(names):,} to choose from, such as {', '.join(map(repr, names[:10]))}."
    return f"{hint}Choose from: {', '.join(map(repr, names))}."


def _is_slip(typed: str, name: str) -> bool:
    """Tell whether two names differ by one letter, or by two if they are long."""
    shared = sum(block.size for block in difflib.SequenceMatcher(None, typed, name).get_matching_blocks())
    longest = max(len(typed), len(name))
    return longest - shared <= (2 if longest >= _LONG_NAME else 1)
