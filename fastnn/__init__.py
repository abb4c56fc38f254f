"""The fastest way to train and run multilayer perceptrons on a CPU from Python."""

import importlib
from typing import TYPE_CHECKING, Any

from fastnn import datasets, schedules
from fastnn.backends import available_backends
from fastnn.config import config_context, get_config
from fastnn.gradient_check import check_gradient
from fastnn.network import Network
from fastnn.objective import Objective
from fastnn.solvers.protocol import DivergenceError, Status
from fastnn.training.result import Progress, Result
from fastnn.training.train import train

__version__ = "0.1.0"
