"""Bayesian logistic regression on cubic features: uncertainty pulls predictions towards one half.

python examples/bayesian_logistic.py
"""

from itertools import combinations_with_replacement

import numpy as np

from fastreg import BayesianLogisticRegression


def cubic(points: np.ndarray) -> np.ndarray:
    """The ten monomials of degree 0 to 3, so that the prior covers the bias too."""
    terms = (term for power in range(4) for term in combinations_with_replacement((0, 1), power))
    return np.column_stack([points[:, list(term)].prod(axis=1) for term in terms])


def main() -> None:
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(0, 1, (25, 2)), rng.normal(2, 1, (25, 2))])
    labels = np.repeat([0, 1], 25)
    model = BayesianLogisticRegression(alpha=0.1, fit_intercept=False).fit(cubic(points), labels)
    print(model.summary())

    places = np.array([[0, 0], [1, 1], [2, 2], [-2, 4], [4, -2], [4, 4]], dtype=float)
    features = cubic(places)
    predictive = model.predict_proba(features)[:, 1]
    lower, upper = model.predict_interval(features).T
    plug_in = model.set_params(predictive="map").predict_proba(features)[:, 1]
    print("\nThe probability of class 1")
    print(*(f"{name:>11}" for name in ("x", "y", "plug-in", "predictive", "2.5%", "97.5%")))
    for row in np.column_stack([places, plug_in, predictive, lower, upper]):
        print(*(f"{value:11.3f}" for value in row))


if __name__ == "__main__":
    main()
