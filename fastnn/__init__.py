"""The fastest way to train and run multilayer perceptrons on a CPU from Python."""

import importlib
from typing import TYPE_CHECKING, Any

from fastnn import datasets, schedules
from fastnn.backends import available_backends
from fastnn.backends.config import config_context, get_config
from fastnn.estimators.predictor import Predictor
from fastnn.io.export import to_c, to_onnx
from fastnn.io.matlab import load_mat, save_mat
from fastnn.io.model_files import ModelFileError, load, save
from fastnn.io.pytorch.modules import from_torch
from fastnn.io.pytorch.state_dicts import from_state_dict, to_state_dict
from fastnn.model.network import Network
from fastnn.objectives.gradient_check import check_gradient
from fastnn.objectives.memory import Objective
from fastnn.solvers.protocol import DivergenceError, Status
from fastnn.training.result import Progress, Result
from fastnn.training.stepper import Stepper
from fastnn.training.train import train

if TYPE_CHECKING:
    from fastnn.estimators.mlp.classifier import MLPClassifier
    from fastnn.estimators.mlp.regressor import MLPRegressor
    from fastnn.estimators.tabular.classifier import TabularClassifier
    from fastnn.estimators.tabular.regressor import TabularRegressor

__version__ = "0.2.0"
__all__ = [
    "DivergenceError",
    "MLPClassifier",
    "MLPRegressor",
    "ModelFileError",
    "Network",
    "Objective",
    "Predictor",
    "Progress",
    "Result",
    "Status",
    "Stepper",
    "TabularClassifier",
    "TabularRegressor",
    "available_backends",
    "check_gradient",
    "config_context",
    "datasets",
    "from_state_dict",
    "from_torch",
    "get_config",
    "load",
    "load_mat",
    "save",
    "save_mat",
    "schedules",
    "to_c",
    "to_onnx",
    "to_state_dict",
    "train",
]
_ESTIMATORS = {
    "MLPClassifier": "fastnn.estimators.mlp.classifier",
    "MLPRegressor": "fastnn.estimators.mlp.regressor",
    "TabularClassifier": "fastnn.estimators.tabular.classifier",
    "TabularRegressor": "fastnn.estimators.tabular.regressor",
}


def __getattr__(name: str) -> Any:
    """The estimators load scikit-learn, and the plots matplotlib, so they wait to be asked for."""
    if name == "plots":
        return importlib.import_module("fastnn.plots")
    if name not in _ESTIMATORS:
        raise AttributeError(f"module 'fastnn' has no attribute {name!r}")
    return getattr(importlib.import_module(_ESTIMATORS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
