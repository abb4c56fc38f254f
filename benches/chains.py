"""How many threads each workload could keep busy, worked out from its plan. Nothing is timed.

A pass is a series of phases, each of equal tasks. Its longest chain of tasks is the sum over the
phases of the turns that each needs. All the work over that chain is the most that threads can gain.
"""

import math

import fastnn
from benches.contenders.ours import network
from benches.harness import publish, table
from benches.workloads import WORKLOADS
from fastnn._kernels.plan.plan import InputForm, Purpose, Request
from fastnn._kernels.plan.planner import make_plan
from fastnn.backends import machine_for

THREADS = 8, 16, 64
PURPOSES = {"predict": Purpose.PREDICT, "gradient": Purpose.GRADIENT}


def n_tasks(product):
    return product.row_tasks * product.col_tasks * product.depth_tasks


def shared_phases(plan, tuning):
    """The multiply-adds and the tasks of each phase, where threads share each layer."""
    rows, whole = plan.request.rows, plan.whole
    if whole.copies_inputs:
        yield rows * plan.layers[0].n_in * tuning.load_work, whole.input_tasks
    for layer in plan.layers:
        if layer.kind != "dense":
            yield rows * layer.n_out * tuning.unit_work, layer.row_tasks
            continue
        work = rows * layer.n_in * layer.n_out
        yield work, n_tasks(layer.forward)
        if layer.passes_deltas:
            yield work, n_tasks(layer.deltas)
        if layer.trains:
            update = layer.n_in * layer.n_out * tuning.update_work if whole.fuses_update else 0
            yield work + update, n_tasks(layer.gradient)
    yield rows * plan.layers[-1].n_out * tuning.unit_work, whole.score_tasks


def phases(plan, tuning):
    request, whole, cut = plan.request, plan.whole, plan.rows
    if cut.shares_layers:
        yield from shared_phases(plan, tuning)
    else:
        count = cut.n_chunks * (1 if request.sums_gradient else cut.chunk_blocks)
        yield request.rows * cut.row_work, count
    if request.sums_gradient and cut.n_chunks > 2:  # the joins up the tree, one after another
        yield math.log2(cut.n_chunks / 2) * whole.n_params, 1
    if request.updates and not whole.fuses_update:
        yield whole.update_work, whole.sweep_tasks if whole.shares_sweep else 1


def most_gain(w, n_threads):
    net = network(w)
    machine = machine_for(fastnn.available_backends()[0], net.dtype.itemsize)
    form = InputForm.CONVERTED if w.batches > 1 else InputForm.CONTIGUOUS
    request = Request(
        PURPOSES.get(w.task, Purpose.DESCEND), w.batch, n_threads, form, packed=w.packed
    )
    plan = make_plan(net.architecture, request, machine)
    steps = list(phases(plan, machine.tuning))
    chain = sum(work / count * math.ceil(count / plan.whole.n_threads) for work, count in steps)
    return sum(work for work, _ in steps) / chain


def main():
    rows = [[w.name, *(f"{most_gain(w, count):.1f}x" for count in THREADS)] for w in WORKLOADS]
    publish("chains", table(["At most", *(f"{count} threads" for count in THREADS)], rows))


if __name__ == "__main__":
    main()
