"""Races on problems drawn at random, to show that the speed is not particular to a few shapes."""

import argparse
import math
import secrets
import statistics
from dataclasses import replace

import numpy as np

import fastnn
from benches.contenders import MODULES
from benches.harness import fastest_peer, figure, publish, table, time_contenders
from benches.workloads import Workload
from fastnn.spec.losses import LOSSES

MAX_STEP_FLOPS, CALL_FLOPS = 2e10, 1e9


def draw(rng, number):
    def log_uniform(high):
        return round(math.exp(rng.uniform(0, math.log(high))))

    loss = list(LOSSES)[number % len(LOSSES)]
    sizes = [log_uniform(2000) for _ in range(rng.integers(1, 9) + 1)]
    sizes[-1] = max(sizes[-1], 2 if loss == "cross_entropy" else 1)
    w = Workload(
        str(number),
        tuple(sizes),
        str(rng.choice(["relu", "tanh", "sigmoid"])),
        loss,
        str(rng.choice(["float32", "float64"])),
        str(rng.choice(["adam", "adam", "adam", "predict"])),
        log_uniform(10000),
    )
    if w.flops > MAX_STEP_FLOPS:
        return draw(rng, number)
    if w.task == "predict":
        return w
    update_flops = 200 * sum(weights.size for weights, _ in w.layers())
    steps = int(np.clip(CALL_FLOPS / (w.flops + update_flops), 4, 400))
    batches = min(steps, 10000 // w.batch)  # 1 is the full batch
    return replace(w, batches=batches, epochs=steps // batches)


def ratios(times, workloads):
    return [fastest_peer(times, w)[0] / times["fastnn"][w][0] for w in workloads]


def summary(values):
    return f"geometric mean {statistics.geometric_mean(values):.2f}x, worst {min(values):.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--count", type=int, default=35)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    workloads = [draw(rng, number) for number in range(arguments.count)]
    times = time_contenders(MODULES, workloads, rounds=2)
    lines = [f"Over the fastest peer: {summary(ratios(times, workloads))}."]
    lines += [f"{name} is absent." for name in times if not times[name]]
    columns = [ratios(times, workloads)]
    if "avx2" in fastnn.available_backends():
        held = {
            "FASTNN_BACKEND": "avx2",
            "FASTNN_BENCH_CORETYPE": "Haswell",
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        }
        on_avx2 = time_contenders(["fastnn", "numpy"], workloads, rounds=2, **held)
        columns.append(ratios(on_avx2, workloads))
        lines.append(f"The `avx2` variant over numpy held to AVX2: {summary(columns[1])}.")

    header = ["Network", "Kind", "Rows", "µs a step", "Fastest peer", "Over it", "AVX2 over numpy"]
    rows = [
        [
            "-".join(map(str, w.sizes)),
            f"{w.task} {w.activation} {w.loss} {w.dtype}",
            w.batch,
            figure(1e6 * times["fastnn"][w][0]),
            fastest_peer(times, w)[1],
            *(f"{ratio:.2f}x" for ratio in its_ratios),
        ]
        for w, *its_ratios in zip(workloads, *columns, strict=True)
    ]
    print(table(header[: len(rows[0])], rows))
    publish("sweep", " ".join([f"{len(workloads)} problems, seed {arguments.seed}.", *lines]))


if __name__ == "__main__":
    main()
