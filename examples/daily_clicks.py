"""A click-through model, updated each night and served from a file by Thompson sampling.

Adverts come and go, and their appeal drifts. Each request has a few candidates. A greedy policy,
which always shows the one that looks best, runs beside it on the same market. Regret is the clicks
lost against a policy that knows the true rates. The script needs the `polars` extra.

    python examples/daily_clicks.py --days 60 --seed 1
    python examples/daily_clicks.py --adverts 100000 --requests 50000 --covariance diagonal
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import fastreg

DEVICES, DEVICE_EFFECTS = ["desktop", "phone", "tablet"], np.array([0.0, -0.4, -0.2])
CANDIDATES = 20  # at each request
VIEWS_PER_REQUEST = 50
TURNOVER = 0.05  # the share of the adverts that new ones replace each day

# From a model and the candidates of many requests, a score for each candidate.
Policy = Callable[
    [fastreg.BayesianLogisticRegression, pl.DataFrame, np.random.Generator], np.ndarray
]


def thompson(model, candidates, rng):
    return model.sample_proba(candidates, group="request", random_state=rng)[0]


def greedy(model, candidates, rng):
    return model.predict_proba(candidates)[:, 1]


@dataclass(frozen=True)
class Market:
    days: int = 40
    adverts: int = 20  # that run at once
    requests: int = 600  # a day
    seed: int = 0

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Each day's candidates, request by request. The model never reads their true `rate`."""
        rng, n_new = np.random.default_rng(self.seed), round(TURNOVER * self.adverts)
        appeal = rng.normal(0, 0.5, self.adverts + n_new * self.days)
        names = pl.Series([f"advert {number}" for number in range(len(appeal))])
        request = np.arange(self.requests).repeat(CANDIDATES)
        device = request % len(DEVICES)
        for day in range(self.days):
            appeal += rng.normal(0, 0.03, len(appeal))
            shuffled = n_new * day + rng.permutation(self.adverts)
            starts = rng.integers(self.adverts, size=(self.requests, 1))
            advert = shuffled.take(starts + np.arange(CANDIDATES), mode="wrap").ravel()
            rate = expit(appeal[advert] + DEVICE_EFFECTS[device] - 3.5)
            columns = {"advert": names[advert], "device": pl.Series(DEVICES)[device]}
            yield pl.DataFrame(columns | {"request": request, "rate": rate})


def update(path: Path, counts: pl.DataFrame, covariance: str) -> None:
    """The nightly job. It needs only the file and the day's counts."""
    if path.exists():
        model = fastreg.load(path)
    else:
        model = fastreg.BayesianLogisticRegression(
            alpha="auto", forgetting=0.97, covariance=covariance
        )
    model.partial_fit(counts, "clicks", trials="views").save(path)


def daily_regrets(policy: Policy, path: Path, market: Market, covariance: str) -> np.ndarray:
    rng, regrets = np.random.default_rng([market.seed, 1]), np.zeros(market.days)
    for day, candidates in enumerate(market):
        scores = policy(fastreg.load(path), candidates, rng) if day else rng.random(len(candidates))
        best = scores.reshape(-1, CANDIDATES).argmax(axis=1)
        shown = candidates[CANDIDATES * np.arange(market.requests) + best]
        ideal = candidates["rate"].to_numpy().reshape(-1, CANDIDATES).max(axis=1)
        regrets[day] = VIEWS_PER_REQUEST * (ideal - shown["rate"].to_numpy()).sum()
        clicks = rng.binomial(VIEWS_PER_REQUEST, shown["rate"])
        counts = shown.select("advert", "device", views=VIEWS_PER_REQUEST, clicks=clicks)
        update(path, counts, covariance)
    return regrets


def main() -> None:
    parser = argparse.ArgumentParser(description="Thompson sampling beside a greedy policy.")
    for name, default in vars(Market()).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--covariance", choices=["full", "diagonal"], default="full")
    options = vars(parser.parse_args())
    covariance = options.pop("covariance")
    market = Market(**options)
    with tempfile.TemporaryDirectory() as folder:
        paths = {
            policy: Path(folder, f"{policy.__name__}.fastreg") for policy in (thompson, greedy)
        }
        totals = [
            daily_regrets(policy, path, market, covariance).cumsum()
            for policy, path in paths.items()
        ]
        model, size = fastreg.load(paths[thompson]), paths[thompson].stat().st_size

    print(f"Clicks lost so far\n{'day':>5}{'Thompson':>12}{'greedy':>12}")
    for day in sorted({0, *range(4, market.days, 5), market.days - 1}):
        print(f"{day + 1:5}{totals[0][day]:12,.0f}{totals[1][day]:12,.0f}")
    print(f"\nThe learned alpha is {model.alpha_:.2f}.", end=" ")
    print(f"The file holds {len(model.params_):,} coefficients in {size / 1000:,.0f} kB.")


if __name__ == "__main__":
    main()
