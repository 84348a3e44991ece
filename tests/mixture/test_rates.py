"""How often the search reaches the best optimum, over a range of seeds."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from mixture_cases import fit, lines

from fastreg import RegressionMixture
from fastreg.exceptions import DegenerateComponentWarning


def successes(best, n_seeds, X, y=None, arguments=None, **parameters):
    models = (RegressionMixture(random_state=seed, **parameters) for seed in range(n_seeds))
    return sum(
        model.fit(X, y, **(arguments or {})).log_likelihood_ > best - 0.5 for model in models
    )


@pytest.mark.slow
def test_real_data_with_many_optima(reference_dir):
    folder, reached = reference_dir / "mixtures", []
    for case in json.loads((folder / "cases.json").read_text()):
        best, table = case["best_known_log_likelihood"], pd.read_csv(folder / case["data"])
        reached.append(successes(best, 3, table, None, case["fit"], **case["parameters"]))
    assert sum(reached) >= 0.9 * 3 * len(reached), reached


@pytest.mark.slow
def test_eight_lines_with_weights_down_to_under_one_percent():
    rng = np.random.default_rng(0)
    weights, truth = 0.55 ** np.arange(8), rng.normal(0, 2, (8, 11))
    X, labels = rng.normal(size=(100_000, 10)), rng.choice(8, 100_000, p=weights / weights.sum())
    y = rng.normal(truth[labels, 0] + (X * truth[labels, 1:]).sum(axis=1))
    best = RegressionMixture(8, init=truth).fit(X, y).log_likelihood_
    assert successes(best, 4, X, y, n_components=8) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(("family", "as_dummies"), [("gaussian", False), ("poisson", True)])
def test_rare_levels_in_which_the_components_change_places(family, as_dummies):
    """The first rows hold about eight of each rare level's, one of which is the reference."""
    rng = np.random.default_rng(0)
    level = rng.choice(7, 20_000, p=[0.008] * 5 + [0.48] * 2)
    x, second = rng.uniform(-1, 1, 20_000), rng.random(20_000) < 0.35
    heights = np.array([[3.0, 3.2, 1.5, 3.4, 2.9, 1.5, 1.7], [1.6, 1.4, 3.1, 2.0, 1.2, 3.0, 3.1]])
    eta = heights[second * 1, level] + np.where(second, -0.2, 0.2) * x
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.3)
    X = np.column_stack([x, level[:, None] == np.arange(1, 7) if as_dummies else level])
    options = {"family": family, "categorical_features": None if as_dummies else [1]}
    best = RegressionMixture(init=second, **options).fit(X, y).log_likelihood_
    assert successes(best, 6, X, y, **options) >= 5


@pytest.mark.slow
def test_large_groups_that_each_have_a_line_of_their_own():
    """No partition is the true one, and EM seldom moves a group from where it starts."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(48), 25)
    X = rng.normal(size=(48, 4))[group] + rng.normal(0, 0.2, (len(group), 4))
    y = rng.normal(rng.normal(size=48)[group] + X.sum(axis=1), 0.2)
    models = [RegressionMixture(4, random_state=seed).fit(X, y, group=group) for seed in range(5)]
    reached = np.array([model.log_likelihood_ for model in models])
    assert np.count_nonzero(reached > reached.max() - 0.5) >= 4, reached


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_few_groups_reach_the_best_of_all_their_partitions(family):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(7), 40), rng.normal(size=280)
    eta = rng.normal(2, 0.5, 7)[group] + rng.normal(0, 0.3, 7)[group] * x
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.2)
    oracle = sm.Poisson if family == "poisson" else sm.OLS

    def term(members):
        rows, count = members[group], members.sum()
        return oracle(y[rows], sm.add_constant(x[rows])).fit(disp=0).llf + count * np.log(count / 7)

    partitions = (number >> np.arange(7) & 1 == 1 for number in range(1, 64))
    best = max(term(members) + term(~members) for members in partitions)
    model = RegressionMixture(family=family, random_state=0).fit(x[:, None], y, group=group)
    # The likelihood sums over the partitions, of which the best is nearly all.
    assert best - 1e-6 <= model.log_likelihood_ < best + 0.5


def test_the_more_rows_there_are_the_more_a_narrow_line_must_gain():
    def with_narrow_line(n_rows):
        rng = np.random.default_rng(0)
        x, sigma = rng.uniform(-1, 1, n_rows), np.where(np.arange(n_rows) < 60, 0.015, 1.0)
        start = {"params": np.zeros((2, 2)), "sigma": [1, 0.015], "weights": [n_rows, 60]}
        return fit(x[:, None], rng.normal(0, sigma), init=start, n_init=1)

    assert with_narrow_line(300).weights_[1] == pytest.approx(0.2, abs=0.03)
    with pytest.warns(DegenerateComponentWarning, match="Component 1 collapsed"):
        with_narrow_line(20_000)


def test_the_progress_bar_follows_the_search_and_more_starts_buy_more_rounds(capsys):
    X, y, _ = lines(200, [0.5, 0.5], noise=25.0)
    shown = []
    for n_init in (2, 100):
        fit(X, y, n_init=n_init, equal_variance=True, verbose=True)
        shown.append(capsys.readouterr().err)
    assert "search, 100 starts" in shown[1]
    assert "round 1" in shown[0]
    assert "round 3" in shown[1]
    assert "round 3" not in shown[0]
    assert "pass " in shown[1].rpartition("search")[2]


@pytest.mark.slow
def test_the_partition_of_few_groups_is_chosen_on_all_their_rows():
    """There are more rows than the search's largest sample holds."""
    rng = np.random.default_rng(0)
    group = np.append([20, 21, 22], rng.integers(20, size=300_000)[3:])
    X = rng.normal(size=(300_000, 2))
    y = 0.1 * X[:, 0] * (group % 3) + rng.normal(size=300_000) + 0.1 * rng.normal(size=23)[group]
    models = [RegressionMixture(3, random_state=seed).fit(X, y, group=group) for seed in range(4)]
    reached = np.array([model.log_likelihood_ for model in models])
    from_slopes = RegressionMixture(3, init=group % 3).fit(X, y, group=group).log_likelihood_
    assert reached.min() > max(reached.max(), from_slopes) - 0.5, reached
