"""ONNX export, in the model's own precision."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fastnn.model.network import Network
from fastnn.spec.activations import LEAK, SELU_DEPTH, SELU_SCALE
from fastnn.spec.layers import NORM_EPSILON, Dense, LayerNorm
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, DType

OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
MAX_BYTES = 2**31 - 2**20  # a protocol buffer's limit, less room for the graph


class Graph:
    """Collects nodes. An operand is the name of an earlier result, a number or an array.

    `taken` has the names of the inputs, which users chose, and which nothing else may have.
    """

    def __init__(self, dtype: DType, taken: Iterable[str] = ()) -> None:
        self.dtype = dtype  # of the operands that are plain numbers
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names, self._n_bytes = set(taken), 0

    @property
    def real(self) -> int:
        return int(helper.np_dtype_to_tensor_dtype(self.dtype))

    @contextmanager
    def in_precision(self, dtype: DType) -> Iterator[None]:
        outer, self.dtype = self.dtype, dtype
        yield
        self.dtype = outer

    def __call__(
        self,
        operator: str,
        *operands: str | float | Array,
        result: str | None = None,
        n_results: int = 1,
        **attributes: Any,
    ) -> str:
        """Add a node, and return the name of its first result."""
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        wanted = result or f"{operator.lower()}_{len(self.nodes)}"
        results = [self._free_name(wanted) for _ in range(n_results)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def constant(self, value: float | Array, name: str | None = None) -> str:
        """One that is also declared as an input is that input's default."""
        name = self._free_name(name or f"constant_{len(self.constants)}")
        array = value if isinstance(value, np.ndarray) else np.array(value, self.dtype)
        self._n_bytes += array.nbytes
        if self._n_bytes > MAX_BYTES:
            raise ValueError("an ONNX file holds at most 2 GiB, and this model is larger")
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _free_name(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def matrix(self, name: str, width: int) -> Any:
        """The description of an input or an output of shape (rows, width)."""
        return helper.make_tensor_value_info(name, self.real, ["rows", width])

    def serialized(self, inputs: list[Any], outputs: list[Any]) -> bytes:
        graph = helper.make_graph(self.nodes, "fastnn", inputs, outputs, self.constants)
        domains = sorted({node.domain for node in self.nodes})
        model = helper.make_model(
            graph,
            producer_name="fastnn",
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
            ir_version=IR_VERSION,
        )
        return bytes(model.SerializeToString())


# ONNX Runtime has no float64 Selu, Softplus or Erf, so these are spelt out.
def _selu(g: Graph, z: str) -> str:
    below = g("Mul", g("Sub", g("Exp", g("Min", z, 0)), 1), SELU_DEPTH)
    return g("Add", g("Mul", g("Relu", z), SELU_SCALE), below)


def _softplus(g: Graph, z: str) -> str:
    return g("Add", g("Relu", z), g("Log", g("Add", g("Exp", g("Neg", g("Abs", z))), 1)))


def _gelu(g: Graph, z: str) -> str:
    single = g("Cast", g("Mul", z, math.sqrt(0.5)), to=TensorProto.FLOAT)
    erf = g("Cast", g("Erf", single), to=g.real)
    return g("Mul", g("Mul", z, 0.5), g("Add", erf, 1))


FUNCTIONS: dict[str, Callable[[Graph, str], str]] = {
    "identity": lambda _, z: z,
    "relu": lambda g, z: g("Relu", z),
    "leaky_relu": lambda g, z: g("Max", z, g("Mul", z, LEAK)),
    "sigmoid": lambda g, z: g("Sigmoid", z),
    "tanh": lambda g, z: g("Tanh", z),
    "selu": _selu,
    "gelu": _gelu,
    "silu": lambda g, z: g("Mul", z, g("Sigmoid", z)),
    "softplus": _softplus,
    "sin": lambda g, z: g("Sin", z),
    "exp": lambda g, z: g("Exp", z),
    "softmax": lambda g, z: g("Softmax", z, axis=1),
}


def _label(g: Graph, probabilities: str, classes: Array) -> Any:
    """Add the likeliest class, and describe that output."""
    labels = np.array(classes.tolist())
    labels = labels if labels.dtype.kind in "biuf" else classes.astype(str).astype(object)
    name = g("Gather", labels, g("ArgMax", probabilities, axis=1, keepdims=0), result="label")
    kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
    return helper.make_tensor_value_info(name, kind, ["rows"])


def _layer_norm(g: Graph, z: str, gains: Array, shifts: Array) -> str:
    """Spelt out, as LayerNormalization would take the statistics in float32."""
    centred = g("Sub", z, g("ReduceMean", z, axes=[1]))
    variance = g("ReduceMean", g("Mul", centred, centred), axes=[1])
    standardised = g("Div", centred, g("Sqrt", g("Add", variance, NORM_EPSILON)))
    return g("Add", g("Mul", standardised, gains), shifts)


def add_logits(g: Graph, network: Network, inputs: str) -> str:
    """Add a network's layers to the graph: from (rows, n_in) to (rows, n_out)."""
    results: list[str] = []
    values = inputs
    for layer in network.architecture.layers:
        tensors = [tensor.view(network.params).astype(g.dtype) for tensor in layer.tensors]
        if isinstance(layer, Dense):
            values = g("Gemm", values, *tensors)
        elif isinstance(layer, LayerNorm):
            values = _layer_norm(g, values, *tensors)
        else:
            values = g("Add", values, results[layer.source])
        values = FUNCTIONS[layer.activation](g, values)
        results.append(values)
    return values


def add_outputs(g: Graph, values: str, width: int, classes: Array | None) -> list[Any]:
    """Name the results, (rows, width): "outputs", or with classes "probabilities" and "label"."""
    if classes is None:
        return [g.matrix(g("Identity", values, result="outputs"), width)]
    if len(classes) > width:
        values = g("Concat", g("Sub", 1, values), values, axis=1)
    probabilities = g("Identity", values, result="probabilities")
    return [g.matrix(probabilities, len(classes)), _label(g, values, classes)]


def onnx_bytes(network: Network, classes: Array | None = None) -> bytes:
    """A graph from "X" to "outputs"; or with classes, to "probabilities" and "label"."""
    g = Graph(network.dtype)
    values = FUNCTIONS[LOSSES[network.loss].link.name](g, add_logits(g, network, "X"))
    outputs = add_outputs(g, values, network.sizes[-1], classes)
    return g.serialized([g.matrix("X", network.sizes[0])], outputs)
