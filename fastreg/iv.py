"""Two-stage least squares."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_index

from fastreg._absorb.fitted import before_absorbing
from fastreg._absorb.within import Within, absorb
from fastreg._absorb_base import AbsorbingModel
from fastreg._data import Absorbed, Basis, Dataset, Layout, Schema, map_rows, read_more
from fastreg._data.reading import reader_of
from fastreg._data.tables import Request
from fastreg._engine import Engine, row_work
from fastreg._families import LINEAR
from fastreg._inference import Summary, covariance
from fastreg._inference.dispersion import check_variances
from fastreg._inference.effects import MarginalEffects
from fastreg._inference.estimability import OfSource, checking_rows, rank_warnings
from fastreg._inference.prediction import r_squared
from fastreg._inference.wald import overall_test
from fastreg._instruments import diagnostics
from fastreg._instruments.columns import (
    ENDOGENOUS,
    INSTRUMENTS,
    Partition,
    check_response,
    joined,
    selected,
)
from fastreg._instruments.completion import with_effects, with_tests
from fastreg._instruments.fitted import IVFit, IVSummary
from fastreg._instruments.formula import (
    formula_of_columns,
    has_dot,
    has_instruments,
    read_iv_formula,
)
from fastreg._instruments.mapped import mapped, on_mapped
from fastreg._instruments.stages import fit_stages, second_stage
from fastreg._kernels import outputs
from fastreg._mean_base import Regressor
from fastreg._outcomes.fitted import check_same_solution
from fastreg._parameters import check_matrix_size
from fastreg._solvers.null_space import null_space_of_least_squares
from fastreg._solvers.objective import Objective
from fastreg._solvers.survey_sums import SurveySums


@dataclass(kw_only=True, repr=False, eq=False)
class IVRegression(Regressor, AbsorbingModel):
    """Two-stage least squares, for predictors that are correlated with the error.

    The exogenous predictors are their own instruments. Too few instruments is an error, and weak
    ones get a warning. Without endogenous columns, the fit is ordinary least squares.

    Parameters
    ----------
    formula : str, optional
        Such as ``"y ~ x | d1 + d2 ~ z1 + z2"``, where the d are endogenous and the z are their
        instruments; or with absorbed effects, ``"y ~ x | a + b | d ~ z"``.
    absorb, cov_type, hac_lags, weight_kind
        Its absorbed effects, standard errors and weights, as in `LinearRegression`.
    fit_intercept, degree, categorical_features, missing, unknown_levels
        The model's terms, as in `LinearRegression`. With instruments, powers go in the formula.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    params_, param_names_, coef_, intercept_
        As in `LinearRegression`. The endogenous columns come last.
    stderr_, pvalues_, cov_, df_resid_, aliased_, absorbed_, n_obs_, n_dropped_
        As in `LinearRegression`.
    sigma_, r2_, r2_adj_, r2_within_ : float
        From the residuals of the endogenous columns themselves, so R² can be negative.
    n_iter_, converged_, n_features_in_, feature_names_in_, backend_
        As in `LinearRegression`.

    Examples
    --------
    >>> from fastreg import IVRegression
    >>> rows = {"z": [0, 0, 0, 1, 1, 1], "d": [0, 1, 2, 9, 10, 11], "y": [1, 4, 4, 20, 19, 24]}
    >>> IVRegression(formula="y ~ 1 | d ~ z").fit(rows).params_.round(3)
    array([1., 2.])
    """

    # Two-stage least squares has no penalty.
    alpha: float = field(default=0.0, init=False)
    l1_ratio: float = field(default=0.0, init=False)
    standardize: bool = field(default=False, init=False)
    penalty_factor: Any = field(default=None, init=False)

    if TYPE_CHECKING:
        _fit: IVFit = field(init=False)
        sigma_: float = field(init=False)
        r2_: float = field(init=False)
        r2_adj_: float = field(init=False)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        endogenous: Any = None,
        instruments: Any = None,
        offset: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y, sample_weight, offset, cluster
            As in `LinearRegression.fit`. X's other columns are the exogenous predictors.
        endogenous, instruments : str, list of str, array or frame, optional
            Names of X's columns, or the values. Not if the formula has them.

        Returns
        -------
        self
        """
        roles = {"weights": sample_weight, "offset": offset, "cluster": cluster}
        given = {ENDOGENOUS: endogenous, INSTRUMENTS: instruments}
        return self._publish(*self._draft_of_stages(*self._read_partition(X, y, given, roles)))

    def predict(self, X: Any, *, endogenous: Any = None, offset: Any = None) -> Any:
        """Predict y from the exogenous and the endogenous columns. No instrument is needed.

        Parameters
        ----------
        X, offset
            As in `LinearRegression.predict`.
        endogenous : array or frame, optional
            Needed if the fit was given their values.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        fit, runtime, rule = self._fit, self._runtime, self._rule(self._output(outputs.MEAN))
        function = self._on_joined(checking_rows(fit, runtime, partial(rule.of_source, runtime)))
        roles = self._values(endogenous=endogenous)
        return map_rows(fit.predicting, X, function, ["prediction"], offset=offset, **roles)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        endogenous: Any = None,
        offset: Any = None,
    ) -> float:
        """The coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X, y, sample_weight, endogenous, offset
            As in `fit`.

        Returns
        -------
        float
        """
        fit, roles = self._fit, self._values(endogenous=endogenous)
        data = read_more(fit.predicting, X, y, weights=sample_weight, offset=offset, **roles)
        return r_squared(fit, self._runtime, replace(data, source=mapped(data.source, joined)))

    def residuals(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        kind: str = "response",
        *,
        sample_weight: Any = None,
        offset: Any = None,
        endogenous: Any = None,
    ) -> Any:
        """The structural residuals: y less `predict`, with the endogenous columns as observed.

        Parameters
        ----------
        X, y, kind, sample_weight, offset
            As in `LinearRegression.residuals`.
        endogenous : array or frame, optional
            Needed if the fit was given their values.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `residual` instead, and Dask input stays lazy.
        """
        roles = {"y": y, "weights": sample_weight, "offset": offset, "trials": None}
        return self._residuals(X, kind, **roles, **self._values(endogenous=endogenous))

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None
    ) -> Summary:
        """The table of coefficients, with the first stages' F tests, Wu-Hausman's and Sargan's.

        Parameters
        ----------
        level, exponentiate, terms
            As in `LinearRegression.summary`.

        Returns
        -------
        Summary
            It prints, and has `to_frame`, `to_markdown`, `to_latex` and `to_dict`.
        """
        fit, tables = self._fit, self._tables(level, exponentiate, terms)
        names = "r2 r2_adj sigma df_resid".split() + ["r2_within"] * bool(fit.absorption)
        statistics = {name: getattr(self, f"{name}_") for name in names}
        if fit.absorption and fit.absorption.n_singletons:
            statistics["n_singletons"] = fit.absorption.n_singletons
        if fit.totals.weighted:
            statistics["weight_kind"] = fit.parameters["weight_kind"]
        # Only Wald's form of the F test holds: the sums of squares do not add up.
        wald = replace(fit, covariance=replace(fit.covariance, robust=fit.working_covariance()))
        statistics |= covariance.summary_statistics(fit) | overall_test(
            wald, self.stderr_, self.cov_
        )
        notes = covariance.uncentred_notes(fit) + covariance.summary_notes(fit)
        if not fit.diagnostics.first_stage:
            notes.append("No column is endogenous, so this is ordinary least squares.")
        elif fit.parameters["cov_type"] != "nonrobust":
            notes.append("Wu-Hausman and Sargan assume independent errors of equal variance.")
        plain = self._summary("Two-stage least squares", tables, statistics, notes)
        return IVSummary.of(plain, fit.diagnostics)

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
        endogenous: Any = None,
        instruments: Any = None,
    ) -> Self:
        """A copy of the model with other standard errors. It costs as much as a fit.

        Parameters
        ----------
        X, y, sample_weight, offset, endogenous, instruments
            The data of the fit, in any row order. Other data is refused.
        cov_type, hac_lags, cluster
            As in `LinearRegression.with_covariance`.

        Returns
        -------
        estimator
            As if it had been fitted with this `cov_type`.
        """
        fit, model = self._fit, copy.copy(self)
        parameters = fit.parameters | {"cov_type": cov_type, "hac_lags": hac_lags}
        vars(model).update(parameters | vars(self._runtime))
        model._check_parameters(cluster)
        if fit.absorption:
            model._check_absorbing()
        schema, roles = before_absorbing(fit.partition.schema, model.absorb)
        roles |= self._values(endogenous=endogenous, instruments=instruments)
        data = read_more(
            schema, X, y, weights=sample_weight, offset=offset, cluster=cluster, **roles
        )
        if data.sample(1).y is None:
            raise ValueError("with_covariance needs y.")
        covariance.check_rows(parameters, data)
        draft, warnings = model._draft_of_stages(data, fit.partition)
        check_same_solution(fit, draft._fit)
        return model._publish(draft, warnings)

    def marginal_effects(  # noqa: D102 - inherited
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        variables: Any = None,
        level: float = 0.95,
    ) -> MarginalEffects:
        if self._fit.predicting.designs:
            raise ValueError(
                "marginal_effects needs the endogenous columns in X, but the fit was given their "
                "values. Each one's effect is its coefficient."
            )
        return super().marginal_effects(
            X, sample_weight, offset=offset, variables=variables, level=level
        )

    def _diagnosed_rows(
        self, X: Any, function: OfSource, roles: dict[str, Any]
    ) -> tuple[Schema, Any, OfSource, dict[str, Any]]:
        return self._fit.predicting, X, self._on_joined(function), roles

    def _on_joined(self, function: OfSource) -> OfSource:
        return partial(on_mapped, function, joined) if self._fit.predicting.designs else function

    def _values(self, **given: Any) -> dict[str, Any]:
        """Those roles that are not just the fit's own names again."""
        partition = self._fit.partition
        return {
            role: each
            for role, each in given.items()
            if not (names := _names(each)) or set(names) != set(getattr(partition, role))
        }

    def _read_partition(
        self, X: Any, y: Any, given: dict[str, Any], roles: dict[str, Any]
    ) -> tuple[Dataset, Partition]:
        given = {r: None if isinstance(v, list | tuple) and not v else v for r, v in given.items()}
        count = sum(each is not None for each in given.values())
        if self.formula is not None and has_instruments(self.formula):
            if count:
                raise ValueError(
                    "The formula has instruments, so endogenous and instruments must be left out."
                )
        elif count == 1 or (self.formula is not None and not count):
            raise ValueError(
                "Two-stage least squares needs both endogenous columns and instruments: give fit "
                'both, or write them in the formula, as in "y ~ x | d ~ z".'
            )
        if count and self.degree != 1:
            raise ValueError(
                "degree cannot be used with instruments: write the powers in a formula."
            )
        names = [_names(each) for each in given.values()]
        values = {
            role: each for role, each in given.items() if each is not None and not _names(each)
        }
        plain, formula = copy.copy(self), None
        if self.formula is not None:
            X = reader_of(X) if has_dot(self.formula) else X
            columns = (X.names() or ()) if has_dot(self.formula) else ()
            claimed = Request.of(y=y, **roles).named_columns()
            if columns and self.absorb is not None:
                claimed += Absorbed.of(self.absorb, columns)[0].column_names
            response = y if isinstance(y, str) else None
            formula = read_iv_formula(self.formula, columns, claimed, response, *names)
            plain.formula = formula.text
        sums = None if values or plain._absorbs else SurveySums(self._runtime, self.degree)
        data, _ = plain._read_checked(X, y, LINEAR, summary=sums, **roles, **values)
        schema = data.schema
        formula = formula or formula_of_columns(schema.design, *names)
        intercept = schema.intercept or bool(schema.absorbed)
        own = formula.names(schema.design, intercept)
        if not (intercept or formula.spans_constant(schema.design)):
            for role in (role for role, design in schema.designs.items() if design.levels):
                raise ValueError(
                    f"Without an intercept, a categorical that is given to {role} as values would "
                    "lose its first level. Put it in X and give its name, or give its dummies."
                )
        return data, Partition(schema, *own)

    def _draft_of_stages(self, data: Dataset, partition: Partition) -> tuple[Self, list[Warning]]:
        layout = Layout(partition.whole, int(self.degree))
        if not layout.size:
            raise ValueError(
                "There is no term to fit. For the effects alone, use LinearRegression."
            )
        check_matrix_size(layout.size)
        check_response(data, partition)
        if data.schema.absorbed:
            with self._absorbing_engine(data, layout) as engine:
                within = absorb(engine, data, layout.degree, self._has_frequency_weights)
                return self._draft_of_rows(engine, within.data, partition, layout, within)
        basis = Basis(False, np.zeros(layout.n_dense), n_sparse=layout.size - layout.n_dense)
        with self._runtime.engine(data.source.n_rows * row_work(basis), layout.size) as engine:
            return self._draft_of_rows(engine, data, partition, layout, None)

    def _draft_of_rows(
        self,
        engine: Engine,
        read: Dataset,
        partition: Partition,
        layout: Layout,
        within: Within | None,
    ) -> tuple[Self, list[Warning]]:
        """From the rows as they were read, or as they are residualised."""
        join = partial(joined, n_dense=len(partition.schema.dense_names))
        source = mapped(read.source, join) if partition.is_joined else read.source
        data = Dataset(partition.whole, source, read.totals)
        stages, warnings = fit_stages(engine, data, partition, layout, within)
        solution = second_stage(stages, Objective(engine, source, stages.basis, LINEAR))
        fit = IVFit(
            parameters=self._parameters(),
            layout=Layout(partition.model, layout.degree),
            family=LINEAR,
            basis=solution.estimate.basis,
            coef=solution.estimate.coef,
            factor=solution.estimate.factor,
            totals=data.totals,
            loss=solution.rss / 2,
            solution=solution,
            absorption=within.absorption if within else None,
            partition=partition,
            diagnostics=diagnostics.Diagnostics({}, None, None),
        )
        check_variances(fit.dispersion, fit.factor.inverse().diagonal()[fit.active])
        if fit.aliased and not within:
            select = partial(selected, partition.model_columns)
            rows = replace(read, source=mapped(read.source, select))
            fit = replace(fit, null_space=null_space_of_least_squares(engine, rows, solution, None))
        fit, weak = with_tests(engine, data, stages, fit, layout.term_names())
        errors = covariance.errors_of(fit)
        fit = replace(fit, covariance=errors.fit.covariance)
        warnings = rank_warnings(fit) + warnings + weak + errors.warnings
        draft = self._draft(
            with_effects(fit, stages, within) if within else fit, read, engine, fit.params()
        )
        draft.cov_, draft.stderr_ = errors.cov, errors.stderr
        draft._set_results(within)
        return draft, (within.warnings if within else []) + warnings

    def _set_results(self, within: Within | None) -> None:
        fit, schema = self._fit, self._fit.predicting
        self.n_obs_, self.df_resid_, self.aliased_ = fit.n_obs, fit.df_resid, list(fit.aliased)
        self.n_iter_, self.converged_ = 1, within is None or within.converged
        self.n_features_in_ = schema.n_features_in
        if schema.feature_names_in is not None:
            self.feature_names_in_ = np.array(schema.feature_names_in, dtype=object)
        rss, tss = fit.solution.rss, fit.solution.tss
        if within:
            place = within.stack.spans["y"].start
            self.r2_within_ = within.r_squared(place, rss, tss)
            tss = float(within.squares[place])
        df_total = fit.n_obs - (schema.intercept or bool(within))
        self.sigma_, self.r2_ = math.sqrt(fit.dispersion), 1 - rss / tss if tss else math.nan
        self.r2_adj_ = 1 - fit.dispersion / tss * df_total if tss else math.nan


def _names(given: Any) -> Sequence[str]:
    """Empty unless it names columns."""
    if isinstance(given, str):
        return [given]
    is_list = isinstance(given, list | tuple) or is_pandas_index(given)
    return list(given) if is_list and all(isinstance(name, str) for name in given) else []
