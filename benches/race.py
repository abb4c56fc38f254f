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
from benches.workloads import IN_BFLOAT16, SINGLE_STEPS, WORKLOADS
from fastnn.backends import kernel_module, why_no_bfloat16


def fma_peaks():
    """Operations a second on one core, by the type of the operands."""
    backend = fastnn.available_backends()[0]
    ways = {"float32": (32, False), "float64": (64, False)}
    ways["bfloat16"] = 32, why_no_bfloat16(backend) is None
    return {
        name: max(kernel_module(backend, bits).fma_peak(rounds) for _ in range(5))
        for name, (bits, rounds) in ways.items()
    }


def describe_machine(peaks):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = [info["architecture"] for info in threadpool_info() if "architecture" in info]
    versions = []
    for package in ("numpy", "scikit-learn", "torch", "jax", "onnxruntime", "openvino"):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"{package} absent")
    return (
        f"{len(CORES)} cores of {model[1] if model else platform.machine()}, backend "
        f"`{fastnn.get_config()['backend']}`, measured FMA peak {peaks['float32'] / 1e9:.0f} "
        f"GFLOP/s a core in float32, {peaks['float64'] / 1e9:.0f} in float64 and "
        f"{peaks['bfloat16'] / 1e9:.0f} in bfloat16. "
        f"BLAS kernel: {', '.join(blas) or 'unknown'}. {', '.join(versions)}."
    )


def microseconds(times, name, workload):
    if workload in times[name]:
        return figure(1e6 * times[name][workload][0])
    return "" if times[name] else "absent"


def race_table(workloads, times, peaks):
    names = [name for name in times if not times[name] or times[name].keys() & set(workloads)]
    rows = []
    for w in workloads:
        (ours, cores), (theirs, _) = times["fastnn"][w], fastest_peer(times, w)
        peak = cores * peaks["bfloat16" if w.matmul == "bfloat16" else w.dtype]
        each = [microseconds(times, name, w) for name in names]
        rows.append(
            [w.name, *each, f"**{theirs / ours:.2f}x**", cores, f"{w.flops / ours / peak:.0%}"]
        )
    return table(["µs a step", *names, "Over fastest peer", "Cores", "Share of their peak"], rows)


def steps_table(workloads, times):
    rows = []
    for in_epoch, *from_python in zip(*[iter(workloads)] * 3, strict=True):
        ours = [microseconds(times, "fastnn", w) for w in (in_epoch, *from_python)]
        theirs = [microseconds(times, name, from_python[0]) for name in ("numpy", "JAX", "PyTorch")]
        rows.append(
            [f"{'-'.join(map(str, in_epoch.sizes))}, batch {in_epoch.batch}", *ours, *theirs]
        )
    ways = ["Inside `train`", "`Stepper.step`", "`forward`, a numpy loss, `backward`"]
    return table(["µs a step", *ways, "numpy", "JAX", "PyTorch"], rows)


def draw(workloads, times, path):
    from matplotlib.figure import Figure

    picture = Figure(figsize=(8, 4.6), layout="constrained")
    axes, places = picture.subplots(), np.arange(len(workloads))
    for (name, theirs), marker in zip(list(times.items())[1:], "osD^vP", strict=True):
        ratios = [theirs.get(w, [np.nan])[0] / times["fastnn"][w][0] for w in workloads]
        axes.plot(ratios, places, marker, label=name)
    axes.axvline(1, color="black", label="fastnn")
    axes.set(xscale="log", xlabel="time, as a multiple of fastnn's", ylim=(len(places) - 0.5, -0.5))
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    axes.set_yticks(places, [w.name for w in workloads])
    axes.grid(alpha=0.3)
    picture.legend(loc="outside upper center", ncols=7, frameon=False)
    picture.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload")
    names = parser.parse_args().names
    groups = {"race": WORKLOADS, "bfloat16": IN_BFLOAT16, "steps": SINGLE_STEPS}
    known = {w.name for group in groups.values() for w in group}
    if not known.issuperset(names):
        parser.error(f"the workloads are {', '.join(sorted(known))}")
    for mark, group in groups.items():
        groups[mark] = [w for w in group if w.name in names or not names]
    peaks = fma_peaks()
    times = time_contenders(MODULES, [w for group in groups.values() for w in group], rounds=3)
    peaks = {dtype: max(peak, peaks[dtype]) for dtype, peak in fma_peaks().items()}  # it drifts
    publish("race", f"{race_table(groups['race'], times, peaks)}\n\n{describe_machine(peaks)}")
    publish("bfloat16", race_table(groups["bfloat16"], times, peaks))
    publish("steps", steps_table(groups["steps"], times))
    if os.environ.get("FASTNN_BENCH_PUBLISH"):
        draw(groups["race"], times, DOCS / "race.svg")


if __name__ == "__main__":
    main()
