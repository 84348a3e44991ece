"""Polynomial terms as a matrix. The models' `degree` gives the same terms without one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastreg._base import Saveable
from fastreg._data import (
    TOO_LARGE,
    Block,
    Monomials,
    NonFinite,
    Schema,
    Source,
    is_dask,
    map_rows,
    monomial_name,
    numeric_schema,
    require_finite,
    to_native,
)
from fastreg._engine.engine import block_rows
from fastreg._engine.threads import map_in_order, usable_threads
from fastreg._kernels import BACKENDS, choose_backend, load_kernels
from fastreg._parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_polynomial_size,
)
from fastreg._typing import Array, Floats, Integers

_AHEAD = 32  # blocks, which are views
_VALUE_WORK = 20  # writing a value to new memory, in multiply-adds


@dataclass(kw_only=True, repr=False, eq=False)
class PolynomialFeatures(Saveable, TransformerMixin, BaseEstimator):
    """All products of the columns up to a degree: (a, b) becomes 1, a, b, a², ab, b².

    Terms come in order of degree, then as `itertools.combinations_with_replacement` gives them.

    Parameters
    ----------
    degree : int, default=2
    include_bias : bool, default=True
        Begin with a column of ones.
    interaction_only : bool, default=False
        Leave out the terms in which a column occurs more than once.
    backend : {"auto", "numba", "numpy"}, default="auto"
    n_threads : int, optional
        All usable cores by default.

    Attributes
    ----------
    n_features_in_, n_output_features_ : int
    feature_names_in_ : ndarray of str
        If X had names.
    powers_ : ndarray of shape (n_output_features_, n_features_in_)
        Each input's exponent in each term.

    Examples
    --------
    >>> PolynomialFeatures(2).fit_transform([[2, 5]])
    array([[ 1.,  2.,  5.,  4., 10., 25.]])
    """

    degree: int = field(default=2, kw_only=False)
    include_bias: bool = True
    interaction_only: bool = False
    backend: str = "auto"
    n_threads: int | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    if TYPE_CHECKING:
        _schema: Schema = field(init=False)
        _terms: Monomials = field(init=False)
        n_features_in_: int = field(init=False)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the columns of X.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
            Numeric columns.
        y : ignored

        Returns
        -------
        self
        """
        check_integer("degree", self.degree)
        check_flag("include_bias", self.include_bias)
        check_flag("interaction_only", self.interaction_only)
        check_choice("backend", self.backend, BACKENDS)
        if self.n_threads is not None:
            check_integer("n_threads", self.n_threads)
        schema = numeric_schema(X, type(self).__name__)
        terms = Monomials(
            schema.n_features_in,
            int(self.degree),
            bool(self.include_bias),
            bool(self.interaction_only),
        )
        if not issparse(X):
            check_polynomial_size(terms.n_inputs, terms.degree, terms.size)
        attributes = {
            "_schema": schema,
            "_terms": terms,
            "n_features_in_": terms.n_inputs,
            "n_output_features_": terms.size,
        }
        if schema.feature_names_in is not None:
            attributes["feature_names_in_"] = np.array(schema.feature_names_in, dtype=object)
        self._restore(attributes)
        return self

    def transform(self, X: Any) -> Any:
        """The terms of each row.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
            Columns are matched by label.

        Returns
        -------
        ndarray of shape (n_rows, n_output_features_)
            In float64. Sparse input stays sparse, a LazyFrame gains the terms as columns, and
            Dask input stays lazy. Under `set_output`, the terms are a frame in memory.
        """
        check_is_fitted(self)
        schema, terms, X = self._schema, self._terms, to_native(X)
        if issparse(X):
            require_finite(schema, X)
            return _expand_sparse(terms, X)
        check_polynomial_size(terms.n_inputs, terms.degree, terms.size)
        names = () if isinstance(X, np.ndarray) else self.get_feature_names_out().tolist()
        if is_polars_lazyframe(X):
            _refuse_repeated(names)
        result = map_rows(schema, X, partial(_expand, terms, self.backend, self.n_threads), names)
        chosen = getattr(self, "_sklearn_output_config", {})
        container = chosen.get("transform", get_config()["transform_output"])
        return result if container == "default" else _for_container(result, names, container)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The terms' names, such as "x0^2 x1".

        Parameters
        ----------
        input_features : list of str, optional
            The inputs' names, if X had none.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        names = list(self._schema.design.inputs)
        if input_features is not None:
            if self._schema.feature_names_in is not None and list(input_features) != names:
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != len(names):
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({len(names)}), got {len(input_features)}."
                )
            names = [str(name) for name in input_features]
        terms = self._terms.factors()
        return np.array([monomial_name(term, names) if term else "1" for term in terms], object)

    @property
    def powers_(self) -> Integers:
        """Each input's exponent in each term."""
        check_is_fitted(self)
        count = partial(np.bincount, minlength=self.n_features_in_)
        return np.array([count(np.array(term, dtype=int)) for term in self._terms.factors()])


def _refuse_repeated(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(
                f"{count} terms would be named {name!r}, and overwrite each other. "
                "Rename the columns of X."
            )


def _for_container(result: Any, names: Sequence[str], container: str) -> Any:
    """Compute a lazy result that `set_output` could not make a frame of."""
    if is_polars_lazyframe(result):
        import polars as pl

        return result.select(map(pl.selectors.by_name, names)).collect().to_numpy()
    return np.asarray(result) if is_dask(result) and container != "pandas" else result


def _expand(terms: Monomials, backend: str, n_threads: int | None, source: Source) -> Floats:
    row_work, runs = _VALUE_WORK * terms.size, terms.runs()
    kernels = load_kernels(choose_backend(backend, source.n_rows * row_work))
    out = np.empty((source.n_rows, terms.size))
    max_rows = block_rows(source.n_rows, row_work)

    def placed() -> Iterator[tuple[Block, Floats]]:
        start = 0
        for block in source.blocks(max_rows):
            yield block, out[start : start + block.n_rows]
            start += block.n_rows

    def fill(pair: tuple[Block, Floats]) -> bool:
        block, rows = pair
        return kernels.expand(rows, block.dense.to_array(), int(terms.bias), runs)

    n_threads = 1 if source.n_rows <= max_rows else n_threads or usable_threads()
    run = map if n_threads == 1 else partial(map_in_order, n_threads=n_threads, window=_AHEAD)
    if not all(list(run(fill, placed()))):
        raise NonFinite
    return out


def _expand_sparse(terms: Monomials, X: Any) -> Any:
    from sklearn import preprocessing

    expansion = preprocessing.PolynomialFeatures(
        terms.degree, include_bias=terms.bias, interaction_only=terms.distinct
    )
    matrix = X.tocsr(copy=True)
    matrix.sum_duplicates()  # scikit-learn takes the indices to be sorted and distinct
    matrix = matrix.astype(np.float64, copy=False)
    result = expansion.set_output(transform="default").fit_transform(matrix)
    if not np.isfinite(result.data).all():
        raise ValueError(TOO_LARGE)
    return result
