"""A tabular model to and from the plain data that saved_keys.py declares, and checks of it."""

import math
from itertools import pairwise

import numpy as np

from fastnn.estimators.tabular.model import TabularModel
from fastnn.estimators.tabular.reading.clock_format import ClockFormat
from fastnn.estimators.tabular.reading.date_format import ORDERS, OWN_OFFSETS, DateFormat
from fastnn.estimators.tabular.reading.number_format import OTHER_MARK, NumberFormat
from fastnn.estimators.tabular.reading.schema import Column, Format, Schema
from fastnn.estimators.tabular.reading.version_1 import (
    Version1Column,
    Version1DateFormat,
    Version1NumberFormat,
)
from fastnn.estimators.tabular.targets import TargetScale
from fastnn.model.network import Network
from fastnn.model.saved_keys import ColumnKeys, EncodingKeys, TabularModelKeys, TargetKeys
from fastnn.spec.encoding import Encoding
from fastnn.support.arrays import Array

# Labels are kept as bytes in a tensor, since a file's header has room for only so much text.


def packed_labels(labels: list[str]) -> tuple[Array, Array]:
    """Their UTF-8, end to end, and the length of each in characters."""
    text = "".join(labels).encode("utf-8", "surrogatepass")
    return np.frombuffer(text, np.uint8), np.array(list(map(len, labels)), np.int64)


def _unpacked_labels(utf8: Array, lengths: Array) -> tuple[str, ...]:
    text = utf8.tobytes().decode("utf-8", "surrogatepass")
    _require(
        lengths.sum() == len(text) and (lengths >= 0).all(), "labels do not suit their lengths"
    )
    return tuple(text[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()]))


def column_state(column: Column) -> ColumnKeys:
    state: ColumnKeys = {"name": column.name, "kind": column.kind}
    format = column.format
    if isinstance(column, Version1Column):
        state["version_1"] = True
    if isinstance(format, Version1NumberFormat):
        state["words_are_gaps"] = format.words_are_gaps
    if isinstance(format, NumberFormat):
        state["number"] = {
            "decimal_mark": format.decimal_mark,
            "thousands_mark": format.thousands_mark,
            "unit": format.unit,
            "only_thousands": format.only_thousands,
        }
    if isinstance(format, DateFormat):
        state["date"] = {
            "order": format.order,
            "separator": format.separator,
            "zone": format.zone,
            "offsets": format.offsets,
        }
    if column.periods:
        state["periods"] = column.periods
    if column.labels:
        text, lengths = packed_labels(list(column.labels))
        state["labels"] = {"text": text, "lengths": lengths, "means": column.means}
    if column.reason:
        state["reason"] = column.reason
    return state


def _format_from(state: ColumnKeys) -> Format | None:
    kind = state["kind"]
    if kind in ("category", "ignore"):
        return None
    if state.get("version_1"):
        return (
            Version1DateFormat()
            if kind == "date"
            else Version1NumberFormat(state["words_are_gaps"])
        )
    if kind == "date":
        date = state["date"]
        return DateFormat(date["order"], date["separator"], date["zone"], date["offsets"])
    if kind == "clock":
        return ClockFormat()
    _require(kind in ("number", "code"), f"{kind!r} is no kind of column")
    number = state["number"]
    return NumberFormat(
        number["decimal_mark"], number["thousands_mark"], number["unit"], number["only_thousands"]
    )


def _column_from(state: ColumnKeys) -> Column:
    labels, means = tuple[str, ...](), np.empty((1, 0))
    if "labels" in state:
        labels = _unpacked_labels(state["labels"]["text"], state["labels"]["lengths"])
        means = state["labels"]["means"]
    return (Version1Column if state.get("version_1") else Column)(
        state["name"],
        state["kind"],
        _format_from(state),
        state.get("periods", ()),
        labels,
        means,
        state.get("reason", ""),
    )


def _encoding_state(encoding: Encoding) -> EncodingKeys:
    return {
        "is_number": encoding.is_number,
        "n_flags": encoding.n_flags,
        "medians": encoding.medians,
        "spreads": encoding.spreads,
        "bends": encoding.bends,
        "flags_gaps": encoding.flags_gaps,
        "n_knots": encoding.n_knots,
        "knots": encoding.knots,
    }


def _encoding_from(state: EncodingKeys) -> Encoding:
    return Encoding(
        state["is_number"],
        state["n_flags"],
        state["medians"],
        state["spreads"],
        state["bends"],
        state["flags_gaps"],
        state["n_knots"],
        state["knots"],
    )


def model_state(model: TabularModel) -> TabularModelKeys:
    return {
        "columns": list(map(column_state, model.schema.columns)),
        "named": model.schema.named,
        "encoding": _encoding_state(model.encoding),
        "folds": [[network._state() for network in networks] for networks in model.folds],
        "input_means": model.input_means,
        "importances": model.importances,
    }


def model_from(state: TabularModelKeys) -> TabularModel:
    return TabularModel(
        Schema(tuple(map(_column_from, state["columns"])), state["named"]),
        _encoding_from(state["encoding"]),
        [list(map(Network._from_file, networks)) for networks in state["folds"]],
        state["input_means"],
        state["importances"],
    )


