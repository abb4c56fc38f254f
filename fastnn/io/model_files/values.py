"""A state as JSON and tensors. What JSON lacks becomes an object with a "type"."""

import math
from typing import Any

import numpy as np

from fastnn.support.arrays import Array, require_memory

BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
# Version 1 named the class of each record.
RECORD_TYPES = ("record", "Network", "OptimizerState", "Encoder", "NumberColumn", "CategoryColumn")
MAX_INTEGER = 2**128  # a bit generator's state is the largest that a model needs


def encode(value: Any, place: str, tensors: dict[str, Array]) -> Any:
    """`place` is the value's path in the model, which names its tensors and any error."""
    if isinstance(value, (np.number, np.bool_, np.str_)):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray):
        return _encode_array(value, place, tensors)
    if isinstance(value, list):
        return [
            item if type(item) is str else encode(item, f"{place}.{index}", tensors)
            for index, item in enumerate(value)
        ]
    if isinstance(value, (tuple, range)):
        return {"type": "tuple", "items": encode(list(value), place, tensors)}
    if isinstance(value, dict):
        return _encode_dict(value, place, tensors)
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
        return {"type": "RandomState", "items": encode(state, place, tensors)}
    raise TypeError(f"cannot save {place}: a model file holds no {type(value).__name__}")


def _encode_array(array: Array, place: str, tensors: dict[str, Array]) -> Any:
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        tensors[place] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return {"type": "tensor", "name": place}
    items = array.astype(np.int64) if array.dtype.kind in "mM" else array
    dtype = "T" if array.dtype.kind == "T" else array.dtype.str  # "T" is text of any length
    return {"type": "array", "dtype": dtype, "items": encode(items.tolist(), place, tensors)}


def _encode_dict(value: dict[Any, Any], place: str, tensors: dict[str, Array]) -> Any:
    # Other keys could give two tensors the same path.
    if all(type(key) is str and key.isascii() and key.isidentifier() for key in value):
        fields = {key: encode(item, f"{place}.{key}", tensors) for key, item in value.items()}
        return {"type": "record", "fields": fields}
    return {"type": "dict", "items": encode([list(pair) for pair in value.items()], place, tensors)}


def decode(node: Any, tensors: dict[str, Array]) -> Any:
    """Takes each tensor out of `tensors`, so that no two parts of a model share memory."""
    if isinstance(node, list):
        return [item if type(item) is str else decode(item, tensors) for item in node]
    if isinstance(node, int) and abs(node) > MAX_INTEGER:
        raise ValueError("an integer is larger than 2**128")
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "float":
            return float(node["text"])
        case "tensor":
            return tensors.pop(node["name"])
        case "array":
            return _decode_array(decode(node["items"], tensors), np.dtype(node["dtype"]))
        case "tuple":
            return tuple(decode(node["items"], tensors))
        case "dict":
            return dict(decode(node["items"], tensors))
        case "RandomState":
            return _decode_random_state(decode(node["items"], tensors))
        case name if name in RECORD_TYPES:
            return {key: decode(item, tensors) for key, item in node["fields"].items()}
    raise ValueError(f"no value has the type {node['type']!r}")


def _decode_array(items: Any, dtype: np.dtype[Any]) -> Array:
    if dtype.kind not in "UTOmM":
        raise ValueError(f"a model file holds no array of {dtype}")
    require_memory(dtype.itemsize * np.array(items, object).size, "an array of text")
    array = np.array(items, dtype)
    if dtype.kind in "UT" and array.tolist() != items:
        raise ValueError(f"an array's items are not text that {dtype} can hold")
    return array


def _decode_random_state(state: Any) -> np.random.RandomState:
    name = state[0] if isinstance(state, list) else state["bit_generator"]  # version 1: a list
    if name not in BIT_GENERATORS:
        raise ValueError(f"a model file holds no bit generator {name!r}")
    random = np.random.RandomState(getattr(np.random, name)(0))
    random.set_state(tuple(state) if isinstance(state, list) else state)
    # numpy reads at these positions without checking them.
    restored: Any = random.get_state(legacy=False)
    if not 0 <= restored["state"].get("pos", 0) <= 624 or restored.get("buffer_pos", 0) < 0:
        raise ValueError("a random state's position is out of range")
    return random
