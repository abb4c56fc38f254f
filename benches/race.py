"""Races fastnn against its peers. Name workloads to run only those."""

import argparse
import os
import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

import fastnn
from benches.contenders import MODULES
from benches.harness import CORES, DOCS, fastest_peer, figure, publish, table, time_contenders
from benches.workloads import WORKLOADS
from fastnn.backends import kernel_module


def fma_peaks():
    """Operations a second on one core, by dtype."""
    backend = fastnn.available_backends()[0]
    return {
        f"float{bits}": max(kernel_module(backend, bits).fma_peak() for _ in range(5))
        for bits in (32, 64)
    }


def describe_machine(peaks):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = [info["architecture"] for info in threadpool_info() if "architecture" in info]
    versions = []
    for package in ("numpy", "scikit-learn", "torch", "jax", "onnxruntime"):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"{package} absent")
    return (
        f"{len(CORES)} cores of {model[1] if model else platform.machine()}, backend "
        f"`{fastnn.get_config()['backend']}`, measured FMA peak {peaks['float32'] / 1e9:.0f} "
        f"GFLOP/s a core in float32 and {peaks['float64'] / 1e9:.0f} in float64. "
        f"BLAS kernel: {', '.join(blas) or 'unknown'}. {', '.join(versions)}."
    )


def result_row(workload, times, peaks):
    (ours, cores), (theirs, _) = times["fastnn"][workload], fastest_peer(times, workload)
    each = [
        figure(1e6 * t[workload][0]) if workload in t else "" if t else "absent"
        for t in times.values()
    ]
    met = "" if theirs / ours >= workload.target else " (missed)"
    share = workload.flops / ours / peaks[workload.dtype] / cores
    return [
        workload.name,
        *each,
        f"**{theirs / ours:.2f}x**",
        f"{workload.target:g}x{met}",
        f"{share:.0%} of {cores}",
    ]


def draw(workloads, times, path):
    from matplotlib.figure import Figure

    picture = Figure(figsize=(8, 4.6), layout="constrained")
    axes, places = picture.subplots(), np.arange(len(workloads))
    for (name, theirs), marker in zip(list(times.items())[1:], "osD^v", strict=True):
        ratios = [theirs.get(w, [np.nan])[0] / times["fastnn"][w][0] for w in workloads]
        axes.plot(ratios, places, marker, label=name)
    axes.axvline(1, color="black", label="fastnn")
    axes.set(xscale="log", xlabel="time, as a multiple of fastnn's", ylim=(len(places) - 0.5, -0.5))
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    axes.set_yticks(places, [w.name for w in workloads])
    axes.grid(alpha=0.3)
    picture.legend(loc="outside upper center", ncols=6, frameon=False)
    picture.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload")
    names = parser.parse_args().names
    workloads = [w for w in WORKLOADS if w.name in names or not names]
    if len(workloads) < len(set(names)):
        parser.error(f"the workloads are {', '.join(w.name for w in WORKLOADS)}")
    peaks = fma_peaks()
    times = time_contenders(MODULES, workloads, rounds=3)
    peaks = {dtype: max(peak, peaks[dtype]) for dtype, peak in fma_peaks().items()}  # it drifts
    header = ["µs a step", *times, "Over fastest peer", "Target", "Peak of cores used"]
    rows = [result_row(workload, times, peaks) for workload in workloads]
    publish("race", f"{table(header, rows)}\n\n{describe_machine(peaks)}")
    if os.environ.get("FASTNN_BENCH_PUBLISH"):
        draw(workloads, times, DOCS / "race.svg")


if __name__ == "__main__":
    main()
