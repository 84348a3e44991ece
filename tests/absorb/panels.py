"""Random panels, and their fits with dummies."""

import numpy as np
import pytest

pd = pytest.importorskip("pandas")


def panel(seed, n_rows=400, sizes=(25, 6, 4)):
    """The slopes are correlated with the effects, so that leaving those out would show."""
    rng = np.random.default_rng(seed)
    a, b, c = (rng.permutation(np.arange(n_rows) % size) for size in sizes)
    effect = rng.normal(0, 0.5, sizes[0])[a] + rng.normal(0, 0.3, sizes[1])[b]
    x, z = rng.normal(size=(2, n_rows)) + effect
    eta = 0.3 * x - 0.2 * z + effect
    trials = rng.integers(3, 9, n_rows)
    columns = {
        "a": a * 7,
        "b": np.array([f"group {level}" for level in b], dtype=object),
        "c": c,
        "g": rng.choice(np.array(["low", "mid", "top"], dtype=object), n_rows),
        "x": x,
        "z": z,
        "w": rng.uniform(0.5, 2, n_rows),
        "copies": rng.integers(1, 4, n_rows),
        "shift": rng.normal(0, 0.2, n_rows),
        "cluster": rng.integers(15, size=n_rows),
        "trials": trials,
        "y": eta + rng.normal(size=n_rows),
        "count": rng.poisson(np.exp(1 + eta) * rng.gamma(4, 1 / 4, n_rows)),
        "amount": np.exp(eta) * rng.gamma(8, 1 / 8, n_rows),
        "level": (10 + eta) * rng.gamma(50, 1 / 50, n_rows),
        "successes": rng.binomial(trials, 1 / (1 + np.exp(-eta))),
        "event": (rng.logistic(size=n_rows) < eta).astype(int),
    }
    return pd.DataFrame(columns)


def without_singletons(table, factors):
    while True:
        counts = [table.groupby(name)[name].transform("size") for name in factors]
        if (kept := np.min(counts, axis=0) > 1).all():
            return table
        table = table[kept]


def dummies(table, factors):
    return np.hstack([pd.get_dummies(table[name]).to_numpy(float) for name in factors])


def assert_same(absorbed, full, attributes=(), rtol=1e-7):
    """`full` has dummies, and more terms than those that the two share."""
    shared = [list(full.param_names_).index(name) for name in absorbed.param_names_]
    np.testing.assert_allclose(absorbed.params_, full.params_[shared], rtol=rtol, atol=1e-9)
    np.testing.assert_allclose(absorbed.stderr_, full.stderr_[shared], rtol=rtol)
    for name in ("n_obs_", "df_resid_", *attributes):
        expected = pytest.approx(getattr(full, name), rel=rtol, nan_ok=True)
        assert getattr(absorbed, name) == expected, name
