"""A multilayer perceptron: its shape and one flat vector of parameters."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from fastnn.backends.interface import Passes
from fastnn.backends.state import OptimizerState
from fastnn.model import saved_network
from fastnn.model.dataset import as_dataset
from fastnn.model.initialization import initialize, is_drawn, mark_as_drawn
from fastnn.model.lazy import predict_lazily
from fastnn.model.passes import evaluate, passes_of
from fastnn.model.saved_keys import NetworkKeys
from fastnn.model.state import Saved, other_attributes, set_attributes
from fastnn.model.views import LayerViews, assign
from fastnn.spec.architecture import Architecture
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import (
    Array,
    DType,
    Rows,
    TableLike,
    aligned,
    aligned_zeros,
    require_memory,
)
from fastnn.support.inputs import (
    LARGEST,
    as_numbers,
    as_rows,
    check_finite,
    check_total_weight,
    is_lazy,
)
from fastnn.support.options import check_number


class Network(Saved):
    """A multilayer perceptron. `sizes` runs from the inputs to the outputs.

    `activation` is one name, or one for each hidden layer. The loss sets the output activation.
    `init` is "uniform", "normal" or "zeros"; `init_scale` is the uniform's bound or the normal's
    deviation, with biases of zero. Without it, weights and biases suit each layer and the depth.
    """

    __module__ = "fastnn"
    __slots__ = (
        "__weakref__",
        "_architecture",
        "_draw",
        "_n_in",
        "_opened",
        "_params",
        "optimizer_state",
    )
    optimizer_state: OptimizerState | None

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Sequence[str] = "relu",
        loss: str = "squared_error",
        *,
        dtype: DTypeLike = "float32",
        seed: Any = None,
        init: str = "uniform",
        init_scale: float | None = None,
        huber_delta: float = 1.0,
        quantile: float | Sequence[float] = 0.5,
        residual: bool = False,
        layer_norm: bool = False,
    ) -> None:
        architecture = Architecture.checked(
            sizes, activation, loss, huber_delta, quantile, residual, layer_norm
        )
        self._allocate(architecture, dtype)
        initialize(self, init, init_scale, seed)

    def _allocate(self, architecture: Architecture, dtype: DTypeLike) -> None:
        if np.dtype(dtype) not in LARGEST:
            raise ValueError(f"dtype must be float32 or float64, got {dtype!r}")
        n_params = architecture.n_params
        require_memory(n_params * np.dtype(dtype).itemsize, f"a network of {n_params:,} parameters")
        self._hold(architecture, aligned_zeros(n_params, np.dtype(dtype)))

    def _hold(self, architecture: Architecture, params: Array) -> None:
        self._architecture, self._n_in = architecture, architecture.sizes[0]
        self._params = params
        self._opened: dict[tuple[str, str], Passes] = {}  # by backend and matmul
        self._draw: tuple[float, int] | None = None  # see `mark_as_drawn`
        self.optimizer_state = None

    @classmethod
    def from_layers(
        cls,
        weights: Sequence[TableLike],
        biases: Sequence[TableLike],
        activation: str | Sequence[str] | None = None,
        *args: Any,
        **options: Any,
    ) -> Self:
        """Copy (n_in, n_out) matrices and their biases. The rest is as for the constructor.

        Weights do not say which activation they were trained with, so hidden layers need it given.
        """
        matrices = [as_numbers("weights", matrix) for matrix in weights]
        shapes = [matrix.shape for matrix in matrices]
        if {len(shape) for shape in shapes} != {2} or any(
            a[1] != b[0] for a, b in pairwise(shapes)
        ):
            raise ValueError(
                "each layer must be a matrix that takes the outputs of the one before, but their "
                f"(inputs, outputs) are {shapes}"
            )
        if activation is None and len(matrices) > 1:
            raise ValueError(
                "weights do not say which activation their hidden layers have: give it, as in "
                "activation='sigmoid' or activation='relu'"
            )
        single = all(matrix.dtype in (np.float16, np.float32) for matrix in matrices)
        options.setdefault("dtype", "float32" if single else "float64")
        sizes = [shapes[0][0], *(n_out for _, n_out in shapes)]
        network = cls(
            sizes, () if activation is None else activation, *args, init="zeros", **options
        )
        network.weights, network.biases = matrices, biases
        return network

    @classmethod
    def from_thetas(cls, thetas: Sequence[TableLike], *args: Any, **options: Any) -> Self:
        """Copy (n_out, 1 + n_in) matrices with the bias in column 0, keeping their precision."""
        matrices = [as_numbers("thetas", theta) for theta in thetas]
        if any(matrix.ndim != 2 or matrix.shape[1] < 2 for matrix in matrices):
            raise ValueError(
                f"each theta must have shape (n_out, 1 + n_in), got {[m.shape for m in matrices]}"
            )
        weights, biases = [m[:, 1:].T for m in matrices], [m[:, 0] for m in matrices]
        return cls.from_layers(weights, biases, *args, **options)

    @property
    def architecture(self) -> Architecture:
        return self._architecture

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._architecture.sizes

    @property
    def activations(self) -> tuple[str, ...]:
        return self._architecture.activations

    @property
    def loss(self) -> str:
        return self._architecture.loss

    @property
    def dtype(self) -> DType:
        return self._params.dtype

    @property
    def params(self) -> Array:
        """Every layer's weights, its biases, and any gains and shifts, as one writable vector."""
        return self._params.view()

    @params.setter
    def params(self, values: TableLike) -> None:
        assign("params", [self._params], [values])

    @property
    def weights(self) -> Sequence[Array]:
        """For each layer, an (n_in, n_out) view of `params`."""
        return LayerViews(self._architecture.split(self._params)[0])

    @weights.setter
    def weights(self, layers: Sequence[TableLike]) -> None:
        assign("weights", self.weights, layers)

    @property
    def biases(self) -> Sequence[Array]:
        """For each layer, an (n_out,) view of `params`."""
        return LayerViews(self._architecture.split(self._params)[1])

    @biases.setter
    def biases(self, layers: Sequence[TableLike]) -> None:
        assign("biases", self.biases, layers)

    @property
    def gains(self) -> Sequence[Array]:
        """With `layer_norm`, for each hidden layer, a (width,) view of `params`."""
        return LayerViews(self._architecture.views("gains", self._params))

    @gains.setter
    def gains(self, layers: Sequence[TableLike]) -> None:
        assign("gains", self.gains, layers)

    @property
    def shifts(self) -> Sequence[Array]:
        """With `layer_norm`, for each hidden layer, a (width,) view of `params`."""
        return LayerViews(self._architecture.views("shifts", self._params))

    @shifts.setter
    def shifts(self, layers: Sequence[TableLike]) -> None:
        assign("shifts", self.shifts, layers)

    def thetas(self) -> list[Array]:
        """For each layer, a new (n_out, 1 + n_in) matrix with the bias in column 0."""
        if self._architecture.residual or self._architecture.layer_norm:
            raise ValueError("Theta matrices cannot hold residual connections or layer_norm")
        return [np.column_stack([b, w.T]) for w, b in zip(self.weights, self.biases, strict=True)]

    def copy(self, dtype: DTypeLike | None = None) -> Self:
        """The same weights in a new network, without the optimiser's state."""
        twin = object.__new__(type(self))
        twin._allocate(self._architecture, self.dtype if dtype is None else dtype)
        twin._params[:] = self._params
        if is_drawn(self):
            mark_as_drawn(twin)
        set_attributes(twin, other_attributes(self))
        return twin

    def _state(self) -> NetworkKeys:
        return saved_network.state_of(
            self._architecture, self._params, self.optimizer_state, is_drawn(self)
        )

    def _restore(self, state: NetworkKeys) -> None:
        self._hold(saved_network.architecture_of(state), aligned(state["params"]))
        self.optimizer_state = saved_network.optimizer_of(state["optimizer"])
        if state["drawn"]:
            mark_as_drawn(self)

    def _covered_attributes(self) -> Collection[str]:
        return Network.__slots__

    @classmethod
    def _upgraded(cls, state: Any, version: int) -> Any:
        return saved_network.upgraded(state, version)

    @classmethod
    def _from_file(cls, state: Any) -> Self:
        saved_network.check(state)
        network = object.__new__(cls)
        network._restore(state)
        return network

    def __repr__(self) -> str:
        names = self.activations
        activation = names[0] if len(set(names)) == 1 else list(names)
        flags = [name for name in ("residual", "layer_norm") if getattr(self._architecture, name)]
        return (
            f"Network({list(self.sizes)}, activation={activation!r}, loss={self.loss!r}, "
            f"dtype={self.dtype.name!r}{''.join(f', {name}=True' for name in flags)})"
        )

    def predict(self, X: TableLike, *, logits: bool = False) -> Array:
        """The outputs, (n_rows, n_out), or with `logits` what goes into the output activation."""
        passes, n_threads = passes_of(self)
        if type(X) is np.ndarray and (outputs := passes.predict(X, logits, n_threads)) is not None:
            return outputs
        return self._predict_unusual(passes, X, logits, n_threads)

    def _predict_unusual(self, passes: Passes, X: TableLike, logits: bool, n_threads: int) -> Array:
        """For all but a plain array of finite numbers."""
        if is_lazy(X):
            return predict_lazily(self, X, logits)
        X = self._rows(X)
        outputs = passes.predict(X, logits, n_threads)
        return self._refuse(X) if outputs is None else outputs

    def layer_outputs(self, X: TableLike) -> list[Array]:
        """Every hidden layer's activations, then the outputs."""
        X = self._rows(X)
        passes, n_threads = passes_of(self)
        return passes.layer_outputs(X, n_threads) or self._refuse(X)

    def jacobian(self, X: TableLike, *, logits: bool = False) -> Array:
        """Derivatives of the outputs, or of the logits, by the inputs: (n_rows, n_out, n_in)."""
        X = self._rows(X)
        require_memory(math.prod(X.shape) * self.sizes[-1] * self.dtype.itemsize, "this Jacobian")
        passes, n_threads = passes_of(self)
        slopes = passes.input_jacobian(X, n_threads)
        if slopes is None:
            self._refuse(X)
        link = LOSSES[self.loss].link
        if logits or link.name == "identity":
            return slopes
        return link.chain(self.predict(X)[:, :, None], slopes)

    def loss_and_grad(
        self, X: TableLike, Y: TableLike, l2: float = 0.0, sample_weight: TableLike = None
    ) -> tuple[float, Array]:
        """(sum_i w_i loss_i + l2 / 2 sum(W**2)) / sum_i w_i, and its gradient, as `params` lies."""
        l2 = check_number("l2", l2)
        data = as_dataset(self._architecture, self.dtype, X, Y, sample_weight)
        check_total_weight(data.total_weight)
        gradient = np.empty_like(self._params)
        value = evaluate(self, data, data.total_weight, l2, gradient)
        if math.isnan(value):  # the pass has checked X, or else it has overflowed
            check_finite("X", data.X, self.dtype)
        return value, gradient

    def vjp(self, X: TableLike, d_logits: TableLike) -> tuple[Array, Array]:
        """Backpropagate derivatives by the logits, (n_rows, n_out), to the parameters and to X.

        The first result is summed over the rows, and laid out as `params`. The second is
        (n_rows, n_in).
        """
        X, deltas = self._rows(X), as_numbers("d_logits", d_logits)
        shape = X.shape[0], self.sizes[-1]
        if deltas.shape != shape and (deltas.shape, 1) != (shape[:1], shape[1]):
            raise ValueError(f"d_logits must have the logits' shape {shape}, got {deltas.shape}")
        require_memory(math.prod(X.shape) * self.dtype.itemsize, "the derivatives by X")
        passes, n_threads = passes_of(self)
        d_params = np.empty_like(self._params)
        d_inputs = passes.vjp(X, deltas.reshape(shape), d_params, True, n_threads)
        if d_inputs is None:
            check_finite("d_logits", deltas, self.dtype)
            self._refuse(X)
        return d_params, d_inputs

    def _rows(self, X: TableLike) -> Rows:
        return as_rows(X, self._n_in, self.dtype)

    def _refuse(self, X: Rows) -> NoReturn:
        check_finite("X", X, self.dtype)
        raise ValueError("X contained NaN or infinity, and changed while it was being read")
