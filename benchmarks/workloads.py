"""The data sets: made once into a cache folder, then loaded in the layout that a case asks for."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

# Intercept and slope. The first three are the worked example's.
LINES = np.array([(4, 1), (30, -1), (10, 4), (-20, -3), (150, 2), (90, -6), (60, 7), (-80, 0.0)])
LINE_NOISE = 4.0
ROWS_PER_FILE = 2_000_000


@dataclass(frozen=True)
class Workload:
    n_rows: int
    n_columns: int
    outcome: str  # "normal", "binary", "rare", "count" or "lines"
    levels: tuple[int, ...] = ()  # of each categorical column
    n_lines: int = 0
    cache: Path = field(default=Path(), compare=False)

    def stored(self, cache, scale):
        """The same workload, kept under `cache`, with `scale` times the rows."""
        fewest = min(self.n_rows, max(10_000, 50 * (self.n_columns + sum(self.levels))))
        return replace(self, cache=cache, n_rows=max(fewest, round(self.n_rows * scale)))

    def path(self, name):
        levels = "".join(f"+{count}" for count in self.levels)
        stem = f"{self.n_rows}x{self.n_columns}{levels}-{self.outcome}{self.n_lines or ''}"
        return self.cache / f"{stem}-{name}"

    def columns_path(self):
        if self.outcome == "lines":
            return cached(self.path("X.npy"), lambda: rng(0).uniform(5, 50, (self.n_rows, 1)))
        return cached(self.cache / f"{self.n_rows}x{self.n_columns}-X.npy", self._draw_columns)

    def outcome_path(self):
        return cached(self.path("y.npy"), self._draw_outcome)

    def arrays(self, mmap_mode=None):
        return np.load(self.columns_path(), mmap_mode), np.load(self.outcome_path(), mmap_mode)

    def codes(self):
        """Each categorical column's level in each row."""
        generator = rng(1)
        return [generator.integers(count, size=self.n_rows) for count in self.levels]

    def truth(self):
        """The intercept, the slopes, then the effect of each level but the first."""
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
                return np.asfortranarray(X), y
            case "float32":
                return X.astype(np.float32), y
            case "ones":
                return np.column_stack([np.ones(len(X)), X]), y
            case "polars":
                return pl.DataFrame(named_columns(X)), y
            case "pandas":
                factors = {f"g{j}": pd.Categorical(codes) for j, codes in enumerate(self.codes())}
                return pd.DataFrame(named_columns(X) | factors), y
            case "sorted_y" | "sorted_x":
                order = np.argsort(y if layout == "sorted_y" else X[:, 0])
                return X.take(order, axis=0), y[order]
            case "tenfold":  # repeating the rows keeps the coefficients
                return np.tile(X, (10, 1)), np.tile(y, 10)
        raise ValueError(f"unknown layout {layout!r}")

    def _draw_columns(self):
        """Unit normal columns, each correlated at 0.5 with its neighbours."""
        lags = np.arange(self.n_columns)
        factor = np.linalg.cholesky(0.5 ** np.abs(lags[:, None] - lags))
        return rng(0).standard_normal((self.n_rows, self.n_columns)) @ factor.T

    def _draw_outcome(self):
        X, generator = np.load(self.columns_path(), "r"), rng(3)
        if self.outcome == "lines":
            intercepts, slopes = LINES[generator.integers(self.n_lines, size=self.n_rows)].T
            return generator.normal(intercepts + slopes * X[:, 0], LINE_NOISE)
        intercept, slopes, effects = np.split(self.truth(), [1, 1 + self.n_columns])
        predictor = intercept + X @ slopes
        for count, codes in zip(self.levels, self.codes(), strict=True):
            own, effects = np.split(effects, [count - 1])
            predictor += np.r_[0, own][codes]
        if self.outcome == "normal":
            return generator.normal(predictor)
        if self.outcome == "count":
            return generator.poisson(np.exp(predictor)).astype(float)
        return (generator.random(self.n_rows) < expit(predictor)).astype(float)


def rng(stream):
    return np.random.default_rng([2026, stream])


def named_columns(X):
    return {f"x{j}": column for j, column in enumerate(np.array(X.T, order="C"))}


def cached(path, make):
    """`path`, holding the array that `make` returns. An interrupted run leaves no half file."""
    if not path.exists():
        draft = path.with_suffix(".draft.npy")
        np.save(draft, make())
        draft.rename(path)
    return path
