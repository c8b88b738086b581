"""Tell whether a CustomModel is still the one that finished work was made with."""

import dis
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from modinf_pymc._spec.model import CUSTOM_OPTIONS, CustomModel, is_pymc_model
from modinf_pymc.errors import SpecError

_PYTHONS_OWN = ("__", "_abc_")  # how the names start under which Python keeps its records of a class


def _code_parts(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_parts(constant)


def _is_library(name: str) -> bool:
    """Tell whether a module is a library's, and not the user's."""
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    package = name.partition(".")[0]
    return "-packages" in path or package in sys.stdlib_module_names or package == "modinf_pymc"


def _is_installed(value: Any) -> bool:
    """Tell the same of a function or class."""
    return _is_library(value.__module__)


def _imported(function: Any, code: CodeType) -> Iterator[ModuleType]:
    """Yield the modules that a function imports in its body. Each statement loads its level and its names first."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield __import__(step.argval, function.__globals__, None, members.argval, level.argval)


def _members(module: ModuleType, names: list[str], seen: tuple[ModuleType, ...] = ()) -> Iterator[Any]:
    """Yield what code with these `names` can read in a module of the user's, as ``helpers.curve`` does."""
    if module in seen or _is_library(module.__name__):
        return
    for name in names:
        member = vars(module).get(name)
        if inspect.ismodule(member):
            yield from _members(member, names, (*seen, module))
        elif member is not None:
            yield member


def _function_parts(function: Any) -> list[Any]:
    """Give a function's instructions, and every value that it reads from outside its arguments."""
    codes = list(_code_parts(function.__code__))
    constants = [[item for item in code.co_consts if not isinstance(item, CodeType)] for code in codes]
    names = [name for code in codes for name in code.co_names]
    outer = [function.__globals__[name] for name in names if name in function.__globals__]
    outer += [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    modules = [item for item in [*outer, *defaults] if inspect.ismodule(item)]
    modules += [module for code in codes for module in _imported(function, code)]
    outer += [member for module in modules for member in _members(module, names)]
    return [[code.co_code for code in codes], constants, names, outer, function.__defaults__, function.__kwdefaults__]


def _class_parts(kind: type) -> list[Any]:
    """Give the methods and the values of a class, with those of the user's classes that it inherits from."""
    members = [pair for own in kind.__mro__ if not _is_installed(own) for pair in vars(own).items()]
    return [(name, item) for name, item in members if not name.startswith(_PYTHONS_OWN) or inspect.isfunction(item)]


def _described(value: Any, seen: list[Any]) -> Any:
    """Describe a value in a way that is the same in every process, wherever its source lies."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_described(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_described(item, seen)) for item in value)
    if isinstance(value, dict):
        return _described(list(value.items()), seen)
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, value.keywords], seen)
    if inspect.ismethod(value):
        return _described([value.__func__, value.__self__], seen)
    if isinstance(value, property):
        return _described(value.fget, seen)
    if isinstance(value, functools.cached_property):
        return _described(value.func, seen)
    if inspect.ismodule(value):
        return value.__name__
    return _described_object(value, seen)


def _described_object(value: Any, seen: list[Any]) -> Any:
    """Describe a function, class or instance: by its name if it is installed, and by its parts if it is the user's."""
    if any(value is other for other in seen):
        return getattr(value, "__qualname__", "itself")
    if (inspect.isfunction(value) or inspect.isclass(value)) and _is_installed(value):
        return value.__qualname__
    if inspect.isfunction(value):
        return _described(_function_parts(value), [*seen, value])
    if inspect.isclass(value):
        return _described(_class_parts(value), [*seen, value])
    if not _is_installed(type(value)) and hasattr(value, "__dict__"):
        return _described([type(value), vars(value)], [*seen, value])
    if hasattr(value, "__wrapped__"):  # a static, class or cached function, of which a pickle holds only the name
        return _described(value.__wrapped__, seen)
    return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()


def _ready_digest(model: CustomModel) -> str:
    from modinf_pymc._backend.custom.copying import Snapshot
    from modinf_pymc._backend.custom.ready import ReadyModel

    return ReadyModel(Snapshot.of(model.build)).digest()


def custom_record(model: CustomModel) -> dict[str, str]:
    """Give a CustomModel's name and a digest of its code, which stand for it in the manifest."""
    try:
        cloudpickle.dumps(model)
        description = _ready_digest(model) if is_pymc_model(model.build) else repr(_described(model.build, []))
        options = {name: getattr(model, name) for name in CUSTOM_OPTIONS if getattr(model, name) is not None}
        description += repr(options) if options else ""
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        raise SpecError(f"{model!r} cannot be sent to a worker ({error}). Let it read plain values only.") from None
    return {"custom": repr(model), "code": hashlib.sha256(description.encode()).hexdigest()}
