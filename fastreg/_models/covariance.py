"""The covariance of a maximum-likelihood fit, classical or robust, and the tests built on it."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastreg._data import Dataset, Layout, Totals, read_more
from fastreg._engine import Engine
from fastreg._engine.passes import row_work
from fastreg._families import Family
from fastreg._inference.distributions import standard_error
from fastreg._inference.names import listing, names_by_term
from fastreg._inference.sandwich import COV_TYPES, Robust, Sandwich, check_sound, sandwich
from fastreg._inference.vanishing import is_withheld, sparse_terms
from fastreg._inference.wald import WaldTest, wald_test, working_restriction
from fastreg._models.aliasing import Aliasing
from fastreg._models.base import raise_warnings
from fastreg._models.parameters import check_choice, check_integer
from fastreg._models.reporting import NoInferenceError
from fastreg._solvers.estimate import Estimate
from fastreg._typing import Floats, Integers, Mask

NEGATIVE_VARIANCE = "Two-way clustering gives these a negative variance, and so no standard error"
_TWO_WAY_CAUSE = (
    "It subtracts one covariance from the sum of two, which can fall below zero where a cluster "
    "column has few clusters or is also a categorical predictor. To avoid it, cluster on one."
)
VANISHING_VARIANCE = "Robust errors would be far too small for these, so they have none"
UNDERSTATED_VARIANCE = "Robust errors leave out much of the variance of these, and may be too small"
_CLUSTER_LEVELS = (
    "The errors of the clusters' own levels are too small, or vanish: scores sum to zero within "
    "each cluster."
)
_LEAST_FIXED_EFFECTS = 10  # from which the clusters' own levels are taken to be mere controls


@dataclass(kw_only=True, repr=False, eq=False)
class Covariance(Aliasing):
    """A fitted model has `_estimate`, `_family`, `_totals` and `_loss`.

    Without a penalty it also has `_sandwich`, the robust covariance of its working coefficients or
    None; `_missed`, from `missed_variance`; `_n_clusters`; and `_separated`, which marks the raw
    coefficients that are not finite.
    """

    cov_type: str = "nonrobust"
    hac_lags: int | None = None
    weight_kind: str = "precision"

    def with_covariance(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        cov_type: str,
        hac_lags: int | None = None,
        cluster: Any = None,
        offset: Any = None,
    ) -> Self:
        """A copy of the model with other standard errors, without refitting.

        Parameters
        ----------
        X, y, sample_weight, offset
            The data of the fit, in any row order. Other data is refused.
        cov_type, hac_lags
            As the estimator's parameters.
        cluster
            As in `fit`.

        Returns
        -------
        estimator
            As if it had been fitted with this `cov_type`.
        """
        return self._with_covariance(
            X, y, cov_type, hac_lags, cluster, weights=sample_weight, offset=offset
        )

    def _with_covariance(
        self, X: Any, y: Any, cov_type: str, hac_lags: int | None, cluster: Any, **vectors: Any
    ) -> Self:
        self._require_inference("with_covariance")
        if vectors.get("trials") is not None and not self._layout.schema.has_trials:
            raise ValueError("trials was given, but the model was fitted without it.")
        model = copy.copy(self)
        settings = self._settings | {"cov_type": cov_type, "hac_lags": hac_lags}
        running = {name: getattr(self, name) for name in ("backend", "n_threads", "verbose")}
        model.__dict__.update(settings | running, _settings=settings)
        model._check_covariance(cluster)

        data = read_more(self._layout.schema, X, y, cluster=cluster, **vectors)
        if data.sample(1).y is None:
            raise ValueError("with_covariance needs y.")
        self._check_same_totals(data.totals)
        model._check_rows(data)
        estimate = self._estimate
        work = 2 * data.source.n_rows * row_work(estimate.basis, len(estimate.coef))
        with self._running(work, estimate.coef.size) as engine:
            robust = model._robust(engine, data, estimate, self._family, self._separated)
        if robust is not None:
            self._check_same_loss(robust.loss)
        attributes, notes = errors(
            self._layout, estimate, robust or self._classical(), self._separated, data.totals
        )
        outdated = NEGATIVE_VARIANCE, VANISHING_VARIANCE, UNDERSTATED_VARIANCE
        kept = tuple(note for note in self._notes if not any(text in note for text in outdated))
        model.__dict__.update(attributes, _notes=kept + raise_warnings(notes))
        return model

    def _check_covariance(self, cluster: Any) -> None:
        """Check the parameters, before any data is read."""
        check_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        check_choice("cov_type", self.cov_type, COV_TYPES)
        for name, value, owner in (
            ("cluster", cluster, "cluster"),
            ("hac_lags", self.hac_lags, "HAC"),
        ):
            if value is None and self.cov_type == owner:
                raise ValueError(f'cov_type="{owner}" needs `{name}`.')
            if value is not None and self.cov_type != owner:
                raise ValueError(
                    f'`{name}` was given, but cov_type is "{self.cov_type}", which would ignore '
                    f'it. Set cov_type="{owner}".'
                )
        if self.hac_lags is not None:
            check_integer("hac_lags", self.hac_lags, least=0)

    def _check_rows(self, data: Dataset) -> None:
        if self.cov_type != "nonrobust":
            check_sound(self._wanted(data.totals), data)

    def _count(self, totals: Totals) -> float:
        """The number of observations: a frequency weight counts as that many rows."""
        if self.weight_kind == "precision":
            return totals.n_rows
        return int(totals.weight) if float(totals.weight).is_integer() else totals.weight

    def _wanted(self, totals: Totals) -> Robust:
        frequency = self.weight_kind == "frequency"
        return Robust(self.cov_type, int(self.hac_lags or 0), frequency, self._count(totals))

    def _robust(
        self, engine: Engine, data: Dataset, estimate: Estimate, family: Family, separated: Mask
    ) -> Sandwich | None:
        """The sandwich, if one is wanted and any coefficient can have it."""
        if self.cov_type == "nonrobust" or (separated | ~estimate.active).all():
            return None
        return sandwich(engine, data, estimate, family, self._wanted(data.totals))

    def _classical(self) -> Floats:
        """The inverse of the information, in working coordinates."""
        inverse: Floats = self._estimate.factor.inverse()
        return inverse

    def _working_covariance(self) -> Floats:
        return self._classical() if self._sandwich is None else self._sandwich

    @property
    def _is_two_way(self) -> bool:
        return len(self._n_clusters) == 2

    def _require_inference(self, name: str, *, finite: bool = False) -> None:
        self._check_fitted()
        if reason := self._why_no_inference():
            raise NoInferenceError(f"There is no {name}. {reason}")
        if finite and self._separated.any():
            raise ValueError(
                f"{name} needs every coefficient, but the fit is separated: there is no finite "
                f"estimate for {listing(self.separated_)}. Its warning gives the remedies."
            )

    def _check_same_totals(self, totals: Totals) -> None:
        # The trials are weighted, so without any they are the total weight.
        size = "trials" if self._layout.schema.has_trials else "weight"
        for name, label in (("n_rows", "rows"), ("trials", size)):
            before, now = getattr(self._totals, name), getattr(totals, name)
            if not math.isclose(before, now, rel_tol=1e-11):
                raise ValueError(_OTHER_DATA.format(f"its total of {label} is {now}, not {before}"))

    def _check_same_loss(self, loss: float) -> None:
        estimate, size = self._estimate, self._totals.trials + self._totals.response
        if self._family.is_linear:  # residuals are rounded at the size of the predictions
            signal = estimate.factor.squared_norm(estimate.coef.ravel())
            size = 1e-6 * math.sqrt(signal * max(loss, self._loss))
        if abs(loss - self._loss) > 1e-6 * (abs(self._loss) + size):
            raise ValueError(_OTHER_DATA.format("the model fits it differently"))

    def _covariance_statistics(self) -> dict[str, Any]:
        """For the summary."""
        statistics = {"cov_type": self._settings["cov_type"]}
        if counts := self._n_clusters:
            statistics["n_clusters"] = counts[0] if len(counts) == 1 else list(counts)
        if self._settings["hac_lags"] is not None:
            statistics["hac_lags"] = self._settings["hac_lags"]
        return statistics

    def _covariance_notes(self) -> list[str]:
        """For the summary."""
        return [_CLUSTER_LEVELS] if vars(self).get("_has_cluster_levels") else []

    @property
    def _withholds_understated(self) -> bool:
        """Clusters leave a comparison that rests on one of them, as a treatment may, no error."""
        return bool(self._n_clusters) and not vars(self).get("_has_cluster_levels")

    def _variances(self, working: Floats, involved: Integers, rows: Floats | None) -> Floats:
        """Of each restriction, under a covariance of the working coefficients."""
        raw = self._layout.public_covariance(self._basis, working)[np.ix_(involved, involved)]
        return np.asarray(raw.diagonal() if rows is None else ((rows @ raw) * rows).sum(axis=1))

    def _wald_test(self, involved: Integers, rows: Floats | None, value: Floats) -> WaldTest:
        missed = vars(self).get("_missed")
        if missed is None or not ((excess := self._variances(missed, involved, rows)) > 0).any():
            return self._test(involved, rows, value)
        cause = vanishing_cause(self._n_clusters)
        variance = self._variances(self._sandwich, involved, rows)
        # Jointly, several of the clusters' levels have a combination that vanishes.
        strict = self._withholds_understated or bool(self._n_clusters and len(value) > 1)
        if not is_withheld(excess, variance, strict).any():
            raise_warnings([UserWarning(f"Robust errors may make this p-value too small. {cause}")])
            return self._test(involved, rows, value)
        raise_warnings([UserWarning(f"Robust errors cannot test this hypothesis. {cause}")])
        return WaldTest(math.nan, len(value), math.nan, self._degrees_of_freedom())

    def _test(self, involved: Integers, rows: Floats | None, value: Floats) -> WaldTest:
        # On timestamps or high powers, raw coefficients are correlated to within rounding.
        estimate = self._estimate
        basis, terms = estimate.basis, np.arange(estimate.coef.size).reshape(estimate.coef.shape)
        involved = self._layout.to_public(terms).ravel()[involved]
        has_intercept = basis.intercept and (involved % basis.size == 0).any()
        is_plain = basis.degree == 1 and basis.rotation is None and basis.recoding is None
        if is_plain and not has_intercept:
            public = self._layout.from_public(terms).ravel()[involved]
            return super()._test(public, rows, value)
        restricted = working_restriction(
            estimate, self._working_covariance(), involved, rows, value
        )
        return wald_test(*restricted, self._degrees_of_freedom())


_OTHER_DATA = (
    "with_covariance needs the data of the fit, with its weights, offset and trials, but {}."
)


def vanishing_cause(n_clusters: tuple[int, ...]) -> str:
    if n_clusters:
        return (
            "The estimates rest on terms that lie within one cluster, such as a single treated "
            "cluster or a cluster's own level, and the fit makes their scores sum to zero there. "
            "Each group that is compared needs several clusters."
        )
    return (
        "The estimates rest on rows that are fitted exactly, such as the only row of a level or a "
        "level whose y is constant. Their residuals say nothing of their variance. Merge the "
        'level, or use "nonrobust".'
    )


def _fixed_effects(layout: Layout, size: int) -> Mask:
    """The columns of terms with many levels, and beside them the intercept."""
    found = np.zeros(size, dtype=bool)
    for columns in sparse_terms(layout.schema, size):
        found[columns] = len(columns) + 1 >= _LEAST_FIXED_EFFECTS
    found[: layout.schema.intercept] = found.any()
    return found


def _are_fixed_effects(layout: Layout, marked: Mask, n_clusters: tuple[int, ...]) -> bool:
    """Whether the marked terms are just the levels of the clusters, beside other predictors."""
    slopes = marked[layout.schema.intercept :]
    return not slopes.all() and any(
        len(columns) in (count - 1, count) and marked[columns].sum() == slopes.sum()
        for count in n_clusters
        if count >= _LEAST_FIXED_EFFECTS
        for columns in sparse_terms(layout.schema, len(marked))
    )


def errors(
    layout: Layout, estimate: Estimate, found: Sandwich | Floats, separated: Mask, totals: Totals
) -> tuple[dict[str, Any], list[Warning]]:
    """The attributes that follow from the working coefficients' covariance, and any warning."""
    is_robust = isinstance(found, Sandwich)
    covariance, missed, _ = found if isinstance(found, Sandwich) else (found, None, 0.0)
    public = layout.public_covariance(estimate.basis, covariance)
    blank = separated | ~estimate.active
    if blank.any():
        places = layout.to_public(blank).ravel()
        public[places] = public[:, places] = np.nan
    n_clusters = totals.n_keys.get("cluster", ())
    variance, two_way = public.diagonal().reshape(estimate.coef.shape), len(n_clusters) == 2
    notes: list[Warning] = []
    are_fixed_effects = False
    if missed is not None:
        excess = estimate.basis.variances_to_raw(missed).reshape(variance.shape) * ~blank
        strict = ~_fixed_effects(layout, estimate.basis.size) & bool(n_clusters)
        withheld = is_withheld(excess, layout.from_public(variance), strict)
        variance = np.where(layout.to_public(withheld), np.nan, variance)
        marked = np.asarray((excess > 0).any(axis=0))
        are_fixed_effects = bool(marked.any()) and _are_fixed_effects(layout, marked, n_clusters)
        if marked.any() and not are_fixed_effects:
            lost = np.asarray(withheld.any(axis=0))
            findings = [
                f"{text}: {listing(names_by_term(layout, mask))}."
                for text, mask in (
                    (VANISHING_VARIANCE, lost),
                    (UNDERSTATED_VARIANCE, marked & ~lost),
                )
                if mask.any()
            ]
            notes.append(UserWarning(" ".join([*findings, vanishing_cause(n_clusters)])))
    if two_way and (negative := layout.names()[(variance < 0).any(axis=0)].tolist()):
        notes.append(UserWarning(f"{NEGATIVE_VARIANCE}: {listing(negative)}. {_TWO_WAY_CAUSE}"))
    stderr = standard_error(variance, two_way)
    return {
        "cov_": public,
        "stderr_": stderr[0] if len(stderr) == 1 else stderr,
        "_n_clusters": n_clusters,
        "_sandwich": covariance if is_robust else None,
        "_missed": missed,
        "_has_cluster_levels": are_fixed_effects,
    }, notes
