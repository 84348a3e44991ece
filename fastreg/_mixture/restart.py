"""An earlier result as the start of a fit: a mixture, whose rows may differ, or its labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastreg._data import Layout
from fastreg._families import Family
from fastreg._inference.names import listing
from fastreg._mixture.fitted import MixtureFit
from fastreg._mixture.start import GivenParams
from fastreg._typing import Floats

_BY_LABELS = "Start from its labels instead: init=model.assign(X, y)."


def plain_labels(init: Any) -> Any:
    """Labels as an array, by position, with NaN for each null. Any other start as it is."""
    is_mixed = isinstance(init, list | tuple) and any(isinstance(v, str | None) for v in init)
    if not is_mixed and len(getattr(init, "shape", ())) != 1:
        return init
    labels = np.asarray(init, dtype=object if is_mixed else None)
    if labels.dtype != object:
        return labels
    has_text = any(isinstance(label, str) for label in labels)
    is_null = [
        label is None or type(label).__name__ == "NAType" or (has_text and label == -1)
        for label in labels
    ]
    return np.where(is_null, np.nan, labels)


def start_from(
    model: Any, parameters: dict[str, Any], family: Family, layout: Layout
) -> GivenParams:
    """`model` is a `RegressionMixture`, and `parameters` are the new fit's."""
    if not model.__sklearn_is_fitted__():
        raise ValueError("init is a RegressionMixture that is not fitted yet.")
    fit: MixtureFit = model._fit
    if len(fit.coef) != parameters["n_components"]:
        raise ValueError(
            f"init has {len(fit.coef)} components, but n_components is "
            f"{parameters['n_components']}."
        )
    if fit.family.link.name != family.link.name:
        raise ValueError(
            f'init has family="{fit.parameters["family"]}", whose coefficients are on another '
            f'scale than those of "{parameters["family"]}". {_BY_LABELS}'
        )
    start = GivenParams(
        layout.from_public(_matched(model.params_, fit.layout, layout)),
        model.sigma_ if fit.model.has_scale else None,
        np.maximum(model.weights_, 1e-12),
        outlier_weight=model.outlier_weight_ if fit.model.outliers else None,
    )
    same_kind = fit.parameters["membership"] == parameters["membership"]
    if same_kind and _membership_columns(fit.layout) == _membership_columns(layout):
        is_local = parameters["membership"] == "local"
        if not is_local or fit.schema.dense_names == layout.schema.dense_names:
            return replace(start, membership=model.membership_params_)
    return start


def _membership_columns(layout: Layout) -> tuple[str, ...]:
    concomitant = layout.schema.designs.get("concomitant")
    return concomitant.names if concomitant else ()


def _matched(params: Floats, earlier: Layout, layout: Layout) -> Floats:
    """The coefficients by name, or by position for arrays. A new level starts at its reference."""
    old, new = earlier.names().tolist(), layout.names().tolist()
    if len(old) == len(new) and not (
        earlier.schema.design.labelled and layout.schema.design.labelled
    ):
        return params
    old_terms, terms = (_terms(each) for each in (earlier, layout))
    if old_terms != terms:
        odd = listing(sorted(old_terms ^ terms))
        raise ValueError(f"init and this model differ in their terms: {odd}. {_BY_LABELS}")
    levels = {variable.name: variable.levels or () for variable in earlier.schema.variables}
    for variable in layout.schema.variables:
        if variable.levels and variable.levels[0] in levels.get(variable.name, ())[1:]:
            raise ValueError(f"init has another reference level of {variable.name!r}. {_BY_LABELS}")
    columns = dict(zip(old, params.T, strict=True))
    return np.column_stack([columns.get(name, np.zeros(len(params))) for name in new])


def _terms(layout: Layout) -> set[str]:
    """The names of the coefficients, with each categorical term's name in place of its levels'."""
    schema = layout.schema
    of_levels = set(schema.sparse_names) if schema.unseen_terms else set()
    return {*layout.names().tolist()} - of_levels | {*schema.unseen_terms}
