"""Bayesian logistic regression on cubic features: uncertainty pulls predictions towards one half.

python examples/bayesian_logistic.py [--plot]

With --plot, which needs matplotlib, it saves the picture as bayesian_logistic.png.
"""

import sys

import numpy as np
from sklearn.pipeline import make_pipeline

from fastreg import BayesianLogisticRegression, PolynomialFeatures, plot


def main() -> None:
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(0, 1, (25, 2)), rng.normal(2, 1, (25, 2))])
    labels = np.repeat([0, 1], 25)
    # The bias is one of the ten features, so that the prior covers it too.
    cubic = PolynomialFeatures(degree=3)
    model = BayesianLogisticRegression(alpha=0.1, fit_intercept=False)
    pipeline = make_pipeline(cubic, model).fit(points, labels)
    print(model.summary())

    if "--plot" in sys.argv:
        from matplotlib import pyplot

        figure, ax = pyplot.subplots(layout="constrained")
        ax.set(xlim=(-2, 4), ylim=(-2, 4))
        plot.decision_surface(pipeline, points, labels, ax=ax)
        figure.savefig("bayesian_logistic.png")

    places = np.array([[0, 0], [1, 1], [2, 2], [-2, 4], [4, -2], [4, 4]], dtype=float)
    features = cubic.transform(places)
    predictive = model.predict_proba(features)[:, 1]
    lower, upper = model.predict_interval(features).T
    plug_in = model.set_params(predictive="map").predict_proba(features)[:, 1]
    print("\nThe probability of class 1")
    print(*(f"{name:>11}" for name in ("x", "y", "plug-in", "predictive", "2.5%", "97.5%")))
    for row in np.column_stack([places, plug_in, predictive, lower, upper]):
        print(*(f"{value:11.3f}" for value in row))


if __name__ == "__main__":
    main()
