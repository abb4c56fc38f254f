"""The numbers behind the plan's choices: one table for each instruction set.

Work is counted in float32 multiply-adds, and costs in vector multiply-adds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True, eq=False)
class Tuning:
    # Threads
    brief_work: int = 20_000  # less is done before the GIL could have changed hands
    task_work: int = 200_000  # less is done before another thread could have helped
    timed_work: int = 100_000_000  # from here on threads always pay, so they are not timed
    round_work: int = 16 << 30  # between two looks for Ctrl-C: about 0.15 s of one core
    unit_work: int = 32  # of one unit's activation and bookkeeping
    update_work: int = 16  # of updating one parameter
    load_work: int = 32  # of gathering one input
    entry_work: int = 4  # of a sparse input, for each unit that it feeds

    # Rows
    small_network_bytes: int = 512 * KIB  # up to here, a thread's own gradient stays in its cache
    max_gradients_bytes: int = 32 * MIB  # of all the chunks together
    max_chunks: int = 256  # one for each of the most threads there can be
    fewest_rows: int = 8  # in a chunk
    ample_rows: int = 64  # fill the tiles, and make up for reading the weights once more
    small_chunk_rows: int = 128  # keep the cost of joining two chunks near 1%
    large_chunk_rows: int = 384  # the same, where the gradients come from memory
    own_inputs_discount: int = 4  # inputs that cost as much to share as one unit, in an update
    max_block_rows: int = 512  # more gain nothing from the weights that they share
    packed_block_rows: int = 288  # enough when the weights are packed, and they stay in cache
    ensemble_block_rows: int = 256  # make up for fetching each member's weights in turn
    cached_block_bytes: int = 640 * KIB  # of a small network's block: within the second level
    max_block_bytes: int = 8 * MIB  # of any block, unless the weights are larger still
    score_bytes: int = 8 * KIB  # of logits at a time, so that the loss works in the first level

    # Products
    block_lines: int = 8  # cache lines in a row of a block of B
    block_bytes: int = 128 * KIB  # of B, packed. It is held to an eighth of the second level
    packed_block_bytes: int = 32 * KIB  # of a B packed in advance: within the first level
    unpacked_bytes: int = 32 * KIB  # a B of this extent stays in the first level as it lies
    compact_step_bytes: int = 2 * KIB  # scratch with rows this near is read as it lies
    unpacked_rows: int = 40  # of A: too few to pay for packing B
    streamed_rows: int = 18  # of A: so few that B is best read in the order of memory
    streamed_depth: int = 16  # rows of B that the processor can follow side by side from memory
    cached_streamed_depth: int = 64  # the same from cache
    cached_share: float = 0.2  # of the last-level cache that a B can count on keeping
    aliasing_bytes: int = 2 * KIB  # rows a multiple of this apart share a few cache sets
    unpacked_skipping_rows: int = 4  # as `unpacked_rows`, when skipping zeros
    dots_block_bytes: int = 256 * KIB  # of A. Fixed, since it changes the sums
    least_dots_depth: int = 512  # of a block, which makes up for summing the lanes
    prefetched_bytes: int = 512 * KIB  # an A this large comes from beyond the second level
    prepacking_blocks: int = 4  # of rows, from which a pass packs the weights once for all
    split_depth: int = 256  # the least that a task sums, so that joining the parts costs about 1%
    split_depth_rows: int = 8  # the same, for each row: B must outweigh the sums that are joined
    split_bytes: int = 256 * KIB  # of B, from which its depth is split between tasks
    shared_blocks: int = 8  # of packed columns, from which threads take those and not the depth
    max_depth_tasks: int = 16

    # Gradients and updates
    fused_network_bytes: int = 64 * KIB  # from here on, a whole gradient is not worth storing
    gradient_part_bytes: int = 32 * KIB  # a task's share of a gradient, where the rows are few
    gradient_part_rows: int = 256  # the same in inputs, where each task must pack many deltas
    gradient_part_cols: int = 1024  # and in outputs, so that it stays in the second level
    streamed_gradient_cols: int = 4096  # the same, where the rows are few
    direct_gradient_rows: int = 64  # up to which a gradient is written once, however it lies
    sweep_bytes: int = 16 * KIB  # of parameters, the least that is worth a task

    # Layouts
    narrow_width: int = 64  # units, below which a layer may always be column-major
    compact_bytes: int = 128 * KIB  # of weights, up to which the layers beside them may be too
    move_cost: float = 2  # of loading and storing a vector, as a copy or ReLU does
    transpose_cost: float = 7  # of each vector
    thin_transpose_share: float = 0.4  # of a square's cost, if only a quarter of it is used
    latency: float = 4  # of a multiply-add, which bounds a tile of fewer sums
    tile_ends_cost: float = 4  # of starting and finishing a vector of sums
    thin_tile_slowdown: float = 1.4  # a tile of one vector waits for its loads
    lane_sum_cost: float = 3  # of each dot product
    dots_slowdown: float = 1.1  # against the tile, for each multiply-add
    activation_cost: float = 16  # of a vector of any activation but ReLU
    loss_cost: float = 30  # of a vector of logits
    row_loss_cost: float = 4  # of visiting one row of logits
    row_softmax_cost: float = 100  # the same, with sums across the lanes

    # Skipping zeros
    skipping_vectors: int = 4  # in a row of the result: fewer leave the multipliers waiting
    skipping_depth: int = 24  # less is over before the non-zeros are found
    skipping_cost: int = 2048  # of a product, below which sampling A does not pay
    skipping_slowdown: float = 1.2  # against the tile, for each multiply-add that is done
    skipping_overhead: float = 0.1  # of finding the non-zeros, as a share of the tile's time
    skipping_row_cost: float = 24  # of the mispredicted branch that ends each row
    packing_cost: float = 3  # of a vector of B


_AVX512 = Tuning()
_AVX2 = replace(
    _AVX512,
    round_work=8 << 30,
    dots_slowdown=1.4,  # with 16 registers, the grid is narrow and waits for its loads
    packed_block_bytes=64 * KIB,  # a small tile needs more depth to make up for its start and end
)
TUNINGS = {"avx512": _AVX512, "avx2": _AVX2, "baseline": replace(_AVX2, round_work=4 << 30)}

# Whose vdpbf16ps beats float32. AMD's has twice the peak. On Intel's Sapphire Rapids, published
# figures give it half.
BFLOAT16_MAKERS = ("AMD",)

# The optional ways of doing things. docs/architecture.md says what each is worth.
Route: TypeAlias = Literal[
    "column_major",
    "dots",
    "skipping",
    "split_rows",
    "split_depth",
    "fused_update",
    "prepacking",
    "checked_sums",
]
_forced: ContextVar[tuple[tuple[str, bool], ...]] = ContextVar("fastnn_forced_routes", default=())


@contextmanager
def forced(**routes: bool) -> Iterator[None]:
    """Take routes wherever they are possible, or never, in networks first used in this block."""
    token = _forced.set(tuple(sorted(routes.items())))
    try:
        yield
    finally:
        _forced.reset(token)


def forced_routes() -> tuple[tuple[str, bool], ...]:
    return _forced.get()


class Machine(NamedTuple):
    """What a plan is made for."""

    tuning: Tuning
    lanes: int  # of a vector
    registers: int
    itemsize: int  # bytes
    bfloat16: bool = False  # whether products may round to it
    # In bytes. These choose only among ways that give the same sums.
    second_level_cache: int = MIB
    last_level_cache: int = 32 * MIB
    forced: tuple[tuple[str, bool], ...] = ()

    @property
    def line(self) -> int:
        """Elements in a cache line."""
        return 64 // self.itemsize

    def takes(self, route: Route, pays: bool) -> bool:
        """Whether to take a route that is possible here."""
        return dict(self.forced).get(route, pays) if self.forced else pays

    def elements(self, n_bytes: int) -> int:
        return n_bytes // self.itemsize

    def work(self, multiply_adds: int) -> int:
        return multiply_adds * self.itemsize // 4

    def vectors(self, count: int) -> int:
        return ceil_div(count, self.lanes)

    def aliases(self, row_step: int) -> bool:
        """Whether rows this far apart compete for the same few cache sets."""
        return row_step % self.elements(self.tuning.aliasing_bytes) == 0

    def padded(self, length: int) -> int:
        """The step between lines of scratch, as `padded_length` in product/matrix.pxd."""
        length = round_up(length, self.lanes)
        return length + self.line if length % (8 * self.line) == 0 else length


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def even_size(total: int, limit: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts that respect the limit, rounded up to a multiple."""
    n_parts = ceil_div(total, limit)
    return round_up(ceil_div(total, n_parts), multiple)


def clamp(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)
