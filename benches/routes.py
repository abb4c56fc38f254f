"""What each of the plan's optional routes is worth, on the class of shapes that it is for."""

import statistics
from itertools import product

import fastnn
from benches.contenders import ours
from benches.harness import CORES, publish, seconds_per_call, table
from benches.workloads import Workload
from fastnn._kernels.plan.tuning import forced


def shape(task, sizes, rows, activation="relu", loss="cross_entropy", batches=1, epochs=1):
    return Workload("", sizes, activation, loss, "float32", task, rows, batches, epochs)


CLASSES = {
    "column_major": (
        "narrow layers on many rows",
        shape("adam", (3, 6, 6, 2), 2000, "tanh", epochs=50),
        shape("predict", (12, 80, 3), 20_000),
    ),
    "dots": (
        "a wide layer that feeds a narrow one; a few rows",
        shape("predict", (900, 5), 600),
        shape("adam", (60, 500, 500, 4), 4, batches=50),
    ),
    "skipping": (
        "wide ReLU layers",
        shape("adam", (100, 700, 700, 700, 5), 300, batches=4),
        shape("predict", (50, 600, 600, 4), 3000),
    ),
    "split_rows": (
        "small networks on many rows, with threads",
        shape("gradient", (30, 40, 40, 3), 4000, "tanh"),
        shape("adam", (10, 48, 48, 2), 512, "tanh", batches=40),
    ),
    "split_depth": (
        "large layers on a few rows, with threads",
        shape("adam", (900, 400, 5), 16, "tanh", batches=60),
        shape("predict", (30_000, 24, 3), 5, "tanh"),
    ),
    "fused_update": (
        "large layers in small batches",
        shape("adam", (1500, 1200, 6), 8, "tanh", batches=40),
        shape("adam", (300, 500, 200, 4), 16, "tanh", batches=100),
    ),
    "prepacking": (
        "predicting many rows with large layers",
        shape("predict", (1500, 500, 6), 4000),
        shape("predict", (300, 300, 10), 20_000, "tanh"),
    ),
    "checked_sums": (
        "wide inputs",
        shape("predict", (8000, 12, 3), 2500),
        shape("gradient", (3000, 16, 2), 1500),
    ),
}


def gain(route, workload):
    """The time without the route over the time with it, in turns."""
    with forced(**{route: False}):
        without = ours.unchecked(workload)
        without()  # a network keeps the routes of its first use
    runs = without, ours.unchecked(workload)
    turns = [[seconds_per_call(run, budget=0) for run in runs] for _ in range(2)]
    slow, quick = map(min, zip(*turns, strict=True))
    return slow / quick


def main():
    backends = [name for name in ("avx512", "avx2") if name in fastnn.available_backends()]
    settings = list(product(backends, sorted({1, len(CORES)})))
    rows = []
    for route, (purpose, *workloads) in CLASSES.items():
        rows.append([f"`{route}`", purpose])
        for backend, n_threads in settings:
            with fastnn.config_context(backend=backend, n_threads=n_threads):
                gains = [gain(route, workload) for workload in workloads]
            rows[-1].append(f"{statistics.geometric_mean(gains):.2f}x")
    header = ["Route", "For", *(f"`{backend}`, {count}" for backend, count in settings)]
    publish("routes", table(header, rows), "architecture.md")


if __name__ == "__main__":
    main()
