"""The encoding, the ensemble and the outputs in ONNX."""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from fastnn.estimators.tabular.model import TabularModel
from fastnn.estimators.tabular.onnx.columns import add_column, is_gap
from fastnn.estimators.tabular.targets import TargetScale
from fastnn.io.onnx import FUNCTIONS, Graph, add_logits, add_outputs
from fastnn.spec.encoding import MAX_Z, Encoding
from fastnn.support.arrays import Array

FLOAT64 = np.dtype(np.float64)


class _Block(NamedTuple):
    """Some of the networks' inputs."""

    values: str  # (rows, n)
    places: Array  # (n,): where the networks expect them


def classifier_bytes(model: TabularModel, classes: Array) -> bytes:
    g, inputs, probabilities = _model_graph(model)
    one_label_a_row = model.link.name == "softmax"
    outputs = add_outputs(g, probabilities, model.n_outputs, classes if one_label_a_row else None)
    return g.serialized(inputs, outputs)


def regressor_bytes(model: TabularModel, scale: TargetScale, levels: tuple[float, ...]) -> bytes:
    """`levels` are the quantiles that each target has."""
    g, inputs, values = _model_graph(model)
    values = _to_predictions(g, values, scale)
    if len(levels) > 1:
        values = _uncrossed(g, values, levels, model.n_outputs)
    return g.serialized(inputs, add_outputs(g, values, model.n_outputs, None))


def _model_graph(model: TabularModel) -> tuple[Graph, list[Any], str]:
    """The graph, its inputs, and the name of what `TabularModel.outputs` gives."""
    columns = [column for _, column, _ in model.schema.spans()]
    if not columns:
        raise ValueError("this model uses none of its columns, so its graph would have no input")
    g = Graph(FLOAT64, taken=[column.name for column in columns])
    nodes = [add_column(g, column) for column in columns]
    features = g("Concat", *(name for node in nodes for name in node.features), axis=1)
    blocks = _encode(g, model.encoding, features)
    inputs = [described for node in nodes for described in node.inputs]
    return g, inputs, _average(g, model, blocks)


def _encode(g: Graph, encoding: Encoding, features: str) -> list[_Block]:
    """The twin of `Encoding.inputs`, a kind of input at a time."""
    starts = encoding.input_starts[:-1]

    def take(values: str, chosen: Array) -> str:
        return g("Gather", values, chosen.astype(np.int64), axis=1)

    gaps = is_gap(g, features)
    x = g("Where", gaps, encoding.medians, features)
    blocks = []
    if len(places := np.flatnonzero(~encoding.is_number[encoding.input_features])):
        owners = encoding.input_features[places]
        codes = (places - starts[owners]).astype(np.float64)
        blocks.append(_Block(g("Equal", take(features, owners), codes), places))
    if len(numbers := np.flatnonzero(encoding.is_number)):
        z = g("Sub", take(x, numbers), encoding.medians[numbers])
        z = g("Clip", g("Div", z, encoding.spreads[numbers]), -MAX_Z, MAX_Z)
        bent = g("Mul", z, encoding.bends[numbers])
        values = g("Div", z, g("Sqrt", g("Add", g("Mul", bent, bent), 1)))
        blocks.append(_Block(values, starts[numbers]))
    if len(flagged := np.flatnonzero(encoding.flags_gaps)):
        blocks.append(_Block(take(gaps, flagged), starts[flagged] + 1))
    if ramped := np.flatnonzero(encoding.n_ramps).tolist():
        places = np.r_[tuple(map(encoding.ramps_of, ramped))]
        feet = np.concatenate([encoding.knots_of(feature)[:-1] for feature in ramped])
        widths = np.concatenate([np.diff(encoding.knots_of(feature)) for feature in ramped])
        climbed = g("Div", g("Sub", take(x, encoding.input_features[places]), feet), widths)
        blocks.append(_Block(g("Clip", climbed, 0, 1), places))
    return blocks


def _average(g: Graph, model: TabularModel, blocks: list[_Block]) -> str:
    """The mean over the folds of the link of their logits. The networks run in float32."""
    singles = [g("Cast", block.values, to=TensorProto.FLOAT) for block in blocks]
    inputs = g("Concat", *singles, axis=1)
    order = np.concatenate([block.places for block in blocks])
    outputs = []
    for networks in model.folds:
        logits = []
        for network in networks:
            reordered = network.copy(np.float32)  # its rows are cheaper to move than the inputs
            reordered.weights[0][:] = network.weights[0][order]
            with g.in_precision(reordered.dtype):
                logits.append(g("Cast", add_logits(g, reordered, inputs), to=TensorProto.DOUBLE))
        outputs.append(FUNCTIONS[model.link.name](g, g("Sum", *logits)))
    return g("Div", g("Sum", *outputs), len(outputs))


def _to_predictions(g: Graph, outputs: str, scale: TargetScale) -> str:
    """The twin of `TargetScale.to_predictions`."""
    z = g("Add", g("Mul", outputs, scale.scales), scale.shifts)
    if scale.centres is not None and scale.widths is not None:
        twice_sinh = g("Sub", g("Exp", z), g("Exp", g("Neg", z)))  # there is no Sinh for doubles
        z = g("Add", g("Mul", twice_sinh, scale.widths / 2), scale.centres)
    return g("Min", g("Max", z, scale.lowest), scale.highest)


def _uncrossed(g: Graph, values: str, levels: tuple[float, ...], n_outputs: int) -> str:
    """Each target's quantiles, sorted into the order of their levels."""
    by_target = g("Reshape", values, np.array([-1, len(levels)]))
    rising = g("TopK", by_target, np.array([len(levels)]), largest=0, n_results=2)
    ranks = np.argsort(np.argsort(levels))
    return g("Reshape", g("Gather", rising, ranks, axis=1), np.array([-1, n_outputs]))
