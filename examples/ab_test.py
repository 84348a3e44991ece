"""An A/B test with covariate adjustment: twenty outcomes in one fit, from Parquet files.

Each outcome is regressed on the treatment, on what was known of the user before the test, and on
their products (Lin's estimator). The covariates are centred, so the treatment's coefficient is its
average effect. The script writes its own files, and needs the `polars` extra.

    python examples/ab_test.py 20_000_000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import false_discovery_control

import fastreg

ROWS_PER_FILE = 500_000
COVARIATES = ["past_visits", "past_spend", "tenure"]
OUTCOMES = [f"metric_{number:02}" for number in range(20)]
EFFECTS = np.r_[0.05, 0.03, -0.03, np.zeros(17)]  # the treatment moves only the first three


def write_users(folder: Path, n_rows: int) -> pl.LazyFrame:
    """Users who were assigned at random. Their past explains much of each outcome."""
    rng = np.random.default_rng(0)
    slopes = rng.normal(0, 0.7, (len(COVARIATES), len(OUTCOMES)))
    for start in range(0, n_rows, ROWS_PER_FILE):
        size = min(ROWS_PER_FILE, n_rows - start)
        past, treated = rng.gamma(2, 1, (size, len(COVARIATES))), rng.integers(2, size=size)
        outcomes = rng.normal(past @ slopes + np.outer(treated, EFFECTS))
        columns = dict(zip(COVARIATES + OUTCOMES, [*past.T, *outcomes.T], strict=True))
        pl.DataFrame(columns | {"treated": treated}).write_parquet(folder / f"{start:012}.parquet")
    return pl.scan_parquet(folder / "*.parquet")


def main(n_rows: int, folder: Path) -> None:
    users = write_users(folder, n_rows)
    means = users.select(COVARIATES).mean().collect().row(0, named=True)
    users = users.with_columns(pl.col(name) - mean for name, mean in means.items())

    started = time.perf_counter()
    formula = f"~ treated * ({' + '.join(COVARIATES)})"
    adjusted = fastreg.LinearRegression(formula=formula, cov_type="HC1").fit(users, OUTCOMES)
    print(f"Fitted {adjusted.n_obs_:,} users in {time.perf_counter() - started:.1f} s.")
    plain = fastreg.LinearRegression(formula="~ treated", cov_type="HC1").fit(users, OUTCOMES)

    treated = list(adjusted.param_names_).index("treated")
    lower, upper = adjusted.conf_int()[:, treated].T
    report = {
        "outcome": OUTCOMES,
        "truth": EFFECTS,
        "effect": adjusted.params_[:, treated],
        "lower": lower,
        "upper": upper,
        # One test in twenty passes 5% by chance, so control the false discovery rate.
        "q_value": false_discovery_control(adjusted.pvalues_[:, treated]),
        "variance_saved": 1 - (adjusted.stderr_[:, treated] / plain.stderr_[:, 1]) ** 2,
    }
    with pl.Config(tbl_rows=len(OUTCOMES), float_precision=3):
        print(pl.DataFrame(report))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("n_rows", type=int, nargs="?", default=100_000)
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().n_rows, Path(temporary))
