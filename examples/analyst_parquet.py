"""An exact logistic fit of Parquet files, with standard errors clustered by customer.

The script writes its own files, fits them without loading them, saves the model, and scores new
files with the loaded copy. It needs the `polars` extra.

    python examples/analyst_parquet.py 50_000_000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import fastreg

ROWS_PER_FILE = 500_000
VISITS_PER_CUSTOMER = 50
COUNTRY_EFFECTS = {"AT": 0.0, "DE": 0.2, "ES": -0.1, "FR": 0.3, "IT": -0.3, "PL": 0.1}
DEVICE_EFFECTS = {"desktop": 0.0, "phone": -0.4, "tablet": -0.2}


def write_visits(folder: Path, n_rows: int, seed: int) -> pl.LazyFrame:
    """Visits to a shop. Some customers buy more readily, which is what clustering allows for."""
    folder.mkdir()
    rng = np.random.default_rng(seed)
    readiness = rng.normal(0, 0.5, n_rows // VISITS_PER_CUSTOMER + 2)
    for start in range(0, n_rows, ROWS_PER_FILE):
        size = min(ROWS_PER_FILE, n_rows - start)
        customer = rng.integers(len(readiness), size=size)
        country = customer % len(COUNTRY_EFFECTS)
        device = rng.integers(len(DEVICE_EFFECTS), size=size)
        price, minutes = rng.lognormal(3, 0.5, size), rng.exponential(5, size)
        log_odds = -0.02 * price + 0.08 * minutes - 1 + readiness[customer]
        log_odds += np.array(list(COUNTRY_EFFECTS.values()))[country]
        log_odds += np.array(list(DEVICE_EFFECTS.values()))[device]
        visits = {
            "bought": rng.random(size) < expit(log_odds),
            "price": price,
            "minutes": minutes,
            "country": pl.Series(list(COUNTRY_EFFECTS))[country],
            "device": pl.Series(list(DEVICE_EFFECTS))[device],
            "customer": customer,
        }
        pl.DataFrame(visits).write_parquet(folder / f"{start:012}.parquet")
    return pl.scan_parquet(folder / "*.parquet")


def main(n_rows: int, folder: Path) -> None:
    visits = write_visits(folder / "visits", n_rows, seed=0)

    started = time.perf_counter()
    model = fastreg.LogisticRegression(cov_type="cluster")
    model.fit(visits, "bought", cluster="customer")
    print(model.summary())
    print(f"\nFitted {model.n_obs_:,} rows in {time.perf_counter() - started:.1f} s.")

    model.save(folder / "model.fastreg")
    loaded = fastreg.load(folder / "model.fastreg")

    new_visits = write_visits(folder / "new", n_rows // 10 + 1, seed=1)
    loaded.predict_proba(new_visits).sink_parquet(folder / "scored.parquet")
    print(pl.scan_parquet(folder / "scored.parquet").head().collect())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("n_rows", type=int, nargs="?", default=200_000)
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().n_rows, Path(temporary))
