"""Estimates of what a product (rows, depth) @ (depth, cols) costs, in vector multiply-adds."""

import math

from fastnn._kernels.plan.plan import SKIPPING_DEPTH, SKIPPING_WIDTH
from fastnn._kernels.plan.tuning import Machine, round_up

RELU_DENSITY = 0.5


def tiles_cost(machine: Machine, rows: int, cols: int, depth: int) -> float:
    vectors = machine.vectors(cols)
    loads = 1.4 if vectors == 1 else 1  # a tile of one vector waits for them
    each_step = max(rows * vectors * loads, machine.tuning.latency)
    return depth * each_step + 4 * rows * vectors


def dots_cost(machine: Machine, rows: int, cols: int, depth: int) -> float:
    return rows * cols * (machine.vectors(depth) + machine.tuning.lane_sum_cost)


def transpose_cost(machine: Machine, rows: int, cols: int) -> float:
    whole_squares, rest = divmod(min(rows, cols), machine.lanes)
    thin = 4 * rest <= machine.lanes  # takes fewer shuffles
    squares = whole_squares + (0 if rest == 0 else 0.4 if thin else 1)
    return squares * round_up(max(rows, cols), machine.lanes) * machine.tuning.transpose_cost


def skipping_overhead(machine: Machine, rows: int, cols: int, depth: int) -> float:
    """What the skipping kernel spends on an A of all zeros, as a share of the tile's time."""
    tuning = machine.tuning
    if cols <= 3 * machine.lanes or depth < 24 or rows * cols * depth < 2048 * machine.lanes:
        return math.inf
    packs_alone = tuning.unpacked_skipping_rows < rows <= tuning.unpacked_rows  # the tile would not
    packing = 3 / rows if packs_alone else 0
    each_row = 4 + 24 / min(machine.vectors(cols), SKIPPING_WIDTH)
    return tuning.skipping_overhead + each_row / min(depth, SKIPPING_DEPTH) + packing


def product_cost(machine: Machine, rows: int, cols: int, depth: int, rectified: bool) -> float:
    """By tiles, or by skipping if that is less and A is `rectified`: has come through a ReLU."""
    share = 1.0
    if machine.takes("skipping", True) and rectified:
        overhead = skipping_overhead(machine, rows, cols, depth)
        share = min(overhead + machine.tuning.skipping_slowdown * RELU_DENSITY, 1)
    return share * tiles_cost(machine, rows, cols, depth)
