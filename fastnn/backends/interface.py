"""What a backend offers: a handful of whole passes, so that it is free to fuse them.

Callers have checked shapes and values, unless a method says that it does so itself. Arrays may have
any numeric dtype and any strides.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

from fastnn.backends.state import OptimizerState
from fastnn.spec.encoding import Encoding
from fastnn.support.arrays import Array, Rows


@dataclass(frozen=True, slots=True)
class Units:
    """A change of variables, applied to rows as they are read, in float64 before any rounding.

    An input x becomes (x - input_shift) * input_scale, and a target likewise.
    """

    input_shift: Array  # float64 (n_in,)
    input_scale: Array  # float64 (n_in,)
    target_shift: Array | None = None  # float64 (n_out,)
    target_scale: Array | None = None  # float64 (n_out,)
    output_weights: Array | None = None  # (n_out,): multiplies each output's loss
    loss_parameters: Array | None = None  # (n_out,): in place of the architecture's
    penalties: Array | None = None  # (n_params,), in their dtype: multiplies each weight's penalty


@dataclass(slots=True)
class Dataset:
    X: Rows  # (n_rows, n_in)
    Y: Array  # (n_rows, n_out), or (n_rows,)
    labelled: bool  # Y holds class indices
    weights: Array | None  # (n_rows,), or (n_rows, n_out). A target of weight 0 may be NaN
    total_weight: float
    label_smoothing: float
    frozen: frozenset[int] = frozenset()  # the numbers of the layers whose gradient counts as zero
    units: Units | None = None
    # With this, X is C-ordered float64 (n_rows, n_features), and `units` rescales what they encode.
    encoding: Encoding | None = None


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


class Stepper(Protocol):
    """Single updates. It keeps its scratch, and changes the parameters and the state in place.

    The rule's `mean_weight` and `penalty` are read at each call, and the rest of it only once. An
    update returns the batch's objective from before it, or NaN on divergence.
    """

    def step(self, X: object, Y: object, rate: float, n_threads: int, /) -> float | None:
        """A short cut that takes anything. None, with nothing changed, asks for `step_checked`."""

    def step_checked(self, data: Dataset, rate: float, n_threads: int, /) -> float: ...

    def forward(self, X: Rows, n_threads: int, /) -> Array | None:
        """The logits, with dropout, as `Passes.predict` gives them. It keeps the activations."""

    def backward(self, d_logits: object, rate: float, n_threads: int, /) -> float | None:
        """Update from the derivatives of the batch's whole loss. The objective is then the penalty.

        None, with nothing changed, unless they are a plain, finite array for the last `forward`.
        """


class Ensemble(Protocol):
    """Built from an encoding, each fold's passes, and a link's name. Weights must not change."""

    def predict(self, features: Array, n_threads: int, /) -> Array:
        """From C-ordered float64 (n_rows, n_features) to float64 (n_rows, n_out).

        The result is the mean over the folds of the link of the sum of that fold's logits.
        """


class Passes(Protocol):
    """Built from an architecture and a parameter vector, which it reads and updates in place.

    The passes that may return None do so if X holds a NaN or an infinity.
    """

    def pack(self) -> None:
        """Prepare the weights for many predictions. They must not change afterwards."""

    def predict(self, X: Rows, logits: bool, n_threads: int, /) -> Array | None:
        """Takes any array, and gives None unless `is_clean`: that test is cheaper here."""

    def layer_outputs(self, X: Rows, n_threads: int, /) -> list[Array] | None:
        """Every hidden layer's values, then the outputs."""

    def input_jacobian(self, X: Rows, n_threads: int, /) -> Array | None:
        """Of the logits: (rows, outputs, inputs)."""

    def parameter_jacobian(self, X: Array, units: Units | None, n_threads: int, /) -> Array:
        """Of the logits: (parameters, outputs, rows)."""

    def surely_finite(self, values: Array, n_threads: int, /) -> bool:
        """A quick look. It may be False merely for the array's precision or layout."""

    def evaluate(
        self,
        data: Dataset,
        total_weight: float,
        l2: float,
        gradient: Array | None,
        n_threads: int,
        /,
    ) -> float:
        """(sum_i w_i loss_i + l2 / 2 sum(W**2)) / total_weight, or NaN if X is not finite.

        Its gradient overwrites `gradient`, (n_params,).
        """

    def vjp(
        self, X: Rows, d_logits: Array, gradient: Array, to_inputs: bool, n_threads: int, /
    ) -> Array | None:
        """Backpropagate (rows, n_out). The sum over the rows overwrites `gradient`, (n_params,).

        Returns the derivatives by X, which have no rows unless `to_inputs`. It gives None if
        `d_logits` is not finite, too.
        """

    def stepper(
        self,
        rule: Rule,
        state: OptimizerState,
        frozen: frozenset[int],
        penalties: Array | None = None,
        /,
    ) -> Stepper:
        """`frozen` is as in `Dataset`, and `penalties` as in `Units`."""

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
        """Run epochs, and return each one's mean of the batches' objectives.

        `rates` is float64 (n_epochs,), or (n_epochs, n_points) for rates at evenly spaced points
        from each epoch's start to its end. The last epoch is cut short when the time is up, or on
        divergence, when its loss is not finite. The weights always stay finite.
        """
