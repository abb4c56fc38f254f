"""A change of variables: a twin of the network that computes the same function in standard units.

A solver trains the twin. The shifts and scales fold into the first and the last layer, so the
user's network remains the whole function, and the objective is the stated one times a constant.
"""

from dataclasses import replace

import numpy as np

from fastnn.backends.interface import Units
from fastnn.model.initialization import is_drawn
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.scaling import Scaling, choose_scaling
from fastnn.support.arrays import Array

MAX_PENALTY = 1e12  # a row. It holds a weight at zero, and its square is finite in float32


class Twin:
    def __init__(self, original: BaseObjective, scaling: Scaling, drawn: bool) -> None:
        self._original, self._scaling = original, scaling
        self.loss_scale = scaling.loss_scale  # the stated objective, over the twin's
        self.network = original.network.copy()
        self.network.optimizer_state = original.network.optimizer_state
        # Both networks' parameters when they last agreed. A random start is simply read as being
        # in the new units, and then the user's network has yet to follow.
        self._agreed: tuple[Array, Array] | None = None
        if drawn:
            # The data says nothing of a constant input, which may yet vary in later rows.
            self.network.weights[0][scaling.constant_inputs] = 0
            self.network.weights[-1][:, scaling.constant_outputs] = 0
            self.network.biases[-1][scaling.constant_outputs] = 0
        else:
            self._read()
        self.objective = self.restate(original)

    @classmethod
    def if_needed(cls, objective: BaseObjective, tolerance: float) -> "Twin | None":
        drawn = is_drawn(objective.network) and not objective.frozen
        scaling = choose_scaling(objective, tolerance, drawn)
        return None if scaling is None else cls(objective, scaling, drawn)

    def restate(self, objective: BaseObjective) -> BaseObjective:
        """An objective of the user's network, as one of the twin."""
        network, scaling = self.network, self._scaling
        units = Units(scaling.inputs.shift, 1 / scaling.inputs.spread)
        if not scaling.targets.is_within(1):
            # An output below the rounding of the largest gets just enough weight not to underflow.
            shares = scaling.loss_factors / self.loss_scale
            units = replace(
                units,
                target_shift=scaling.targets.shift,
                target_scale=1 / scaling.targets.spread,
                output_weights=np.maximum(shares, np.finfo(network.dtype).eps ** 2),
            )
            if network.loss == "huber":
                deltas = network.architecture.huber_delta / scaling.targets.spread
                units = replace(units, loss_parameters=deltas)
        l2 = 0.0
        if objective.l2:
            penalties = self._penalties(objective.l2 / objective.total_weight)
            units, l2 = replace(units, penalties=penalties), objective.total_weight
        return objective.in_units(network, units, l2)

    def write(self) -> None:
        """Make the user's network compute what the twin does."""
        if self._agreed is not None and np.array_equal(self._agreed[0], self.network.params):
            return  # a round trip would cost it its last bits
        network, inputs, logits = self._original.network, self._scaling.inputs, self._scaling.logits
        params = self.network.params.astype(np.float64)
        weights, biases = network.architecture.split(params)
        with np.errstate(all="ignore"):
            weights[-1][:] *= logits.spread
            biases[-1][:] = biases[-1] * logits.spread + logits.shift
            # Rounded first, so that the biases cancel the shift under the weights as they will be.
            weights[0][:] = (weights[0] / inputs.spread[:, None]).astype(network.dtype)
            biases[0][:] -= np.einsum("i,ij->j", inputs.shift, weights[0])
            params = params.astype(network.dtype)
        for tensor in network.architecture.tensors:
            if tensor.number in self._original.frozen:
                params[tensor.span] = network.params[tensor.span]
        if not np.isfinite(params).all():
            raise ValueError(
                f"in these units the weights are too large for {network.dtype}: scale the data"
            )
        network.params[:] = params
        self._agreed = self.network.params.copy(), params

    def follow_edits(self) -> None:
        """Take over whatever else was written into the user's network since `write`."""
        if self._agreed and not np.array_equal(self._agreed[1], self._original.network.params):
            self._read()

    def _read(self) -> None:
        network, inputs, logits = self._original.network, self._scaling.inputs, self._scaling.logits
        params = network.params.astype(np.float64)
        weights, biases = network.architecture.split(params)
        with np.errstate(all="ignore"):
            biases[0][:] += np.einsum("i,ij->j", inputs.shift, weights[0])
            weights[0][:] *= inputs.spread[:, None]
            biases[-1][:] = (biases[-1] - logits.shift) / logits.spread
            weights[-1][:] /= logits.spread
            self.network.params[:] = params
        self._agreed = self.network.params.copy(), network.params.copy()

    def _penalties(self, penalty: float) -> Array:
        """(n_params,): what a row's `penalty` on each of the user's weights is on the twin's."""
        penalties = np.full(len(self.network.params), penalty / self.loss_scale)
        weights = self.network.architecture.views("weights", penalties)
        with np.errstate(over="ignore"):
            weights[0] /= self._scaling.inputs.spread[:, None] ** 2
            weights[-1] *= self._scaling.logits.spread**2
        capped: Array = np.minimum(penalties, MAX_PENALTY)
        return capped.astype(self.network.dtype)
