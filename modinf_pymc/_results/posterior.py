"""The result of sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed, quiet
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.layout import variable_name
from modinf_pymc._diagnostics import listed, plural
from modinf_pymc._results.fit import DrawnFit
from modinf_pymc.errors import FitError

APPROXIMATIONS = ("laplace", "advi", "fullrank_advi")
MAX_LOG_LIKELIHOOD_CELLS = 50_000_000  # 400 MB


def mcmc_statistic(kind: str, values: np.ndarray, method: str) -> np.ndarray:
    """Compute ArviZ's ``ess``, ``rhat`` or ``mcse`` for each number in an array of chains by draws by numbers.

    ArviZ takes a range below 1e-15 for a constant, so the draws are standardised first.
    """
    from arviz_stats.base import array_stats

    if not values.shape[2]:
        return np.empty(0)
    centred = values - values[0, 0]
    spread = np.abs(centred).max(axis=(0, 1))
    scaled = np.moveaxis(centred / np.where(spread > 0, spread, 1), 2, 0)
    if kind == "rhat" and len(values) == 1:
        scaled = scaled[..., : values.shape[1] // 2 * 2].reshape(len(scaled), 2, -1)
    options = {"prob": (0.05, 0.95)} if method == "tail" else {}
    with quiet():
        result = np.asarray(getattr(array_stats, kind)(scaled, method=method, **options), dtype=float)
    return result * spread if kind == "mcse" else result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(DrawnFit):
    """Draws from a posterior, as `sample`, `approximate` and `update` return them.

    Attributes
    ----------
    mean, sd : pandas.Series
        Each parameter's posterior mean and standard deviation.
    idata : xarray.DataTree
        The draws for ArviZ, on the user's scale.
    status : str
        ``ok`` where R-hat, effective sample sizes and divergences pass our checks.
    sampler : str
        ``nutpie`` or ``pymc``, or the method of `approximate`.
    pareto_k : float
        The tail index of the importance weights that judged the draws, or NaN where NUTS made them.
    corrected : bool
        Whether the draws were resampled by those weights.
    seed : int
        The seed that was used.

    Examples
    --------
    >>> posterior = mi.sample(mi.Model("bernoulli", priors={"p": "Beta(2, 3)"}), [1, 1, 0, 1], seed=1)
    >>> posterior.status, round(float(posterior.mean["p"]), 1)
    ('ok', 0.6)
    """

    sampler: str
    pareto_k: float = np.nan
    corrected: bool = False
    _values: np.ndarray  # chains by draws by numbers
    _stats: Mapping[str, np.ndarray]  # the sampler's statistics, each chains by draws
    _checks: Mapping[str, np.ndarray]  # ess_bulk, ess_tail and r_hat, one entry a number

    @property
    def _draws(self) -> np.ndarray:
        """The draws of all chains together; with nothing free, one draw stands for all."""
        return self._values.reshape(-1, self._values.shape[2]) if self._values.size else np.empty((1, 0))

    @property
    def mean(self) -> pd.Series:
        """The posterior means."""
        return self._series(self._moments()[0], "mean")

    @property
    def sd(self) -> pd.Series:
        """The posterior standard deviations."""
        return self._series(self._moments()[1], "sd")

    def summary(self) -> pd.DataFrame:
        """Give each parameter's mean, sd, central 95% interval, Monte Carlo error and diagnostics."""
        with quiet():
            low, high = np.quantile(self._draws, [0.025, 0.975], axis=0)
            error = mcmc_statistic("mcse", self._values, "mean")
        columns = {"mean": self.mean, "sd": self.sd, "2.5%": low, "97.5%": high, "mcse_mean": error}
        return pd.DataFrame(columns | dict(self._checks), index=self._index())

    @cached_property
    def idata(self) -> Any:
        """The groups ``posterior``, ``sample_stats``, ``observed_data``, ``log_likelihood``, ``posterior_predictive``.

        Weighted rows are written out. The last three groups are left out where each would pass 400 MB, and where the
        rows share one density or an autoregression. The last is left out where a `CustomModel` cannot draw.
        """
        idata = fresh_idata(self)
        drawable = [own for own in self._for_response(None) if own._bound.builder.can_draw]
        if "log_likelihood" in idata.children and drawable:
            import xarray as xr

            idata["posterior_predictive"] = xr.merge([_replicated(own, idata) for own in drawable])
        return idata

    def _heldout(self, source: BoundModel, index: np.ndarray, seed: int) -> ResponseDistribution:
        if self.status == "unbounded":
            raise FitError("Its posterior is improper.")
        return super()._heldout(source, index, seed)

    def _record(self) -> dict[str, Any]:
        draws = {"draws": self._values, "sample_stats": self._stats, "diagnostics": self._checks}
        weighing = {} if np.isnan(self.pareto_k) else {"pareto_k": self.pareto_k, "corrected": self.corrected}
        return {"method": "sample", "sampler": self.sampler} | weighing | draws

    def _shown(self) -> pd.DataFrame:
        table = self.summary().round({"ess_bulk": 0, "ess_tail": 0, "r_hat": 3})
        return table.assign(mcse_mean=[float(f"{value:.2g}") for value in table["mcse_mean"]])

    def _headline(self) -> list[str]:
        chains, draws = self._values.shape[:2]
        run = f"{plural(chains, 'chain')} of {plural(draws, 'draw')} by {self.sampler}, seed {self.seed}"
        if not np.isnan(self.pareto_k):
            run += f"; {'reweighted' if self.corrected else 'not corrected'}, Pareto k {self.pareto_k:.2f}"
        summed = [f"Latent {listed(self._bound.hidden)} summed out: see .latent."] if self._bound.hidden else []
        return [
            f"Posterior ({self._subject()}): {self.status}",
            run,
            *summed,
            *self._series_line(),
            *self._default_priors_line(),
        ]


