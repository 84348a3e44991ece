"""Fits on worker processes, which the tests start on this machine's loopback interface."""

import contextlib
import os
import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import LinearRegression, LogisticRegression
from fastreg._data import Reading, read_training
from fastreg._engine import Engine
from fastreg._engine.engine import Sum

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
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
    options = {"cov_type": "cluster", "backend": "numpy"}
    customers = frame.assign(customer=(frame.index % 97).astype(str))
    expected = LogisticRegression(**options).fit(customers, "y", cluster="customer")
    partitions = dd.from_pandas(customers, npartitions=10)
    model = LogisticRegression(**options).fit(partitions, "y", cluster="customer")
    assert_allclose(model.params_, expected.params_, rtol=1e-9)
    assert_allclose(model.stderr_, expected.stderr_, rtol=1e-9)
    assert_allclose(model.predict_proba(partitions).compute(), expected.predict_proba(frame))
    assert model.score(partitions, "y") == expected.score(frame, "y")


def test_a_worker_killed_in_mid_fit_changes_nothing(client, frame, tmp_path):
    test_process = os.getpid()

    def die_on_the_second_reading(part, partition_info=None):
        if partition_info and partition_info["number"] == 7 and os.getpid() != test_process:
            n_readings = len(list(tmp_path.iterdir())) + 1
            (tmp_path / str(n_readings)).touch()
            if n_readings == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return part

    partitions = dd.from_pandas(frame, npartitions=9)
    expected = LogisticRegression(backend="numpy").fit(partitions, "y")
    before = set(client.run(os.getpid).values())
    fragile = partitions.map_partitions(die_on_the_second_reading, meta=partitions._meta)
    model = LogisticRegression(backend="numpy").fit(fragile, "y")
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert np.array_equal(model.params_, expected.params_)
    assert np.array_equal(model.cov_, expected.cov_)
    client.wait_for_workers(2)


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
@pytest.mark.parametrize("scheduler", [None, "threads"], ids=["cluster", "threads"])
def test_ctrl_c_stops_the_reading_and_the_next_fit_works(client, frame, tmp_path, scheduler):
    test_process, n_partitions = os.getpid(), 40

    def interrupt_on_the_fourth_reading(part):
        (tmp_path / str(part.index[0])).touch()
        if len(list(tmp_path.iterdir())) >= 4:
            with contextlib.suppress(FileExistsError):
                (tmp_path / "interrupted").mkdir()
                os.kill(test_process, signal.SIGINT)
            time.sleep(0.05)
        return part

    partitions = dd.from_pandas(frame, npartitions=n_partitions)
    slow = partitions.map_partitions(interrupt_on_the_fourth_reading, meta=partitions._meta)
    model = LinearRegression()
    with dask.config.set({"scheduler": scheduler, "num_workers": 2} if scheduler else {}):
        with pytest.raises(KeyboardInterrupt):
            model.fit(slow, "y")
        assert not hasattr(model, "params_")
        model.fit(dd.from_pandas(frame, npartitions=4), "y")
    assert_allclose(model.params_, LinearRegression().fit(frame, "y").params_, rtol=1e-9)
    time.sleep(1.2)  # long enough for two workers to read them all
    assert len(list(tmp_path.iterdir())) < n_partitions


def test_only_summaries_pass_between_workers(client):
    def moved():
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    def partition(seed):
        time.sleep(0.1 * (seed % 3 == 0))  # uneven work tempts the scheduler to move some
        return pd.DataFrame(np.random.default_rng(seed).random((50_000, 2)), columns=["x", "y"])

    rows = dd.from_map(partition, range(12), meta=partition(1)[:0])
    data = read_training(rows, "y", Reading())
    before = moved()
    total = Engine("numpy", 1).collect(data.source, lambda block: Sum(block.n_rows), row_work=1)
    assert total.value == 600_000
    assert moved() - before < 20_000  # a partition has 800,000


def test_persisted_partitions_and_a_local_y(client, frame):
    partitions = client.persist(dd.from_pandas(frame.drop(columns="y"), npartitions=4))
    model = LinearRegression().fit(partitions, frame["y"].tolist())
    assert_allclose(model.params_, LinearRegression().fit(frame, "y").params_, rtol=1e-9)
