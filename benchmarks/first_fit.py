"""Fit one estimator. As a script it serves the cold starts, so it imports nothing else."""

import json
import sys
import time
from pkgutil import resolve_name

import numpy as np


def fit(model, X, y, **roles):
    """The values to check, and their standard errors if there are any."""
    if type(model).__name__ == "PolynomialFeatures":
        return model.fit_transform(X)[-1].copy(), None
    model.fit(X, y, **roles)
    if type(model).__name__ == "RegressionMixture":
        return np.column_stack([model.params_, model.sigma_, model.weights_]), None
    return np.append(model.intercept_, model.coef_), getattr(model, "stderr_", None)


if __name__ == "__main__":
    X_path, y_path, path, options = sys.argv[1:]
    model, X, y = resolve_name(path)(**json.loads(options)), np.load(X_path), np.load(y_path)
    start = time.perf_counter()
    values, _ = fit(model, X, y)
    print(json.dumps([time.perf_counter() - start, values.tolist()]))
