"""The data sets: made once into a cache folder, then loaded in the layout that a case asks for."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.optimize import brentq
from scipy.special import expit

# Intercept and slope. The first three are the worked example's.
LINES = np.array([(4, 1), (30, -1), (10, 4), (-20, -3), (150, 2), (90, -6), (60, 7), (-80, 0.0)])
FORMULA = "y ~ bs(x0, df=5) + x1 * c12 + I(x2**2) + c60 + c180"
POWERS = {"tweedie": 1.5, "gamma": 2.0}  # of the mean, in the variance
BLOCK_ROWS = 20_000
ROWS_PER_FILE = 2_000_000
N_CLUSTERS = 10_000


@dataclass(frozen=True)
class Workload:
    n_rows: int
    n_columns: int
    outcome: str  # "normal", "binary", "rare", "count", or a key of `POWERS`
    levels: tuple[int, ...] = ()  # of each categorical column
    cache: Path = field(default=Path(), compare=False)

    def stored(self, cache, scale):
        """The same workload, kept under `cache`, with `scale` times the rows."""
        fewest = min(self.n_rows, max(10_000, 10 * self.n_columns, 100 * sum(self.levels)))
        return replace(self, cache=cache, n_rows=max(fewest, round(self.n_rows * scale)))

    @property
    def shape(self):
        return f"{self.n_rows:,} × {self.n_columns:,}"

    @property
    def kind(self):
        return self.outcome

    def path(self, name):
        levels = "".join(f"+{count}" for count in self.levels)
        return self.cache / f"{self.n_rows}x{self.n_columns}{levels}-{self.kind}-{name}"

    def columns_path(self):
        return cached(self.cache / f"{self.n_rows}x{self.n_columns}-X.npy", self._draw_columns)

    def outcome_path(self):
        return cached(self.path("y.npy"), self._draw_outcome)

    def arrays(self, mmap_mode=None):
        return np.load(self.columns_path(), mmap_mode), np.load(self.outcome_path(), mmap_mode)

    def codes(self):
        """Each categorical column's level in each row."""
        generator = rng(1)
        return [generator.integers(count, size=self.n_rows) for count in self.levels]

    def labels(self):
        """Each row's cluster or group."""
        return rng(4).integers(N_CLUSTERS, size=self.n_rows)

    def blocks(self):
        """Each block's slice, numeric columns and codes."""
        X, codes = np.load(self.columns_path(), "r"), self.codes()
        for start in range(0, self.n_rows, BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            yield rows, np.asarray(X[rows]), [column[rows] for column in codes]

    def designs(self):
        """Each block's slice and model matrix."""
        return ((rows, self.design(X, codes)) for rows, X, codes in self.blocks())

    def design(self, X, codes):
        """The intercept, the columns, then an indicator for each level but the first."""
        dense = np.column_stack([np.ones(len(X)), X])
        if not codes:
            return dense
        dummies = map(indicators, codes, self.levels)
        return sparse.hstack([sparse.csr_array(dense), *dummies], format="csr")

    def truth(self):
        """The coefficient of each column of the model matrix."""
        generator = rng(2)
        slopes = generator.normal(0, 1.5 / np.sqrt(self.n_columns), self.n_columns)
        effects = generator.normal(0, 0.3, sum(self.levels) - len(self.levels))
        intercept = -0.5
        if self.outcome == "rare":
            signal = np.load(self.columns_path(), "r")[:100_000] @ slopes
            intercept = brentq(lambda shift: expit(shift + signal).mean() - 0.01, -30, 0)
        return np.r_[intercept, slopes, effects]

    def parquet(self):
        """A folder of files with the columns and `y`."""
        folder = self.path("parquet")
        if not folder.exists():
            X, y = self.arrays("r")
            draft = self.path("draft")
            draft.mkdir(exist_ok=True)
            for start in range(0, self.n_rows, ROWS_PER_FILE):
                rows = slice(start, start + ROWS_PER_FILE)
                frame = pl.DataFrame({**named_columns(X[rows]), "y": np.array(y[rows])})
                frame.write_parquet(draft / f"{start:012}.parquet")
            draft.rename(folder)
        return folder

    def load(self, layout):
        """`(X, y)` as a user would hold them."""
        if layout == "parquet":
            return pl.scan_parquet(self.parquet() / "*.parquet"), "y"
        if layout == "paths":
            return self.columns_path(), self.outcome_path()
        X, y = self.arrays()
        match layout:
            case "c":
                return X, y
            case "fortran":
                return transposed(X).T, y
            case "float32":
                return X.astype(np.float32), y
            case "ones":
                return np.column_stack([np.ones(len(X)), X]), y
            case "polars":
                return pl.DataFrame(named_columns(X)), y
            case "pandas":
                return self._frame(X, lambda names, codes: pd.Categorical(names).take(codes)), y
            case "text":
                return self._frame(X, lambda names, codes: pd.Series(names).array.take(codes)), y
            case "formula":
                return self.load("text")[0].assign(y=y), None
            case "sorted_y" | "sorted_x":
                order = np.argsort(y if layout == "sorted_y" else X[:, 0])
                return X.take(order, axis=0), y[order]
            case "tenfold":  # repeating the rows keeps the coefficients
                return np.tile(X, (10, 1)), np.tile(y, 10)
        raise ValueError(f"unknown layout {layout!r}")

    def _frame(self, X, decode):
        factors = {
            f"c{count}": decode([f"level {level:03}" for level in range(count)], codes)
            for count, codes in zip(self.levels, self.codes(), strict=True)
        }
        return pd.DataFrame(named_columns(X) | factors)

    def _draw_columns(self):
        """Unit normal columns, each correlated at 0.5 with its neighbours."""
        lags = np.arange(self.n_columns)
        factor = np.linalg.cholesky(0.5 ** np.abs(lags[:, None] - lags))
        return rng(0).standard_normal((self.n_rows, self.n_columns)) @ factor.T

    def _true_predictor(self):
        truth = self.truth()
        return np.concatenate([design @ truth.T for _, design in self.designs()])

    def _draw_outcome(self):
        predictor, generator = self._true_predictor(), rng(3)
        if self.outcome == "normal":
            return generator.normal(predictor)
        if self.outcome == "count":
            return generator.poisson(np.exp(predictor)).astype(float)
        if self.outcome == "gamma":
            return generator.gamma(2.0, np.exp(predictor) / 2)
        if self.outcome == "tweedie":  # a Poisson number of exponential claims, mostly none
            root = np.exp(predictor / 2)
            return generator.gamma(generator.poisson(root / 4), 4 * root)
        return (generator.random(self.n_rows) < expit(predictor)).astype(float)


@dataclass(frozen=True)
class FormulaTable(Workload):
    """A table whose outcome follows `FORMULA`."""

    outcome: str = "binary"
    levels: tuple[int, ...] = (12, 60, 180)

    @property
    def kind(self):
        return "formula" if self.outcome == "binary" else f"formula-{self.outcome}"

    @cached_property
    def knots(self):
        ends_and_terciles = np.quantile(np.load(self.columns_path(), "r")[:, 0], np.arange(4) / 3)
        return np.repeat(ends_and_terciles, [4, 1, 1, 4])

    def design(self, X, codes):
        spline = BSpline.design_matrix(X[:, 0], self.knots, 3, extrapolate=True).toarray()[:, 1:]
        main = super().design(np.column_stack([spline, X[:, 1], X[:, 2] ** 2]), codes)
        slopes = indicators(codes[0], self.levels[0]) * X[:, [1]]
        return sparse.hstack([main, slopes.tocsr()], format="csr")

    def truth(self):
        _, design = next(self.designs())
        return rng(2).normal(0, 0.3, design.shape[1])


@dataclass(frozen=True)
class Classes(Workload):
    """A multinomial outcome. Each row is a cluster of its own."""

    outcome: str = "classes"
    n_classes: int = 40

    @property
    def kind(self):
        return f"classes{self.n_classes}"

    def labels(self):
        return np.arange(self.n_rows)

    def truth(self):
        """A row for each class but the first."""
        return rng(2).normal(0, 0.2, (self.n_classes - 1, self.n_columns + 1))

    def _draw_outcome(self):
        utility = rng(3).gumbel(size=(self.n_rows, self.n_classes))
        utility[:, 1:] += self._true_predictor()
        return utility.argmax(axis=1)


@dataclass(frozen=True)
class Mixture(Workload):
    """Equally likely regressions. The consecutive rows of a group follow the same one."""

    outcome: str = "mixture"
    n_components: int = 3
    group_size: int = 1
    noise: float = 1.0

    @property
    def kind(self):
        return f"{self.outcome}{self.n_components}-{self.group_size}-{self.noise}"

    def labels(self):
        return np.arange(self.n_rows) // self.group_size

    def truth(self):
        """A row for each component."""
        return rng(2).normal(size=(self.n_components, self.n_columns + 1))

    def _draw_outcome(self):
        generator = rng(3)
        component = generator.integers(self.n_components, size=self.n_rows)[self.labels()]
        means = np.take_along_axis(self._true_predictor(), component[:, None], axis=1)
        return generator.normal(means[:, 0], self.noise)


@dataclass(frozen=True)
class Lines(Mixture):
    """The first of `LINES`, on one uniform column."""

    n_columns: int = 1
    outcome: str = "lines"
    noise: float = 4.0

    def columns_path(self):
        return cached(self.path("X.npy"), lambda: rng(0).uniform(5, 50, (self.n_rows, 1)))

    def truth(self):
        return LINES[: self.n_components]


def rng(stream):
    return np.random.default_rng([2026, stream])


def indicators(codes, n_levels):
    return sparse.csr_array(np.eye(n_levels)[:, 1:])[codes]


def transposed(X):
    """A C-ordered copy of X.T, made in blocks that fit the cache."""
    result = np.empty(X.shape[::-1])
    for start in range(0, len(X), 1024):
        result[:, start : start + 1024] = X[start : start + 1024].T
    return result


def named_columns(X):
    return {f"x{j}": column for j, column in enumerate(transposed(np.asarray(X)))}


def cached(path, make):
    """`path`, holding the array that `make` returns. An interrupted run leaves no half file."""
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}.npy")
        np.save(draft, make())
        draft.rename(path)
    return path
