"""A click-through model, updated each night and served from a file by Thompson sampling.

Adverts come and go, and their appeal drifts. A greedy policy, which always shows the advert that
looks best, runs beside it on the same market. Regret is the clicks lost against a policy that
knows the true rates. The script needs the `polars` extra.

    python examples/daily_clicks.py --days 60 --seed 1
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import fastreg

DEVICE_EFFECTS = {"desktop": 0.0, "phone": -0.4, "tablet": -0.2}
N_ADVERTS = 20  # that run at once; each day a new one replaces the oldest
REQUESTS = 200  # a day, from each device
VIEWS_PER_REQUEST = 50

# From a model and one device's candidates, the row to show at each request.
Policy = Callable[
    [fastreg.BayesianLogisticRegression, pl.DataFrame, np.random.Generator], np.ndarray
]


def thompson(model, candidates, rng):
    return model.sample_proba(candidates, REQUESTS, random_state=rng).argmax(axis=1)


def greedy(model, candidates, rng):
    return np.full(REQUESTS, model.predict_proba(candidates)[:, 1].argmax())


def market(n_days: int, seed: int) -> Iterator[list[pl.DataFrame]]:
    """Each day's candidates for each device. The model never reads their true `rate`."""
    rng = np.random.default_rng(seed)
    appeal = rng.normal(0, 0.5, N_ADVERTS + n_days)
    for day in range(n_days):
        appeal += rng.normal(0, 0.03, len(appeal))
        running = np.arange(day, day + N_ADVERTS)
        names = [f"advert {number}" for number in running]
        rates = {device: expit(appeal[running] + x - 3.5) for device, x in DEVICE_EFFECTS.items()}
        yield [pl.DataFrame({"advert": names, "device": d, "rate": r}) for d, r in rates.items()]


def update(path: Path, counts: pl.DataFrame) -> None:
    """The nightly job. It needs only the file and the day's counts."""
    if path.exists():
        model = fastreg.load(path)
    else:
        model = fastreg.BayesianLogisticRegression(alpha="auto", forgetting=0.97)
    model.partial_fit(counts, "clicks", trials="views").save(path)


def daily_regrets(policy: Policy, path: Path, n_days: int, seed: int) -> np.ndarray:
    rng, regrets = np.random.default_rng([seed, 1]), np.zeros(n_days)
    for day, audiences in enumerate(market(n_days, seed)):
        model = fastreg.load(path) if day else None
        counts = []
        for candidates in audiences:
            shown = policy(model, candidates, rng) if day else np.arange(REQUESTS) % N_ADVERTS
            views = VIEWS_PER_REQUEST * np.bincount(shown, minlength=N_ADVERTS)
            rates = candidates["rate"].to_numpy()
            regrets[day] += views @ (rates.max() - rates)
            counts.append(candidates.with_columns(views=views, clicks=rng.binomial(views, rates)))
        update(path, pl.concat(counts).drop("rate"))
    return regrets


def main() -> None:
    parser = argparse.ArgumentParser(description="Thompson sampling beside a greedy policy.")
    parser.add_argument("--days", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = {
            policy: Path(folder, f"{policy.__name__}.fastreg") for policy in (thompson, greedy)
        }
        totals = [
            daily_regrets(policy, path, options.days, options.seed).cumsum()
            for policy, path in paths.items()
        ]
        model, size = fastreg.load(paths[thompson]), paths[thompson].stat().st_size

    print(f"Clicks lost so far\n{'day':>5}{'Thompson':>10}{'greedy':>10}")
    for day in sorted({0, *range(4, options.days, 5), options.days - 1}):
        print(f"{day + 1:5}{totals[0][day]:10,.0f}{totals[1][day]:10,.0f}")
    print(f"\nThe learned alpha is {model.alpha_:.2f}.", end=" ")
    print(f"The file holds {len(model.params_)} coefficients in {size / 1000:.0f} kB.")


if __name__ == "__main__":
    main()
