"""How time and memory behave: with more rows, late in training, and on a busy machine."""

import signal
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

import fastnn
from benches.contenders import ours
from benches.harness import (
    CORES,
    own_process,
    peak_megabytes,
    publish,
    seconds_per_call,
    table,
    timed,
)
from benches.workloads import WORKLOADS


def scratch_megabytes(task):
    net, X = fastnn.Network([50, 1000, 1], seed=0), np.ones((200_000, 50), "uint8")
    fastnn.get_config()
    if task == "predict":
        return peak_megabytes(net.predict, X)[0]
    return peak_megabytes(lambda: fastnn.train(net, X, X[:, 0], "adam", max_iter=1))[0]


def ten_times_the_rows():
    net, X = fastnn.Network([50, 1000, 1], seed=0), np.ones((200_000, 50), "float32")
    return seconds_per_call(lambda: net.predict(X)) / seconds_per_call(
        lambda: net.predict(X[:20_000])
    )


def late_epochs():
    """Half the inputs go to zero, so their weights' moments decay through the subnormals."""
    early, late = (fastnn.Network([100, 100, 1], seed=0) for _ in range(2))
    whole = np.random.default_rng(0).random((3200, 100))
    halved = whole * (np.arange(100) < 50)

    def epochs(net, X, count):
        options = {"batch_size": 32, "max_iter": count, "resume": True}
        return fastnn.train(net, X, X[:, 0], "adam", **options).seconds / count

    epochs(late, whole, 60)
    epochs(late, halved, 1200)
    # In turns, and on the same inputs, so that only the state of training differs.
    return statistics.median(epochs(late, halved, 5) / epochs(early, halved, 5) for _ in range(9))


def mean_seconds(workload):
    run, count, deadline = ours.prepare(workload), 0, time.perf_counter() + 2
    while time.perf_counter() < deadline:
        run()
        count += 1
    return (2 + time.perf_counter() - deadline) / count


def busy_over_quiet(workloads):
    with own_process(1) as call:
        quiet = [call(mean_seconds, w) for w in workloads]
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in CORES]
    try:
        with own_process(len(CORES)) as call:
            return max(call(mean_seconds, w) / s for w, s in zip(workloads, quiet, strict=True))
    finally:
        for hog in hogs:
            hog.kill()


def seconds_after_ctrl_c(solver):
    net = fastnn.Network([20, 136, 1] if solver == "lm" else [20, 2000, 2000, 1], seed=0)
    X = np.random.default_rng(0).random((5000, 20), "float32")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    threading.Timer(1.5, signal.raise_signal, [signal.SIGINT]).start()

    def train():
        with suppress(KeyboardInterrupt):
            fastnn.train(net, X, X[:, 0], solver, max_iter=10**6, tol=0, **options)

    options = {"learning_rate": 1e-4} if solver in ("gd", "sgd") else {}
    return timed(train)[0] - 1.5


def main():
    rows = []
    for task in ("predict", "train"):
        with own_process(len(CORES)) as call:
            megabytes = call(scratch_megabytes, task)
        rows.append(
            [f"Memory to {task} on 200,000 rows, 1,000 hidden units", f"{megabytes:.1f} MB"]
        )
    threaded = [
        replace(w, epochs=min(w.epochs, 2))
        for w in WORKLOADS
        if w.name in ("table", "digits32", "images")
    ]
    waits = {solver: seconds_after_ctrl_c(solver) for solver in fastnn.solvers.SOLVERS}
    rows += [
        ["Time for ten times the rows", f"{ten_times_the_rows():.1f}x"],
        ["A late epoch over an early one, half the inputs gone to zero", f"{late_epochs():.2f}x"],
        ["Every core busy, over one quiet core (worst of 3)", f"{busy_over_quiet(threaded):.1f}x"],
        ["Wait after Ctrl-C, `tnc` with 4 million parameters", f"{waits.pop('tnc'):.2f} s"],
        ["Wait after Ctrl-C, the slowest other solver", f"{max(waits.values()):.2f} s"],
    ]
    publish("scaling", table(["", "Measured"], rows))


if __name__ == "__main__":
    main()
