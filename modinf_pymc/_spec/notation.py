"""Show a spec in mathematical notation."""

import html

from modinf_pymc._spec.formula import term_name
from modinf_pymc._spec.plan import SPREADS, Plan

_GREEK = {"mu": "μ", "sigma": "σ", "alpha": "α", "beta": "β", "nu": "ν", "lam": "λ", "psi": "ψ", "tau": "τ"}

type Line = tuple[str, str, str]  # left side, relation, right side


def _symbol(name: str) -> str:
    return _GREEK.get(name, name)


def _lines(plan: Plan) -> list[Line]:
    part = "ₖ" if plan.components > 1 else ""
    varying = {*plan.predictors, *(name for name, value in plan.fixed.items() if isinstance(value, str))}
    symbols = {item.name: _symbol(item.name) + "ᵢ" * (item.name in varying) + part for item in plan.parameters}
    response, law = plan.response, f"{plan.family.pymc_name}({', '.join(symbols.values())})"
    left = "yᵢ" if response is None or response.kind == "interval" else f"{response.columns[0]}ᵢ"
    left = f"{response.transform}({left})" if response and response.transform else left
    lines = [(left, "~", f"Σₖ wₖ {law}, k = 0…{plan.components - 1}" if part else law)]
    if response and response.kind == "censored":
        lines.append(("", "", f"right-censored where {response.columns[1]} = 0"))
    if response and response.kind == "interval":
        lines.append(("", "", "known to lie in ({}, {}]".format(*response.columns)))
    for name, predictor in plan.predictors.items():
        side, prefix = predictor.side, predictor.prefix
        terms = [f"β[{prefix}{term_name(t)}]" + (f" · {term_name(t)}" if t else "") for t in side.terms]
        terms += [
            f"u[{prefix}{term_name(t)}|{group.name}]" + (f" · {term_name(t)}" if t else "")
            for group in side.groups
            for t in group.terms
        ]
        terms += [factor.text[2:-1] for factor in side.offsets]
        target = symbols[name] if predictor.link == "identity" else f"{predictor.link}({symbols[name]})"
        lines.append((target, "=", " + ".join(terms) or "0"))
        lines += [(f"u[·|{group.name}]", "~", f"Normal(0, Σ[{group.name}])") for group in side.groups]
    lines += [(_symbol(name), "~", prior.text) for name, prior in plan.priors.items()]
    lines += [(_symbol(name), "=", str(value)) for name, value in plan.fixed.items()]
    given = {"sigma" if name in SPREADS else name for name in [*plan.priors, *plan.fixed, *plan.predictors]}
    lines += [(_symbol(item.name), "~", "default prior") for item in plan.parameters if item.name not in given]
    return lines + ([("", "", f"each row counts {plan.weights} times")] if plan.weights else [])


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
