"""What all wrappers share."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar

from modinf_pymc._families._base import Family, Params
from modinf_pymc._families._ops import Array
from modinf_pymc._families._pymc import custom_distribution


@dataclass(frozen=True)
class Wrapper(Family):
    """A family made from another. Whatever a wrapper does not define is that of its `base`."""

    base: Family
    layer: ClassVar[int]  # wrappers with a lower number go on first

    @classmethod
    def around(cls, base: Family, options: Mapping[str, Any]) -> Family:
        """Wrap `base` if a spec's options ask for it, or raise `SpecError` if it does not suit."""
        return base

    def recursion(self, p: Params) -> None:
        return None

    def distribution(self, p: Params, size: Any = None) -> Array:
        return custom_distribution(self, p, size)


for _name in {*dir(Family), *Family.__annotations__} - {*vars(Wrapper)}:
    if not _name.startswith("_"):
        setattr(Wrapper, _name, property(attrgetter(f"base.{_name}")))
