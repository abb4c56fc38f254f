"""Plans a dense layer's three products: forward, deltas and gradient."""

import math
from dataclasses import dataclass, replace

from fastnn._kernels.plan.costs import dots_cost, product_cost, transpose_cost
from fastnn._kernels.plan.plan import CELL_ROWS, PACKED_WIDTH, LayerPlan, ProductPlan, Request
from fastnn._kernels.plan.products import (
    Shape,
    count_depth_tasks,
    count_tasks,
    plan_kernels,
    plan_shared_product,
)
from fastnn._kernels.plan.tuning import Machine, ceil_div, clamp, round_up


@dataclass
class DensePlanner:
    """One layer, and what it needs to know of the pass and of the layer before."""

    machine: Machine
    request: Request
    layer: LayerPlan
    rows: int  # of a block
    n_threads: int  # that share the layer
    one_chunk: bool
    is_first: bool
    inputs_row_major: bool
    inputs_have_zeros: bool
    deltas_have_zeros: bool

    def _far(self, size: int) -> bool:
        return size >= self.machine.elements(self.machine.tuning.prefetched_bytes)

    def _along_batch(self, cols_out: int, depth: int, b_row_major: bool) -> Shape:
        """A product with a column-major result: the weights are A, and the block is B."""
        step = 0 if b_row_major else self.machine.padded(self.rows)
        return Shape(cols_out, self.rows, depth, step, b_is_scratch=True)

    def forward(self, by_dots: bool) -> ProductPlan:
        """`by_dots`: whether they would suit column-major outputs."""
        layer, machine = self.layer, self.machine
        if layer.row_major:
            one_output = layer.n_out == 1 and self.inputs_row_major  # its weights are a column
            shape = Shape(
                self.rows,
                layer.n_out,
                layer.n_in,
                b_row_step=layer.n_out,
                b_is_packed=layer.reads_packed,
                a_has_zeros=self.inputs_have_zeros,
                a_is_far=self.is_first or self._far(self.rows * layer.n_in),
                by_dots=one_output and machine.takes("dots", layer.n_in >= machine.lanes),
                bfloat16=layer.bfloat16,
            )
        else:
            shape = self._along_batch(layer.n_out, layer.n_in, self.inputs_row_major)
            shape = replace(shape, by_dots=self.inputs_row_major and by_dots)
        depth_tasks = 1
        # Packed weights lie by blocks of columns, so threads that take columns stream their own.
        # A few blocks cannot be shared out evenly.
        n_blocks = ceil_div(layer.n_out, PACKED_WIDTH * machine.lanes)
        by_blocks = layer.reads_packed and n_blocks >= machine.tuning.shared_blocks
        if self.one_chunk and not by_blocks:
            depth_tasks = count_depth_tasks(
                machine, replace(shape, rows=self.rows, cols=layer.n_out)
            )
        if self.one_chunk and self._reads_own_weights():
            depth_tasks = max(depth_tasks, 2)
        return plan_shared_product(machine, shape, self.n_threads, depth_tasks)

    def _reads_own_weights(self) -> bool:
        """Whether threads should sum over the inputs whose weights they themselves update.

        That moves less between their caches than taking a share of the outputs does.
        """
        layer = self.layer
        shared = count_tasks(self.machine, self._gradient_work(), 2) > 1
        updated = self.request.updates and layer.trains
        few_rows = 2 * self.rows <= min(layer.n_in, self.machine.tuning.max_block_rows)
        return updated and shared and layer.row_major and few_rows

    def deltas(self) -> ProductPlan:
        layer, machine = self.layer, self.machine
        if self.is_first or self.inputs_row_major:
            shape = Shape(
                self.rows,
                layer.n_in,
                layer.n_out,
                b_row_step=0,
                a_has_zeros=self.deltas_have_zeros,
                a_is_far=self._far(self.rows * layer.n_out),
                by_dots=layer.row_major and not layer.bfloat16 and self._deltas_by_dots(),
                bfloat16=layer.bfloat16,
            )
        else:
            shape = self._along_batch(layer.n_in, layer.n_out, layer.row_major)
        if self.is_first:  # its result is the caller's array, which takes no partial sums
            machine = machine._replace(forced=(*machine.forced, ("split_depth", False)))
        narrow = layer.n_in < 2 * machine.tuning.narrow_width
        depth_tasks = count_depth_tasks(machine, shape) if self.one_chunk and narrow else 1
        return plan_shared_product(machine, shape, self.n_threads, depth_tasks)

    def _deltas_by_dots(self) -> bool:
        """Whether dot products cost less than transposing the weights."""
        machine, n_in, n_out = self.machine, self.layer.n_in, self.layer.n_out
        by_dots = machine.tuning.dots_slowdown * dots_cost(machine, self.rows, n_in, n_out)
        by_tiles = product_cost(machine, self.rows, n_in, n_out, self.deltas_have_zeros)
        by_tiles += transpose_cost(machine, n_out, n_in)
        return machine.takes("dots", n_out >= machine.lanes and by_dots < by_tiles)

    def _gradient_work(self) -> int:
        return self.layer.n_in * self.layer.n_out * (self.rows + self.machine.tuning.update_work)

    def _gradient_tasks(self) -> tuple[int, int]:
        """Along the inputs and along the outputs. The second cut changes the penalty's sum."""
        machine, tuning = self.machine, self.machine.tuning
        n_in, n_out = self.layer.n_in, self.layer.n_out
        if count_tasks(machine, self._gradient_work(), 2) == 1:
            return 1, 1
        few_rows = self.rows <= tuning.streamed_rows
        # With few rows the update takes the time, and it is quickest on long runs of weights.
        most_cols = tuning.streamed_gradient_cols if few_rows else tuning.gradient_part_cols
        if n_in < 2 * tuning.gradient_part_rows and n_out >= 4 * n_in and not few_rows:
            most_cols = tuning.gradient_part_rows  # a task should not pack all the deltas
        col_tasks = ceil_div(n_out, most_cols)
        cols = ceil_div(n_out, col_tasks)
        row_tasks = ceil_div(n_in * cols, machine.elements(tuning.gradient_part_bytes))
        if not few_rows:
            row_tasks = min(row_tasks, ceil_div(n_in, tuning.gradient_part_rows))
        n_threads = count_tasks(machine, self._gradient_work(), self.n_threads)
        row_tasks = round_up(row_tasks, n_threads // math.gcd(n_threads, col_tasks))  # even shares
        return clamp(row_tasks, 1, ceil_div(n_in, CELL_ROWS)), col_tasks

    def gradient(self) -> None:
        """Plan inputs.T @ deltas, and its transpose, which skips the zeros of the deltas."""
        layer, machine = self.layer, self.machine
        row_tasks, col_tasks = self._gradient_tasks()
        n_in, n_out = part_shape(machine, layer, row_tasks, col_tasks)
        column_major = not layer.row_major and not self.inputs_row_major
        plain = Shape(
            n_in,
            n_out,
            self.rows,
            b_row_step=machine.padded(layer.n_out) if layer.row_major else 0,
            b_is_scratch=True,
            a_has_zeros=self.inputs_have_zeros and layer.row_major,
            a_is_far=self._far(self.rows * layer.n_in),
            by_dots=column_major and machine.takes("dots", True),
            bfloat16=layer.bfloat16,
        )
        layer.gradient = plan_kernels(machine, plain)
        layer.gradient.row_tasks, layer.gradient.col_tasks = row_tasks, col_tasks
        layer.gradient.col_multiple = machine.line
        written_once = self.rows <= machine.tuning.direct_gradient_rows
        layer.writes_gradient_directly = written_once or not machine.aliases(layer.n_out)
        if not self.inputs_row_major:
            return
        transposed = Shape(
            n_out,
            n_in,
            self.rows,
            b_row_step=layer.n_in if self.is_first else machine.padded(layer.n_in),
            b_is_scratch=not self.is_first,
            a_has_zeros=self.deltas_have_zeros,
            bfloat16=layer.bfloat16,
        )
        layer.transposes_gradient = not layer.row_major
        transposing = 2 * machine.tuning.transpose_cost / self.rows if layer.row_major else 0
        layer.transposed_gradient = plan_kernels(machine, transposed, skipping_cost=transposing)


def part_shape(
    machine: Machine, layer: LayerPlan, row_tasks: int, col_tasks: int
) -> tuple[int, int]:
    """The most inputs and outputs that one task of a gradient has."""
    n_in = round_up(ceil_div(round_up(layer.n_in, CELL_ROWS), row_tasks), CELL_ROWS)
    n_out = round_up(ceil_div(round_up(layer.n_out, machine.line), col_tasks), machine.line)
    return min(n_in, layer.n_in), min(n_out, layer.n_out)
