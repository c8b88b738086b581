"""The options of `read_data`, checked before the file is opened."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from modinf_pymc.errors import SpecError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Options:
    """What the caller said about a file. None means that it is to be worked out."""

    text: tuple[str, ...]
    columns: tuple[str, ...]
    sep: str | None
    decimal: str | None
    thousands: str | None
    encoding: str | None
    header: bool | int | None
    footer: int | None
    sheet: str | int | None
    na: tuple[str, ...] = ()
    totals: str | None = None
    dates: Mapping[str, str | None] = field(default_factory=dict)  # each column's format, if it is given
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of columns whose labels a model names
    by: tuple[str, ...] = ()  # a job's keys. A total under a key of its own is a group, and counts nothing twice
    verbatim: bool = False  # whether the columns are only passed through, and must stay as they were written
    # The decimal marks that a job's files show, by their separators.
    marks_in_job: Callable[[], Mapping[str | None, set[str]]] = dict

    def __post_init__(self) -> None:
        self._check_characters()
        header, footer, sheet = self.header, self.footer, self.sheet
        if not (header is None or isinstance(header, bool) or (isinstance(header, int) and header >= 1)):
            raise SpecError(f"header must be true, false or a line number counted from 1, not {header!r}.")
        if not (footer is None or (type(footer) is int and footer >= 0)):
            raise SpecError(f"footer must be a number of rows, 0 or more, not {footer!r}.")
        if not (sheet is None or isinstance(sheet, str) or (type(sheet) is int and sheet >= 1)):
            raise SpecError(f"sheet must be a name or a position counted from 1, not {sheet!r}.")
        if self.totals not in (None, "drop", "keep"):
            raise SpecError(f"totals must be 'drop' or 'keep', not {self.totals!r}.")

    def _check_characters(self) -> None:
        sep = self.sep
        if sep is not None and not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'):
            raise SpecError(f"sep must be one ASCII character other than a quote, or 'tab' or 'space', not {sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise SpecError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.thousands not in (None, ",", ".", " ", "'"):
            raise SpecError(f"thousands must be a comma, a point, a space or an apostrophe, not {self.thousands!r}.")
        if self.decimal is not None and self.decimal == self.thousands:
            raise SpecError(f"decimal and thousands must differ, but both are {self.decimal!r}.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, TypeError, ValueError):
                raise SpecError(f"encoding {self.encoding!r} is not known. Try 'utf-8' or 'cp1252'.") from None

    @property
    def mark(self) -> str | None:
        """The decimal mark, if `decimal` states it or `thousands` implies it."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    @property
    def wanted(self) -> tuple[str, ...]:
        """Every name that the file must have."""
        return tuple(dict.fromkeys([*self.columns, *self.text, *self.dates]))


def character(value: str | None) -> str | None:
    """Turn the name of a character that is awkward to type in a shell into the character."""
    return _SEPARATOR_NAMES.get(value, value) if isinstance(value, str) else value


def names(option: str, value: str | Iterable[str] | None) -> tuple[str, ...]:
    """Accept one name or several, and drop repeats."""
    if value is None:
        return ()
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in items):
        raise SpecError(f"{option} must be a name or a list of them, not {value!r}.")
    return tuple(dict.fromkeys(items))


def date_formats(dates: str | Iterable[str] | Mapping[str, str | None]) -> dict[str, str | None]:
    """Accept the names of date columns, or a dict that gives each one's format."""
    formats = dict.fromkeys(names("dates", dates))
    if isinstance(dates, Mapping):
        formats.update(dates)
    for name, given in formats.items():
        if given is not None and not (isinstance(given, str) and "%" in given):
            raise SpecError(f"dates must give {name!r} a format such as '%d/%m/%Y', or None, not {given!r}.")
    return formats


def setting(option: str, value: str | int) -> str:
    """Show an option as it is written in Python or a job file, and on the command line."""
    if not isinstance(value, str):
        return f"{option}={value} (--{option} {str(value).lower()})"
    return f'{option}="{value}" (--{option} "{value}")' if option != "text" else f'text=["{value}"] (--text "{value}")'
