"""The kinds of layer, and the parameter tensors that they own."""

import math
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from fastnn.support.arrays import Array

NORM_EPSILON = 1e-5  # added to the variance, as in PyTorch


@dataclass(frozen=True)
class Tensor:
    """Where one array of parameters lies in the flat vector. Matrices are row-major."""

    name: str  # "weights", "biases", "gains" or "shifts"
    number: int  # of the dense layer that it belongs to, as in `net.weights[number]`
    offset: int
    shape: tuple[int, ...]
    penalized: bool = False  # by `l2` and by weight decay

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    def view(self, flat: Array) -> Array:
        """This tensor's part of a vector that is laid out as the parameters."""
        return flat[self.span].reshape(self.shape)


@dataclass(frozen=True)
class Dense:
    """outputs = activation(inputs @ weights + biases)"""

    kind: ClassVar[str] = "dense"
    number: int
    n_in: int
    n_out: int
    activation: str
    activates: bool  # whether these outputs are the hidden units that dropout acts on
    weights: Tensor  # (n_in, n_out)
    biases: Tensor  # (n_out,)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.weights, self.biases


@dataclass(frozen=True)
class LayerNorm:
    """outputs = activation(gains * standardised + shifts), each row standardised over its units.

    Ba, Kiros and Hinton, "Layer Normalization", 2016.
    """

    kind: ClassVar[str] = "layer_norm"
    activates: ClassVar[bool] = True
    number: int
    n_in: int
    n_out: int
    activation: str
    gains: Tensor  # (n_out,)
    shifts: Tensor  # (n_out,)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.gains, self.shifts


@dataclass(frozen=True)
class Residual:
    """outputs = inputs + the outputs of an earlier layer

    He, Zhang, Ren and Sun, "Deep Residual Learning for Image Recognition", 2016.
    """

    kind: ClassVar[str] = "residual"
    activates: ClassVar[bool] = False
    activation: ClassVar[str] = "identity"
    tensors: ClassVar[tuple[Tensor, ...]] = ()
    number: int
    n_in: int
    n_out: int
    source: int  # that earlier layer's place in `Architecture.layers`


Layer: TypeAlias = Dense | LayerNorm | Residual
