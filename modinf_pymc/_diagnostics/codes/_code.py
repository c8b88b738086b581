"""One entry of the catalogue, and its three severities."""

from typing import NamedTuple


class Code(NamedTuple):
    """`text` is a template for `Sentences`. `status` is what the finding alone would make of a fit."""

    severity: str
    text: str
    status: str

    @property
    def may_name_rows(self) -> bool:
        """Whether its message can cite rows, itself or through the `reason` that an error gave."""
        return any(name in self.text for name in ("{rows", "{places", "{reason"))


def info(text: str, status: str = "ok") -> Code:
    """Something was done or assumed, and the numbers stand."""
    return Code("info", text, status)


def caution(text: str, status: str = "ok") -> Code:
    """The numbers may not mean what the user expects."""
    return Code("caution", text, status)


def invalid(text: str, status: str = "ok") -> Code:
    """Some numbers are missing, or cannot be trusted."""
    return Code("invalid", text, status)
