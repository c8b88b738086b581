"""The HTML reports: right, self-contained, safe with any text, and small."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._report import job_report, write_comparison_report
from modinf_pymc._report.summary import JobSummary

NASTY = '<script>"$x^$" & 店\x01</script>'
COUNTS = [0, 1, 1, 2, 4, 0, 3]


class Page(HTMLParser):
    """A report's text, table rows and pictures' text. Reading it checks that it is self-contained."""

    def __init__(self, source):
        super().__init__()
        self.text, self.rows, self.pictures, self._tag = "", [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self._tag, attributes = tag, dict(attributes)
        assert tag not in ("script", "link", "iframe", "object", "a")
        assert not any(name.startswith("on") for name in attributes)
        if tag == "tr":
            self.rows.append([])
        if "src" in attributes:
            kind, _, data = attributes["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            self.pictures.append(" ".join(ElementTree.fromstring(base64.b64decode(data)).itertext()))

    def handle_endtag(self, tag):
        self._tag = ""

    def handle_data(self, data):
        self.text += data
        if self._tag in ("td", "th"):
            self.rows[-1].append(data)


def report_of(models, data, folder, **options):
    write_comparison_report(mi.compare(models, data, seed=1, **options), folder / "report.html")
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_comparison(tmp_path):
    models = {NASTY: mi.Model("poisson", fixed={"mu": 1.5}), "high": mi.Model("poisson", fixed={"mu": 4})}
    models["none"] = mi.Model("geometric", fixed={"p": 0.5})
    style, figures = dict(mpl.rcParams), plt.get_fignums()
    page = report_of(models, COUNTS, tmp_path, criteria=["aic", "evidence"])
    row = dict(zip(page.rows[0], page.rows[1], strict=True))
    assert row["model"] == NASTY
    assert float(row["aic"]) == pytest.approx(-2 * stats.poisson.logpmf(COUNTS, 1.5).sum(), rel=1e-5)
    assert "none: It failed" in page.text
    assert len(page.pictures) == 3
    assert all("$x^$" in picture for picture in page.pictures)
    assert (dict(mpl.rcParams), plt.get_fignums()) == (style, figures)


def test_comparison_in_which_no_model_has_a_score(tmp_path):
    models = {"flat": mi.Model("normal"), "unit": mi.Model("beta")}
    page = report_of(models, [3.0, 3.0, 3.0], tmp_path, criteria=["aic"])
    assert "No model has a score" in page.text
    assert "Model weights: not drawn" in page.text


def test_a_report_that_cannot_be_written(tmp_path):
    with pytest.raises(mi.SpecError, match="cannot be written"):
        report_of({"one": mi.Model("poisson", fixed={"mu": 1})}, COUNTS, tmp_path / "absent", criteria=["aic"])


def frames(keys, n_failed):
    """Group i has the estimate i, and the first model is best in every fourth group."""
    failed, good = keys[:n_failed], keys[n_failed:]
    numbers = np.arange(len(good), dtype=float)
    shared = {"store": good, "status": "ok", "notes": "", "codes": ""}
    estimates = pd.DataFrame(shared | {"model": NASTY, "method": "ml", "parameter": "mu", "estimate": numbers})
    scores = pd.concat(
        [pd.DataFrame(shared | {"model": NASTY, "aic": numbers % 4}), pd.DataFrame(shared | {"model": "b", "aic": 0.5})]
    )
    reasons = [f"Column 'units' has -{i} in row {i}." for i in range(n_failed)]
    failures = pd.DataFrame({"store": failed, "model": NASTY, "method": "ml", "error": "DataError", "reason": reasons})
    return estimates.assign(stderr=1.0), scores, failures, {"job": {"by": ["store"]}, "counts": {"groups": len(keys)}}


def report_from(estimates, scores, failures, manifest):
    summary = JobSummary(["store"])
    summary.add_groups(estimates, scores, failures)
    return job_report(summary, manifest)


def test_ten_thousand_groups():
    source = report_from(*frames([f"s{i}" for i in range(10_000)], 100))
    page = Page(source)
    assert len(source) < 300_000
    assert "10,000 groups: 100 with failures" in page.text
    assert [NASTY, "ml", "9,900", "100"] in page.rows
    assert ["100", "DataError", "s0", "Column 'units' has -0 in row 0."] in page.rows
    assert [NASTY, "2,475"] in page.rows
    (spread,) = (row[3:] for row in page.rows if row[:3] == [NASTY, "ml", "mu"])
    assert [float(cell) for cell in spread[1:]] == list(np.quantile(range(9900), [0, 0.25, 0.5, 0.75, 1]))
    assert "first 200 of 9,900 rows. All of them are in estimates.parquet" in page.text


def test_few_groups_are_named_as_typed():
    estimates, *rest = frames(["007", NASTY, "NA", 2024, "far"], 1)
    estimates.loc[3, ["estimate", "stderr", "status", "notes"]] = [np.inf, np.nan, "boundary", "On the edge."]
    page = Page(report_from(estimates, *rest))
    assert {"007", NASTY, "NA", "2024"} <= {row[0] for row in page.rows}
    assert ["1", "boundary", "far", "On the edge."] in page.rows
    assert "$x^$" in page.pictures[-1]
    assert "far" not in page.pictures[-1]


@pytest.mark.parametrize(("n", "lead"), [(0, "0 groups: none failed"), (3, "3 groups: 3 with failures")])
def test_no_estimates(n, lead):
    page = Page(report_from(*frames(list("abc")[:n], n)))
    assert lead in page.text
    assert not page.pictures


def test_a_job_without_groups(tmp_path):
    pd.DataFrame({"units": COUNTS}).to_csv(tmp_path / "data.csv", index=False)
    models = {"m": {"family": "poisson", "formula": "units", "priors": {"mu": "Gamma(2, 1)"}}}
    mi.run_job({"data": tmp_path / "data.csv", "methods": ["exact"], "models": models}, out=tmp_path / "out", workers=1)
    page = Page((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    (row,) = (row for row in page.rows if row[:3] == ["m", "exact", "mu"])
    assert [float(cell) for cell in row[3:5]] == pytest.approx([13 / 8, stats.gamma.std(13, scale=1 / 8)], rel=1e-5)
