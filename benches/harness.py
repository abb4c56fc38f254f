"""Timing, isolation and reporting, for all the benchmarks."""

import importlib
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from benches.contenders import MODULES

CORES = sorted(os.sched_getaffinity(0))
DOCS = Path(__file__).parent.parent / "docs"


def timed(function, *args, **options):
    """Seconds for one call, and its result."""
    start = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start, result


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
            pool.submit(int).result()
        finally:
            os.sched_setaffinity(0, CORES)
    with pool:
        yield lambda function, *args: pool.submit(function, *args).result()


def best_of_cores(function, *args):
    """The lesser result of a call on one core and one on all, each in its own process."""
    results = []
    for n_cores in {1, len(CORES)}:
        with own_process(n_cores) as call:
            results.append(call(function, *args))
    return min(results)


def _seconds_per_step(contender, workload):
    run = importlib.import_module(f"benches.contenders.{MODULES[contender]}").prepare(workload)
    return seconds_per_call(run) / workload.steps if run else None


def time_contender(contender, workloads, **environment):
    """For each workload it can do, (seconds a step, cores): the better of one core and all."""
    best = {}
    for n_cores in sorted({1, len(CORES)}):
        with own_process(n_cores, **environment) as call:
            for workload in workloads:
                try:
                    seconds = call(_seconds_per_step, contender, workload)
                except ModuleNotFoundError as error:
                    print(f"{contender} is absent: {error}")
                    return {}
                if seconds:
                    best[workload] = min(best.get(workload, (seconds, n_cores)), (seconds, n_cores))
    return best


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
