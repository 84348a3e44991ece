"""Upgrade a document of format 1 to the fields of format 2.

Format 1 held the private objects of release 0.1.0 under the names of their classes and attributes.
Neither format changes, so neither does this module, which imports no model's class.
"""

from collections.abc import Callable
from typing import Any

from fastreg._storage.fields import Plain, UnknownNameError
from fastreg._storage.values import decode
from fastreg._typing import Array

_FAMILIES = {
    "gaussian": ("gaussian", "identity"),
    "student_t": ("student_t", "identity"),
    "binomial": ("binomial", "logit"),
    "logistic": ("binomial", "logit"),
    "poisson": ("poisson", "log"),
    "multinomial": ("multinomial", "softmax"),
}
_MEMBERSHIPS = {
    "ConstantMembership": "constant",
    "LogitMembership": "logit",
    "LocalMembership": "local",
}


def upgrade(document: Plain, array: Callable[[int], Array]) -> Plain:
    """`document` is the JSON as parsed, and `array` reads a numbered member."""
    ((name, estimator),) = document["estimator"].items()
    parameters, state = (
        decode(_retagged({"dict": estimator[part]}), array) for part in ("parameters", "state")
    )
    return {
        "estimator": name,
        "parameters": parameters,
        "output": state.get("_sklearn_output_config", {}).get("transform"),
        "results": {key: value for key, value in state.items() if not key.startswith("_")},
        "fit": _fit(name, state),
        "schema": _schema(state.get("_schema") or state["_layout"]["schema"]),
    }


def _retagged(saved: Any) -> Any:
    """A value as format 2 writes it. A record becomes its fields, with its class's name."""
    if isinstance(saved, list):
        return [_retagged(item) for item in saved]
    if not isinstance(saved, dict):
        return saved
    ((tag, contents),) = saved.items()
    if tag == "dict":
        return {"$pairs": [[key, _retagged(value)] for key, value in contents.items()]}
    if tag == "Family":
        return contents.lower()
    if tag[0].isupper():
        return {"class": tag} | {key: _retagged(value) for key, value in contents.items()}
    return {f"${tag}": _retagged(contents)}


def _take(record: Plain, same: str = "", **renamed: str) -> Plain:
    """The fields that keep their names, and those given as new="old"."""
    names = {name: name for name in same.split()} | renamed
    return {new: record[old] for new, old in names.items()}


def _schema(schema: Plain) -> Plain:
    designs = {"main": _design(schema)}
    if other := schema["concomitant"]:
        designs["concomitant"] = _design(other) | {"by_name": other["named"]}
    vectors = {}
    if schema["has_offset"]:
        vectors["offset"] = schema["offset_name"]
    if schema["response"] == "successes" or schema["trials_name"] is not None:
        vectors["trials"] = schema["trials_name"]
    formula = schema["formula_response"]
    column, expression = (None, formula) if isinstance(formula, dict) else (formula, None)
    response = _take(schema, "classes", kind="response")
    return _take(schema, "missing unknown_levels") | {
        "designs": designs,
        "response": response | {"column": column, "expression": _expression(expression)},
        "vectors": vectors,
        "keys": {},
    }


def _design(schema: Plain) -> Plain:
    design = schema["design"]
    inputs, terms = design["inputs"], design["terms"]
    return _take(design, named="labelled", dense_columns="dense_inputs") | {
        "headings": design.get("headings", ()),  # which the first files lack
        "columns": inputs["n_columns"] if isinstance(inputs, dict) else inputs,
        "levels": {column: labels["values"] for column, labels in design["levels"].items()},
        "intercept": schema["intercept"],
        "terms": terms and [_term(term) for term in terms],
    }


def _term(term: Plain) -> Plain:
    factors = [
        _take(factor, "name column", omits_reference="reduced")
        | {"expression": _expression(factor["expression"])}
        for factor in term["factors"]
    ]
    return {"name": term["name"], "factors": factors}


def _expression(expression: Plain | None) -> Plain | None:
    return expression and _take(expression, "code suffixes", learned="state")


