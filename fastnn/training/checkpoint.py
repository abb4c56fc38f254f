"""A network's weights and optimiser state at one moment, to go back to."""

from typing import NamedTuple, Self

from fastnn.backends.state import OptimizerState
from fastnn.model.network import Network
from fastnn.support.arrays import Array


class Checkpoint(NamedTuple):
    params: Array  # (n_params,)
    optimizer: OptimizerState | None

    @classmethod
    def of(cls, network: Network) -> Self:
        optimizer = network.optimizer_state
        return cls(network.params.copy(), None if optimizer is None else optimizer.copy())

    def restore(self, network: Network) -> None:
        network.params[:] = self.params
        network.optimizer_state = self.optimizer
