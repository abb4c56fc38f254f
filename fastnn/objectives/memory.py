"""The objective on data that one process can read: in memory, or mapped from a file."""

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.state import OptimizerState
from fastnn.model.dataset import as_dataset
from fastnn.model.network import Network
from fastnn.model.passes import evaluate, passes_of, require_finite
from fastnn.objectives import rows as local
from fastnn.objectives.base import BaseObjective
from fastnn.support.arrays import Array, TableLike


class Objective(BaseObjective):
    """The training objective on data in memory or on disk, for any optimiser.

    `scipy.optimize.minimize(objective, objective.x0, jac=True)` works as it stands, and leaves the
    network alone: set `network.params` to the solution.
    """

    def __init__(
        self,
        network: Network,
        X: TableLike,
        Y: TableLike,
        l2: float = 0.0,
        sample_weight: TableLike = None,
        label_smoothing: float = 0.0,
    ) -> None:
        data = as_dataset(network.architecture, network.dtype, X, Y, sample_weight, label_smoothing)
        require_finite(network, "X", data.X)
        super().__init__(network, l2, data.X.shape[0], data.total_weight)
        self._data, self._architecture = data, network.architecture

    def _data_for(self, network: Network) -> Dataset:
        if network.architecture is not self._architecture:
            raise ValueError("this objective's data was checked for another network")
        return self._data

    def evaluate(self, network: Network, gradient: Array | None) -> float:
        return evaluate(network, self._data_for(network), self.total_weight, self.l2, gradient)

    def sum_jacobian_products(self, network: Network, seconds: float) -> Array | None:
        return local.sum_jacobian_products(self._data_for(network), network, seconds)

    def take(self, rows: Array) -> Dataset:
        return local.take(self._data, rows)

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
        passes, n_threads = passes_of(network)
        data = self._data_for(network)
        return passes.descend(data, rule, state, order, rates, seconds, n_threads)
