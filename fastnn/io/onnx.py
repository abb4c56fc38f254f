"""ONNX export, in the model's own precision."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fastnn.model.network import Network
from fastnn.spec.activations import LEAK, SELU_DEPTH, SELU_SCALE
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

    def __call__(self, operator: str, *operands: str | float | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = attributes.pop("result", f"{operator.lower()}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return str(result)

    def _constant(self, value: float | Array) -> str:
        name = f"constant_{len(self.constants)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, self.dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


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


def onnx_bytes(network: Network, classes: Array | None = None) -> bytes:
    """A graph from "X" to "outputs"; or with classes, to "probabilities" and "label"."""
    if network.params.nbytes > MAX_BYTES:
        raise ValueError("an ONNX file holds at most 2 GiB, and this network is larger")
    g, values = Graph(network.dtype), "X"
    functions = (*network.activations, LOSSES[network.loss].link.name)
    for weights, biases, name in zip(network.weights, network.biases, functions, strict=True):
        values = FUNCTIONS[name](g, g("Gemm", values, weights, biases))

    def matrix(name: str, width: int) -> Any:
        return helper.make_tensor_value_info(name, g.real, ["rows", width])

    if classes is None:
        outputs = [matrix(g("Identity", values, result="outputs"), network.sizes[-1])]
    else:
        if len(classes) > network.sizes[-1]:
            values = g("Concat", g("Sub", 1, values), values, axis=1)
        outputs = [matrix("probabilities", len(classes)), _classify(g, values, classes)]
    graph = helper.make_graph(
        g.nodes, "fastnn", [matrix("X", network.sizes[0])], outputs, g.constants
    )
    model = helper.make_model(
        graph,
        producer_name="fastnn",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    return bytes(model.SerializeToString())
