"""The approximations against exact integration, one fit of all the rows, and simulation."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from bayes.approximation_errors import GRID_CASES, coverage, grid_errors, update_errors


@pytest.mark.parametrize(("case", "n_rows"), [("30 rows", 30), ("300", 300), ("3,000", 3000)])
def test_laplace_nears_the_exact_posterior_at_the_rates_of_theory(case, n_rows):
    errors = grid_errors(case, "laplace")
    assert errors.pop("mean") < 2 / np.sqrt(n_rows)
    assert max(map(abs, errors.values())) < 3 / n_rows


@pytest.mark.slow
@pytest.mark.parametrize("case", GRID_CASES)
def test_the_variational_bound_is_below_the_evidence_and_its_posterior_too_narrow(case):
    errors = grid_errors(case, "variational")
    assert errors["evidence"] < 0
    assert errors["deviation"] < 0
    assert errors["mean"] < grid_errors(case, "laplace")["mean"]


@pytest.mark.parametrize(("n_rows", "intercept"), [(100, -0.5), (1000, -4)])
def test_thirty_updates_are_close_to_one_fit(n_rows, intercept):
    errors = update_errors(n_rows, intercept)
    assert errors["mean"] < 0.2
    assert errors["deviation"] < 0.02
    assert abs(errors["evidence"]) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "intercept"), [(50, -0.5), (2000, -4)])
def test_intervals_cover(n_rows, intercept):
    for share in coverage(n_rows, intercept, "laplace", n_fits=500).values():
        assert share == pytest.approx(0.95, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_thompson_sampling_loses_fewer_clicks_than_a_greedy_policy(tmp_path, covariance):
    pytest.importorskip("polars")
    job = runpy.run_path(Path(__file__).parents[2] / "examples" / "daily_clicks.py")

    def regret(name, seed):
        market, path = job["Market"](seed=seed), tmp_path / f"{name}{seed}"
        return job["daily_regrets"](job[name], path, market, covariance).sum()

    assert sum(regret("thompson", seed) - regret("greedy", seed) for seed in range(4)) < 0
