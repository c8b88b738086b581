import pytest

from modinf_pymc._report import job


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """Drawing takes most of a small job's time, and tests/report looks at it."""
    monkeypatch.setattr(job, "picture", lambda *arguments: "")
