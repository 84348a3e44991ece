"""A start from labels."""

import numpy as np
import pandas as pd
import pytest
from mixture_cases import CASES, LINES, fit, lines
from numpy.testing import assert_allclose


@pytest.mark.parametrize("name", CASES)
def test_a_fit_s_own_labels_lead_back_to_it(name):
    case = CASES[name]
    X, y, arguments = case.draw()
    model = case.fit()
    labels = model.assign(X, y, **{k: v for k, v in arguments.items() if k != "sample_weight"})
    assert_allclose(case.fit(init=labels, n_init=1).params_, model.params_, atol=1e-5)


@pytest.mark.parametrize("unknown", [-1, np.nan])
def test_a_few_labels_are_enough(unknown, backend):
    X, y, labels = lines(600, [0.5, 0.3, 0.2])
    model = fit(
        X, y, 3, init=np.where(np.arange(600) < 60, labels, unknown), n_init=1, backend=backend
    )
    assert_allclose(model.params_, fit(X, y, 3, init=LINES[:3], n_init=1).params_, rtol=1e-6)


def test_labels_stay_with_their_rows_when_some_are_dropped():
    X, y, labels = lines(200, [0.6, 0.4], noise=0.1)
    y[::7] = np.nan
    names = pd.Series(np.array(["up", "down"])[labels])
    model = fit(X, y, init=names, n_init=1, missing="drop")
    assert_allclose(model.params_, LINES[:2], atol=0.1)
    assert model.n_iter_ <= 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1] * 10, "20 labels, but X has 30 rows"),
        ([0, 1, 2] * 10, "3 distinct labels, but n_components is 2"),
        ([1] + [0] * 29, "only rows that are dropped or have no weight"),
    ],
)
def test_bad_labels(labels, message):
    X, y, _ = lines(30, [0.6, 0.4])
    with pytest.raises(ValueError, match=message):
        fit(X, y, 2, {"sample_weight": np.arange(30)}, init=labels, n_init=1)
