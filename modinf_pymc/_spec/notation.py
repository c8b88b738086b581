"""Show a spec in mathematical notation."""

import html

from modinf_pymc._families import Parameter
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.plan import SPREADS, Plan, Predictor
from modinf_pymc._terms._base import Interaction, term_name

_GREEK = {"mu": "μ", "sigma": "σ", "alpha": "α", "beta": "β", "nu": "ν", "lam": "λ", "psi": "ψ", "tau": "τ", "eta": "η"}

_SIGNS = {"less": "<", "less_equal": "≤", "greater": ">", "greater_equal": "≥", "equal": "=", "not_equal": "≠"}

type Line = tuple[str, str, str]  # left side, relation, right side


def _symbol(name: str) -> str:
    stem, bracket, rest = name.partition("[")
    return _GREEK.get(stem, stem) + bracket + rest


def _indexed(item: Parameter, plan: Plan) -> str:
    """Write a parameter with i where it varies by row, and k where it varies by component."""
    row = "ᵢ" if item.name in plan.predictors or isinstance(plan.fixed.get(item.name), str) else ""
    return _symbol(item.stem) + row + ("ₖ" if plan.components > 1 else "")


def _censoring(response: Response) -> str:
    if response.event is None:
        return f"right-censored where {response.columns[1]} = 0"
    comparison, value = response.event
    return f"right-censored unless {response.columns[1]} {_SIGNS[comparison]} {value!r}"


def _response_lines(plan: Plan) -> list[Line]:
    distribution = (
        f"{plan.family.pymc_name}({', '.join({item.stem: _indexed(item, plan) for item in plan.parameters}.values())})"
    )
    if link := getattr(plan.family, "link", None):
        distribution = f"{distribution[:-1]}; {link})"
    if plan.components > 1:
        distribution = f"Σₖ wₖ {distribution}, k = 0…{plan.components - 1}"
    response = plan.response or Response(("y",))
    left = "yᵢ" if response.kind == "interval" else f"{response.columns[0]}ᵢ"
    if response.kind == "columns":
        left = f"({', '.join(response.columns)})ᵢ"
    lines = [(f"{response.transform}({left})" if response.transform else left, "~", distribution)]
    if response.kind == "censored":
        lines.append(("", "", _censoring(response)))
    if response.kind == "interval":
        lines.append(("", "", "known to lie in ({}, {}]".format(*response.columns)))
    if levels := plan.options["levels"]:
        lines.append(("", "", "labels " + (" < " if plan.family.ordered else ", ").join(map(str, levels))))
    if bounds := plan.options["truncate"]:
        chain = [bounds.get("lower"), left, bounds.get("upper")]
        lines.append(("", "", "seen only if " + " ≤ ".join(str(part) for part in chain if part is not None)))
    return lines


def _product(coefficient: str, term: Interaction) -> str:
    return f"{coefficient} · {term_name(term)}" if term else coefficient


def _predictor_lines(symbol: str, predictor: Predictor) -> list[Line]:
    side, prefix = predictor.side, predictor.prefix
    summands = [
        _product(f"β[{prefix}{term_name(term)}{predictor.suffix}]", term)
        for term in side.terms
        if term not in side.implied
    ]
    for group in side.groups:
        summands += [_product(f"u[{prefix}{term_name(term)}|{group.name}]", term) for term in group.terms]
    summands += [term.text for term in side.others]
    summands += [factor.text[2:-1] for factor in side.offset.factors]
    target = symbol if predictor.link in ("identity", "latent") else f"{predictor.link}({symbol})"
    effects = [(f"u[·|{group.name}]", "~", f"Normal(0, Σ[{group.name}])") for group in side.groups]
    return [(target, "=", " + ".join(summands) or "0"), *effects]


def _lines(plan: Plan) -> list[Line]:
    lines = _response_lines(plan)
    for name, predictor in plan.predictors.items():
        lines += _predictor_lines(_indexed(plan.parameter(name), plan) + predictor.suffix, predictor)
    lines += [(_symbol(name), "~", prior.text) for name, prior in plan.priors.items()]
    lines += [(_symbol(name), "=", str(value)) for name, value in plan.fixed.items()]
    given = {"sigma" if name in SPREADS else name for name in [*plan.priors, *plan.fixed, *plan.predictors]}
    left = dict.fromkeys(item.stem for item in plan.parameters if not given & {item.name, item.stem})
    lines += [(_symbol(stem), "~", "default prior") for stem in left]
    if plan.weights:
        lines.append(("", "", f"each row counts {plan.weights} times"))
    return lines


def as_text(plan: Plan) -> str:
    """Write one statement a line, aligned."""
    lines = _lines(plan)
    width = max(len(left) for left, _, _ in lines)
    return "\n".join(f"{left:>{width}} {relation:1} {right}" for left, relation, right in lines)


def as_html(plan: Plan) -> str:
    """Write the same as a table, which needs no script to show."""
    cell = '<td style="text-align:{};border:0;padding:1px 4px">{}</td>'
    rows = (
        "<tr style='background:none'>"
        + "".join(map(cell.format, ("right", "center", "left"), map(html.escape, line)))
        + "</tr>"
        for line in _lines(plan)
    )
    return f'<table class="tex2jax_ignore" style="font-family:serif;font-size:1.1em;border:0">{"".join(rows)}</table>'
