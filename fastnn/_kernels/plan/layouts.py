"""Chooses each layer's layout.

Row-major wastes lanes on narrow layers, column-major wastes them on few rows, and each change costs
a transpose. The choice is the shortest path through the layers' two layouts.
"""

import math
from typing import NamedTuple

from fastnn._kernels.plan.costs import dots_cost, product_cost, tiles_cost, transpose_cost
from fastnn._kernels.plan.plan import InputForm, LayerPlan, Purpose, Request
from fastnn._kernels.plan.tuning import Machine


class Path(NamedTuple):
    cost: float
    row_major: tuple[bool, ...]  # of the inputs, then of each layer so far


class LayoutChooser:
    def __init__(
        self, machine: Machine, request: Request, layers: list[LayerPlan], rows: int, softmax: bool
    ) -> None:
        self.machine, self.request, self.layers = machine, request, layers
        self.rows, self.softmax = rows, softmax

    def choose(self) -> tuple[bool, ...]:
        """Whether the inputs, and then each layer's outputs, are row-major."""
        paths = [Path(self._inputs_cost(layout), (layout,)) for layout in self._allowed(-1)]
        for index in range(len(self.layers)):
            paths = [
                min(self._extended(path, index, layout) for path in paths)
                for layout in self._allowed(index)
            ]
        return min(paths).row_major

    def forward_by_dots(self, index: int) -> bool:
        """For a layer from row-major inputs to column-major outputs."""
        return self.machine.takes("dots", self._dots_forward(index) < self._tiles_forward(index))

    def follows_relu(self, index: int) -> bool:
        return index > 0 and self.layers[index - 1].activation == "relu"

    def _allowed(self, index: int) -> tuple[bool, ...]:
        """The layouts for a layer's outputs. Index -1 is the network's inputs."""
        machine, tuning = self.machine, self.machine.tuning
        beside = self.layers[max(index, 0) : index + 2]
        in_ensemble = self.request.input_form == InputForm.ENCODED and self.request.packed
        if self.request.purpose == Purpose.PARAMETER_JACOBIAN or in_ensemble:
            return (True,)
        if any(layer.kind != "dense" or layer.bfloat16 for layer in beside):
            return (True,)
        if any(layer.kind == "residual" and layer.source == index for layer in self.layers):
            return (True,)
        if machine.takes("column_major", False):
            return (False,)
        width = self.layers[index].n_out if index >= 0 else self.layers[0].n_in
        most_weights = max(layer.n_in * layer.n_out for layer in beside)
        bulky = most_weights > machine.elements(tuning.compact_bytes)
        if width >= tuning.narrow_width and bulky:
            return (True,)
        return (True, False) if machine.takes("column_major", True) else (True,)

    def _extended(self, path: Path, index: int, row_major: bool) -> Path:
        cost = path.cost + self._outputs_cost(index, row_major)
        if self.layers[index].kind == "dense":
            cost += self._forward_cost(index, path.row_major[-1], row_major)
            if self.request.differentiates:
                cost += self._backward_cost(index, path.row_major[-1], row_major)
        return Path(cost, (*path.row_major, row_major))

    def _vectors(self, width: int, row_major: bool) -> int:
        if row_major:
            return self.rows * self.machine.vectors(width)
        return width * self.machine.vectors(self.rows)

    def _inputs_cost(self, row_major: bool) -> float:
        if row_major:
            return self.machine.tuning.move_cost * self._vectors(self.layers[0].n_in, True)
        return self._transposing_inputs(0)

    def _outputs_cost(self, index: int, row_major: bool) -> float:
        layer, tuning = self.layers[index], self.machine.tuning
        vectors = self._vectors(layer.n_out, row_major)
        if index < len(self.layers) - 1:
            cheap = layer.activation in ("relu", "identity")
            return vectors * (tuning.move_cost if cheap else tuning.activation_cost)
        if row_major:
            each_row = tuning.row_softmax_cost if self.softmax else tuning.row_loss_cost
            return tuning.loss_cost * vectors + each_row * self.rows
        return tuning.loss_cost * vectors + transpose_cost(self.machine, self.rows, layer.n_out)

    def _transposing_inputs(self, index: int) -> float:
        from_memory = 2 if index == 0 else 1
        return from_memory * transpose_cost(self.machine, self.rows, self.layers[index].n_in)

    def _dots_forward(self, index: int) -> float:
        if not self.machine.takes("dots", True):
            return math.inf
        n_in, n_out = self.layers[index].n_in, self.layers[index].n_out
        packing = transpose_cost(self.machine, n_in, n_out) if n_out > 1 else 0
        cost = dots_cost(self.machine, self.rows, n_out, n_in)
        if n_in * n_out > self.machine.elements(self.machine.tuning.compact_bytes):
            cost *= self.machine.tuning.dots_slowdown
        return cost + packing

    def _tiles_forward(self, index: int) -> float:
        n_in, n_out = self.layers[index].n_in, self.layers[index].n_out
        return tiles_cost(self.machine, n_out, self.rows, n_in) + self._transposing_inputs(index)

    def _forward_cost(self, index: int, inputs_row_major: bool, row_major: bool) -> float:
        n_in, n_out = self.layers[index].n_in, self.layers[index].n_out
        if row_major:
            return product_cost(self.machine, self.rows, n_out, n_in, self.follows_relu(index))
        if inputs_row_major:
            return min(self._dots_forward(index), self._tiles_forward(index))
        return tiles_cost(self.machine, n_out, self.rows, n_in)

    def _backward_cost(self, index: int, inputs_row_major: bool, row_major: bool) -> float:
        machine, rows, layer = self.machine, self.rows, self.layers[index]
        n_in, n_out, gated = layer.n_in, layer.n_out, layer.activation == "relu"
        transposing_weights = transpose_cost(machine, n_in, n_out)
        transposed = product_cost(machine, n_out, n_in, rows, gated) + transposing_weights
        if row_major:
            gradient = product_cost(machine, n_in, n_out, rows, self.follows_relu(index))
            if gated and inputs_row_major and n_out > 2 * machine.lanes:
                gradient = min(gradient, transposed)
        elif inputs_row_major:
            gradient = transposed
        else:
            gradient = dots_cost(machine, n_in, n_out, rows)
        if index == 0:
            return gradient
        if inputs_row_major:
            return gradient + product_cost(machine, rows, n_in, n_out, gated) + transposing_weights
        transposing_deltas = transpose_cost(machine, rows, n_out) if row_major else 0
        return gradient + tiles_cost(machine, n_in, rows, n_out) + transposing_deltas
