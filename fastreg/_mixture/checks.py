"""Refuse the parameters and the data that a mixture cannot be fitted with."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastreg._data import Dataset
from fastreg._families import Family
from fastreg._memory import check_memory
from fastreg._parameters import (
    check_choice,
    check_classes,
    check_counts,
    check_flag,
    check_integer,
    check_number,
)
from fastreg._typing import Floats

MAX_COMPONENTS = 100
MAX_PARAMETERS = 5000  # the search factors a matrix for each component of each start
MAX_STARTS = 10_000_000
MAX_DF = 1_000_000  # beyond which rounding outweighs the difference from a Gaussian
# The distribution and the link of each value of `family`.
FAMILIES = {
    "gaussian": ("gaussian", "identity"),
    "student_t": ("student_t", "identity"),
    "logistic": ("binomial", "logit"),
    "poisson": ("poisson", "log"),
}


def checked_family(parameters: Mapping[str, Any]) -> Family:
    name, df = parameters["family"], parameters["df"]
    check_choice("family", name, FAMILIES)
    check_number("df", df, positive=True)
    if name == "student_t" and df > MAX_DF:
        raise ValueError(f'df is {df:g}; the limit is {MAX_DF:,}. Use family="gaussian".')
    family = Family.named(*FAMILIES[name], float(df) * (name == "student_t"))
    check_flag("equal_variance", parameters["equal_variance"])
    if not family.distribution.has_dispersion:
        if parameters["equal_variance"]:
            raise ValueError(f'equal_variance cannot be used with family="{name}".')
        if isinstance(parameters["init"], Mapping) and "sigma" in parameters["init"]:
            raise ValueError(f'init has "sigma", but family="{name}" has none.')
    return family


def check_search(parameters: Mapping[str, Any]) -> None:
    n_components, n_init = parameters["n_components"], parameters["n_init"]
    check_integer("n_components", n_components)
    if n_components > MAX_COMPONENTS:
        raise ValueError(f"n_components is {n_components}; the limit is {MAX_COMPONENTS}.")
    check_integer("max_iter", parameters["max_iter"])
    check_number("tol", parameters["tol"])
    if isinstance(n_init, str):
        check_choice("n_init", n_init, ("auto",))
    else:
        check_integer("n_init", n_init)
        if n_init > MAX_STARTS:
            raise ValueError(f"n_init is {n_init:,}; the limit is {MAX_STARTS:,}.")
    if parameters["init"] is not None and n_init not in ("auto", 1):
        raise ValueError("init is the only start, so it cannot be used with n_init above 1.")


def check_roles(parameters: Mapping[str, Any], concomitant: Any, trials: Any) -> None:
    family, membership = parameters["family"], parameters["membership"]
    check_choice("membership", membership, ("constant", "logit", "local"))
    check_flag("outliers", parameters["outliers"])
    if trials is not None and family != "logistic":
        raise ValueError(f'trials needs family="logistic", not "{family}".')
    if concomitant is None and membership == "logit":
        raise ValueError('membership="logit" needs its predictors: pass `concomitant` to fit.')
    if concomitant is not None and membership != "logit":
        raise ValueError(f'concomitant needs membership="logit", not "{membership}".')


def check_grouping(is_local: bool, data: Dataset) -> None:
    if len(data.totals.n_keys.get("group", ())) > 1:
        raise ValueError("group must be one column. Combine several into one label.")
    if is_local and data.totals.n_keys:
        raise ValueError('group cannot be used with membership="local", which models single rows.')


def check_data(parameters: Mapping[str, Any], data: Dataset) -> None:
    totals, n_components = data.totals, parameters["n_components"]
    is_local = parameters["membership"] == "local"
    check_grouping(is_local, data)
    n_units = totals.n_keys["group"][0] if totals.n_keys else totals.n_rows
    if n_units < n_components:
        units = "group(s)" if totals.n_keys else "sample(s)"
        raise ValueError(f"n_components is {n_components}, but X has {n_units} {units}.")
    if parameters["family"] == "poisson":
        check_counts(data)
    if parameters["family"] != "logistic":
        return
    if len(totals.class_weights) > 2:
        raise ValueError('family="logistic" needs two classes in y, or counts with trials.')
    check_classes(data, binary=True)
    outcomes = totals.trials / (n_units if totals.n_keys else totals.weight)
    repeated = outcomes > 1 + 1e-9 or (totals.n_keys and n_units < totals.n_rows)
    if not repeated and n_components > 1 and not is_local:
        raise ValueError(
            "A mixture of logistic regressions is not identified from single 0/1 outcomes. "
            "Pass `group` for several outcomes of each subject, or `trials` for counts."
        )
    if parameters["outliers"] and totals.trials <= totals.weight * (1 + 1e-9):
        raise ValueError(
            "outliers=True cannot be used with 0/1 outcomes, since neither value is a gross "
            "error. It needs counts of successes, with `trials`."
        )


def checked_size(parameters: Mapping[str, Any], data: Dataset, n_terms: int) -> int:
    """About how many parameters the mixture has."""
    concomitant, n_init = data.schema.designs.get("concomitant"), parameters["n_init"]
    of_membership = 1 + (len(concomitant.names) if concomitant else 0)
    if parameters["membership"] == "local":
        of_membership = math.comb(len(data.schema.dense_names) + 2, 2)
    size = int(parameters["n_components"]) * (n_terms + 1 + of_membership)
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"The mixture has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. Use "
            "fewer components, columns or levels, or a lower degree."
        )
    if not isinstance(n_init, str):  # the search holds about ten copies of each start
        check_memory(f"n_init={n_init:,}", 80.0 * size * n_init, "Use fewer starts.")
    return size


def checked_shares(responsibilities: Any, means: Any, has_outliers: bool) -> Floats:
    """A row for each row of the components' `means`, or one for all; the outliers' share last."""
    if not isinstance(means, np.ndarray):
        raise TypeError("responsibilities cannot be matched to the rows of a lazy X: collect it.")
    shares, (n_rows, n_components) = np.asarray(responsibilities, dtype=np.float64), means.shape
    width = n_components + (has_outliers and shares.shape[-1:] != (n_components,))
    if shares.shape not in ((n_rows, width), (width,)):
        raise ValueError(f"responsibilities must have shape {n_rows, width}, not {shares.shape}.")
    if (shares < 0).any() or (np.abs(shares.sum(axis=-1) - 1) > 1e-6).any():
        raise ValueError("responsibilities must not be negative, and each row must sum to 1.")
    return np.pad(np.atleast_2d(shares), ((0, 0), (0, n_components + 1 - width)))
