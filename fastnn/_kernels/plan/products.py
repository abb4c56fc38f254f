"""Chooses the kernel, the cache blocks and the tasks of one product."""

import math
from dataclasses import dataclass, replace

from fastnn._kernels.plan.costs import skipping_overhead
from fastnn._kernels.plan.plan import (
    CELL_ROWS,
    MAX_HEIGHT,
    MAX_WIDTH,
    PACKED_WIDTH,
    SKIPPING_DEPTH,
    SKIPPING_WIDTH,
    Blocking,
    Kernel,
    ProductPlan,
)
from fastnn._kernels.plan.tuning import Machine, ceil_div, clamp, even_size, round_up


@dataclass(frozen=True)
class Shape:
    """c (rows, cols) = a (rows, depth) @ b (depth, cols), with c row-major."""

    rows: int
    cols: int
    depth: int
    b_row_step: int  # 0 if b is column-major
    b_is_scratch: bool = False  # and so aligned, and in cache
    b_is_packed: bool = False  # in advance
    a_has_zeros: bool = False  # it may have many
    a_is_far: bool = False  # it is likely to come from beyond the second-level cache
    by_dots: bool = False
    bfloat16: bool = False


def _block_size(machine: Machine) -> int:
    return machine.elements(min(machine.tuning.block_bytes, machine.second_level_cache // 8))


def _tile_width(machine: Machine, rows: int) -> int:
    """The sums, a row of B and an element of A must all fit the registers."""
    return min((machine.registers - 1) // (min(rows, MAX_HEIGHT) + 1), MAX_WIDTH)


def _packed_blocking(machine: Machine, shape: Shape) -> Blocking:
    """Blocks of even depth, each of which is packed, unless all of B was in advance."""
    tuning, width = machine.tuning, _tile_width(machine, shape.rows)
    if shape.b_is_packed:
        size, cols = machine.elements(tuning.packed_block_bytes), PACKED_WIDTH * machine.lanes
    else:
        panel_cols = width * machine.lanes
        most_cols = tuning.block_lines * machine.line // panel_cols * panel_cols
        size, cols = _block_size(machine), min(most_cols, round_up(shape.cols, machine.lanes))
    most_depth = size // cols * (2 if shape.bfloat16 else 1)
    depth = even_size(shape.depth, most_depth, multiple=2)
    prefetches_a = shape.a_is_far and not shape.bfloat16  # rounding A brings it in
    return Blocking(Kernel.TILES, width, depth, cols, True, shape.bfloat16, prefetches_a)


def _streamed_blocking(machine: Machine, shape: Shape) -> Blocking:
    """Few rows use each weight about once, so B is read as it lies, some long rows at a time."""
    tuning, width = machine.tuning, _tile_width(machine, shape.rows)
    n_bytes = shape.depth * shape.b_row_step * machine.itemsize
    from_memory = n_bytes > tuning.cached_share * machine.last_level_cache
    awkward = from_memory or machine.aliases(shape.b_row_step)
    depth = tuning.streamed_depth if awkward else tuning.cached_streamed_depth
    panel_cols = width * machine.lanes
    n_panels = max(_block_size(machine) // (depth * panel_cols), 1)
    return Blocking(Kernel.TILES, width, depth, n_panels * panel_cols)


def _tile_blocking(machine: Machine, shape: Shape) -> Blocking:
    tuning, packed = machine.tuning, _packed_blocking(machine, shape)
    if shape.b_is_packed or shape.bfloat16 or not shape.b_row_step:
        return packed
    panel_cols, row_step = packed.width * machine.lanes, shape.b_row_step
    in_first_level = shape.depth * row_step <= machine.elements(tuning.unpacked_bytes)
    is_one_panel = row_step <= panel_cols and row_step % machine.lanes == 0
    if not (in_first_level or is_one_panel):
        few_rows = shape.rows <= tuning.unpacked_rows
        all_in_one_set = machine.aliases(row_step // 2)
        if shape.rows <= tuning.streamed_rows or (few_rows and all_in_one_set):
            return _streamed_blocking(machine, shape)
        is_compact = shape.b_is_scratch and row_step <= machine.elements(tuning.compact_step_bytes)
        if not (few_rows or is_compact):
            return packed
    all_cols = round_up(shape.cols, panel_cols)
    one_block = shape.depth * all_cols <= _block_size(machine)
    return replace(packed, packs_b=False, cols=all_cols if one_block else packed.cols)


def _skipping_blocking(machine: Machine, shape: Shape) -> Blocking:
    tuning, vectors = machine.tuning, machine.vectors(shape.cols)
    if shape.b_is_packed:
        return Blocking(Kernel.SKIPPING, PACKED_WIDTH, SKIPPING_DEPTH, PACKED_WIDTH * machine.lanes)
    width = even_size(vectors, SKIPPING_WIDTH)
    cols = width * machine.lanes
    if shape.rows <= tuning.unpacked_skipping_rows and shape.b_row_step:
        depth = 2 * tuning.streamed_depth
        return Blocking(Kernel.SKIPPING, width, depth, _block_size(machine) // depth // cols * cols)
    is_panel = shape.b_row_step <= cols + machine.line and shape.b_row_step % machine.lanes == 0
    return Blocking(Kernel.SKIPPING, width, SKIPPING_DEPTH, cols, packs_b=not is_panel)


def _skip_below(machine: Machine, shape: Shape, extra_cost: float) -> float:
    if shape.by_dots or shape.bfloat16 or not machine.takes("skipping", True):
        return 0
    if machine.takes("skipping", False):
        return math.inf
    if not shape.a_has_zeros:
        return 0
    overhead = skipping_overhead(machine, shape.rows, shape.cols, shape.depth) + extra_cost
    return max((1 - overhead) / machine.tuning.skipping_slowdown, 0)


def _plan_dots(machine: Machine, shape: Shape) -> ProductPlan:
    """Every few columns of B meet all of A, so a block of A must stay in the second-level cache."""
    tuning = machine.tuning
    most_depth = max(
        machine.elements(tuning.dots_block_bytes) // shape.rows, tuning.least_dots_depth
    )
    depth = even_size(shape.depth, most_depth, multiple=machine.line)
    packed_a_size = shape.rows * (depth + machine.line)
    return ProductPlan(Blocking(Kernel.DOTS, depth=depth), packed_a_size=packed_a_size)


def plan_kernels(
    machine: Machine, task: Shape, whole: Shape | None = None, skipping_cost: float = 0
) -> ProductPlan:
    """For one task's product, with room for the `whole` one, which a lone thread does at once.

    `skipping_cost` is what else skipping zeros entails, as a share of the tile's time.
    """
    whole = whole or task
    if task.by_dots:
        return _plan_dots(machine, whole)
    plan = ProductPlan(
        _tile_blocking(machine, task),
        _skipping_blocking(machine, task),
        _skip_below(machine, task, skipping_cost),
    )
    for blocking in (plan.dense, plan.skipping):
        cols = round_up(min(blocking.cols, whole.cols), blocking.width * machine.lanes)
        size = min(blocking.depth, whole.depth) * (cols + machine.line)
        plan.packed_b_size = max(plan.packed_b_size, size)
    if task.bfloat16:
        plan.packed_a_size = _padded_area(machine, whole.rows, ceil_div(whole.depth, 2))
    return plan


def _padded_area(machine: Machine, rows: int, cols: int) -> int:
    """Enough for scratch of up to this shape, in either layout."""
    return (round_up(rows, machine.lanes) + machine.line) * (cols + machine.lanes + machine.line)


def count_tasks(machine: Machine, work: int, n_threads: int) -> int:
    return clamp(machine.work(work) // machine.tuning.task_work, 1, n_threads)


def count_depth_tasks(machine: Machine, shape: Shape) -> int:
    """With few rows, each task streams a run of B's rows, and keeps its sums to itself."""
    tuning = machine.tuning
    if shape.depth * shape.cols < machine.elements(tuning.split_bytes):
        return 1
    least_depth = max(tuning.split_depth, tuning.split_depth_rows * shape.rows)
    most_tasks = clamp(shape.depth // least_depth, 1, tuning.max_depth_tasks)
    return 1 << (most_tasks.bit_length() - 1)  # a power of two suits most numbers of threads


def plan_shared_product(
    machine: Machine, shape: Shape, n_threads: int, depth_tasks: int = 1
) -> ProductPlan:
    """Threads take columns, so that each reads its own part of B, and then rows."""
    if shape.depth < 2 * CELL_ROWS or not machine.takes("split_depth", depth_tasks > 1):
        depth_tasks = 1
    elif machine.takes("split_depth", False):
        depth_tasks = max(depth_tasks, 2)
    rows = max(shape.rows, int(machine.tuning.latency))  # fewer take no less time
    work = rows * shape.cols * (shape.depth + machine.tuning.unit_work // 2)
    n_tasks = ceil_div(count_tasks(machine, work, n_threads), depth_tasks)
    col_multiple = PACKED_WIDTH * machine.lanes if shape.b_is_packed else machine.line
    least_cols = max(col_multiple, _tile_width(machine, shape.rows) * machine.lanes)
    if shape.by_dots:
        least_cols = col_multiple
    col_tasks = clamp(shape.cols // least_cols, 1, n_tasks)
    row_tasks = clamp(shape.rows // (2 * MAX_HEIGHT), 1, n_tasks // col_tasks)
    task = replace(
        shape,
        rows=ceil_div(shape.rows, row_tasks),
        cols=min(round_up(ceil_div(shape.cols, col_tasks), col_multiple), shape.cols),
        depth=min(round_up(ceil_div(shape.depth, depth_tasks), CELL_ROWS), shape.depth),
    )
    plan = plan_kernels(machine, task, shape)
    plan.row_tasks, plan.col_tasks, plan.depth_tasks = row_tasks, col_tasks, depth_tasks
    plan.col_multiple = col_multiple
    lines = shape.rows * (round_up(shape.cols, machine.lanes) + machine.line)
    plan.partial_sums_size = (depth_tasks - 1) * lines
    return plan
