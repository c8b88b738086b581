"""Find the parameters of a user's model that set how much the response varies, and not where it lies."""

from modinf_pymc._backend.custom.graph import CustomGraph

# By PyTensor's name of a distribution, the places of its dispersion and of any location among its arguments.
_SCALED = ("normal", "lognormal", "studentt", "t", "laplace", "logistic", "gumbel", "cauchy")
_ARGUMENTS = dict.fromkeys(_SCALED, (-1, -2)) | dict.fromkeys(("gamma", "weibull", "negative_binomial"), (0, None))


def dispersion_names(graph: CustomGraph) -> list[str]:
    """Name the free variables that the observed variable's dispersion reads, and its location does not."""
    node = graph.observed.owner
    if not graph.has_values or (places := _ARGUMENTS.get(str(getattr(node.op, "name", "")).lower())) is None:
        return []
    arguments, (dispersion, location) = node.op.dist_params(node), places
    read = graph.reads(arguments[dispersion])
    if location is not None:
        read -= graph.reads(arguments[location])
    return [variable.name for variable in graph.free if variable in read]
