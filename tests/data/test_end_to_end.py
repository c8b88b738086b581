"""One short session through every dependency. `.ci/run` also runs it with each at its lowest allowed version."""

import gzip
import zipfile

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import modinf_pymc as mi

plt.switch_backend("Agg")
UNITS = {"north": [1, 3, 2, 4, 0, 2, 3, 1], "Café": [6, 10, 7, 9, 8, 8, 5, 11]}
ROWS = [(store, f"2024-01-{day + 10}", count) for store in UNITS for day, count in enumerate(UNITS[store])]
SPREADSHEET = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "sales.csv.gz"
    text = "Sales\n\nstore;day;units\n" + "".join(f"{store};{day};{count}\n" for store, day, count in ROWS)
    path.write_bytes(gzip.compress(text.encode("cp1252")))
    return path


def test_text_and_parquet(path, tmp_path):
    frame = mi.read_data(path, dates="day")
    assert list(frame.itertuples(index=False)) == [(store, pd.Timestamp(day), count) for store, day, count in ROWS]
    months = pd.period_range("2020-01", periods=2, freq="M")
    pd.DataFrame({"month": months}, pd.RangeIndex(2001, 2003, name="year")).to_parquet(tmp_path / "a.parquet")
    expected = {"month": ["2020-01", "2020-02"], "year": [2001, 2002]}
    assert mi.read_data(tmp_path / "a.parquet", text="month").to_dict("list") == expected


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_long_file_keeps_its_last_label(tmp_path, codec):
    (tmp_path / "a.csv").write_text("g,v\n" + "½,1.5\n" * 1200 + ",2\nlast,3\n", encoding=codec)
    assert mi.read_data(tmp_path / "a.csv")["g"].fillna("").tolist() == ["½"] * 1200 + ["", "last"]


def test_a_workbook(tmp_path):
    parts = {
        "xl/workbook.xml": f'<workbook xmlns="{SPREADSHEET}" xmlns:r="{RELATIONS}"><sheets>'
        '<sheet name="A" sheetId="1" r:id="r1"/></sheets></workbook>',
        "_rels/.rels": f'<Relationships><Relationship Id="r0" Type="{RELATIONS}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/_rels/workbook.xml.rels": f'<Relationships><Relationship Id="r1" Type="{RELATIONS}/worksheet" '
        'Target="worksheets/a.xml"/></Relationships>',
        "xl/worksheets/a.xml": '<worksheet><sheetData><row><c r="A1"><v>1.5</v></c></row></sheetData></worksheet>',
    }
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    assert mi.read_data(tmp_path / "a.xlsx").to_dict("list") == {"x": [1.5]}


def test_fit_sample_compare_save_and_plot(path, tmp_path):
    frame = mi.read_data(path)
    pooled, by_store = mi.Model("poisson", "units", priors={"mu": "Gamma(2, 1)"}), mi.Model("poisson", "units ~ store")
    estimate = mi.fit_ml(by_store, frame)
    assert estimate.params["store[T.north]"] == pytest.approx(np.log(2 / 8), rel=1e-5)
    posterior = mi.sample(pooled, frame, seed=1)
    assert posterior.mean["mu"] == pytest.approx(82 / 17, abs=0.1)
    comparison = mi.compare({"pooled": pooled, "by store": by_store}, frame, criteria=["aic", "loo"], seed=1)
    assert comparison.table["aic"].idxmin() == "by store"
    for name, result in {"estimate": estimate, "posterior": posterior, "comparison": comparison}.items():
        mi.save(result, tmp_path / name)
        loaded = mi.load(tmp_path / name)
        assert repr(loaded) == repr(result)
        mi.plot(loaded)
    mi.plot(posterior, kind="trace")
    assert len(plt.get_fignums()) >= 4
    plt.close("all")


def test_a_job(path, tmp_path):
    job = {"data": str(path), "by": "store", "models": {"m": {"family": "poisson", "formula": "units"}}}
    estimates = mi.run_job(job, out=tmp_path / "out", workers=2).estimates
    assert dict(zip(estimates["store"], estimates["estimate"], strict=True)) == pytest.approx({"north": 2, "Café": 8})


def test_a_job_on_dask(path, tmp_path):
    from distributed import LocalCluster

    job = {"data": str(path), "models": {"m": {"family": "poisson", "formula": "units"}}}
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        result = mi.run_job(job, out=tmp_path / "out", scheduler=cluster.scheduler_address)
    assert result.estimates["estimate"].tolist() == pytest.approx([5])
