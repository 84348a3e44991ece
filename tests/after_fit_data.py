"""One table for the tests of what follows a fit."""

import numpy as np
import pandas as pd
from scipy.special import expit


def table(seed=0, n=240):
    rng = np.random.default_rng(seed)
    a, noise = rng.normal(size=(2, n))
    b, g = 0.6 * a + rng.normal(size=n), rng.choice(["east", "north", "south"], n)
    eta = 0.3 + 0.4 * a - 0.3 * b + 0.5 * (g == "south")
    trials = rng.integers(1, 9, n)
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "g": g,
            "firm": np.arange(n) % 12,
            "y": eta + noise,
            "event": rng.binomial(1, expit(eta)),
            "trials": trials,
            "successes": rng.binomial(trials, expit(eta)),
            "count": rng.poisson(np.exp(eta)),
            "spread": rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))),
            "amount": rng.gamma(3, np.exp(eta) / 3),
            "choice": np.array(["bus", "car", "foot"])[np.digitize(eta + noise, [0, 1])],
            "w": rng.uniform(0.5, 2, n),
            "copies": rng.integers(1, 4, n),
            "shift": rng.normal(scale=0.2, size=n),
            "z": b + rng.normal(scale=0.2, size=n),  # an instrument
        }
    )
