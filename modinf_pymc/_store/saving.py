"""`save` and `load`."""

import json
import os
import re
from pathlib import Path
from typing import Any

from modinf_pymc._calls import quiet
from modinf_pymc._store import netcdf
from modinf_pymc._store.files import is_intact, sealed, versions, write_atomically
from modinf_pymc._store.migrate import migrate
from modinf_pymc._store.records import from_record, to_record
from modinf_pymc._store.values import decode, encode
from modinf_pymc.errors import DataError, ModinfError, SpecError

FORMAT, VERSION = "modinf-result", 3
# Every version starts its JSON this way: the whole file, or the last line of a netCDF file.
_HEAD = re.compile(rb'\{\s*"format":\s*"modinf-result",\s*"version":\s*(\d{1,9})')


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not Path(os.fsdecode(path)).name:
        raise SpecError(f"path must be the name of a file, not {path!r}.")
    return Path(os.path.expanduser(os.fsdecode(path)))


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a result to one file, which appears whole or not at all.

    A posterior is written as netCDF, which ArviZ opens directly, and the rest as JSON, whatever the file's name.
    The file of a fit, comparison, average or search contains the training columns.

    Parameters
    ----------
    result : Estimate, Posterior, or any other result but a Predictive or an Evidence
        What to save.
    path : str or path-like
        The file. One that exists is replaced.

    Raises
    ------
    DataError
        If the file cannot be written.

    Examples
    --------
    >>> mi.save(mi.fit_ml(mi.Model("poisson"), [1, 2, 6]), "fit.json")
    >>> mi.load("fit.json").status
    'ok'
    """
    with quiet():
        kind, record = to_record(result)
        head = {"format": FORMAT, "version": VERSION, "kind": kind}
        document, target = head | {"versions": versions()} | record, _path(path)
        if kind == "posterior":
            content = sealed(head, netcdf.to_netcdf(result, document) + b"\n")  # HDF5 ignores what follows its end
        else:
            content = sealed(encode(document))
    try:
        write_atomically(target, content)
    except OSError as error:
        raise DataError(f"{target}: The file cannot be written ({error.strerror or error}).") from error


def _document(content: bytes) -> dict[str, Any]:
    is_netcdf = content.startswith(netcdf.MAGIC)
    head = _HEAD.search(content[-300:]) if is_netcdf else _HEAD.match(content)
    if head is None:
        raise DataError(
            "This netCDF file was not written by save, or it was cut short, damaged or rewritten since."
            if is_netcdf
            else "This file was not written by save, or it is damaged."
        )
    if int(head[1]) > VERSION:
        raise DataError(
            f"The file has format version {int(head[1])}, from a newer modinf_pymc; this one reads up to version "
            f"{VERSION}. Upgrade the package."
        )
    if not is_intact(content):
        raise DataError("The file is damaged: it was cut short or changed after it was saved. Use another copy.")
    document = netcdf.from_netcdf(content) if is_netcdf else decode(json.loads(content))
    migrate(document, int(head[1]))
    return document


def load(path: str | os.PathLike[str], *, model: Any = None) -> Any:
    """Read a result that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.
    model : pymc.Model, CustomModel, or dict of models by name, optional
        Code is never saved, so a result of a `CustomModel` needs that model again. A comparison takes a dict.

    Returns
    -------
    Estimate, Posterior, ExactPosterior, Comparison, Average, Search, Tuning, Report, PaperTable or LikelihoodRatio
        It has the numbers, priors and notes that were saved, and `predict` takes it as before.

    Raises
    ------
    DataError
        If the file is missing, damaged or from a newer version, or if the model no longer gives the saved numbers.

    Examples
    --------
    >>> mi.save(mi.fit_ml(mi.Model("normal", "y ~ center(x)"), {"x": [0, 1, 2, 3], "y": [1, 3, 2, 5]}), "line.json")
    >>> mi.predict(mi.load("line.json"), {"x": [10]}).mean().round(6)
    array([12.1])
    """
    source = _path(path)
    try:
        content = source.read_bytes()
    except OSError as error:
        raise DataError(f"{source}: The file cannot be read ({error.strerror or error}).") from None
    try:
        with quiet():
            return from_record(_document(content), model)
    except ModinfError as error:
        raise type(error)(f"{source}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OSError) as error:
        raise DataError(f"{source}: The file is damaged: its content is not valid ({error!r}).") from error
