"""The structure of a log density: all that its graph depends on, and so the key that it is cached under."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from modinf_pymc._backend.blocks import Block, Ref
from modinf_pymc._spec.expression import Expression

ROWS = "rows."  # inputs whose names start so have a first axis of any length


@dataclass(frozen=True)
class Slot:
    """Where one of a family's parameters comes from: a column, some values, or a linear predictor."""

    name: str
    refs: tuple[Ref, ...] = ()  # its values, or the coefficients of a predictor's unwhitened columns
    link: str | None = None
    whitened: int | None = None  # the number of its `Affine` block
    groups: tuple[tuple[int, int], ...] = ()  # the number of each group term, and of its block
    guard: str | None = None  # the parameter's support, where the link can leave it


@dataclass(frozen=True)
class PriorTerm:
    """One distribution over a run of a block's values."""

    block: int
    start: int
    stop: int
    distribution: str
    arguments: tuple[tuple[str, Expression], ...]


@dataclass(frozen=True, eq=False)
class Penalty:
    """A user's penalty. Its function may change between calls, so it equals no other and is never reused."""

    function: Callable[[dict[str, Any]], Any]
    arguments: dict[str, Ref | tuple[Ref, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Structure:
    """A log density without its numbers."""

    family: str
    blocks: tuple[Block, ...]
    components: tuple[tuple[Slot, ...], ...]
    parts: tuple[str, ...]  # the kinds of rows: exact, right, left, between
    shares: tuple[Ref, ...] = ()
    priors: tuple[PriorTerm, ...] | None = None
    penalty: tuple[Ref, ...] | Penalty = ()
    # Where components cannot be relabelled, each one's slots for ordering, and whether a predictor orders them.
    ordering: tuple[tuple[tuple[str, tuple[Ref, ...]], ...], ...] = ()
    ordered_by: str | None = None