def _fit(name: str, state: Plain) -> Plain:
    match name:
        case "LinearRegression":
            return _least_squares(state)
        case "LogisticRegression" | "PoissonRegression":
            fit = _likelihood_fit(state, state["_estimate"], state.get("_separated"))
            return fit | {"loss": state["_loss"]}
        case "BayesianLogisticRegression":
            return _bayesian(state)
        case "GradientDescentRegressor":
            return _descent(state, "gaussian")
        case "GradientDescentClassifier":
            return _descent(state, "binomial")
        case "RegressionMixture":
            return _mixture(state)
        case "PolynomialFeatures":
            terms = state["_terms"]
            return _take(terms, "degree", include_bias="bias", interaction_only="distinct")
    raise UnknownNameError(name)


def _regression(state: Plain, family: str, parameter: float | None = None) -> Plain:
    distribution, link = _FAMILIES[family]
    return _take(state, parameters="_settings", warnings="_notes", coefficients="_coef") | {
        "family": {"distribution": distribution, "link": link, "parameter": parameter},
        "basis": _basis(state["_basis"]),
    }


def _basis(basis: Plain) -> Plain:
    return _take(basis, "degree shift rotation")


def _hessian(estimate: Plain) -> Plain:
    return _take(estimate["factor"], "active", cholesky="upper")


def _likelihood_fit(state: Plain, estimate: Plain, separated: Array | None) -> Plain:
    covariance = None
    if "_sandwich" in state:
        covariance = _take(state, robust="_sandwich", n_clusters="_n_clusters")
        covariance["separated"] = separated
    sums = "weight log_weight trials response class_weights log_constant saturated"
    return _regression(state, state["_family"]) | {
        "hessian": _hessian(estimate),
        "covariance": covariance,
        "totals": _take(state["_totals"], f"n_rows n_dropped weighted {sums}", n_clusters="n_keys"),
    }


def _least_squares(state: Plain) -> Plain:
    solution = _take(
        state["_solution"],
        "rss tss",
        raw_coefficients="params",
        penalised_rss="minimum",
        response_mean="y_mean",
        aliased_projections="aliased_columns",
    )
    fit = _likelihood_fit(state, state["_solution"]["estimate"], None)
    return fit | {"least_squares": solution}


def _bayesian(state: Plain) -> Plain:
    new_levels = _take(state["_newcomers"], new_level_precision="precision", new_level_mean="mean")
    return _regression(state, "binomial") | {
        "hessian": _hessian(state["_posterior"]["estimate"]),
        "prior": _take(state["_prior"], "precision mean anchor") | new_levels,
        "last_update": _take(state["_posterior"], "log_evidence n_iter converged"),
    }


def _descent(state: Plain, family: str) -> Plain:
    old = state["_state"]
    descent = _take(old, "null_loss n_epochs n_visits n_rows weight positive_weight")
    descent["iterate"] = old["iterate"][None]
    descent["moments"] = old["moments"] and _take(
        old["moments"],
        "n_rows weight gram sampled",
        sum_squares="squares",
        max_squares="peaks",
        max_row_square="largest_row",
    )
    return _regression(state, family) | {"descent": descent}


def _mixture(state: Plain) -> Plain:
    old, working, size = state["_mixture"], state["_working"], state["_coef"].shape[1]
    form = old["membership"]
    membership = {"model": _MEMBERSHIPS[form["class"]], "coefficients": working[:, size + 1 :]}
    if "basis" in form:
        membership |= {"basis": _basis(form["basis"]), "active": form["active"]}
    mixture = _take(
        old,
        "equal_variance active",
        min_sigma="floor",
        response_rounding="rounding",
        mean_squares="mean_square",
    )
    mixture |= _take(state, n_groups="_n_groups", degenerate="_degenerate")
    mixture |= {"sigma": working[:, size], "membership": membership}
    df = old["df"] if old["family"] == "student_t" else None
    return _regression(state, old["family"], df) | {"mixture": mixture}
