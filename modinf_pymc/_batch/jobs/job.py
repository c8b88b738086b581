"""A job file: read, and checked as a whole."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pydantic

from modinf_pymc._analysis.quantities.expressions import named_texts
from modinf_pymc._batch.backtests.rolling import BACKTEST_COLUMNS, Backtesting, require_own_names
from modinf_pymc._batch.files.sources import Files, find_files
from modinf_pymc._batch.forecasts.forecast import QUANTILES, Forecasting, checked_quantiles
from modinf_pymc._batch.forecasts.totals import total_columns
from modinf_pymc._batch.groups.fits import COLUMNS
from modinf_pymc._batch.groups.keys import key_names
from modinf_pymc._batch.jobs.custom_identity import custom_record
from modinf_pymc._batch.monitor.arrivals import MONITOR_COLUMNS, TEST_COLUMNS
from modinf_pymc._batch.sharing.learning import with_free_names
from modinf_pymc._calls import amount, choice, whole
from modinf_pymc._data.files.options import Options, character, names
from modinf_pymc._inference.methods import Sampling, all_methods
from modinf_pymc._inference.methods.estimate import ml_target
from modinf_pymc._selection.criteria import all_criteria, table_columns
from modinf_pymc._selection.options import CompareOptions
from modinf_pymc._selection.splits import Splitting
from modinf_pymc._spec.model import CustomModel, Model, as_spec
from modinf_pymc._spec.model_space import is_model, prior_probabilities
from modinf_pymc._spec.settings import read_settings, require_within_limits
from modinf_pymc.errors import SpecError, suggest

VERSION = 1
BY_BACKTEST = "backtest"  # the criterion
ESTIMATE_COLUMNS: dict[str, Any] = {"model": str, "method": str} | COLUMNS
INTERVAL_COLUMNS: dict[str, Any] = {"lower": float, "upper": float, "n_obs": "int64"}  # after those
FAILURE_COLUMNS: dict[str, Any] = {"model": str, "method": str, "error": str, "reason": str}
_COMPARISON_KEYS = ("model_priors", "folds", "test_size", "refit", "split", "split_by")


class _Keys(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, protected_namespaces=())


class _ReadKeys(_Keys):
    text: str | list[str] = []
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    header: bool | int | None = None
    footer: int | None = None
    sheet: str | int | None = None
    na: str | list[str] = []
    totals: str | None = None


class _PredictKeys(_Keys):
    data: str | None = None
    quantiles: float | list[float] = list(QUANTILES)
    method: str | None = None
    criterion: str | None = None
    average: bool = False
    uncertainty: bool | None = None
    time: str | None = None
    horizon: int | None = None
    total: bool = False


class _BacktestKeys(_Keys):
    time: str
    horizon: int
    origins: int
    season: int | None = None


class _JobKeys(_Keys):
    version: int = VERSION
    data: str
    read: _ReadKeys = _ReadKeys()
    by: str | list[str] = []
    models: dict[str, Any]
    methods: str | list[str] = ["ml"]
    criteria: str | list[str] = []
    missing: str = "error"
    seed: int | None = None
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    model_priors: dict[str, float] | None = None
    folds: int = 10
    test_size: int | float = 0.2
    refit: str = "posterior"
    split: str = "shuffled"
    split_by: str | None = None
    penalty: float | None = None
    l1_ratio: float = 0.0
    quantities: dict[str, str] | list[str] = {}
    keep: bool = False
    share: bool = False
    predict: _PredictKeys | None = None
    backtest: _BacktestKeys | None = None


_TABLES: dict[Any, type[_Keys]] = {"read": _ReadKeys, "predict": _PredictKeys, "backtest": _BacktestKeys}


@dataclass(frozen=True)
class Job:
    """A checked job. `settings` is the same as plain data, with every default written out."""

    folder: Path  # that its paths are relative to
    data: str
    new_data: str | None
    read: Options
    by: list[str]
    models: dict[str, Model | CustomModel]
    methods: tuple[str, ...]
    comparison: CompareOptions | None
    sampling: Sampling
    missing: str
    seed: int | None
    penalty: float | None
    l1_ratio: float
    quantities: dict[str, str]
    keep: bool
    share: bool
    has_open_method: bool
    forecasting: Forecasting
    backtesting: Backtesting | None
    settings: dict[str, Any]

    def files(self, name: str) -> Files:
        """List the files that one of the job's paths stands for."""
        return find_files(self.folder, name)

    @property
    def specs(self) -> list[Model]:
        """The models that are not written in PyMC."""
        return [model for model in self.models.values() if isinstance(model, Model)]

    @property
    def criteria(self) -> tuple[str, ...]:
        """The names of the criteria."""
        return self.comparison.criteria if self.comparison else ()

    @property
    def times(self) -> list[str]:
        """The columns of times that the backtest and the forecasts name."""
        return [name for name in (self.backtesting and self.backtesting.time, self.forecasting.time) if name]

    def with_method(self, method: str) -> "Job":
        """Give the job with the one method that it had left open."""
        forecasting, settings = replace(self.forecasting, method=method), self.settings | {"methods": [method]}
        return replace(self, methods=(method,), forecasting=forecasting, settings=settings)

    @property
    def score_columns(self) -> dict[str, Any]:
        """The columns of the scores after the keys, with their types."""
        return {"model": str} | table_columns(self.criteria)


