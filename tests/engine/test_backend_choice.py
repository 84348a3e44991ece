"""`backend="auto"` weighs a job's iterations and starts, and not only its rows."""

import numpy as np
import pytest

from fastreg import (
    BayesianLogisticRegression,
    GradientDescentClassifier,
    LogisticRegression,
    RegressionMixture,
)
from fastreg._engine import runtime
from fastreg._kernels import SMALL_WORK


class ChosenError(Exception):
    """Ends a fit once it has said how much work it expects."""


@pytest.fixture
def wants_numba(monkeypatch):
    def stop(requested, work):
        raise ChosenError(work >= SMALL_WORK)

    def ask(model, n_rows, n_classes=2):
        X = np.random.default_rng(0).normal(size=(n_rows, 5))
        with pytest.raises(ChosenError) as chosen:
            model.fit(X, np.arange(n_rows) % n_classes)
        return chosen.value.args[0]

    monkeypatch.setattr(runtime, "choose_backend", stop)
    return ask


@pytest.mark.parametrize(
    ("n_rows", "short", "long"),
    [
        (1000, RegressionMixture(1), RegressionMixture(3)),
        (1000, RegressionMixture(2, n_init=1), RegressionMixture(2)),
        (1000, RegressionMixture(2, init=np.eye(2, 6)), RegressionMixture(2)),
        (50, RegressionMixture(2), RegressionMixture(2, n_init=1000)),
        (15_000, LogisticRegression(), LogisticRegression(firth=True)),
        (15_000, BayesianLogisticRegression(), BayesianLogisticRegression(alpha="auto")),
        (15_000, BayesianLogisticRegression(), BayesianLogisticRegression(method="variational")),
        (1000, GradientDescentClassifier(), GradientDescentClassifier(tol=None)),
        (1000, GradientDescentClassifier(), GradientDescentClassifier(learning_rate=0.01)),
        (
            1000,
            GradientDescentClassifier(batch_size=None),
            GradientDescentClassifier(batch_size=None, learning_rate=0.01),
        ),
    ],
    ids=str,
)
def test_only_the_longer_job_on_the_same_rows_is_compiled(wants_numba, n_rows, short, long):
    assert not wants_numba(short, n_rows)
    assert wants_numba(long, n_rows)


def test_classes_count_as_work(wants_numba):
    assert not wants_numba(LogisticRegression(), 5000)
    assert wants_numba(LogisticRegression(), 5000, n_classes=12)
