"""Migrates the fitted state of format version 1.

There, a column held both its reading and its encoding, a date was four such columns, and the first
layer took scaled hats where it now takes ramps.
"""

from typing import Any

import numpy as np

from fastnn.estimators.tabular import saved_state
from fastnn.estimators.tabular.encoder import MEAN_FEATURE, Feature, as_encoding
from fastnn.estimators.tabular.model import TabularModel
from fastnn.estimators.tabular.reading.schema import Column, Schema
from fastnn.estimators.tabular.reading.version_1 import (
    Version1Column,
    Version1DateFormat,
    Version1NumberFormat,
)
from fastnn.estimators.tabular.targets import TargetScale
from fastnn.model.network import Network
from fastnn.spec.encoding import Encoding
from fastnn.support.arrays import Array

# Version 1's constants, which its files do not hold.
VALUE_SCALE, RAMP_SCALE, FLAG_SCALE, BEND = 3.0, 2.0, 0.8, 1 / 3
PERIODS = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}
MAX_COLUMNS = 1_000_000  # nothing else in a file bounds their number
LEFT_OUT = "it was constant, or its values never repeated"


def _number_feature(old: dict[str, Any]) -> Feature:
    n_hats = max(len(old["knots"]) - 1, 0)
    scales = [VALUE_SCALE] + [FLAG_SCALE] * old["flags_gaps"]
    scales += [RAMP_SCALE / max(n_hats, 1) ** 0.5] * n_hats
    return Feature(
        np.array(scales),
        True,
        0,
        old["median"],
        old["spread"],
        BEND,
        old["flags_gaps"],
        old["knots"],
    )


def _column(name: str, parts: list[dict[str, Any]]) -> tuple[Column, list[Feature]]:
    """From the old columns that read one column of X."""
    if not parts:
        return Column(name, "ignore", reason=LEFT_OUT), []
    first = parts[0]
    if "labels" in first:
        means, n_flags = first["means"], first["n_flags"]
        flags = Feature(np.full(n_flags, FLAG_SCALE), n_flags=n_flags)
        column = Version1Column(name, "category", labels=tuple(first["labels"]), means=means)
        return column, [flags] + [MEAN_FEATURE] * means.shape[1]
    features = list(map(_number_feature, parts))
    if first["reading"] == "time":
        periods = tuple(PERIODS[part["reading"]] for part in parts[1:])
        return Version1Column(name, "date", Version1DateFormat(), periods), features
    words_are_gaps = {"number": False, "text": True}[first["reading"]]
    return Version1Column(name, "number", Version1NumberFormat(words_are_gaps)), features


def _network(state: Any, encoding: Encoding, scales: Array) -> Network:
    network: Network = Network._from_file(Network._upgraded(state, 1))
    first_layer = network.weights[0] * scales[:, None]
    for feature in range(encoding.n_features):
        ramps = encoding.ramps_of(feature)
        first_layer[ramps] = np.diff(first_layer[ramps], axis=0, prepend=0)
    network.weights[0][:] = first_layer
    return network


def _model(fitted: dict[str, Any]) -> TabularModel:
    named = "feature_names_in_" in fitted
    n_columns = fitted["n_features_in_"]
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"it claims {n_columns} columns")
    names = fitted["feature_names_in_"].tolist() if named else list(map(str, range(n_columns)))
    parts: dict[int, list[dict[str, Any]]] = {position: [] for position in range(n_columns)}
    for old in fitted["encoder_"]["columns"]:
        parts[old["position"]].append(old)
    read = [_column(*pair) for pair in zip(names, parts.values(), strict=True)]
    schema = Schema(tuple(column for column, _ in read), named)
    features = [feature for _, own in read for feature in own] or [MEAN_FEATURE]
    encoding, scales = as_encoding(features), np.concatenate([f.scales for f in features])
    folds = [[_network(state, encoding, scales) for state in fold] for fold in fitted["networks_"]]
    # The training rows are gone. A row of medians and unseen categories stands for their mean.
    typical = np.where(encoding.is_number, encoding.medians, encoding.n_flags)
    return TabularModel(schema, encoding, folds, encoding.inputs(typical[None])[0].astype(float))


def upgraded(fitted: dict[str, Any]) -> dict[str, Any]:
    model = _model(fitted)
    state: dict[str, Any] = {"model": saved_state.model_state(model)}
    if "classes_" in fitted:
        return state | {"classes": fitted["classes_"]}
    n = model.n_outputs
    shifts, scales = np.full(n, fitted["target_mean_"]), np.full(n, fitted["target_scale_"])
    scale = TargetScale(shifts, scales, np.full(n, -np.inf), np.full(n, np.inf))
    return state | {
        "target": saved_state.target_state(scale),
        "output_shape": (n,) if n > 1 else (),
    }