def is_complete(settings: Any) -> bool:
    """Tell whether a job's settings are as `Job.settings` has them: every key, and each of its right type."""
    try:
        return _JobKeys.model_validate(settings).model_dump() == settings
    except pydantic.ValidationError:
        return False


def _complaint(error: Mapping[str, Any]) -> str:
    """Put one of pydantic's errors in our words."""
    if error["type"] == "string_unicode":
        return f"The text {error['input']!r} is not valid Unicode."
    table = error["loc"][0] if error["loc"][0] in _TABLES and len(error["loc"]) > 1 else None
    key, known = (error["loc"][1], _TABLES[table].model_fields) if table else (error["loc"][0], _JobKeys.model_fields)
    if error["type"] in ("extra_forbidden", "invalid_key"):
        if not table and key in _ReadKeys.model_fields:
            return f"The key {key!r} belongs in the table [read]."
        if table and key in _JobKeys.model_fields:
            return f"[{table}] has no key {key!r}. In TOML, the job's own keys must come before the first table."
        return f"{f'[{table}]' if table else 'A job'} has no key {key!r}. {suggest(key, known)}"
    if error["type"] == "missing":
        return f"{f'[{table}]' if table else 'A job'} needs the key {key!r}."
    need = "a table" if "dict" in error["msg"] else error["msg"].removeprefix("Input should be ")
    need = "a name or a list of names" if known[key].annotation == str | list[str] else need
    return f"{f'{table}.' if table else ''}{key} must be {need}, not {error['input']!r}."


