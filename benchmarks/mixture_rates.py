"""How often a mixture's search reaches the best known optimum of real data, and in what time.

Usage: FASTREG_REFERENCE_DIR=folder python -m benchmarks.mixture_rates [n_seeds [n_init]]
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fastreg import RegressionMixture

TOLERANCE = 0.5  # of log-likelihood


def measure(case, table, n_seeds, n_init):
    """Each seed's shortfall and CPU seconds."""
    options = case["parameters"] | {"n_init": n_init, "backend": "numba", "n_threads": 1}
    for seed in range(n_seeds):
        start = time.process_time()
        model = RegressionMixture(random_state=seed, **options).fit(table, **case["fit"])
        yield case["best_known_log_likelihood"] - model.log_likelihood_, time.process_time() - start


def main(n_seeds=20, n_init="auto"):
    folder = Path(os.environ["FASTREG_REFERENCE_DIR"]) / "mixtures"
    print("| Data | K | Seeds that reach the best | Worst shortfall | Median seconds |")
    print("| --- " * 5 + "|")
    for case in json.loads((folder / "cases.json").read_text()):
        table = pd.read_csv(folder / case["data"])
        gaps, seconds = np.transpose(list(measure(case, table, n_seeds, n_init)))
        print(
            f"| {case['data'].partition('.')[0]} | {case['parameters']['n_components']} "
            f"| {np.count_nonzero(gaps < TOLERANCE)} of {n_seeds} | {max(gaps.max(), 0):.1f} "
            f"| {np.median(seconds):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
