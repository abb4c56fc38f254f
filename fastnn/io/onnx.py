"""ONNX export, in the model's own precision."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fastnn.model.network import Network
from fastnn.spec.activations import LEAK, SELU_DEPTH, SELU_SCALE
from fastnn.spec.layers import NORM_EPSILON, Dense, LayerNorm
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, DType

OPSET, IR_VERSION = 17, 8
MAX_BYTES = 2**31 - 2**20  # a protocol buffer's limit, less room for the graph


class Graph:
    """Collects nodes. An operand is the name of an earlier result, a number or an array."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.real = dtype, helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._n_bytes = 0

    def __call__(self, operator: str, *operands: str | float | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = attributes.pop("result", f"{operator.lower()}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return str(result)

    def _constant(self, value: float | Array) -> str:
        name = f"constant_{len(self.constants)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, self.dtype)
        self._n_bytes += array.nbytes
        if self._n_bytes > MAX_BYTES:
            raise ValueError("an ONNX file holds at most 2 GiB, and this model is larger")
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def matrix(self, name: str, width: int) -> Any:
        """The description of an input or an output of shape (rows, width)."""
        return helper.make_tensor_value_info(name, self.real, ["rows", width])

    def serialized(self, inputs: list[Any], outputs: list[Any]) -> bytes:
        graph = helper.make_graph(self.nodes, "fastnn", inputs, outputs, self.constants)
        model = helper.make_model(
            graph,
            producer_name="fastnn",
            opset_imports=[helper.make_opsetid("", OPSET)],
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


def _classify(g: Graph, outputs: str, classes: Array) -> Any:
    """Add the probabilities as `predict_proba` has them, and describe the labels' output."""
    g("Identity", outputs, result="probabilities")
    labels = np.array(classes.tolist())
    labels = labels if labels.dtype.kind in "biuf" else classes.astype(str).astype(object)
    g("Gather", labels, g("ArgMax", outputs, axis=1, keepdims=0), result="label")
    kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
    return helper.make_tensor_value_info("label", kind, ["rows"])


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
    return [g.matrix("probabilities", len(classes)), _classify(g, values, classes)]


def onnx_bytes(network: Network, classes: Array | None = None) -> bytes:
    """A graph from "X" to "outputs"; or with classes, to "probabilities" and "label"."""
    g = Graph(network.dtype)
    values = FUNCTIONS[LOSSES[network.loss].link.name](g, add_logits(g, network, "X"))
    outputs = add_outputs(g, values, network.sizes[-1], classes)
    return g.serialized([g.matrix("X", network.sizes[0])], outputs)