def _plain(value: Any) -> Any:
    """Write what Python callers may pass as a file would have it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Model):
        return value.to_dict()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _keys(content: Any) -> _JobKeys:
    if not isinstance(content, Mapping):
        raise SpecError(f"A job must be a table of keys, not a {type(content).__name__}.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise SpecError(f"The job has version {version}, from a newer modinf_pymc. Upgrade the package.")
    if not isinstance(content.get("data", ""), str | os.PathLike):
        raise SpecError(f"data must be the name of a file, not a {type(content['data']).__name__}. See also fit_many.")
    try:
        return _JobKeys.model_validate(_plain(content))
    except pydantic.ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the more useful of the two to hear about.
        errors = sorted(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        raise SpecError(_complaint(errors[0])) from None


def _model(name: str, spec: Any) -> Model | CustomModel:
    if name.encode(errors="replace").decode() != name:
        raise SpecError(f"The model's name {name!r} is not valid Unicode.")
    try:
        return as_spec(spec) if is_model(spec) else Model.from_dict(spec)
    except SpecError as error:
        astray = [key for key in spec if key in _JobKeys.model_fields] if isinstance(spec, dict) else []
        hint = f" In TOML, the job's own key {astray[0]!r} must come before the first table." if astray else ""
        raise SpecError(f"In models.{name}: {error}{hint}") from None


def _comparison(keys: _JobKeys, sampling: Sampling) -> CompareOptions | None:
    if not (criteria := tuple(name for name in names("criteria", keys.criteria) if name != BY_BACKTEST)):
        if idle := [key for key in _COMPARISON_KEYS if getattr(keys, key) != _JobKeys.model_fields[key].default]:
            raise SpecError(f"{idle[0]} acts on criteria, but the job has none.")
        return None
    prior_probabilities(list(keys.models), keys.model_priors)
    return CompareOptions(
        criteria=criteria,
        model_priors=keys.model_priors,
        refit=keys.refit,
        missing=keys.missing,
        splitting=Splitting(keys.folds, keys.test_size, keys.split, keys.split_by),
        sampling=sampling,
    )


def _checked_forecasting(
    given: Mapping[str, Any] | None, methods: Sequence[str], criteria: Sequence[str]
) -> Forecasting:
    """Check the keys of [predict] against the job's methods and criteria."""
    keys = _PredictKeys.model_construct(**(given or {}))
    if given is not None and not methods:
        raise SpecError("Predictions need fits, but the job has no methods.")
    method, criterion = keys.method or next(iter(methods), "ml"), keys.criterion
    if keys.method is not None and choice(method, "predict.method", all_methods()) not in methods:
        raise SpecError(f"predict.method is {method!r}, which is not among the job's methods. Add it to methods.")
    if criterion is not None and choice(criterion, "predict.criterion", [*all_criteria(), BY_BACKTEST]) not in criteria:
        if criterion == BY_BACKTEST:
            raise SpecError("predict.criterion is 'backtest', but the job has no table [backtest].")
        raise SpecError(f"predict.criterion is {criterion!r}, which is not among the job's criteria. Add it there.")
    if keys.average and criterion is None:
        raise SpecError("predict.average needs a predict.criterion to weight the models by.")
    if keys.horizon is not None and (keys.time is None or keys.data is not None):
        raise SpecError("predict.horizon makes the rows to predict, so it needs predict.time, and no predict.data.")
    horizon = None if keys.horizon is None else whole(keys.horizon, "predict.horizon")
    quantiles = checked_quantiles(keys.quantiles)
    return Forecasting(quantiles, keys.uncertainty, method, criterion, keys.average, keys.time, horizon, keys.total)


