"""What a fit of a user's model says of its latent variables."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import sparse

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.rewrites import stabilised
from modinf_pymc._backend.custom.completion import Completion
from modinf_pymc._backend.custom.variables import flattened
from modinf_pymc._backend.latent.general.density import reads_of
from modinf_pymc._backend.latent.general.modes import Modes
from modinf_pymc._data.distribution import chunks
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.differences import CentralDifference
from modinf_pymc._numerics.sparsity import TooDenseError, colours, shared_outputs

DIFFERENCE = CentralDifference(1e-3)  # in standard deviations
MAX_SOLVED = 2e7  # a deterministic's entries that read several latent variables, times the number of those variables


def _names(completion: Completion, x: Array) -> list[str]:
    return list(completion.graph.variable(x.name, completion.graph.all_shapes[x]).names)


def _at_modes(completion: Completion, modes: Modes, x: Array) -> pd.DataFrame | None:
    """Give a variable at the modes, with its spread by the delta method. Give None where that would take long."""
    graph, unknown = completion.graph, completion.unknown
    with working_on_graphs():
        whole = pt.tensor(shape=graph.start.shape)
        output = stabilised([flattened(graph.at(whole).of_variables([x]))], check_bounds=False)
        compiled = BatchedFunction(output, [whole], {})

    def function(u: np.ndarray, z: np.ndarray) -> np.ndarray:
        points = np.empty((*z.shape[:2], len(unknown)))
        points[..., ~unknown], points[..., unknown] = u[:, None], z
        return compiled(z.shape[:2], [points], {})[0]

    try:
        reads = reads_of(function, graph.probes[:, ~unknown], graph.probes[:, unknown])
    except TooDenseError:
        return None
    (mixed,) = np.nonzero(np.diff(reads.indptr) > 1)
    if len(mixed) * modes.z.size > MAX_SOLVED:
        return None
    spreads = np.sqrt(modes.precision.inverse(np.arange(modes.z.size))[0])
    colour = colours(shared_outputs(reads))
    steps = spreads * (colour == np.arange(colour.max() + 1)[:, None])
    mode, slopes = DIFFERENCE.expansion(lambda z: function(modes.u, z[None])[0], modes.z[0], steps)
    entries, variables = reads.nonzero()
    changes = sparse.csr_array((slopes[colour[variables], entries], (entries, variables)), reads.shape)
    variance = (changes**2).sum(axis=1)
    for part in chunks(len(mixed), modes.z.size):
        jacobian = changes[mixed[part]].toarray() / spreads
        variance[mixed[part]] = (jacobian * modes.precision.solve(jacobian[None])[0]).sum(axis=1)
    return pd.DataFrame({"mode": mode, "sd": np.sqrt(variance)}, _names(completion, x))


def _continuous(completion: Completion, draws: np.ndarray) -> list[pd.DataFrame]:
    graph, latent = completion.graph, completion.joint.latent
    computed = [
        x for x in graph.model.deterministics if {*latent} & graph.reads(x) and not {*graph.summed} & graph.reads(x)
    ]
    if completion.unknown.any():
        (modes,) = completion.integral.modes(completion.known_coordinates(draws)[:, ~completion.unknown])
        return [table for x in [*latent, *computed] if (table := _at_modes(completion, modes, x)) is not None]
    names = [name for x in [*latent, *computed] if x in graph.shapes for name in _names(completion, x)]
    values = draws[:, list(graph.layout.positions(names))]
    return [pd.DataFrame({"mean": values.mean(axis=0), "sd": values.std(axis=0, ddof=1)}, names)] if names else []


def _discrete(completion: Completion, draws: np.ndarray) -> pd.DataFrame:
    joint, u = completion.joint, completion.coordinates(draws)[:, 0]
    parts = (
        joint.summation.shares(completion.state_terms(u[part])).sum(axis=0) for part in chunks(len(u), joint.cells)
    )
    probabilities = joint.summation.probabilities(np.add.reduce(list(parts)) / len(u))
    entries, codes = np.nonzero(np.arange(len(probabilities)) < joint.sizes[:, None])
    names = np.array([name for x in completion.graph.summed for name in _names(completion, x)])
    columns = {"value": codes + joint.lowest[entries], "probability": probabilities[codes, entries]}
    return pd.DataFrame(columns, names[entries])


def latent_table(completion: Completion, draws: np.ndarray) -> pd.DataFrame | None:
    """Give a row for each continuous latent number, and one for each value of a discrete one."""
    tables = _continuous(completion, draws) + ([_discrete(completion, draws)] if completion.graph.summed else [])
    return pd.concat(tables) if tables else None
