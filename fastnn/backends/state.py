"""What an optimiser carries from one call to the next."""

from dataclasses import dataclass, replace
from typing import Self

from fastnn.support.arrays import Array, aligned_copy

N_MOMENTS = {"gd": 0, "sgd": 1, "adam": 2, "auto": 2}  # of each solver that keeps a state


@dataclass
class OptimizerState:
    """All that gradient descent needs, beside the weights, to go on exactly where it stopped."""

    solver: str
    seed: int = 0  # of the shuffles and the dropout masks
    n_steps: int = 0
    n_epochs: int = 0
    velocity: Array | None = None  # (n_params,): the momentum, or Adam's first moment
    variance: Array | None = None  # (n_params,): Adam's second moment
    split_seed: int | None = None  # chose the rows that `validation=fraction` held out

    def copy(self) -> Self:
        return replace(self, velocity=_copied(self.velocity), variance=_copied(self.variance))


def _copied(vector: Array | None) -> Array | None:
    return None if vector is None else aligned_copy(vector)
