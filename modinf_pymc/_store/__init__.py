"""Results in files, without pickle."""

from modinf_pymc._store.saving import load, save

__all__ = ["load", "save"]
