"""Record what the installed release gives: `python tests/compatibility/record.py`.

Run it on a release, never to make a failing test pass. `release_1` is from commit 00d5fa5.
"""

import json
import shutil
import warnings

from catalogue import CASES, FOLDER, JOB, SAMPLED, describe, posterior_summary, results_to_save

import modinf_pymc as mi


def write(name, values):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def save_results():
    (FOLDER / "saved").mkdir(exist_ok=True)
    results = results_to_save()
    for name, result in results.items():
        mi.save(result, FOLDER / "saved" / name)
    write("saved.json", {name: describe(result) for name, result in results.items()})


def save_job():
    shutil.rmtree(FOLDER / "job", ignore_errors=True)
    (FOLDER / "job").mkdir()
    (FOLDER / "job" / "job.json").write_text(json.dumps(JOB, indent=2) + "\n")
    mi.run_job(FOLDER / "job" / "job.json", out=FOLDER / "job" / "out", workers=1)
    (FOLDER / "job" / "out" / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mi.ModinfWarning)
    write("values.json", {name: case() for name, case in CASES.items()})
    write("posteriors.json", {name: posterior_summary(model) for name, model in SAMPLED.items()})
    save_results()
    save_job()
