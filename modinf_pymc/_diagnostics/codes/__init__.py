"""Every code that a diagnostic can have, with its severity and its text, by the part of the work that finds it."""

from modinf_pymc._diagnostics.codes import (
    batch,
    checks,
    data,
    estimation,
    files,
    intervals,
    prediction,
    sampling,
    selection,
)

AREAS = {
    "Reading files": files.CODES,
    "Data and formulas": data.CODES,
    "Point estimates": estimation.CODES,
    "Posteriors": sampling.CODES,
    "Predictions": prediction.CODES,
    "Intervals, effects and tests": intervals.CODES,
    "Model selection": selection.CODES,
    "Checks of fits and of derivations": checks.CODES,
    "Jobs, commands and saved results": batch.CODES,
}
CODES = {name: code for area in AREAS.values() for name, code in area.items()}
