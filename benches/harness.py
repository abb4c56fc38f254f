"""Timing, isolation and reporting, for all the benchmarks."""

import functools
import importlib
import math
import multiprocessing
import os
import re
import signal
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from unittest import mock

from benches.contenders import MODULES

CORES = sorted(os.sched_getaffinity(0))
FAR_BEHIND = 1.6
DOCS = Path(__file__).parent.parent / "docs"


def timed(function, *args, **options):
    """Seconds for one call, and its result."""
    start = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start, result


def peak_megabytes(function, *args):
    """The most memory that a call adds to this process, and its result."""

    def kilobytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = kilobytes("VmRSS")
    result = function(*args)
    return (kilobytes("VmHWM") - before) / 1000, result


def seconds_per_call(run, budget=0.25):
    """The median over at least three samples of 10 ms or more, after a call to warm up."""
    run()
    repeats = max(int(0.01 / timed(run)[0]), 1)

    def sample():
        for _ in range(repeats):
            run()

    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(timed(sample)[0] / repeats)
    return statistics.median(samples)


@contextmanager
def own_process(n_cores, **environment):
    """A new process that is held to some cores from its start. Yields a way to call into it."""
    with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(n_cores), **environment):
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        os.sched_setaffinity(0, CORES[:n_cores])
        try:
            pid = pool.submit(os.getpid).result()
        finally:
            os.sched_setaffinity(0, CORES)

    def call(function, *args):
        os.kill(pid, signal.SIGCONT)
        try:
            return pool.submit(function, *args).result()
        finally:
            os.kill(pid, signal.SIGSTOP)  # its idle threads would spin in another's turn

    with pool:
        try:
            yield call
        finally:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def processes_for(names, **environment):
    """Yields a way to call into a process, for each name on one core and on all."""
    with ExitStack() as stack:
        yield {
            (name, n_cores): stack.enter_context(own_process(n_cores, **environment))
            for name in names
            for n_cores in {1, len(CORES)}
        }


def best_of_cores(function, *args):
    """The lesser result of a call on one core and one on all, each in its own process."""
    results = []
    for n_cores in {1, len(CORES)}:
        with own_process(n_cores) as call:
            results.append(call(function, *args))
    return min(results)


@functools.lru_cache(1)
def _prepared(contender, workload):
    return importlib.import_module(f"benches.contenders.{MODULES[contender]}").prepare(workload)


def _seconds_per_step(contender, workload):
    run = _prepared(contender, workload)
    return seconds_per_call(run, budget=0.1) / workload.steps if run else None


def time_contenders(contenders, workloads, rounds, **environment):
    """For each contender and each workload that it can do, its best (seconds a step, cores).

    They take turns, so that a slow spell of the machine falls on all of them. A number of cores
    that is far from a contender's better one gets no further turn.
    """
    times = {name: {} for name in contenders}
    with processes_for(contenders, **environment) as calls:
        for workload in workloads:
            best = {}
            for _, (name, n_cores) in product(range(rounds), calls):
                lead = times[name].get(workload, (math.inf, n_cores))
                if best.get((name, n_cores), 0) > FAR_BEHIND * lead[0]:
                    continue
                with suppress(ModuleNotFoundError):  # it is then reported as absent
                    if seconds := calls[name, n_cores](_seconds_per_step, name, workload):
                        best[name, n_cores] = min(seconds, best.get((name, n_cores), math.inf))
                        times[name][workload] = min(lead, (seconds, n_cores))
    return times


def fastest_peer(times, workload):
    """Its seconds and its name."""
    peers = [name for name in times if name != "fastnn" and workload in times[name]]
    return min((times[name][workload][0], name) for name in peers)


def figure(value):
    """Three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,g}" if value < 1000 else f"{float(f'{value:.3g}'):,.0f}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(name, text, page="performance.md"):
    """Print a result. With FASTNN_BENCH_PUBLISH set, also put it between its marks in the docs."""
    print(text, flush=True)
    if os.environ.get("FASTNN_BENCH_PUBLISH"):
        mark = f"<!-- {name} -->"
        before, _, after = (DOCS / page).read_text().split(mark)
        (DOCS / page).write_text(f"{before}{mark}\n{text}\n{mark}{after}")
