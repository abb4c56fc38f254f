"""What a backend offers: a handful of whole passes, so that it is free to fuse them.

Callers have checked shapes and values. Inputs may have any numeric dtype and any strides.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

from fastnn.backends.state import OptimizerState
from fastnn.support.arrays import Array, Rows


@dataclass(slots=True)
class Dataset:
    X: Rows
    Y: Array
    labelled: bool  # Y holds class indices
    weights: Array | None
    total_weight: float
    label_smoothing: float


@dataclass(slots=True)
class Rule:
    """How a batch's gradient becomes a step.

    The gradient is (weighted sum over the batch) / (its size * mean_weight) + penalty * W.
    """

    method: Literal["plain", "momentum", "nesterov", "adam"]
    batch_size: int
    mean_weight: float
    penalty: float
    penalty_per_batch: bool = False  # divide the penalty by the batch's size
    shuffle: bool = False
    weight_decay: float = 0
    clip_norm: float = 0  # 0: no clipping
    momentum: float = 0  # Adam's beta1
    beta2: float = 0
    epsilon: float = 0
    dropout: tuple[float, ...] = ()  # for each hidden layer


class Passes(Protocol):
    """Built from an architecture and a parameter vector, which it reads and updates in place.

    The first three passes return None if X holds a NaN or an infinity.
    """

    def predict(self, X: Rows, logits: bool, n_threads: int, /) -> Array | None:
        """Takes any array, and gives None unless `is_clean`: that test is cheaper here."""

    def layer_outputs(self, X: Rows, n_threads: int, /) -> list[Array] | None:
        """Every hidden layer's values, then the outputs."""

    def input_jacobian(self, X: Rows, n_threads: int, /) -> Array | None:
        """Of the logits: (rows, outputs, inputs)."""

    def parameter_jacobian(self, X: Array, n_threads: int, /) -> Array:
        """Of the logits: (parameters, outputs, rows)."""

    def surely_finite(self, values: Array, n_threads: int, /) -> bool:
        """A quick look. It may be False merely for the array's precision or layout."""

    def sum_losses(self, data: Dataset, gradient: Array | None, n_threads: int, /) -> float:
        """The weighted sum of the rows' losses. Its gradient is added to `gradient`."""

    def penalize(self, gradient: Array | None, scale: float, penalty: float, /) -> float:
        """Set gradient to scale * gradient + penalty * W, and return sum(W**2)."""

    def descend(
        self,
        data: Dataset,
        rule: Rule,
        state: OptimizerState,
        order: Array | None,
        rates: Array,
        seconds: float,
        n_threads: int,
        /,
    ) -> list[float]:
        """Run an epoch for each rate, and return each one's mean of the batches' objectives.

        The last epoch is cut short when the time is up, or on divergence, when its loss is not
        finite. The weights always stay finite.
        """
