"""Estimates of what a product (rows, depth) @ (depth, cols) costs, in vector multiply-adds."""

import math

from fastnn._kernels.plan.plan import SKIPPING_DEPTH, SKIPPING_WIDTH
from fastnn._kernels.plan.tuning import Machine, round_up

RELU_DENSITY = 0.5


def tiles_cost(machine: Machine, rows: int, cols: int, depth: int) -> float:
    tuning, n_sums = machine.tuning, rows * machine.vectors(cols)
    slowdown = tuning.thin_tile_slowdown if cols <= machine.lanes else 1
    each_step = max(n_sums * slowdown, tuning.latency)
    return depth * each_step + tuning.tile_ends_cost * n_sums


def dots_cost(machine: Machine, rows: int, cols: int, depth: int) -> float:
    return rows * cols * (machine.vectors(depth) + machine.tuning.lane_sum_cost)


def transpose_cost(machine: Machine, rows: int, cols: int) -> float:
    tuning, squares = machine.tuning, float(machine.vectors(min(rows, cols)))
    if 0 < min(rows, cols) % machine.lanes <= machine.lanes / 4:
        squares -= 1 - tuning.thin_transpose_share
    return squares * round_up(max(rows, cols), machine.lanes) * tuning.transpose_cost


def skipping_overhead(machine: Machine, rows: int, cols: int, depth: int) -> float:
    """What the skipping kernel spends on an A of all zeros, as a share of the tile's time."""
    tuning, vectors = machine.tuning, machine.vectors(cols)
    if vectors < tuning.skipping_vectors or depth < tuning.skipping_depth:
        return math.inf
    if rows * vectors * depth < tuning.skipping_cost:
        return math.inf
    packs_alone = tuning.unpacked_skipping_rows < rows <= tuning.unpacked_rows  # the tile would not
    packing = tuning.packing_cost / rows if packs_alone else 0
    each_row = tuning.tile_ends_cost + tuning.skipping_row_cost / min(vectors, SKIPPING_WIDTH)
    return tuning.skipping_overhead + each_row / min(depth, SKIPPING_DEPTH) + packing


def product_cost(machine: Machine, rows: int, cols: int, depth: int, rectified: bool) -> float:
    """By tiles, or by skipping if that is less and A is `rectified`: has come through a ReLU."""
    share = 1.0
    if machine.takes("skipping", True) and rectified:
        overhead = skipping_overhead(machine, rows, cols, depth)
        share = min(overhead + machine.tuning.skipping_slowdown * RELU_DENSITY, 1)
    return share * tiles_cost(machine, rows, cols, depth)
