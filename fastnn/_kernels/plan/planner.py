"""Makes the plan of a pass, from the shape, the rows, the purpose and the processor."""

from fastnn._kernels.plan.dense import DensePlanner
from fastnn._kernels.plan.layouts import LayoutChooser
from fastnn._kernels.plan.plan import (
    CELL_ROWS,
    MAX_SCORE_TASKS,
    MAX_WIDTH,
    PACKED_WIDTH,
    Gate,
    InputForm,
    LayerPlan,
    PassPlan,
    Plan,
    Purpose,
    Request,
    RowPlan,
    TensorPlan,
)
from fastnn._kernels.plan.products import count_tasks
from fastnn._kernels.plan.rows import packs_weights, plan_rows
from fastnn._kernels.plan.scratch import encoded_table_size, plan_scratch
from fastnn._kernels.plan.tuning import Machine, ceil_div, clamp, round_up
from fastnn.spec.architecture import Architecture
from fastnn.spec.layers import Dense, Layer, Residual
from fastnn.spec.precision import rounds_operands

JACOBIANS = Purpose.JACOBIAN_BACKWARD, Purpose.JACOBIAN_FORWARD, Purpose.PARAMETER_JACOBIAN


def make_plan(architecture: Architecture, request: Request, machine: Machine) -> Plan:
    return _Planner(architecture, request, machine).plan()


