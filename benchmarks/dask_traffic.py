"""Count the passes of fits on a Dask cluster, and the bytes that its processes send each other.

    python -m benchmarks.dask_traffic

The bytes are all those on the loopback interface, so nothing else should be using it.
"""

import numpy as np
import pandas as pd
import psutil
from dask import dataframe
from distributed import Client, LocalCluster

from fastreg import LinearRegression, LogisticRegression
from fastreg._engine import engine

N_COLUMNS, N_CLUSTERS = 10, 10_000
SHAPES = [(32, 25_000), (32, 100_000), (128, 25_000)]  # partitions, and the rows of each


def partition(seed, n_rows):
    rng = np.random.default_rng(seed)
    X = rng.random((N_COLUMNS, n_rows)) - 0.5
    y = rng.logistic(size=n_rows) < np.linspace(-2, 2, N_COLUMNS) @ X - 0.5
    columns = {f"x{j}": column for j, column in enumerate(X)}
    return pd.DataFrame(columns | {"y": y, "customer": rng.integers(N_CLUSTERS, size=n_rows)})


def sent():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main():
    passes, summarise = [], engine.merge_in_tree

    def counted(*arguments, **options):
        before, total = sent(), summarise(*arguments, **options)
        passes.append(sent() - before)
        return total

    engine.merge_in_tree = counted
    for n_partitions, n_rows in SHAPES:
        rows = dataframe.from_map(
            partition, range(n_partitions), args=[n_rows], meta=partition(0, 0)
        )
        for model, frame, arguments in [
            (LinearRegression(backend="numpy"), rows.drop(columns="customer"), {}),
            (
                LogisticRegression(cov_type="cluster", backend="numpy"),
                rows,
                {"cluster": "customer"},
            ),
        ]:
            passes.clear()
            before = sent()
            model.fit(frame, "y", **arguments)
            megabytes = np.round(np.array([sent() - before - sum(passes), *passes]) / 1e6, 2)
            name = type(model).__name__
            print(f"{n_partitions} × {n_rows:,}, {name}: MB by pass {megabytes}", flush=True)


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        main()
