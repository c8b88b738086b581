"""The options of a comparison, checked."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from modinf_pymc._calls import choice, whole
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._selection.criteria import all_criteria, criteria_named
from modinf_pymc._selection.evidence import METHODS
from modinf_pymc._selection.model_fits import ScoringOptions, refit_methods
from modinf_pymc._selection.splits import Splitting
from modinf_pymc.errors import SpecError

DEFAULT_CRITERIA = ("aic", "bic", "loo", "waic")


@dataclass(frozen=True)
class CompareOptions(ScoringOptions):
    """All of `compare`'s options but the seed."""

    model_priors: Mapping[str, float] | None = None
    missing: str = "error"
    splitting: Splitting = field(default_factory=Splitting)

    @property
    def fits(self) -> set[str]:
        """The kinds of fit that the criteria judge."""
        return {criterion.fit for criterion in criteria_named(self.criteria)}

    @property
    def settings(self) -> dict[str, Any] | None:
        """The options that a result does not show, as plain data. None where the splits suit only these rows."""
        if self.splitting.given or not isinstance(self.splitting.split_by, str | None):
            return None
        return {
            "evidence_method": self.evidence_method,
            "max_refits": self.max_refits,
            "splitting": asdict(self.splitting),
            "sampling": {"draws": self.sampling.draws, "chains": self.sampling.chains},
        }

    @classmethod
    def from_settings(
        cls, criteria: tuple[str, ...], refit: str, priors: Mapping[str, float] | None, settings: Mapping[str, Any]
    ) -> Self:
        """Undo `settings`."""
        nested = {
            "splitting": Splitting(**settings.get("splitting", {})),
            "sampling": Sampling(**settings.get("sampling", {})),
        }
        return cls(criteria, refit, model_priors=priors, **{**settings, **nested})

    def __post_init__(self) -> None:
        given = [self.criteria] if isinstance(self.criteria, str) else self.criteria
        if not hasattr(given, "__iter__") or not (
            names := [choice(name, "A criterion", all_criteria()) for name in given]
        ):
            raise SpecError(f"criteria must list at least one of: {', '.join(all_criteria())}.")
        object.__setattr__(self, "criteria", tuple(dict.fromkeys(names)))
        choice(self.refit, "refit", refit_methods())
        choice(self.evidence_method, "evidence_method", METHODS)
        choice(self.missing, "missing", ("error", "drop"))
        whole(self.max_refits, "max_refits", 0)
        if self.model_priors is not None and "evidence" not in self.criteria:
            raise SpecError("model_priors acts on the criterion 'evidence' alone. Add that to criteria.")
