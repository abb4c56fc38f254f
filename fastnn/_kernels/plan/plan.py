"""What the planner is asked, and the plan that it returns. structs.pxd mirrors the plan in C.

Sizes and places count elements. A place of -1 means that there is no such buffer.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

# Limits of the kernels' code, not tuning.
MAX_HEIGHT, MAX_WIDTH = 6, 4  # of a register tile, in rows and vectors
SKIPPING_DEPTH, SKIPPING_WIDTH = 64, 8
PACKED_WIDTH = 8  # vectors in each block of weights that are packed in advance
CELL_ROWS = 16
MAX_SCORE_TASKS = 64


class Purpose(IntEnum):
    PREDICT = 0
    JACOBIAN_BACKWARD = 1
    JACOBIAN_FORWARD = 2
    PARAMETER_JACOBIAN = 3
    GRADIENT = 4
    VJP = 5  # a gradient, and the derivatives by the inputs
    DESCEND = 6
    DESCEND_BY_HAND = 7  # the forward and the backward pass are separate calls


class InputForm(IntEnum):
    """Among the dense forms, this decides only whether the inputs are copied. It changes no sum."""

    CONVERTED = 0  # shuffled, rescaled, strided or of another dtype
    CONTIGUOUS = 1
    ALIASED = 2  # contiguous, but all rows start in the same few cache sets
    SPARSE = 3
    ENCODED = 4  # a table's features


class Request(NamedTuple):
    purpose: int  # a `Purpose`
    rows: int  # at most, in a batch
    n_threads: int
    input_form: int = InputForm.CONTIGUOUS
    entries: int = 0  # that are not zero, in a row of sparse or encoded inputs
    weighs_outputs: bool = False  # each target has a weight of its own
    packed: bool = False  # the weights were packed in advance
    frozen: frozenset[int] = frozenset()
    drops: bool = False  # there is dropout
    clips: bool = False  # the gradient's norm is needed before the update

    @property
    def sparse(self) -> bool:
        """Whether the first layer takes each row as a list of non-zeros."""
        return self.input_form >= InputForm.SPARSE

    @property
    def sums_gradient(self) -> bool:
        return self.purpose >= Purpose.GRADIENT

    @property
    def updates(self) -> bool:
        return self.purpose >= Purpose.DESCEND

    @property
    def differentiates(self) -> bool:
        return self.purpose != Purpose.PREDICT


class Kernel(IntEnum):
    TILES = 0
    SKIPPING = 1
    DOTS = 2


class Gate(IntEnum):
    """How a derivative goes through an activation. The values are those of `Finish` in C."""

    NONE = 0
    BY_SIGN = 2  # of ReLU's own outputs
    BY_SLOPES = 3


@dataclass(frozen=True)
class Blocking:
    """How one product is cut into cache blocks and tiles."""

    kernel: Kernel = Kernel.TILES
    width: int = 1  # of a tile and of a panel of B, in vectors
    depth: int = 1  # of a block of B
    cols: int = 1  # of a block of B
    packs_b: bool = False  # even if it could be read as it lies
    bfloat16: bool = False
    prefetches_a: bool = False


@dataclass
class ProductPlan:
    dense: Blocking = Blocking()
    skipping: Blocking = Blocking()
    # Depends on the data: `skipping` runs if a sample of A has less than this share of non-zeros.
    skip_below: float = 0
    row_tasks: int = 1
    col_tasks: int = 1
    depth_tasks: int = 1  # changes the sums, so it never depends on the threads
    col_multiple: int = 1  # at which tasks cut the columns
    # The scratch that a thread needs for it.
    packed_a_size: int = 0
    packed_b_size: int = 0
    partial_sums_size: int = 0


@dataclass
class LayerPlan:
    kind: str
    activation: str
    number: int
    n_in: int
    n_out: int
    weights_at: int  # in the parameters; or its gains
    biases_at: int  # or its shifts
    source: int  # of a residual connection
    activates: bool  # whether it has an activation or dropout to apply
    bfloat16: bool
    row_major: bool = True  # its outputs and deltas; otherwise vectors run along the batch
    fuses_relu: bool = False  # into the forward product
    checks_sums: bool = False  # for NaN, in place of checking its many more inputs
    gate: Gate = Gate.NONE
    passes_deltas: bool = False  # to the layer before
    adds_deltas: bool = False  # to those that a residual connection has left there
    trains: bool = False  # its gradient is wanted
    row_tasks: int = 1  # for work that is not a product
    forward: ProductPlan = field(default_factory=ProductPlan)
    deltas: ProductPlan = field(default_factory=ProductPlan)
    gradient: ProductPlan = field(default_factory=ProductPlan)  # its tasks serve both forms
    transposed_gradient: ProductPlan = field(default_factory=ProductPlan)
    transposes_gradient: bool = False  # where no zeros are skipped
    writes_gradient_directly: bool = False  # not by way of the thread's own part
    reads_packed: bool = False
    packed_at: int = -1  # among the packed weights
    # In a block's scratch.
    values_at: int = -1
    slopes_at: int = -1
    deltas_at: int = -1
    row_scales_at: int = -1

    @property
    def products(self) -> tuple[ProductPlan, ...]:
        return self.forward, self.deltas, self.gradient, self.transposed_gradient


@dataclass
class TensorPlan:
    offset: int
    size: int
    penalized: bool
    frozen: bool
    kept_clear: bool  # an update leaves its gradient zero, for a layer that only adds to it


@dataclass
class RowPlan:
    """A batch is cut into rounds, a round into chunks, and a chunk into blocks."""

    row_work: int
    round_rows: int  # between two looks for Ctrl-C
    n_chunks: int  # each has a gradient of its own, and is one thread's task
    block_rows: int  # that go through the whole network together
    chunk_blocks: int  # at most
    shares_layers: bool  # threads work on one block together, not on a chunk each


@dataclass
class PassPlan:
    n_params: int
    n_threads: int
    times_threads: bool  # depends on the clock: one thread runs it while that is found quicker
    releases_gil: bool
    update_work: int
    inputs_row_major: bool
    copies_inputs: bool
    input_tasks: int
    keeps_blocks: bool  # from the forward pass to the backward
    packs_weights: bool  # once, before the first block of a pass or a step
    writes_logits_directly: bool
    score_tasks: int
    score_rows: int  # at a time
    fuses_update: bool  # each part of the gradient is applied as it is made
    sweep_tasks: int
    shares_sweep: bool


@dataclass
class ScratchPlan:
    """Where each buffer lies. scratch.py gives their shapes."""

    # In each block.
    inputs_at: int
    labels_at: int
    weights_at: int
    biases_at: int
    partial_sums_at: int
    block_size: int
    # For each thread.
    packed_a_at: int
    packed_b_at: int
    gradient_part_at: int
    transposed_part_at: int
    table_gradient_at: int
    thread_size: int
    # In the whole.
    blocks_at: int
    threads_at: int
    own_gradient_at: int
    gradients_at: int
    gradient_size: int
    task_sums_at: int
    chunk_losses_at: int
    arrivals_at: int
    packed_weights_at: int
    size: int


@dataclass
class Plan:
    request: Request
    whole: PassPlan
    rows: RowPlan
    layers: list[LayerPlan]
    tensors: list[TensorPlan]
    scratch: ScratchPlan
    packed_size: int  # of all the packed weights


def as_fields(part: object) -> dict[str, Any]:
    """A part of a plan as nested dictionaries, from which Cython fills a struct."""
    fields = vars(part).copy()
    for name, value in fields.items():
        if type(value) in (Blocking, ProductPlan):
            fields[name] = as_fields(value)
    return fields
