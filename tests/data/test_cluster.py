"""Fits on worker processes, which the tests start on this machine's loopback interface."""

import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import LogisticRegression

distributed = pytest.importorskip("distributed")
pd = pytest.importorskip("pandas")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.slow

N_ROWS = 20_000


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=N_ROWS), np.sort(rng.integers(4, size=N_ROWS))
    y = rng.logistic(size=N_ROWS) < x + level / 3
    return pd.DataFrame({"x": x, "g": np.array(list("dcba"))[level], "y": y})


def test_workers_give_the_fit_and_predictions_in_memory(client, frame):
    # Standard errors come from the last iterate, so two fits agree on them only to about `tol`.
    expected = LogisticRegression(tol=1e-10).fit(frame, "y")
    partitions = dd.from_pandas(frame, npartitions=10)
    model = LogisticRegression(tol=1e-10).fit(partitions, "y")
    assert_allclose(model.params_, expected.params_, rtol=1e-9)
    assert_allclose(model.stderr_, expected.stderr_, rtol=1e-9)
    assert_allclose(model.predict_proba(partitions).compute(), expected.predict_proba(frame))
    assert model.score(partitions, "y") == expected.score(frame, "y")


def test_a_worker_killed_in_mid_fit_changes_nothing(client, frame, tmp_path):
    test_process = os.getpid()

    def die_on_the_third_reading(part, partition_info=None):
        if partition_info and partition_info["number"] == 7 and os.getpid() != test_process:
            n_readings = len(list(tmp_path.iterdir())) + 1
            (tmp_path / str(n_readings)).touch()
            if n_readings == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        return part

    partitions = dd.from_pandas(frame, npartitions=10)
    expected = LogisticRegression().fit(partitions, "y")
    before = set(client.run(os.getpid).values())
    fragile = partitions.map_partitions(die_on_the_third_reading, meta=partitions._meta)
    model = LogisticRegression().fit(fragile, "y")
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert np.array_equal(model.params_, expected.params_)
    assert np.array_equal(model.cov_, expected.cov_)
    client.wait_for_workers(2)
