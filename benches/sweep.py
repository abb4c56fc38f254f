"""Races on problems drawn at random, to show that the speed is not particular to a few shapes."""

import argparse
import math
import secrets
import statistics
from dataclasses import replace
from itertools import pairwise

import numpy as np

import fastnn
from benches.contenders import MODULES
from benches.harness import fastest_peer, figure, publish, table, time_contenders
from benches.workloads import Workload
from fastnn.spec.losses import LOSSES

MAX_STEP_FLOPS, CALL_FLOPS = 2e10, 1e9
MAX_PARAMETERS, MAX_DATA = 2e7, 3e7  # values, so that every contender's copy fits in memory at once
MAX_INPUTS, MAX_WIDTH, MAX_OUTPUTS, MAX_ROWS = 100_000, 4096, 20_000, 10_000


def draw(rng, number):
    def log_uniform(high):
        return round(math.exp(rng.uniform(0, math.log(high))))

    loss = list(LOSSES)[number % len(LOSSES)]
    hidden = [log_uniform(MAX_WIDTH) for _ in range(rng.integers(8))]
    n_out = max(log_uniform(MAX_OUTPUTS), 2 if loss == "cross_entropy" else 1)
    w = Workload(
        str(number),
        (log_uniform(MAX_INPUTS), *hidden, n_out),
        str(rng.choice(["relu", "tanh", "sigmoid"])),
        loss,
        str(rng.choice(["float32", "float64"])),
        str(rng.choice(["adam", "gradient", "predict"])),
        log_uniform(MAX_ROWS),
    )
    n_weights = sum(n_in * n_out for n_in, n_out in pairwise(w.sizes))
    most_rows = min(int(MAX_DATA / max(w.sizes)), MAX_ROWS)
    if w.flops > MAX_STEP_FLOPS or n_weights > MAX_PARAMETERS or w.batch > most_rows:
        return draw(rng, number)
    if w.task != "adam":
        return w
    steps = int(np.clip(CALL_FLOPS / (w.flops + 200 * n_weights), 4, 400))
    batches = min(steps, most_rows // w.batch)  # 1 is the full batch
    return replace(w, batches=batches, epochs=steps // batches)


def ratios(times, workloads):
    return [fastest_peer(times, w)[0] / times["fastnn"][w][0] for w in workloads]


def summary(values):
    figures = statistics.geometric_mean(values), statistics.median(values), min(values)
    return [*(f"{value:.2f}x" for value in figures), sum(value < 1 for value in values)]


def over_numpy(workloads, **environment):
    return ratios(time_contenders(["fastnn", "numpy"], workloads, 2, **environment), workloads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--count", type=int, default=35)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    workloads = [draw(rng, number) for number in range(arguments.count)]
    packed = [replace(w, packed=True) for w in workloads]
    times = time_contenders(MODULES, packed, rounds=2)
    columns = {"the fastest peer": ratios(times, packed), "numpy": over_numpy(workloads)}
    if "avx2" in fastnn.available_backends():
        columns["numpy, both held to AVX2"] = over_numpy(
            workloads,
            FASTNN_BACKEND="avx2",
            FASTNN_BENCH_CORETYPE="Haswell",
            NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR",
        )

    header = ["Network", "Kind", "Rows", "µs a step", "Fastest peer"]
    rows = [
        [
            "-".join(map(str, w.sizes)),
            f"{w.task} {w.activation} {w.loss} {w.dtype}",
            w.batch,
            figure(1e6 * times["fastnn"][w][0]),
            fastest_peer(times, w)[1],
            *(f"{ratio:.2f}x" for ratio in its_ratios),
        ]
        for w, *its_ratios in zip(packed, *columns.values(), strict=True)
    ]
    print(table([*header, *(f"Over {name}" for name in columns)], rows))
    notes = [f"{len(workloads)} problems, seed {arguments.seed}."]
    notes += [f"{name} is absent." for name in times if not times[name]]
    slower = [f"{row[4]} on {row[0]} ({row[5]})" for row in rows if float(row[5][:-1]) < 1]
    notes += [f"Faster than fastnn: {'; '.join(slower)}."] if slower else []
    results = table(
        ["fastnn's speed over", "Geometric mean", "Median", "Worst", "Problems lost"],
        [[name, *summary(values)] for name, values in columns.items()],
    )
    publish("sweep", f"{results}\n\n{' '.join(notes)}")


if __name__ == "__main__":
    main()
