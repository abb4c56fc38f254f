"""Python values as JSON and tensors. What JSON lacks becomes an object with a "type"."""

import dataclasses
import importlib
import math
from typing import Any

import numpy as np

from fastnn.backends.state import OptimizerState
from fastnn.model.network import Network
from fastnn.spec.architecture import Architecture
from fastnn.support.arrays import Array

# The only classes that a file can name, and where they live. Their names are part of the format.
RECORDS = {
    "OptimizerState": "fastnn.backends.state",
    "NumberColumn": "fastnn.estimators.tabular.columns",
    "CategoryColumn": "fastnn.estimators.tabular.columns",
    "Encoder": "fastnn.estimators.tabular.encoder",
}
ESTIMATORS = {
    "MLPClassifier": "fastnn.estimators.mlp.classifier",
    "MLPRegressor": "fastnn.estimators.mlp.regressor",
    "TabularClassifier": "fastnn.estimators.tabular.classifier",
    "TabularRegressor": "fastnn.estimators.tabular.regressor",
}


def is_one_of(classes: dict[str, str], value: object) -> bool:
    return classes.get(type(value).__name__) == type(value).__module__


def _class_named(classes: dict[str, str], name: str) -> Any:
    return getattr(importlib.import_module(classes[name]), name)


def _fields(value: Any) -> dict[str, Any] | None:
    if type(value) is Network:
        architecture = value.architecture
        names = "sizes", "activations", "loss", "huber_delta", "quantiles"
        return {name: getattr(architecture, name) for name in names} | {
            "params": value.params,
            "optimizer": value.optimizer_state,
        }
    if is_one_of(RECORDS, value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_one_of(ESTIMATORS, value):
        fitted = {name: vars(value)[name] for name in value.SAVED_ATTRIBUTES if name in vars(value)}
        return {**value.get_params(deep=False), **fitted}
    return None


def _encode_array(array: Array, place: str, tensors: dict[str, Array]) -> Any:
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        tensors[place] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return {"type": "tensor", "name": place}
    items = array.astype(np.int64) if array.dtype.kind in "mM" else array
    return {
        "type": "array",
        "dtype": array.dtype.str,
        "items": encode(items.tolist(), place, tensors),
    }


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
    if isinstance(value, (list, tuple, range)):
        items = [encode(item, f"{place}.{i}", tensors) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"type": "tuple", "items": items}
    if isinstance(value, dict):
        return {"type": "dict", "items": encode([list(kv) for kv in value.items()], place, tensors)}
    if isinstance(value, np.random.RandomState):
        return {"type": "RandomState", "items": encode(list(value.get_state()), place, tensors)}
    if (fields := _fields(value)) is None:
        raise TypeError(f"cannot save {place}: a model file holds no {type(value).__name__}")
    return {
        "type": type(value).__name__,
        "fields": {name: encode(item, f"{place}.{name}", tensors) for name, item in fields.items()},
    }


def _network(params: Array, optimizer: OptimizerState | None, **shape: Any) -> Network:
    architecture = Architecture.checked(
        shape["sizes"],
        shape["activations"],
        shape["loss"],
        shape["huber_delta"],
        shape["quantiles"],
    )
    if params.shape != (architecture.n_params,):
        raise ValueError(f"sizes {architecture.sizes} do not suit {params.size} parameters")
    network = object.__new__(Network)
    network._allocate(architecture, params.dtype)
    network.params[:], network.optimizer_state = params, optimizer
    return network


def decode(node: Any, tensors: dict[str, Array]) -> Any:
    if isinstance(node, list):
        return [decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    items = decode(node.get("items"), tensors)
    fields = {name: decode(item, tensors) for name, item in node.get("fields", {}).items()}
    match node["type"]:
        case "float":
            return float(node["text"])
        case "tensor":
            return tensors[node["name"]]
        case "array":
            return np.array(items, node["dtype"])
        case "tuple":
            return tuple(items)
        case "dict":
            return dict(items)
        case "RandomState":
            random = np.random.RandomState()
            random.set_state(tuple(items))
            return random
        case "Network":
            return _network(**fields)
        case name if name in RECORDS:
            return _class_named(RECORDS, name)(**fields)
    estimator = _class_named(ESTIMATORS, node["type"])()
    if unknown := fields.keys() - {*estimator.get_params(), *estimator.SAVED_ATTRIBUTES}:
        raise ValueError(f"{node['type']} has no {sorted(unknown)}")
    vars(estimator).update(fields)
    return estimator
