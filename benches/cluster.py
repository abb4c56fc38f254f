"""What a Dask cluster gains, and what an evaluation on it costs."""

import dask.array as da
from distributed import Client, LocalCluster

import fastnn
from benches.harness import figure, publish, seconds_per_call, table
from fastnn.objectives.cluster import ClusterObjective

SIZES, N_ROWS = [100, 256, 256, 1], 240_000


def seconds_per_evaluation(n_workers, n_rows):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster):
        shape = (n_rows, SIZES[0])
        X = da.random.default_rng(0).random(shape, "float32", chunks=(n_rows // 4, -1))
        net = fastnn.Network(SIZES, seed=0)
        objective = ClusterObjective(net, X, X[:, 0])
        return seconds_per_call(lambda: objective(net.params), budget=3)


def main():
    one, two = (seconds_per_evaluation(n_workers, N_ROWS) for n_workers in (1, 2))
    rows = [
        [f"One worker, {N_ROWS:,} rows", figure(1e3 * one)],
        ["Two workers", f"{figure(1e3 * two)} ({one / two:.2f}x)"],
        *(
            [f"Overhead: {name}, 8 rows", figure(1e3 * seconds_per_evaluation(n_workers, 8))]
            for n_workers, name in [(1, "one worker"), (2, "two workers")]
        ),
    ]
    publish("cluster", table(["", "ms an evaluation"], rows), "large-data.md")


if __name__ == "__main__":
    main()
