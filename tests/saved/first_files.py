"""The rows and the answers of the files beside this one, which are in format 1."""

import numpy as np
import pandas as pd

METHODS = ("predict", "predict_proba", "transform")
# What these learn is laid out by formulaic, whose later releases must still replay it.
TRANSFORMS = (
    "bs(x, df=4) + cr(z, df=3, constraints='center') + cc(x * z, df=3, constraints='center')"
    " + cs(x / month, df=3, constraints='center')"
    " + center(z**3) + scale(abs(z)) + standardize(month)"
)
# Each estimator's parameters, and the arguments of its fit beside `rows()`. A hyphen begins the
# name of a further case.
CASES = {
    "BayesianLogisticRegression": ({"alpha": {"city": 2.0}, "forgetting": 0.9}, {"y": "won"}),
    "GradientDescentClassifier": ({"alpha": 1.0, "random_state": 0}, {"y": "won"}),
    "GradientDescentRegressor": ({"record_path": True, "random_state": 0}, {"y": "amount"}),
    "LinearRegression": ({"formula": "np.log(amount) ~ poly(x, 2) + z * C(city)"}, {}),
    "LogisticRegression": ({"categorical_features": {"month": 11}}, {"y": "grade"}),
    "PoissonRegression": ({"degree": 2, "missing": "drop"}, {"y": "count", "offset": "z"}),
    "RegressionMixture": ({"membership": "logit"}, {"y": "lines", "concomitant": ["z"]}),
    "PolynomialFeatures": ({"degree": 3, "include_bias": False}, {}),
    "LinearRegression-transforms": ({"formula": f"amount ~ {TRANSFORMS}", "cov_type": "HC3"}, {}),
    "RegressionMixture-constant": ({"family": "student_t"}, {"y": "lines"}),
    "RegressionMixture-local": ({"membership": "local", "formula": "lines ~ x"}, {"y": "lines"}),
}


def rows(name, n_rows=200):
    """The same rows in every version of NumPy, which keeps `RandomState` as it is."""
    rng = np.random.RandomState(0)
    x, z = rng.normal(size=(2, n_rows))
    predictors = {"x": x, "z": z / 4, "city": rng.choice(["Århus", "Łódź", "東京"], n_rows)}
    predictors["month"] = rng.choice([2, 11, 12], n_rows)
    responses = {
        "amount": np.exp(x + rng.normal(size=n_rows)),
        "count": rng.poisson(np.exp(x / 2)),
        "grade": np.array(["low", "mid", "top"])[np.digitize(rng.logistic(x), [-1, 1])],
        "won": rng.logistic(x) > 0,
        "lines": np.where(rng.rand(n_rows) < 0.7, 3 + x, -2 * x) + rng.normal(0, 0.2, n_rows),
    }
    if name == "PolynomialFeatures":
        return pd.DataFrame({"x": x, "z": z})
    y = CASES[name][1].get("y", "amount")
    return pd.DataFrame(predictors | {y: responses[y]})


def answers(model):
    new = rows(type(model).__name__)[:5]
    found = {name: getattr(model, name)(new) for name in METHODS if hasattr(model, name)}
    found |= {name: getattr(model, name) for name in ("params_", "stderr_") if hasattr(model, name)}
    return {name: np.asarray(values).tolist() for name, values in found.items()}
