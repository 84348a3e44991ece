"""A fitted estimator as the fields of format 2, which docs/saving.md lists, and back."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from fastreg._storage import fits
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.schema import read_schema, write_schema

# The public name of each estimator, and its kind of fit.
BINDINGS = {
    "BayesianLogisticRegression": (fits.write_bayesian, fits.read_bayesian),
    "GradientDescentClassifier": (fits.write_descent, fits.read_descent),
    "GradientDescentRegressor": (fits.write_descent, fits.read_descent),
    "LinearRegression": (fits.write_least_squares, fits.read_least_squares),
    "LogisticRegression": (fits.write_glm, fits.read_glm),
    "PoissonRegression": (fits.write_glm, fits.read_glm),
    "PolynomialFeatures": (fits.write_polynomial, fits.read_polynomial),
    "RegressionMixture": (fits.write_mixture, fits.read_mixture),
}


def write_estimator(model: Any) -> Plain:
    name, attributes = type(model).__name__, vars(model)
    if name not in BINDINGS or type(model) is not resolve_name(f"fastreg:{name}"):
        raise TypeError(f"a {type(model).__qualname__} has no saved form")
    write_fit, _ = BINDINGS[name]
    return {
        "estimator": name,
        "parameters": model.get_params(deep=False),
        "output": attributes.get("_sklearn_output_config", {}).get("transform"),
        "results": {
            key: attributes[key] for key in sorted(filter(_is_result, model._fitted_names))
        },
        "schema": write_schema(attributes.get("_schema") or model._layout.schema),
        "fit": write_fit(model),
    }


def read_estimator(values: Plain) -> Any:
    document = Fields(values)
    name = document.choice("estimator", BINDINGS)
    model, (_, read_fit) = resolve_name(f"fastreg:{name}")(), BINDINGS[name]

    # A parameter that is newer than the file has its default.
    defaults, parameters = model.get_params(deep=False), document.part("parameters")
    vars(model).update({key: parameters.get(key, default) for key, default in defaults.items()})
    parameters.refuse_unread()

    attributes = read_fit(document.part("fit"), read_schema(document.part("schema"), name))
    if settings := attributes.get("_settings"):
        settings |= {key: default for key, default in defaults.items() if key not in settings}
    results = document.part("results")
    model._restore(attributes | {key: results[key] for key in filter(_is_result, results)})
    if output := document["output"]:
        model.set_output(transform=output)
    document.refuse_unread()
    return model


def _is_result(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
