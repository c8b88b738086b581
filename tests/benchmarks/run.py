"""Measure the package against its peers, and print the ratios.

    python tests/benchmarks/run.py [CASE ...]

Each case runs in a process of its own, one at a time, so the machine should be otherwise idle.
"""

import os
import platform
import sys

from cases import CASES
from harness import in_process


def main(names):
    if unknown := set(names) - set(CASES):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from {list(CASES)}.")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Work | Measured | Ratio | Goal | Met | Answers agree |\n|---|---|---|---|---|---|")
    agreed = True
    for name in names or CASES:
        for work, measured, ratio, relation, goal, agree in in_process(CASES[name]):
            met = ratio >= goal if relation == "≥" else ratio <= goal
            words = ["yes" if flag else "NO" for flag in (met, agree)]
            print(f"| {work} | {measured} | {ratio:.3g} | {relation} {goal} | {' | '.join(words)} |", flush=True)
            agreed &= agree
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
