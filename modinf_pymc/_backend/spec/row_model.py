"""What a spec's PyMC model says of single rows, at given values of its parameters."""

from functools import cached_property, partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from modinf_pymc._backend.cache import OBJECTIVES, working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.rewrites import stabilised
from modinf_pymc._backend.graph import OBSERVED
from modinf_pymc._backend.simulate import predictive_draws
from modinf_pymc._backend.spec.build import SpecGraph, build
from modinf_pymc._backend.spec.formulate import on_user_scale, row_inputs
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import VALID, FamilyDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Params


class _Compiled:
    """The functions of a full vector of values, and of the rows, for every model of one structure."""

    def __init__(self, graph: SpecGraph, size: int, *, has_response: bool) -> None:
        self._values = pt.tensor("values", dtype="float64", shape=(size,))
        self._data = {key: variable.type() for key, variable in graph.data.items()}
        self.names, outputs = list(graph.parameters), list(graph.parameters.values())
        if has_response:
            terms = pm.logp(graph.likelihood, graph.data[OBSERVED], warn_rvs=False)
            outputs.append(pt.where(graph.parameters[VALID], terms, np.nan) if graph.link_bounds else terms)
        replacements = {read: self._values[list(positions)] for read, positions in graph.reads.items()}
        replacements |= {old: self._data[key] for key, old in graph.data.items()}
        self._outputs = graph_replace(outputs, replacements, strict=False)

    @cached_property
    def parameters(self) -> BatchedFunction:
        with working_on_graphs():
            return BatchedFunction(self._outputs[: len(self.names)], [self._values], self._data)

    @cached_property
    def log_likelihood(self) -> BatchedFunction:
        with working_on_graphs():
            return BatchedFunction(stabilised(self._outputs[-1:], check_bounds=True), [self._values], self._data)


class _RowModel:
    """Methods take reported values, one draw a row, and any rows that are encoded like the first ones."""

    def __init__(self, design: Design, rows: Rows) -> None:
        self._design, self._rows = design, rows

    @cached_property
    def _compiled(self) -> _Compiled:
        design, has_response = self._design, bool(self._rows.response)
        formulation = on_user_scale(design, self._rows, priors=False)

        def compile_functions() -> _Compiled:
            with working_on_graphs():
                return _Compiled(build(design, formulation), len(design.layout.index), has_response=has_response)

        shapes = tuple((key, value.shape[1:]) for key, value in formulation.rows.items())
        return OBJECTIVES.get((formulation.structure, shapes, has_response), compile_functions)

    def _evaluate(self, function: BatchedFunction, values: np.ndarray, rows: Rows) -> list[np.ndarray]:
        inputs = row_inputs(rows, self._design.plan.family.event_shape)
        return function.at([self._design.layout.complete(values)], inputs, len(values))

    def parameters(self, values: np.ndarray, rows: Rows) -> Params:
        """Give the family's parameters, each as draws by rows."""
        return dict(zip(self._compiled.names, self._evaluate(self._compiled.parameters, values, rows), strict=True))

    def log_likelihood(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        """Give each row's log-likelihood."""
        return self._evaluate(self._compiled.log_likelihood, values, rows)[0]


def _simulate(design: Design, values: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """Draw the encoded response of `rows` once for each row of `values`. The priors play no part."""
    formulation = on_user_scale(design, rows, priors=False)
    graph = build(design, formulation)
    with working_on_graphs():
        reported = graph.values.type()
        free_values = BatchedFunction(graph.free_values(reported), [reported], graph.data)
    free = free_values.at([values], formulation.constants, len(values))
    shape = (len(values), rows.n, *design.plan.family.event_shape)
    return predictive_draws(graph.model, graph.likelihood.name, free, len(values), rng).reshape(shape)


def row_distribution(design: Design, values: np.ndarray, rows: Rows) -> FamilyDistribution:
    """Give the distribution of encoded rows, at each row of `values`."""
    model, family = _RowModel(design, rows), design.plan.family
    return FamilyDistribution(
        values=values,
        discrete=family.discrete,
        labels=design.encoder.labels,
        family=family,
        rows=rows,
        parameters=model.parameters,
        log_likelihood=model.log_likelihood,
        simulate=partial(_simulate, design),
    )