def _coordinate(labels: tuple[Any, ...]) -> np.ndarray:
    """Give labels as numbers or as text, which netCDF can hold."""
    values = np.array(labels)
    return values if values.dtype.kind in "iuf" else np.array([str(label) for label in labels])


def _row_groups(posterior: Posterior, coords: dict[str, np.ndarray]) -> dict[str, Any]:
    """Give the groups ``log_likelihood`` and ``observed_data``."""
    import xarray as xr

    bound, lead = posterior._bound, posterior._values.shape[:2]
    name, rows = variable_name(bound.response_name), np.repeat(np.arange(len(bound.table)), bound.counts.astype(int))
    dim = {f"{name}_dim_0": np.arange(len(rows))}
    with quiet():
        terms = np.hstack([chunk for _, chunk in bound.pointwise(posterior._draws)])[:, rows]
    terms = terms.reshape(*lead, -1) if bound.names else np.tile(terms, (*lead, 1))
    observed = bound.response()[0][rows]
    columns = bound.family.columns
    entries = {f"{name}_column": np.array(columns)} if columns else {}
    if observed.dtype == object:
        observed = observed.astype(str)
    else:
        whole = bound.discrete and np.isfinite(observed).all() and (observed % 1 == 0).all()
        observed = observed.astype(int if whole else float)
    return {
        "log_likelihood": xr.Dataset({name: ((*coords, *dim), terms)}, coords=coords | dim),
        "observed_data": xr.Dataset(
            {name: (tuple(dim | entries), observed)} if bound.has_row_values else {}, dim | entries
        ),
    }


def _replicated(posterior: Posterior, idata: Any) -> Any:
    """Draw the training rows once for each draw, by `pm.sample_posterior_predictive`. No value is censored."""
    observed = idata["observed_data"][variable_name(posterior._bound.response_name)]
    posterior_draws = idata["log_likelihood"]
    like = observed.expand_dims({dim: posterior_draws[dim].to_numpy() for dim in ("chain", "draw")})
    bound, size = posterior._bound, like.sizes["chain"] * like.sizes["draw"]
    bound = bound.builder.written_out(bound)
    with quiet():
        distribution = bound.distribution(posterior._draws, bound.table, response=False).simulated()
        rng = np.random.default_rng(child_seed(posterior.seed or 0, "replicates"))
        drawn = distribution.draw(np.arange(size) % distribution.n_draws, rng)
    if bound.labels is not None:
        drawn = _coordinate(tuple(bound.labels))[drawn]
    return like.copy(data=drawn.reshape(like.shape)).to_dataset()


def fresh_idata(posterior: Posterior) -> Any:
    """Build `idata` anew, without its predictive draws or any change that the user has made to it."""
    import xarray as xr

    bound, chains = posterior._bound, posterior._values
    coords, variables = {"chain": np.arange(chains.shape[0]), "draw": np.arange(chains.shape[1])}, {}
    for name, variable in bound.variables.items():
        own = coords | {variable_name(dim): _coordinate(labels) for dim, labels in variable.coords}
        values = chains[..., list(bound.layout.positions(variable.names))].reshape(*map(len, own.values()))
        variables[variable_name(name)] = xr.DataArray(values, coords=own, dims=list(own))
    stats = {key: (tuple(coords), value.copy()) for key, value in posterior._stats.items()}
    groups = {"posterior": xr.Dataset(variables, coords=coords), "sample_stats": xr.Dataset(stats, coords=coords)}
    if chains.shape[0] * chains.shape[1] * bound.n_obs <= MAX_LOG_LIKELIHOOD_CELLS and not (
        bound.joint or bound.plan.serial
    ):
        each = [_row_groups(own, coords) for own in posterior._for_response(None)]
        groups |= {name: xr.merge([own[name] for own in each]) for name in each[0]}
    return xr.DataTree.from_dict(groups)


def divergences_of(posterior: Posterior) -> np.ndarray:
    """Mark the draws that diverged, in an array of chains by draws."""
    return posterior._stats.get("diverging", np.zeros(posterior._values.shape[:2], bool))
