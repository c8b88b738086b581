"""The parts of the manual that come from the code: tables, the examples' output, and pictures.

Run this file to refresh them, on all pages or on those that you name. The table of what-works.md samples every kind of
model, which takes minutes, so it is made again only when that page is named.
"""

import dataclasses
import inspect
import re
import shutil
import sys
import tempfile
from pathlib import Path

import what_works
from doc_examples import agrees, pictures_of, run_page

import modinf_pymc as mi
from modinf_pymc._diagnostics.codes import AREAS
from modinf_pymc._families import family_names, get_family
from modinf_pymc._families._links import SUITABLE
from modinf_pymc._spec.distributions import PRIORS

DOCS = Path(__file__).parent.parent / "docs"


def kinds_of_zeros(name):
    fixed = {item.name: 5 for item in get_family(name).parameters if item.support == "count"}
    for kind in ("hurdle", "inflated"):
        try:
            mi.Model(name, "y", fixed=fixed, zeros=kind)
        except mi.SpecError:
            continue
        yield kind


def families():
    lines = [
        "| Family | Parameters | A value is | A formula predicts | Censoring, truncation | Mixtures | Extra zeros |",
        "|---" * 7 + "|",
    ]
    for name in family_names():
        options = {"link": None, "columns": ("a", "b")}
        family, regression = (get_family(name).configured(options | {"regression": own}) for own in (False, True))
        supports = {item.stem: item.support for item in regression.regression_parameters or regression.parameters}
        predicts = ""
        if regression.predicted:
            link = "logit" if family.labelled else SUITABLE[supports[regression.predicted]][0]
            predicts = f"`{regression.predicted}` ({link})"
        if family.regression_parameters:
            predicts += "".join(f"; `{other}` stays" for other in supports if other != family.predicted)
        parameters = ", ".join(dict.fromkeys(f"`{item.stem}`" for item in family.parameters))
        cells = [f"`{name}`", parameters, family.response.text, predicts, "yes" * family.censors, "yes" * family.mixes]
        cells.append(", ".join(kinds_of_zeros(name)))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def priors():
    lines = ["| Prior | Also takes |", "|---|---|"]
    for name, kind in PRIORS.items():
        arguments = ", ".join(key if value is None else f"{key}={value}" for key, value in kind.arguments.items())
        others = "; ".join(" and ".join(f"`{word}`" for word in words) for words in kind.spellings)
        lines.append(f"| `{name}({arguments})` | {others} |")
    return "\n".join(lines)


def codes():
    parts = []
    for area, entries in AREAS.items():
        lines = [f"### {area}", "", "| Code | Severity | Status | Says |", "|---|---|---|---|"]
        for name, code in entries.items():
            text = re.sub(r"\{(\w+)[^}]*\}", r"‹\1›", code.text).replace("|", r"\|").replace("*", r"\*")
            lines.append(f"| `{name}` | {code.severity} | {'' if code.status == 'ok' else code.status} | {text} |")
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def call(name, function):
    signature = inspect.signature(function)
    bare = [item.replace(annotation=item.empty) for item in signature.parameters.values() if item.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def first_line(item):
    return re.sub(r"`+", "`", inspect.getdoc(item).split("\n\n")[0].replace("\n", " "))


def members(kind):
    fields = {item.name for item in dataclasses.fields(kind)}
    for name in sorted(name for name in fields | set(dir(kind)) if not name.startswith("_")):
        yield call(name, getattr(kind, name)) if callable(getattr(kind, name, None)) else f"`{name}`"


def api():
    public = {name: getattr(mi, name) for name in mi.__all__}
    specs = [
        f"- {call(name, public.pop(name))}  \n  {first_line(getattr(mi, name))}" for name in ("Model", "CustomModel")
    ]
    functions = [
        f"- {call(name, item)}  \n  {first_line(item)}" for name, item in public.items() if inspect.isfunction(item)
    ]
    results = [
        f"- `{name}`: {first_line(item)}  \n  {', '.join(members(item))}"
        for name, item in public.items()
        if dataclasses.is_dataclass(item)
    ]
    errors = [
        f"- `{name}`: {first_line(item)}"
        for name, item in public.items()
        if inspect.isclass(item) and issubclass(item, Exception)
    ]
    parts = {"Specs": specs, "Functions": functions, "Results": results, "Errors and the warning": errors}
    return "\n\n".join(f"## {title}\n\n" + "\n".join(lines) for title, lines in parts.items())


TABLES = {"families": families, "priors": priors, "api": api, "codes": codes}


def refreshed(text, tables=TABLES):
    return re.sub(
        rf"<!-- generated: ({'|'.join(tables)}) -->.*?<!-- end -->",
        lambda m: f"<!-- generated: {m[1]} -->\n{tables[m[1]]()}\n<!-- end -->",
        text,
        flags=re.S,
    )


def with_fresh_output(text):
    """Run a page, keep its pictures, and replace each output that no longer agrees with the code."""
    with tempfile.TemporaryDirectory() as folder:
        examples = run_page(text, folder)
        for name in pictures_of(text):
            shutil.copy(Path(folder, name), DOCS / "images" / name)
    for example, printed in reversed(examples):
        if example["shown"] is not None and not agrees(example["shown"], printed):
            trimmed = re.sub(r" +$", "", printed, flags=re.M)
            text = text[: example.start("shown")] + trimmed + text[example.end("shown") :]
    return text


if __name__ == "__main__":
    named = [DOCS / Path(name).name for name in sys.argv[1:]]
    for page in named or sorted(DOCS.glob("*.md")):
        text = refreshed(page.read_text(encoding="utf-8"))
        if named:
            text = refreshed(text, {"what_works": what_works.table})
        page.write_text(with_fresh_output(text), encoding="utf-8")
