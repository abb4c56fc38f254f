"""The schema in ONNX: from one input for each column to the features."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from fastnn.estimators.tabular.reading.labels import loose_label
from fastnn.estimators.tabular.reading.number_format import HUGE
from fastnn.estimators.tabular.reading.schema import Column, number_in_word
from fastnn.estimators.tabular.reading.values import GAP_WORDS
from fastnn.io.onnx import Graph

WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")  # a double holds any 15 digits
WHOLE_LIMIT = 1e15
ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT")
MAX_PADDED_LABELS = 10_000  # listing labels with an outer space triples the size of their table
TRUTH_SPELLINGS = {"0": ("False", "false", "FALSE"), "1": ("True", "true", "TRUE")}


class ColumnNodes(NamedTuple):
    inputs: list[Any]  # the descriptions of the graph's inputs
    features: list[str]  # each (rows, some), in the schema's order


def add_column(g: Graph, column: Column) -> ColumnNodes:
    """The twin of `Column.read` and `Column.write_features`."""
    if not column.name:
        raise ValueError("an ONNX input needs a name, but a column has none: rename it")
    if column.format is None:
        inputs, codes = _category(g, column)
        features = []
    else:
        inputs, numbers, codes = _number(g, column)
        cycles = [_remainder(g, numbers, period) for period in column.periods]
        features = [_as_column(g, values) for values in (numbers, *cycles)]
    if column.labels:
        features.append(_as_column(g, g("Cast", codes, to=TensorProto.DOUBLE)))
    if column.means.size:
        features.append(g("Gather", column.means.astype(np.float64), codes))
    return ColumnNodes(inputs, features)


def _category(g: Graph, column: Column) -> tuple[list[Any], str]:
    """Its input and its codes. Whole numbers come as doubles, and all else as text."""
    wholes = _whole_numbers(column)
    if not all(label in wholes or not label for label in column.labels):
        return [_vector(column.name, TensorProto.STRING)], _text_codes(g, column, column.name)
    codes = g(
        "Where",
        is_gap(g, column.name),
        np.array(column.code_of(math.nan)),
        _number_codes(g, column),
    )
    return [_vector(column.name, TensorProto.DOUBLE)], codes


def _number(g: Graph, column: Column) -> tuple[list[Any], str, str]:
    """Its inputs, its numbers and its codes."""
    name, unknown = column.name, np.array(len(column.labels))
    inputs = [_vector(name, TensorProto.DOUBLE)]
    # Clip need not keep a NaN.
    numbers = g("Where", is_gap(g, name), name, g("Clip", name, -HUGE, HUGE))
    if not column.labels:
        return inputs, numbers, ""
    if column.kind == "code":
        codes, wholes = _number_codes(g, column), _whole_numbers(column)
    else:
        codes, wholes = g("Expand", unknown, g("Shape", name)), {}
    if all(label in wholes for label in column.labels):
        return inputs, numbers, codes

    # Words among the numbers, such as "<20", come in an optional second input.
    words = g.constant(np.array([""], object), f"{name}.word")
    word_codes = _text_codes(g, column, words, gaps=False)
    is_word = g("Less", word_codes, unknown)
    word_numbers = [
        float(label) if label in wholes else number_in_word(column.format, label)
        for label in column.labels
    ]
    numbers = g("Where", is_word, g("Gather", np.array([*word_numbers, 0.0]), word_codes), numbers)
    inputs.append(helper.make_tensor_value_info(words, TensorProto.STRING, [None]))
    return inputs, numbers, g("Where", is_word, word_codes, codes)


def _whole_numbers(column: Column) -> dict[str, int]:
    """The labels that are whole numbers, as Python writes them."""
    return {label: int(label) for label in column.labels if WHOLE.fullmatch(label)}


def _number_codes(g: Graph, column: Column) -> str:
    """(rows,): each number's code. A gap or a fraction has that of an unknown label."""
    keys, name = list(_whole_numbers(column).values()), column.name
    unknown = np.array(len(column.labels))
    if not keys:
        return g("Expand", unknown, g("Shape", name))
    in_range = g("Less", g("Abs", name), WHOLE_LIMIT)
    is_whole = g("And", in_range, g("Equal", g("Floor", name), name))
    integers = g("Cast", g("Where", is_whole, name, 0), to=TensorProto.INT64)
    codes = _look_up(g, column, integers, keys_int64s=keys)
    return g("Where", is_whole, codes, unknown)


def _text_codes(g: Graph, column: Column, texts: str, gaps: bool = True) -> str:
    """(rows,): each text's code. ONNX cannot normalise text, so the usual spellings are listed."""
    spellings = {"NaN", "NaT"}.union(*map(_spellings, (*GAP_WORDS, *column.labels)))
    if len(column.labels) <= MAX_PADDED_LABELS:
        spellings |= {padded for text in spellings for padded in (f" {text}", f"{text} ")}
    if not gaps:
        spellings -= {"", " "}
    return _look_up(g, column, texts, keys_strings=sorted(spellings))


def _spellings(label: str) -> set[str]:
    bare, loose = label.strip(), loose_label(label)
    spellings = {label, bare, loose, bare.lower(), bare.upper(), bare.title(), bare.capitalize()}
    spellings.update(TRUTH_SPELLINGS.get(loose, ()))
    if loose.removeprefix("-").isdecimal():
        spellings.add(f"{loose}.0")  # as a frame with gaps writes a whole number
    if ISO_MOMENT.match(loose):
        spellings |= {loose.replace("T", " "), loose.removesuffix("T00:00:00")}
    return spellings


def _look_up(g: Graph, column: Column, values: str, **keys: Any) -> str:
    (listed,) = keys.values()
    return g(
        "LabelEncoder",
        values,
        domain="ai.onnx.ml",
        values_int64s=list(map(column.code_of, listed)),
        default_int64=len(column.labels),
        **keys,
    )


def _vector(name: str, element_type: int) -> Any:
    return helper.make_tensor_value_info(name, element_type, ["rows"])


def is_gap(g: Graph, values: str) -> str:
    return g("Not", g("Equal", values, values))  # older runtimes have no IsNaN for doubles


def _remainder(g: Graph, values: str, period: float) -> str:
    """With the sign of the period, as Python's is."""
    return g("Sub", values, g("Mul", g("Floor", g("Div", values, period)), period))


def _as_column(g: Graph, values: str) -> str:
    return g("Unsqueeze", values, np.array([1]))
