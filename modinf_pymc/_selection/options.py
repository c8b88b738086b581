"""The options of a comparison, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from modinf_pymc._calls import choice, whole
from modinf_pymc._inference.sample import Sampling
from modinf_pymc._results.comparison import COLUMNS
from modinf_pymc._selection.evidence import METHODS
from modinf_pymc._selection.splits import Splitting
from modinf_pymc.errors import SpecError

DEFAULT_CRITERIA = ("aic", "bic", "loo", "waic")
MAX_REFITS = 30


@dataclass(frozen=True)
class CompareOptions:
    """All of `compare`'s options but the seed."""

    criteria: tuple[str, ...] = DEFAULT_CRITERIA
    model_priors: Mapping[str, float] | None = None
    refit: str = "posterior"
    evidence_method: str = "auto"
    max_refits: int = MAX_REFITS
    missing: str = "error"
    splitting: Splitting = field(default_factory=Splitting)
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        given = [self.criteria] if isinstance(self.criteria, str) else self.criteria
        if not hasattr(given, "__iter__") or not (names := [choice(name, "A criterion", COLUMNS) for name in given]):
            raise SpecError(f"criteria must list at least one of: {', '.join(COLUMNS)}.")
        object.__setattr__(self, "criteria", tuple(dict.fromkeys(names)))
        choice(self.refit, "refit", ("posterior", "ml", "map"))
        choice(self.evidence_method, "evidence_method", METHODS)
        choice(self.missing, "missing", ("error", "drop"))
        whole(self.max_refits, "max_refits", 0)
        if self.model_priors is not None and "evidence" not in self.criteria:
            raise SpecError("model_priors acts on the criterion 'evidence' alone. Add that to criteria.")
