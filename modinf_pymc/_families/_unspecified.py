"""The family of a model that is written in PyMC."""

from modinf_pymc._families._base import Family


class Unspecified(Family):
    """It has no name, parameters or traits, so whatever depends on one of those does not apply."""

    parameters = ()

    @property
    def name(self) -> str:
        return ""
