"""Markov chains over models, with add, drop and swap moves (Madigan and York, 1995; Brown et al., 1998).

The chains are independent and start far apart, so the spread of their averages is the Monte Carlo error, whatever
their autocorrelation. They run in rounds of growing length, and only the last round counts.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._progress import Progress
from modinf_pymc._selection.search.scores import Scorer
from modinf_pymc._selection.search.tally import Findings, Leaders, Tally, keys
from modinf_pymc._terms._base import term_name

CHAINS = 32
TARGET_SE = 0.01  # of every inclusion probability
MAX_R_HAT = 1.05
SWAP_SHARE = 0.3
WARM_UP, LEAST_ROUND = 10, 400  # steps for each term; and the fewest steps of any round
GROWTH = (1.5, 6.0)  # of a round beside the one before
ROWS_A_COLUMN = 4  # at least, in a start. Chains seldom leave the models that fit almost any response exactly
FAIR_TRIAL = 0.1  # the share of the limit on steps after which chains that still disagree are given up
BLOCK = 50  # steps between updates of the totals
CACHE_BYTES = 30_000_000
FEW_VISITS = 100


@dataclass
class _Round:
    length: int
    tally: Tally
    inclusion: np.ndarray  # in each chain
    log_leader_weight: float  # of the models that led when the round began
    leader_visits: int = 0

    @property
    def errors(self) -> np.ndarray:
        # A term that has seldom or never moved is known no better than one in the number of times that it was tried.
        tries = self.length * (1 - SWAP_SHARE) * CHAINS / self.inclusion.shape[1]
        return np.hypot(self.inclusion.std(axis=0, ddof=1) / math.sqrt(CHAINS), 1 / max(tries, 2))

    @property
    def r_hat(self) -> np.ndarray:
        within = (self.inclusion * (1 - self.inclusion)).mean(axis=0)
        return np.sqrt(1 + self.inclusion.var(axis=0, ddof=1) / np.maximum(within, 1e-12))

    @property
    def apart(self) -> np.ndarray:
        return (self.errors > TARGET_SE) & (self.r_hat > MAX_R_HAT)


class _Chains:
    """All chains step together, so that their proposals are scored in one batch."""

    def __init__(self, scorer: Scorer, leaders: Leaders, rng: np.random.Generator) -> None:
        self._scorer, self._space, self._leaders, self._rng = scorer, scorer.space, leaders, rng
        self._cache: dict[bytes, bytes] = {}
        self._unseen: list[np.ndarray] = []  # records that `leaders` has yet to take in
        self.state = self._starts()
        self._log_posterior = leaders.log_posterior(self.state)

    def _records(self, included: np.ndarray) -> np.ndarray:
        if len(self._cache) * self._scorer.dtype.itemsize > CACHE_BYTES:
            self._cache.clear()
        wanted = keys(included).tolist()
        if new := {key: i for i, key in enumerate(wanted) if key not in self._cache}:
            self._unseen.append(self._scorer.score(included[list(new.values())]))
            self._cache.update(zip(new, self._unseen[-1].view(f"V{self._scorer.dtype.itemsize}").tolist(), strict=True))
        return np.frombuffer(bytearray().join(self._cache[key] for key in wanted), self._scorer.dtype)

    def _starts(self) -> np.ndarray:
        """Start from models of every size that the rows can bear. A start that cannot be ranked loses terms."""
        space, rng = self._space, self._rng
        shares = np.linspace(0, min(1.0, self._scorer.n_obs / ROWS_A_COLUMN / len(space.term_of_column)), CHAINS)
        included = rng.random((CHAINS, len(space.terms))) < shares[:, None]
        while True:
            included &= ~(~included @ space.needs.T)
            records = self._records(included)
            if not (unranked := np.isinf(records["log_weight"]) & included.any(axis=1)).any():
                return records
            included[unranked] &= rng.random(included[unranked].shape) < 0.5

    def _proposals(self) -> np.ndarray:
        """Turn one term over, or swap one that is in for one that is out. Each move is as likely as its reverse."""
        included, chains = self.state["included"].copy(), np.arange(CHAINS)
        noise, swaps = self._rng.random(included.shape), self._rng.random(CHAINS) < SWAP_SHARE
        leaving, entering = (noise + included).argmax(axis=1), (noise + ~included).argmax(axis=1)
        turned = ~included[chains, noise.argmax(axis=1)]
        included[chains[~swaps], noise.argmax(axis=1)[~swaps]] = turned[~swaps]
        swaps &= leaving != entering  # they are the same where all terms are in, or none
        included[chains[swaps], leaving[swaps]], included[chains[swaps], entering[swaps]] = False, True
        return np.where(self._space.allows(included)[:, None], included, self.state["included"])

    def _step(self) -> np.ndarray:
        proposed = self._records(self._proposals())
        log_posterior = self._leaders.log_posterior(proposed)
        accepted = log_posterior >= self._log_posterior - self._rng.exponential(size=CHAINS)
        self.state[accepted], self._log_posterior[accepted] = proposed[accepted], log_posterior[accepted]
        return self.state

    def run(self, length: int, progress: bool | None) -> _Round:
        leaders, dtype = self._leaders, self._scorer.dtype
        weight = special.logsumexp(leaders.log_posterior(leaders.records)) if len(leaders.records) else -np.inf
        found = _Round(length, Tally(dtype), np.zeros(self.state["included"].shape), weight)
        leading = keys(leaders.records["included"])
        with Progress(f"Running {CHAINS} chains for {length:,} steps", length, progress) as bar:
            for done in range(0, length, BLOCK):
                states = np.empty((min(BLOCK, length - done), CHAINS), dtype)
                for row in states:
                    row[:] = self._step()
                found.tally.add(states.ravel(), np.where(np.isinf(states["log_weight"]), -np.inf, 0.0).ravel())
                found.inclusion += states["included"].sum(axis=0) / length
                found.leader_visits += int(np.isin(keys(states["included"]), leading).sum())
                leaders.add(np.concatenate([np.empty(0, dtype), *self._unseen], dtype=dtype))
                self._unseen.clear()
                bar.update(done + len(states))
        return found


def _judged(last: _Round, names: list[str]) -> list[Diagnostic]:
    """Diagnose the last round."""
    notes, rough = [], last.errors > TARGET_SE
    if (apart := last.apart).any():
        notes.append(
            diagnostic(
                "chains_disagree",
                terms=[names[j] for j in np.flatnonzero(apart)],
                r_hat=min(last.r_hat[apart].max(), 99),
            )
        )
    elif rough.any():
        notes.append(diagnostic("rough_inclusion", error=last.errors.max()))
    if last.leader_visits < FEW_VISITS:
        notes.append(diagnostic("thin_probability"))
    return notes


def run_chains(scorer: Scorer, leaders: Leaders, most_steps: int, seed: int, progress: bool | None) -> Findings:
    """Run until every inclusion probability is precise, or each chain has taken `most_steps`."""
    chains = _Chains(scorer, leaders, np.random.default_rng(seed))
    length = steps = min(max(WARM_UP * len(scorer.space.terms), LEAST_ROUND), most_steps // 3)
    last = chains.run(length, progress)
    while steps < most_steps:
        wanted = math.ceil(length * np.clip(1.3 * (last.errors.max() / TARGET_SE) ** 2, *GROWTH))
        # What would be too little for a further round goes to this one.
        length = wanted if steps + wanted * (1 + GROWTH[0]) <= most_steps else most_steps - steps
        last, steps = chains.run(length, progress), steps + length
        if last.errors.max() <= TARGET_SE or (last.apart.any() and length >= FAIR_TRIAL * most_steps):
            break
    # The share of visits to a set of models whose weights are known gives the total (George and McCulloch, 1997).
    log_total = last.log_leader_weight - math.log(max(last.leader_visits, 1) / (length * CHAINS))
    log_total = np.logaddexp.reduce(leaders.log_posterior(leaders.records), initial=-np.inf).clip(min=log_total)
    notes = _judged(last, [term_name(term) for term in scorer.space.terms])
    if len(scorer.space.term_of_column) >= scorer.n_obs:
        notes.append(diagnostic("wide_search"))
    return Findings(last.tally, float(log_total), last.errors, length, tuple(notes))
