"""What a method of inference provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import choice, share, whole
from modinf_pymc._inference.nuts.samplers import SAMPLERS
from modinf_pymc._results.fit import ModelFit


@dataclass(frozen=True)
class Sampling:
    """The options of `sample`, checked."""

    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    sampler: str = "nutpie"
    target_accept: float | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        choice(self.sampler, "sampler", SAMPLERS)
        for name, least in (("draws", 8), ("chains", 1), ("tune", 1), ("cores", 1)):
            if (value := getattr(self, name)) is not None or name in ("draws", "chains"):
                object.__setattr__(self, name, whole(value, name, least))
        if self.target_accept is not None:
            share(self.target_accept, "target_accept")


@dataclass(frozen=True)
class Method:
    """`fit` takes a model with its rows, the options for any draws, and a seed.

    A method that is faster for many models at once, as for folds or groups, also has `fit_together`. That takes
    the models, and perhaps for each an earlier fit to set out from, or None.
    """

    name: str
    fit: Callable[[BoundModel, Sampling, int], ModelFit]
    fit_together: Callable[..., Sequence[ModelFit]] | None = None