def target_state(scale: TargetScale) -> TargetKeys:
    return {
        "shifts": scale.shifts,
        "scales": scale.scales,
        "lowest": scale.lowest,
        "highest": scale.highest,
        "centres": scale.centres,
        "widths": scale.widths,
    }


def target_from(state: TargetKeys) -> TargetScale:
    return TargetScale(
        state["shifts"],
        state["scales"],
        state["lowest"],
        state["highest"],
        state["centres"],
        state["widths"],
    )


# Checks. Native code follows these arrays, so none may point outside another.


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _is_vector(values: Array | None, length: int, dtype: type) -> bool:
    if values is None or values.shape != (length,) or values.dtype != dtype:
        return False
    return bool(np.isfinite(values).all())


def _check_column(column: Column) -> None:
    format, means, name = column.format, column.means, f"column {column.name!r}"
    _require(all(0 < period < math.inf for period in column.periods), f"{name} has a bad period")
    _require(column.kind == "date" or not column.periods, f"{name} has periods, but no dates")
    _require(column.labels or column.kind not in ("category", "code"), f"{name} has no labels")
    suits = means.ndim == 2 and len(means) == len(column.labels) + 1
    _require(suits and np.isfinite(means).all(), f"{name} has means that do not suit its labels")
    if isinstance(format, NumberFormat):
        _require(format.decimal_mark in OTHER_MARK, f"{name} has an unknown decimal mark")
    if isinstance(format, DateFormat):
        _require(format.order in ("", *ORDERS), f"{name} has an unknown order of day and month")
        if format.zone != OWN_OFFSETS:
            DateFormat.in_zone(format.zone)


def _check_encoding(encoding: Encoding, schema: Schema) -> None:
    n = schema.n_features
    _require(
        all(_is_vector(flags, n, np.bool_) for flags in (encoding.is_number, encoding.flags_gaps))
        and all(_is_vector(counts, n, np.int64) for counts in (encoding.n_flags, encoding.n_knots))
        and all(
            _is_vector(values, n, np.float64)
            for values in (encoding.medians, encoding.spreads, encoding.bends)
        )
        and _is_vector(encoding.knots, encoding.n_knots.sum(), np.float64),
        f"the encoding does not suit {n} features",
    )
    n_labels = np.zeros(n, np.int64)  # 0 for the features that are numbers
    for _, column, span in schema.spans():
        if column.labels:
            n_labels[span.start + column.n_numbers] = len(column.labels)
    is_code = n_labels > 0
    _require(
        (encoding.is_number != is_code).all()
        and ((encoding.n_flags >= 0) & (encoding.n_flags <= n_labels)).all()
        and not (encoding.flags_gaps | (encoding.n_knots != 0))[is_code].any(),
        "the encoding does not suit the columns",
    )
    _require(
        (encoding.spreads > 0).all()
        and ((encoding.n_knots == 0) | (encoding.n_knots >= 2)).all()
        and (encoding.n_knots <= len(encoding.knots)).all()
        and all((np.diff(encoding.knots_of(f)) > 0).all() for f in range(n) if encoding.n_knots[f]),
        "the encoding's spreads must be positive, and its knots must rise",
    )


def check_model(model: TabularModel) -> None:
    names = [column.name for column in model.schema.columns]
    _require(names and len(set(names)) == len(names), "its columns need names of their own")
    for column in model.schema.columns:
        _check_column(column)
    _check_encoding(model.encoding, model.schema)
    n_inputs = model.encoding.n_inputs
    _require(_is_vector(model.input_means, n_inputs, np.float64), "its input means do not suit it")
    _require(
        model.importances is None or _is_vector(model.importances, len(names), np.float64),
        "its importances do not suit its columns",
    )
    _require(model.folds and all(model.folds), "it has no networks")
    first = model.folds[0][0]
    for network in (network for networks in model.folds for network in networks):
        shape = network.architecture
        _require(
            (network.sizes[0], network.sizes[-1]) == (n_inputs, model.n_outputs)
            and (network.loss, shape.quantiles) == (first.loss, first.architecture.quantiles)
            and network.dtype == np.float32
            and set(network.activations) == {"silu"}
            and not (shape.residual or shape.layer_norm),
            "its networks do not suit its encoding, or each other",
        )


def check_target(scale: TargetScale, output_shape: tuple[int, ...], model: TabularModel) -> None:
    n = model.n_outputs
    arrays = [scale.shifts, scale.scales]
    if scale.centres is not None or scale.widths is not None:
        arrays += [scale.centres, scale.widths]  # type: ignore[list-item]
    _require(
        all(_is_vector(values, n, np.float64) for values in arrays)
        and scale.lowest.shape == scale.highest.shape == (n,)
        and (scale.lowest <= scale.highest).all()
        and math.prod(output_shape) == n
        and min(output_shape, default=1) > 0
        and model.link.name in ("identity", "exp"),
        f"its target does not suit {n} outputs",
    )