class _Planner:
    def __init__(self, architecture: Architecture, request: Request, machine: Machine) -> None:
        self.architecture, self.request, self.machine = architecture, request, machine
        self.cut: RowPlan = plan_rows(machine, architecture, request)
        self.rows = min(request.rows, self.cut.block_rows)
        self.packs_weights = packs_weights(machine, architecture, request)
        self.update_work = 0
        if request.updates:
            self.update_work = machine.work(machine.tuning.update_work * architecture.n_params)
        self.work = request.rows * self.cut.row_work + self.update_work
        self.is_light = architecture.n_params < machine.elements(machine.tuning.fused_network_bytes)
        too_short = self.is_light and self.work < 2 * machine.tuning.task_work
        self.n_threads = 1 if too_short and self.cut.n_chunks == 1 else request.n_threads
        self.sharing_threads = self.n_threads if self.cut.shares_layers else 1
        self.layers = [self._new_layer(layer) for layer in architecture.layers]

    def plan(self) -> Plan:
        softmax = self.architecture.loss == "cross_entropy"
        chooser = LayoutChooser(self.machine, self.request, self.layers, self.rows, softmax)
        inputs_row_major, *layouts = chooser.choose()
        for layer, row_major in zip(self.layers, layouts, strict=True):
            layer.row_major = row_major
        packed_size = self._place_packed_weights()
        for index, spec in enumerate(self.architecture.layers):
            self._plan_roles(index)
            if isinstance(spec, Dense):
                self._plan_products(index, inputs_row_major, chooser.forward_by_dots(index))
        whole = self._plan_whole(inputs_row_major)
        scratch = plan_scratch(
            self.machine, self.request, whole, self.cut, self.layers, packed_size
        )
        return Plan(
            self.request, whole, self.cut, self.layers, self._tensors(), scratch, packed_size
        )

    def _new_layer(self, layer: Layer) -> LayerPlan:
        request, kind = self.request, layer.kind
        if request.sparse and layer is self.architecture.layers[0]:
            kind = InputForm(request.input_form).name.lower()
        weights_at, biases_at = [tensor.offset for tensor in layer.tensors] or (-1, -1)
        may_round = self.machine.bfloat16 and request.purpose not in JACOBIANS
        rounds = rounds_operands(layer, request.rows, packed=request.packed, sparse=request.sparse)
        return LayerPlan(
            kind,
            layer.activation,
            layer.number,
            layer.n_in,
            layer.n_out,
            weights_at,
            biases_at,
            source=layer.source if isinstance(layer, Residual) else -1,
            activates=layer.activates and (layer.activation != "identity" or request.drops),
            bfloat16=may_round and rounds,
        )

    def _place_packed_weights(self) -> int:
        """Returns their size. The places must not depend on the rows, since they outlive a pass."""
        machine, size = self.machine, 0
        if self.layers[0].kind == "encoded":
            self.layers[0].packed_at, size = 0, encoded_table_size(machine, self.layers[0])
        if not (self.request.packed or self.packs_weights):
            return size
        for layer, spec in zip(self.layers, self.architecture.layers, strict=True):
            rounded = machine.bfloat16 and rounds_operands(spec, self.request.rows, packed=True)
            if not (rounded or self._gains_from_packing(spec)):
                continue
            if layer.kind == "dense" and rounded == layer.bfloat16:
                layer.packed_at, layer.reads_packed = size, layer.row_major
            depth = ceil_div(layer.n_in, 2) if rounded else layer.n_in
            block_cols = min(round_up(layer.n_out, machine.lanes), PACKED_WIDTH * machine.lanes)
            size += round_up(depth * round_up(layer.n_out, block_cols), machine.line)
        return size

    def _gains_from_packing(self, layer: Layer) -> bool:
        machine = self.machine
        in_first_level = layer.n_in * layer.n_out <= machine.elements(machine.tuning.unpacked_bytes)
        is_one_panel = layer.n_out <= MAX_WIDTH * machine.lanes
        return isinstance(layer, Dense) and not in_first_level and not is_one_panel

    def _plan_roles(self, index: int) -> None:
        """What the layer does besides its products."""
        request, layer, machine = self.request, self.layers[index], self.machine
        earlier = self.layers[:index]
        wants_gradient = request.sums_gradient or request.purpose == Purpose.PARAMETER_JACOBIAN
        has_free_parameters = layer.weights_at >= 0 and layer.number not in request.frozen
        layer.trains = wants_gradient and has_free_parameters
        to_inputs = request.purpose in (Purpose.JACOBIAN_BACKWARD, Purpose.VJP)
        layer.passes_deltas = to_inputs or any(other.trains for other in earlier)
        layer.adds_deltas = index > 0 and any(other.source == index - 1 for other in self.layers)

        if index == 0 and layer.kind == "dense" and request.purpose != Purpose.DESCEND:
            layer.checks_sums = machine.takes("checked_sums", layer.n_in >= 2 * layer.n_out)
        plain_relu = layer.activation == "relu" and not request.drops
        overwritten = index + 1 < len(self.layers) and self.layers[index + 1].kind == "residual"
        if request.differentiates and layer.activates:
            layer.gate = Gate.BY_SIGN if plain_relu and not overwritten else Gate.BY_SLOPES
        can_fuse = layer.kind == "dense" and layer.gate != Gate.BY_SLOPES and not layer.checks_sums
        layer.fuses_relu = plain_relu and can_fuse

        each_unit = machine.tuning.unit_work
        if index == 0 and request.sparse:
            each_unit += machine.tuning.entry_work * request.entries
        work = self.rows * layer.n_out * each_unit
        layer.row_tasks = count_tasks(machine, work, self.sharing_threads)

    def _plan_products(self, index: int, inputs_row_major: bool, by_dots: bool) -> None:
        layer, before = self.layers[index], self.layers[index - 1]
        planner = DensePlanner(
            self.machine,
            self.request,
            layer,
            self.rows,
            self.sharing_threads,
            one_chunk=self.cut.n_chunks == 1,
            is_first=index == 0,
            inputs_row_major=before.row_major if index else inputs_row_major,
            inputs_have_zeros=index == 0 or before.activation == "relu",
            deltas_have_zeros=layer.activation == "relu",
        )
        if self.request.drops:
            planner.inputs_have_zeros |= before.activates
            planner.deltas_have_zeros |= layer.activates
        if layer.passes_deltas:
            layer.deltas = planner.deltas()
        if layer.kind == "dense":
            layer.forward = planner.forward(by_dots)
            if layer.trains and self.request.sums_gradient:
                planner.gradient()

    def _copies_inputs(self, inputs_row_major: bool) -> bool:
        request = self.request
        if request.sparse:
            return False
        if request.purpose == Purpose.DESCEND_BY_HAND:  # the caller may change them meanwhile
            return True
        if request.input_form == InputForm.ALIASED and not request.sums_gradient:
            return not inputs_row_major  # only a gradient reads them down their columns
        return not inputs_row_major or request.input_form != InputForm.CONTIGUOUS

    def _fuses_update(self) -> bool:
        request = self.request
        one_block = self.cut.n_chunks == 1 and request.rows <= self.cut.block_rows
        needs_whole_gradient = request.clips or request.sparse or bool(request.frozen)
        if not request.updates or not one_block or needs_whole_gradient:
            return False
        return self.machine.takes("fused_update", not self.is_light)

    def _plan_whole(self, inputs_row_major: bool) -> PassPlan:
        machine, tuning, last = self.machine, self.machine.tuning, self.layers[-1]
        n_params, n_in = self.architecture.n_params, self.layers[0].n_in
        score_tasks, score_rows = 1, self.cut.block_rows
        if last.row_major:
            score_rows = ceil_div(machine.elements(tuning.score_bytes), last.n_out)
            pairs = self.rows * last.n_out // machine.elements(4 * tuning.score_bytes)
            score_tasks = clamp(2 * pairs, 1, min(MAX_SCORE_TASKS, self.rows))
        load_work = self.rows * n_in * tuning.load_work
        input_tasks = count_tasks(machine, load_work, self.sharing_threads)
        pairs = n_params // machine.elements(2 * tuning.sweep_bytes)
        sweep_tasks = clamp(2 * pairs, 1, tuning.max_chunks)
        encoded = self.layers[0].kind == "encoded"
        plain_last = last.kind == "dense" and last.row_major and last.forward.depth_tasks == 1
        return PassPlan(
            n_params,
            self.n_threads,
            times_threads=self.n_threads > 1 and self.work < tuning.timed_work,
            releases_gil=self.work >= tuning.brief_work or self.packs_weights,
            update_work=self.update_work,
            inputs_row_major=inputs_row_major,
            copies_inputs=self._copies_inputs(inputs_row_major),
            input_tasks=min(input_tasks, ceil_div(n_in, CELL_ROWS)),
            keeps_blocks=self.request.purpose == Purpose.DESCEND_BY_HAND,
            packs_weights=self.packs_weights or (encoded and not self.request.packed),
            writes_logits_directly=plain_last and not last.checks_sums,
            score_tasks=score_tasks,
            score_rows=score_rows,
            fuses_update=self._fuses_update(),
            sweep_tasks=sweep_tasks,
            # A small gradient that one thread made is quicker to use where it lies.
            shares_sweep=self.cut.n_chunks > 1 or sweep_tasks > 4,
        )

    def _tensors(self) -> list[TensorPlan]:
        request = self.request
        plans = [
            TensorPlan(t.offset, t.size, t.penalized, t.number in request.frozen, kept_clear=False)
            for t in self.architecture.tensors
        ]
        plans[0].kept_clear = request.updates and self.layers[0].kind == "sparse"
        return plans