def forecasting_of(settings: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Forecasting:
    """Check a job's [predict], with any `changes`."""
    given = settings["predict"] if changes is None else (settings["predict"] or {}) | dict(changes)
    criteria = [*settings["criteria"], *([BY_BACKTEST] if settings["backtest"] else [])]
    return _checked_forecasting(given, settings["methods"], criteria)


def unscored_ranking(settings: Mapping[str, Any], sharing: Sequence[str]) -> list[str]:
    """Order the models for a series that is too short to score, with those that share priors first.

    Without shared priors or a backtest, a group has no score only where its models have failed.
    """
    is_short = bool(sharing) or (settings["predict"] or {}).get("criterion") == BY_BACKTEST
    return list(dict.fromkeys([*sharing, *settings["models"]])) if is_short else []


def read_options(read: Mapping[str, Any], by: Sequence[str]) -> Options:
    """Check the keys of [read]. The group keys are read as text."""
    given: dict[str, Any] = dict(read) | {key: character(read[key]) for key in ("sep", "thousands")}
    given["text"] = names("text", [*by, *names("text", read["text"])])
    given["na"] = names("na", read["na"])
    return Options(columns=(), by=tuple(by), **given)


def _penalty(keys: _JobKeys, methods: tuple[str, ...]) -> float | None:
    if keys.penalty is None:
        return None
    if "ml" not in methods:
        raise SpecError("A penalty belongs to the method 'ml', which the job does not have. Use a prior instead.")
    if amount(keys.penalty, "penalty") and keys.criteria:
        raise SpecError("The criteria score unpenalised fits, so a job cannot have both them and a penalty.")
    return keys.penalty


def _require_work(keys: _JobKeys, methods: tuple[str, ...]) -> None:
    if not methods and not keys.criteria:
        raise SpecError("The job has neither methods nor criteria, so there is nothing to do.")
    if (keys.keep or keys.quantities) and not methods:
        raise SpecError("keep and quantities act on fits, but the job has no methods.")


def _backtesting(keys: _JobKeys, methods: tuple[str, ...]) -> Backtesting | None:
    if keys.backtest is None:
        if BY_BACKTEST in names("criteria", keys.criteria):
            raise SpecError("The criterion 'backtest' needs the table [backtest], with time, horizon and origins.")
        return None
    if not methods:
        raise SpecError("A backtest needs fits, but the job has no methods.")
    require_own_names(keys.models)
    key_names(keys.by, BACKTEST_COLUMNS)
    return Backtesting(**keys.backtest.model_dump())


def _require_sharing(job: Job) -> None:
    with_free_names(job.models, job.by)
    if refits := [name for name in job.criteria if all_criteria()[name].fit == "refit"]:
        raise SpecError(f"{refits[0]} would score rows that the shared priors have seen. Use the table [backtest].")


def _checked(keys: _JobKeys, folder: Path) -> Job:
    whole(keys.version, "version")
    if not keys.models:
        raise SpecError("A job needs at least one model, such as [models.poisson] with family = 'poisson'.")
    models = {name: _model(name, spec) for name, spec in keys.models.items()}
    methods = tuple(choice(name, "A method", all_methods()) for name in names("methods", keys.methods))
    is_open = keys.share and "methods" not in keys.model_fields_set
    if is_open:  # until the data shows whether there is a closed form
        methods = ((keys.predict and keys.predict.method) or "laplace",)
    _require_work(keys, methods)
    sampling = Sampling(keys.draws, keys.tune, keys.chains, cores=1, progress=False)
    backtesting, by = _backtesting(keys, methods), key_names(keys.by, ())
    comparison = _comparison(keys, sampling)
    written: dict[str, Any] = {
        "by": by,
        "methods": list(methods),
        "criteria": list(comparison.criteria if comparison else ()),
        "models": {
            name: own.to_dict() if isinstance(own, Model) else custom_record(own) for name, own in models.items()
        },
        "quantities": named_texts(keys.quantities) if keys.quantities else {},
    }
    forecasting = forecasting_of(keys.model_dump() | written)
    if (
        keys.predict
        and keys.predict.data is None
        and not forecasting.horizon
        and (not keys.keep or forecasting.time or forecasting.total)
    ):
        raise SpecError("[predict] needs the key 'data', the file of rows to predict, or else 'time' and 'horizon'.")
    job = Job(
        folder=folder,
        data=keys.data,
        new_data=keys.predict.data if keys.predict else None,
        read=read_options(keys.read.model_dump(), by),
        by=by,
        models=models,
        methods=methods,
        comparison=comparison,
        sampling=sampling,
        missing=choice(keys.missing, "missing", ("error", "drop")),
        seed=None if keys.seed is None else whole(keys.seed, "seed", 0),
        penalty=_penalty(keys, methods),
        l1_ratio=ml_target(keys.penalty, keys.l1_ratio).l1_ratio,
        quantities=written["quantities"],
        keep=keys.keep,
        has_open_method=is_open and not (keys.predict and keys.predict.method),
        share=keys.share,
        forecasting=forecasting,
        backtesting=backtesting,
        settings=keys.model_dump() | written,
    )
    key_names(by, ESTIMATE_COLUMNS | FAILURE_COLUMNS | job.score_columns)
    key_names(by, total_columns(forecasting) if forecasting.total else ())
    key_names(
        [*by, forecasting.time] if forecasting.time and forecasting.time not in by else [],
        [*MONITOR_COLUMNS, *TEST_COLUMNS, "drifted"],
    )
    if job.share:
        _require_sharing(job)
    return job


def load_job(job: Any) -> Job:
    """Check a job from a file, whose paths are relative to that file, or from a dict."""
    if isinstance(job, Mapping):
        require_within_limits(job, "The job")
        return _checked(_keys(job), Path())
    if not isinstance(job, str | os.PathLike):
        raise SpecError(f"job must be the name of a TOML or JSON file, or a dict, not a {type(job).__name__}.")
    path = Path(os.path.expanduser(job))
    try:
        return _checked(_keys(read_settings(path, "The job file")), path.parent)
    except OSError as error:
        raise SpecError(f"{path}: The job file cannot be read ({error.strerror}).") from None
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None
