"""The return to training in a panel of workers, with an effect for each worker, employer and year.

python examples/panel.py [n_workers]

Abler workers train more, so a plain regression overstates the true return of 0.05.
"""

import sys

import numpy as np
import polars as pl

from fastreg import LinearRegression, PoissonRegression

N_YEARS, WORKERS_PER_EMPLOYER = 10, 20


def simulate(n_workers: int) -> pl.DataFrame:
    rng, shape = np.random.default_rng(0), (n_workers, N_YEARS)
    n_employers = n_workers // WORKERS_PER_EMPLOYER
    moves = rng.integers(-5, 6, shape) * (rng.random(shape) < 0.1)
    moves[:, 0] = rng.integers(n_employers, size=n_workers)
    employer = (moves.cumsum(axis=1) % n_employers).ravel()
    worker, year = np.divmod(np.arange(len(employer)), N_YEARS)
    ability = rng.normal(0, 0.3, n_workers)[worker]
    premium = rng.normal(0, 0.15, n_employers)[employer]
    training = rng.poisson(np.exp(ability))
    noise = rng.normal(0, 0.2, len(worker))
    columns = {
        "worker": worker,
        "employer": employer,
        "year": 2015 + year,
        "training": training,
        "log_wage": 3 + 0.05 * training + ability + premium + 0.02 * year + noise,
        "accidents": rng.poisson(np.exp(-1 - 0.1 * training - ability)),
    }
    return pl.DataFrame(columns)


def main() -> None:
    panel = simulate(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
    plain = LinearRegression(formula="log_wage ~ training").fit(panel)
    print(f"Without the effects, the return seems to be {plain.coef_[0]:.3f}.\n")

    formula = "log_wage ~ training | worker + employer + year"
    wages = LinearRegression(formula=formula, cov_type="cluster").fit(panel, cluster="worker")
    print(wages.summary(), end="\n\n")
    for year, effect in zip(*wages.absorbed_["year"], strict=True):
        print(f"{year}{effect:8.3f}")

    # A lazy query is read in batches, as one of Parquet files would be.
    accidents = PoissonRegression(
        formula="accidents ~ training | worker + year", cov_type="cluster"
    )
    accidents.fit(panel.lazy(), cluster="worker")
    print("", accidents.summary(exponentiate=True), sep="\n")


if __name__ == "__main__":
    main()
