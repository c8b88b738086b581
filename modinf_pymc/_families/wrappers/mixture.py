"""A finite mixture. Component j has the parameters ``(name, j)`` and the share ``(SHARE, j)``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._families._base import Distribution, Family, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._pymc import logp_of, mixture_distribution
from modinf_pymc._families._special import Tails
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._numerics.mixtures import log_sum, mixture_moments, weighted_sum
from modinf_pymc.errors import SpecError

SHARE = "w"


@dataclass(frozen=True)
class Mixture(Wrapper):
    """Each row comes from one of `size` components of the same family."""

    size: int
    layer = 90

    @classmethod
    def around(cls, base: Family, options: Mapping[str, Any]) -> Family:
        if options["components"] == 1:
            return base
        if not base.mixes:
            raise SpecError(f"The {base.name} family takes no mixture: its components could not be told apart.")
        return cls(base, options["components"])

    def joined(self, components: list[Params], shares: list[Array]) -> Params:
        joined = {(SHARE, j): share for j, share in enumerate(shares)}
        for j, p in enumerate(components):
            joined |= {(name, j): value for name, value in p.items()}
        return joined

    def _components(self, p: Params) -> list[Params]:
        """Give each component's parameters and share, with the arrays that encode the rows."""
        components = [{key: value for key, value in p.items() if isinstance(key, str)} for _ in range(self.size)]
        for key, value in p.items():
            if isinstance(key, tuple):
                name, j = key
                components[j][name] = value
        return list(components)

    def distribution(self, p: Params, size: Any = None) -> Array:
        components = self._components(p)
        variables = [self.base.distribution(own, size) for own in components]
        return mixture_distribution([own[SHARE] for own in components], variables, size)

    def log_density(self, y: Array, p: Params) -> Array:
        return logp_of(self.distribution(p, y.shape[:1]), y)

    def _mixed_tails(self, tails: Callable[[Params], Tails], p: Params, xp: Ops) -> Tails:
        each = [(xp.log(own[SHARE]), tails(own)) for own in self._components(p)]
        lower, upper = (log_sum([share + own[side] for share, own in each], xp) for side in (0, 1))
        return lower, upper

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return self._mixed_tails(lambda own: self.base.tails(y, own, xp), p, xp)

    def parts(self, p: Params) -> list[tuple[Array, Distribution, Params]]:
        return [(own[SHARE], self.base, own) for own in self._components(p)]

    def margin(self, column: int) -> Distribution:
        return replace(self, base=self.base.margin(column))  # type: ignore[arg-type]

    def joint_terms(self, y: Array, p: Params) -> list[Array]:
        return [np.log(own[SHARE]) + self.base.log_likelihood(y, own) for own in self._components(p)]

    def log_tails(self, y: Array, p: Params) -> Tails:
        return self._mixed_tails(lambda own: self.base.log_tails(y, own), p, NUMPY)

    def log_likelihood(self, y: Array, p: Params) -> Array:
        return log_sum(self.joint_terms(y, p), NUMPY)

    def logpdf(self, y: Array, p: Params) -> Array:
        return log_sum([np.log(share) + part.logpdf(y, own) for share, part, own in self.parts(p)], NUMPY)

    def cdf(self, y: Array, p: Params) -> Array:
        return weighted_sum((share, part.cdf(y, own)) for share, part, own in self.parts(p))

    def sf(self, y: Array, p: Params) -> Array:
        return weighted_sum((share, part.sf(y, own)) for share, part, own in self.parts(p))

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return weighted_sum((share, part.mean(own)) for share, part, own in self.parts(p))

    def variance(self, p: Params) -> Array:
        return mixture_moments([(share, part.mean(own), part.variance(own)) for share, part, own in self.parts(p)])[1]

    def support(self, p: Params) -> tuple[Array, Array]:
        return self.base.support(self._components(p)[0])

    def cautions(self, p: Params) -> list[Diagnostic]:
        return list(dict.fromkeys(caution for own in self._components(p) for caution in self.base.cautions(own)))

    def bracket(self, q: float, p: Params) -> list[Array]:
        return [end for own in self._components(p) for end in self.base.bracket(q, own)]

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        components = self._components(p)
        draws = [self.base.rvs(own, size, rng) for own in components]
        thresholds = np.cumsum([np.broadcast_to(own[SHARE], size) for own in components[:-1]], axis=0)
        chosen = (rng.random(size) > thresholds).sum(axis=0)
        return np.choose(chosen[..., None] if self.columns else chosen, draws)


WRAPPER = Mixture
