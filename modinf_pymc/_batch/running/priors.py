"""A job's shared priors: learnt once for the same rows, and kept in force until they have moved."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from modinf_pymc._batch.groups.fits import Failure, typed_frame
from modinf_pymc._batch.jobs.prepared import Prepared
from modinf_pymc._batch.sharing.history import History
from modinf_pymc._batch.sharing.learning import Learning, Mapper, learn, with_free_names
from modinf_pymc._batch.sharing.shared import Priors, Shared
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._progress import Progress
from modinf_pymc._spec.model import Model
from modinf_pymc._store.files import digest, is_intact, sealed, versions, write_atomically

# The rise in a group's mean log evidence at which new priors are taken. It estimates the Kullback-Leibler divergence
# between the two models of a group, and is that of a normal whose mean has moved by a tenth of its standard deviation.
MOVED = 0.005
PRIOR_COLUMNS: dict[str, Any] = {"model": str, "name": str, "estimate": float, "latest": float, "groups": "int64"}


def _key(*parts: Any) -> str:
    return digest(json.dumps(parts).encode())[:32]


def _path(out: Path, key: str) -> Path:
    return out / "parts" / f"priors-{Path(key).name}.json"


def read_priors(out: Path, key: str) -> Shared | None:
    """Read some priors from a job's folder, unless their file is absent or damaged."""
    if not ((path := _path(out, key)).is_file() and is_intact(content := path.read_bytes())):
        return None
    return Shared.from_record(json.loads(content)["priors"])


@dataclass
class Sharing:
    """Learns a job's priors. `state` has by model the key of those in force, and how they compare with the latest."""

    prepared: Prepared
    out: Path
    mapper: Mapper
    state: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[Diagnostic] = field(default_factory=list)
    _rows: list[list[Any]] = field(default_factory=list)
    _used: set[Path] = field(default_factory=set)

    def _learnt(self, definition: str, model: Model, history: History) -> tuple[str, Shared | Failure]:
        """Give the priors as they are read back, so that a resumed job has the very same."""
        key = _key(definition, history.fingerprint(model))
        self._used.add(path := _path(self.out, key))
        if found := read_priors(self.out, key):
            return key, found
        if isinstance(fresh := learn(model, history, self.mapper), Failure):
            return key, fresh
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, sealed({"priors": fresh.record()}))
        return key, read_priors(self.out, key) or fresh

    def _in_force(self, name: str, definition: str, model: Model, saved: Mapping[str, Any]) -> Shared | Failure:
        history = self.prepared.history()
        key, latest = self._learnt(definition, model, history)
        if isinstance(latest, Failure):
            return latest
        found, state = latest, {"definition": definition, "in_force": key, "latest": key, "gain": 0.0}
        if (
            saved.get("definition") == definition
            and saved["in_force"] != key
            and (old := read_priors(self.out, saved["in_force"]))
        ):
            gain = saved["gain"] if saved["latest"] == key else Learning(model, history, self.mapper).gain(old, latest)
            if gain < MOVED:
                found, state = old, state | {"in_force": saved["in_force"], "gain": gain}
                self._used.add(_path(self.out, saved["in_force"]))
                self.notes.append(diagnostic("priors_kept", model=name, gain=gain, limit=MOVED))
            else:
                self.notes.append(diagnostic("priors_moved", model=name))
        self.state[name] = state
        self.notes += [note.within(f"In the shared priors of {name!r}: ") for note in found.notes]
        self._rows += [[name, own, value, latest.values[own], latest.n_groups] for own, value in found.values.items()]
        return found

    def priors(self, saved: Mapping[str, Any], progress: bool | None) -> Priors:
        """Learn them from all rows, and for a backtest from those before each origin. `saved` is the last `state`."""
        job, history, now = self.prepared.job, self.prepared.history(), {}
        models = with_free_names(job.models, job.by)
        cutoffs = history.cutoffs(job.backtesting.horizon, job.backtesting.origins) if job.backtesting else []
        before: dict[str, dict[float, Shared | Failure]] = {name: {} for name in models}
        with Progress("Learning the priors", len(models) * (1 + len(cutoffs)), progress) as bar:
            for name, model in models.items():
                definition = _key(versions()["modinf_pymc"], model.to_dict(), job.by, job.missing)
                now[name] = self._in_force(name, definition, model, saved.get(name, {}))
                for cutoff in cutoffs:
                    bar.update(len(now) + sum(map(len, before.values())))
                    before[name][cutoff] = self._learnt(definition, model, history.before(cutoff))[1]
                bar.update(len(now) + sum(map(len, before.values())))
        return Priors(now, before)

    def table(self) -> pd.DataFrame:
        """Give each number that is in force, beside its estimate from the latest rows."""
        return typed_frame(self._rows, PRIOR_COLUMNS)

    def tidy(self) -> None:
        """Delete the priors that no longer count."""
        for path in set((self.out / "parts").glob("priors-*.json")) - self._used:
            path.unlink()
