"""The objective on data that one process can read: in memory, or mapped from a file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

from fastnn.backends.interface import Dataset, Rule, Units
from fastnn.backends.state import OptimizerState
from fastnn.model.dataset import as_dataset
from fastnn.model.network import Network
from fastnn.model.passes import require_finite
from fastnn.objectives import rows as local
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.batches import take
from fastnn.objectives.columns import Ranges
from fastnn.objectives.own_loss import LossFunction, checked_function
from fastnn.support.arrays import Array, TableLike


class Objective(BaseObjective):
    """The training objective on data in memory or on disk, for any optimiser.

    `scipy.optimize.minimize(objective, objective.x0, jac=True)` works as it stands, and leaves the
    network alone: set `network.params` to the solution. `loss` and `frozen` are as in `train`.
    """

    def __init__(
        self,
        network: Network,
        X: TableLike,
        Y: TableLike,
        l2: float = 0.0,
        sample_weight: TableLike = None,
        label_smoothing: float = 0.0,
        *,
        loss: LossFunction | None = None,
        frozen: Iterable[int] = (),
    ) -> None:
        loss, self._architecture = checked_function(loss), network.architecture
        data = as_dataset(
            self._architecture,
            network.dtype,
            X,
            Y,
            sample_weight,
            label_smoothing,
            loss is not None,
        )
        require_finite(network, "X", data.X)
        super().__init__(network, l2, data.X.shape[0], data.total_weight, loss, frozen)
        data.frozen = self.frozen
        self._data = data

    def in_units(self, network: Network, units: Units, l2: float) -> Self:
        restated = super().in_units(network, units, l2)
        restated._data = replace(self._data, units=units)
        return restated

    def _data_for(self, network: Network) -> Dataset:
        if network.architecture is not self._architecture:
            raise ValueError("this objective's data was checked for another network")
        return self._data

    def evaluate(self, network: Network, gradient: Array | None) -> float:
        data = self._data_for(network)
        return local.evaluate(network, data, self.own_loss, self.total_weight, self.l2, gradient)

    def sum_jacobian_products(self, network: Network, seconds: float) -> Array | None:
        data = self._data_for(network)
        return local.sum_jacobian_products(data, network, self.total_weight, seconds)

    def ranges(self) -> tuple[Ranges, Ranges]:
        return local.ranges(self._data)

    def blocks(self, shuffle: bool, state: OptimizerState) -> Iterator[Dataset]:
        yield self._data

    def take(self, rows: Array) -> Dataset:
        return take(self._data, rows)

    def outputs_and_targets(self, network: Network) -> tuple[Array, Array]:
        return network.predict(self._data.X), self._data.Y

    def descend(
        self,
        network: Network,
        rule: Rule,
        state: OptimizerState,
        order: Array | None,
        rates: Array,
        seconds: float,
    ) -> list[float]:
        data = self._data_for(network)
        return local.descend(network, data, self.own_loss, rule, state, order, rates, seconds)
