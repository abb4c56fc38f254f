"""Lays out a pass's scratch. Every buffer has one use, and starts on a cache line."""

from fastnn._kernels.plan.dense import part_shape
from fastnn._kernels.plan.plan import (
    CELL_ROWS,
    Gate,
    LayerPlan,
    PassPlan,
    Request,
    RowPlan,
    ScratchPlan,
)
from fastnn._kernels.plan.tuning import Machine, ceil_div, round_up


class Region:
    def __init__(self, machine: Machine) -> None:
        self._line, self.size = machine.line, 0

    def reserve(self, size: int) -> int:
        start = self.size
        self.size += round_up(size, self._line)
        return start


def _matrix_size(machine: Machine, rows: int, width: int, row_major: bool) -> int:
    if row_major:
        return rows * machine.padded(width)
    return width * (round_up(rows, machine.lanes) + machine.line)


def encoded_table_size(machine: Machine, layer: LayerPlan) -> int:
    """Of an encoded layer's packed weights and biases."""
    return round_up((layer.n_in + 1) * round_up(layer.n_out, machine.lanes), machine.line)


def _delta_buffers(layers: list[LayerPlan]) -> list[int]:
    """Which of three buffers holds each layer's deltas. They take turns, so as to stay in cache."""
    buffers: dict[int, int] = {}
    for index in reversed(range(len(layers))):
        if index not in buffers:
            in_use = {buffer for other, buffer in buffers.items() if other <= index + 1}
            buffers[index] = min({0, 1, 2} - in_use)
        if layers[index].kind == "residual":
            buffers[layers[index].source] = buffers[index]
    return [buffers[index] for index in range(len(layers))]


def _place_layers(
    machine: Machine, request: Request, layers: list[LayerPlan], rows: int, block: Region
) -> None:
    """Values, slopes and deltas are all (rows, n_out)."""
    sizes = [_matrix_size(machine, rows, layer.n_out, layer.row_major) for layer in layers]
    for index, (layer, size) in enumerate(zip(layers, sizes, strict=True)):
        in_place = layer.kind == "residual"
        layer.values_at = layers[index - 1].values_at if in_place else block.reserve(size)
        if layer.gate == Gate.BY_SLOPES:
            layer.slopes_at = block.reserve(size)
        if layer.kind == "layer_norm":
            layer.row_scales_at = block.reserve(rows)
    if request.differentiates:
        buffers = _delta_buffers(layers)
        places = [block.reserve(max(sizes)) for _ in range(max(buffers) + 1)]
        for layer, buffer in zip(layers, buffers, strict=True):
            layer.deltas_at = places[buffer]


def _gradient_part_size(machine: Machine, layer: LayerPlan) -> int:
    """One task's part of a layer's gradient, in either layout."""
    if not layer.trains:
        return 0
    if layer.kind != "dense":
        return 2 * layer.n_out
    n_in, n_out = part_shape(machine, layer, layer.gradient.row_tasks, layer.gradient.col_tasks)
    return _matrix_size(machine, n_in, n_out, row_major=False)


def plan_scratch(
    machine: Machine,
    request: Request,
    whole: PassPlan,
    cut: RowPlan,
    layers: list[LayerPlan],
    packed_size: int,
) -> ScratchPlan:
    """Also fills in the places of the layers' own buffers."""
    rows, first, last = min(request.rows, cut.block_rows), layers[0], layers[-1]
    products = [product for layer in layers for product in layer.products]
    block, thread, shared = Region(machine), Region(machine), Region(machine)
    _place_layers(machine, request, layers, rows, block)

    inputs_size = _matrix_size(machine, rows, first.n_in, whole.inputs_row_major)
    table_size = 0
    if first.kind == "encoded":  # values, columns and counts
        inputs_size = rows * (2 * request.entries + 1)
        table_size = encoded_table_size(machine, first) if first.trains else 0
    elif not whole.copies_inputs:
        inputs_size = 0
    targets_size = _matrix_size(machine, rows, last.n_out, last.row_major)
    part_size = max(_gradient_part_size(machine, layer) for layer in layers)
    # Apart, since threads write to neighbouring gradients.
    gradient_size = round_up(whole.n_params, machine.line) + 2 * machine.line
    n_cells = max(ceil_div(layer.n_in, CELL_ROWS) * layer.gradient.col_tasks for layer in layers)
    double = 8 // machine.itemsize

    n_blocks = 1 if cut.shares_layers else min(whole.n_threads, cut.n_chunks * cut.chunk_blocks)
    if whole.keeps_blocks:
        n_blocks = ceil_div(request.rows, cut.round_rows) * cut.n_chunks * cut.chunk_blocks
    n_gradients = cut.n_chunks - 1 if request.sums_gradient else 0
    has_own_gradient = request.updates and not whole.fuses_update
    return ScratchPlan(
        inputs_at=block.reserve(inputs_size),
        labels_at=block.reserve(rows),
        weights_at=block.reserve(targets_size if request.weighs_outputs else rows),
        biases_at=block.reserve(first.n_out if request.sparse else 0),
        partial_sums_at=block.reserve(max(product.partial_sums_size for product in products)),
        block_size=block.size,
        packed_a_at=thread.reserve(max(product.packed_a_size for product in products)),
        packed_b_at=thread.reserve(max(product.packed_b_size for product in products)),
        gradient_part_at=thread.reserve(part_size),
        transposed_part_at=thread.reserve(part_size),
        table_gradient_at=thread.reserve(table_size),
        thread_size=thread.size,
        blocks_at=shared.reserve(n_blocks * block.size),
        threads_at=shared.reserve(whole.n_threads * thread.size),
        own_gradient_at=shared.reserve(gradient_size if has_own_gradient else 0),
        gradients_at=shared.reserve(n_gradients * gradient_size),
        gradient_size=gradient_size,
        task_sums_at=shared.reserve(double * max(n_cells, whole.sweep_tasks)),
        chunk_losses_at=shared.reserve(double * cut.n_chunks),
        arrivals_at=shared.reserve(double * cut.n_chunks),
        packed_weights_at=shared.reserve(packed_size if whole.packs_weights else 0),
        size=shared.size,
    )
