"""Cuts a batch into rounds, chunks and blocks.

With enough rows, each thread has chunks of its own. Otherwise threads share each layer of one
block. Where a gradient is summed, only that last choice depends on the threads.
"""

import math

from fastnn._kernels.plan.plan import InputForm, Purpose, Request, RowPlan
from fastnn._kernels.plan.tuning import Machine, ceil_div, clamp, round_up
from fastnn.spec.architecture import Architecture

MAX_ROUND_ROWS = 1 << 20


def is_small(machine: Machine, architecture: Architecture) -> bool:
    return architecture.n_params <= machine.elements(machine.tuning.small_network_bytes)


def packs_weights(machine: Machine, architecture: Architecture, request: Request) -> bool:
    """Whether a pass has so many blocks that it packs the weights once for all of them."""
    tuning = machine.tuning
    if request.purpose != Purpose.PREDICT or request.packed:
        return False
    many_rows = request.rows >= tuning.prepacking_blocks * tuning.max_block_rows
    fits = architecture.n_params <= machine.elements(tuning.max_gradients_bytes)
    return machine.takes("prepacking", many_rows and fits)


def _row_work(machine: Machine, architecture: Architecture, request: Request) -> int:
    n_in, first_width = architecture.sizes[:2]
    multiply_adds = architecture.n_params
    if request.sparse:
        multiply_adds += (machine.tuning.entry_work * request.entries - n_in) * first_width
    if request.sums_gradient:
        multiply_adds *= 3
    elif request.purpose == Purpose.JACOBIAN_FORWARD:
        multiply_adds *= 1 + n_in
    elif request.differentiates:
        multiply_adds *= 1 + architecture.sizes[-1]
    n_units = sum(layer.n_out for layer in architecture.layers)
    return machine.work(multiply_adds + machine.tuning.unit_work * (n_units + 2))


def _least_chunk_rows(
    machine: Machine, architecture: Architecture, request: Request, n_chunks: int
) -> float:
    """The fewest rows for which it pays to cut each of `n_chunks` in two."""
    tuning, n_params = machine.tuning, architecture.n_params
    small = is_small(machine, architecture)
    if not request.sums_gradient:
        if n_chunks > 1:
            return tuning.small_chunk_rows
        return tuning.fewest_rows if small else tuning.ample_rows
    # From these rows on, a gradient is less to move between cores than values and deltas are.
    n_in, *widths = architecture.sizes
    if request.updates and not small:  # threads that split the depth gather their own inputs
        n_in //= tuning.own_inputs_discount
    break_even = ceil_div(n_params, 2 * (n_in + sum(widths)))
    if small and n_chunks == 1:
        return clamp(ceil_div(break_even, 2), tuning.fewest_rows, tuning.ample_rows)
    if small:
        return tuning.small_chunk_rows
    if request.sparse or 2 * n_chunks * n_params > machine.elements(tuning.max_gradients_bytes):
        return math.inf
    if n_chunks == 1:
        return clamp(break_even, tuning.ample_rows // 2, tuning.large_chunk_rows)
    return tuning.large_chunk_rows


def _count_chunks(
    machine: Machine, architecture: Architecture, request: Request, rows: int, row_work: int
) -> int:
    n_chunks = 1
    while 2 * n_chunks <= min(machine.tuning.max_chunks, rows):
        halved = rows // (2 * n_chunks)
        enough_work = halved * row_work >= machine.tuning.task_work
        pays = enough_work and halved >= _least_chunk_rows(machine, architecture, request, n_chunks)
        if not (machine.takes("split_rows", pays) if n_chunks < 4 else pays):
            break
        n_chunks *= 2
    return n_chunks


def _most_block_rows(machine: Machine, architecture: Architecture, request: Request) -> int:
    tuning = machine.tuning
    buffers = 3 if request.differentiates else 1  # values, slopes and deltas
    row_size = buffers * sum(architecture.sizes[1:])
    if not request.sparse:
        row_size += architecture.sizes[0]
    limit = tuning.max_block_rows
    if is_small(machine, architecture) and request.rows > 2 * tuning.ample_rows:
        cached_rows = machine.elements(tuning.cached_block_bytes) // row_size // 32 * 32
        limit = clamp(cached_rows, tuning.ample_rows, limit)
    elif request.packed or packs_weights(machine, architecture, request):
        limit = tuning.packed_block_rows
    # Each block reads all the weights, so it may be several times their size.
    room = max(machine.elements(tuning.max_block_bytes), 4 * architecture.n_params)
    return clamp(room // row_size // machine.lanes * machine.lanes, machine.lanes, limit)


def plan_rows(machine: Machine, architecture: Architecture, request: Request) -> RowPlan:
    tuning = machine.tuning
    row_work = _row_work(machine, architecture, request)
    if request.input_form == InputForm.ENCODED and request.packed:  # an ensemble cuts the rows
        return RowPlan(row_work, request.rows, 1, request.rows, 1, shares_layers=True)
    limit = _most_block_rows(machine, architecture, request)
    round_work = tuning.round_work * (1 if request.sums_gradient else request.n_threads)
    round_rows = max(min(round_work // row_work, MAX_ROUND_ROWS) // limit, 1) * limit
    rows = min(request.rows, round_rows)
    n_chunks = _count_chunks(machine, architecture, request, rows, row_work)
    chunk_rows = round_up(ceil_div(rows, n_chunks), machine.lanes)
    block_rows = min(limit, chunk_rows)
    chunk_blocks = ceil_div(chunk_rows, block_rows)

    n_tasks = n_chunks if request.sums_gradient else n_chunks * chunk_blocks
    leaves_threads_idle = request.n_threads >= 2 * n_tasks and not is_small(machine, architecture)
    shares_layers = n_chunks == 1 or leaves_threads_idle
    return RowPlan(row_work, round_rows, n_chunks, block_rows, chunk_blocks, shares_layers)
