"""From flags to a data file's rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import click
import pandas as pd

from modinf_pymc._batch.files.reading import column_formula, column_names, only_column, read_rows
from modinf_pymc._cli.flags import READING
from modinf_pymc._data.files.options import Options, character
from modinf_pymc._spec.formula import parse_formula
from modinf_pymc._spec.model import SPEC_KEYS, Model, for_columns, plan_of
from modinf_pymc._spec.syntax import tokenize
from modinf_pymc.errors import SpecError


class Source:
    """A data file, with the flags that say how to read it."""

    def __init__(self, path: str, flags: Mapping[str, Any]) -> None:
        given: dict[str, Any] = {key: flags.get(key) for key in READING}
        given |= {key: flags.get(key, ()) for key in ("text", "na")}
        given |= {key: character(given[key]) for key in ("sep", "thousands")}
        self.path, self.options = path, Options(columns=(), **given)
        self._levels = [level for level in flags.get("levels") or () if isinstance(level, str)]

    def formulas(self, column: str | None, formulas: Sequence[str]) -> list[list[str]]:
        """Give each --formula as a list of those that semicolons separate in it, or else the formula of a column."""
        if column is not None and formulas:
            raise click.UsageError("Give --column or --formula, not both.")
        if formulas:
            part = r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^;])+"""
            return [[item.strip() for item in re.findall(part, text) if item.strip()] or [text] for text in formulas]
        if column is None:
            column = only_column(self.path, self.options, (), "Choose with --column, or give a --formula.")
        return [[column_formula(column)]]

    def read(self, columns: Iterable[str]) -> pd.DataFrame:
        """Read some columns, of which the response is the first. Messages about a row then name its line."""
        names = tuple(dict.fromkeys(columns))
        levels = dict.fromkeys(names[:1], self._levels) if self._levels else {}
        return read_rows(self.path, replace(self.options, columns=names, levels=levels))[0]

    def read_for(self, result: Any, *, response: bool = True) -> pd.DataFrame:
        """Read the columns of a saved result's models. Those that it holds as text are read as text."""
        fits = [fit for own in result.fits.values() for fit in own.values()] if hasattr(result, "fits") else [result]
        if not fits or not all(hasattr(fit, "_bound") for fit in fits):
            raise SpecError(f"The file holds a {type(result).__name__}, with no fit of one model.")
        bounds = [fit._bound for fit in fits]
        columns = [name for own in bounds for name in (own.table.columns if response else own.predictor_columns)]
        text = [
            name for own in bounds for name in own.table.columns if name in columns and not own.table.is_numeric(name)
        ]
        self.options = replace(self.options, text=tuple(dict.fromkeys([*self.options.text, *text])))
        return self.read(dict.fromkeys(columns))

    def model(
        self,
        family: str,
        column: str | None,
        formulas: Sequence[str],
        flags: Mapping[str, Any],
        besides: Sequence[str] = (),
    ) -> Model:
        """Make the spec that the flags describe, as it reads on this file. A dot leaves out the columns `besides`."""
        formula = [item for own in self.formulas(column, formulas) for item in own]
        model = Model(family, formula, **{key: flags[key] for key in SPEC_KEYS if key in flags})
        if not plan_of(model).has_dot and "pi" not in str(model.formula):
            return model
        return for_columns(model, column_names(self.path, self.options, (), None), besides)

    def without_dot(self, formula: list[str], flags: Mapping[str, Any]) -> list[str]:
        """Write the dot of a main formula out, whatever the family."""
        if "~" not in formula[0] or ("sign", ".") not in tokenize(formula[0], "formula"):
            return formula
        response = parse_formula(formula[0])[0]
        family = "multivariate_normal" if response.kind == "columns" or response.has_failures else "normal"
        others = [flags["weights"], *flags["fixed"].values(), *flags["truncate"].values(), flags["split_by"]]
        names = column_names(self.path, self.options, (), None)
        return [str(for_columns(Model(family, formula[0]), names, others).formula), *formula[1:]]
