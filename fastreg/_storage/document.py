"""A fitted estimator as the fields of format 2, which docs/file-format.md lists, and back."""

import copy
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from fastreg._data import Schema
from fastreg._fit import Fit
from fastreg._grouped.fitted import GroupedFit
from fastreg._mixture.restart import plain_labels
from fastreg._storage import absorbed, elastic_net, fits, grouped, instruments, online, outcomes
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.schema import read_schema, write_schema

# The public name of each estimator, and its kind of fit.
BINDINGS: dict[str, tuple[Callable[[Any], Plain], Callable[[Fields, Schema], object]]] = {
    "BayesianLinearRegression": (online.write_bayesian, online.read_bayesian),
    "BayesianLogisticRegression": (online.write_bayesian, online.read_bayesian),
    "GeneralizedLinearRegression": (fits.write_any_family, fits.read_any_family),
    "GradientDescentClassifier": (online.write_descent, online.read_descent),
    "GradientDescentRegressor": (online.write_descent, online.read_descent),
    "IVRegression": (instruments.write, instruments.read),
    "LinearRegression": (fits.write_least_squares, fits.read_least_squares),
    "LogisticRegression": (fits.write_glm, fits.read_glm),
    "PoissonRegression": (fits.write_glm, fits.read_glm),
    "PolynomialFeatures": (fits.write_polynomial, fits.read_polynomial),
    "RegressionMixture": (fits.write_mixture, fits.read_mixture),
}
# Fits that an estimator may have in place of its usual kind, by the field that marks each.
_VARIANTS: dict[str, Any] = {
    "instruments": instruments,
    "outcomes": outcomes,
    "absorbed": absorbed,
    "elastic_net": elastic_net,
}


def write_estimator(model: Any) -> Plain:
    attributes = vars(model)
    if isinstance(attributes.get("_fit"), GroupedFit):
        return grouped.write(_public_name(model._kind), model._fit)
    name = _public_name(type(model))
    write_fit, _ = BINDINGS[name]
    fit = attributes.get("_fit")  # PolynomialFeatures has only its terms
    write_fit = next((kind.write for kind in _VARIANTS.values() if kind.holds(fit)), write_fit)
    parameters = model.get_params(deep=False)
    if name == "RegressionMixture":
        parameters["init"] = _write_start(model.init, type(model))
    return {
        "estimator": name,
        "parameters": parameters,
        "output": attributes.get("_sklearn_output_config", {}).get("transform"),
        "results": dict(sorted(model._results().items())),
        "schema": write_schema(fit.schema if fit else model._schema),
        "fit": write_fit(fit or model._terms),
    }


def read_estimator(values: Plain) -> Any:
    document = Fields(values)
    if "groups" in document:
        return grouped.read(document)
    name = document.choice("estimator", BINDINGS)
    model, (_, read_fit) = resolve_name(f"fastreg:{name}")(), BINDINGS[name]

    # A parameter that is newer than the file has its default.
    defaults, parameters = model.get_params(deep=False), document.part("parameters")
    vars(model).update({key: parameters.get(key, default) for key, default in defaults.items()})
    parameters.refuse_unread()
    if name == "RegressionMixture" and isinstance(model.init, dict) and "estimator" in model.init:
        model.init = read_estimator(model.init)

    schema = read_schema(document.part("schema"), name)
    fields = document.part("fit")
    read_fit = next((kind.read for key, kind in _VARIANTS.items() if key in fields), read_fit)
    fit = read_fit(fields, schema)
    if isinstance(fit, Fit):
        fit.parameters.update(defaults | fit.parameters)
    attributes = {"_fit": fit} if isinstance(fit, Fit) else {"_schema": schema, "_terms": fit}
    results = document.part("results")
    model._restore(attributes | {key: results[key] for key in filter(is_result, results)})
    if output := document["output"]:
        model.set_output(transform=output)
    document.refuse_unread()
    return model


def _public_name(kind: type) -> str:
    if kind.__name__ not in BINDINGS or kind is not resolve_name(f"fastreg:{kind.__name__}"):
        raise TypeError(f"a {kind.__qualname__} has no saved form")
    return str(kind.__name__)


def _write_start(init: Any, kind: type) -> Any:
    """A fitted mixture is a document of its own, without its start, so that files do not grow."""
    if isinstance(init, kind) and "_fit" in vars(init):
        mixture: Any = copy.copy(init)
        return write_estimator(mixture.set_params(init=None))
    return plain_labels(init)


def is_result(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
