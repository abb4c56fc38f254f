"""The solvers, by the names that `train` takes. `protocol.py` says what a solver is."""

from typing import Any

from fastnn.solvers.gd import GradientDescent
from fastnn.solvers.lbfgs import Lbfgs
from fastnn.solvers.lm import LevenbergMarquardt
from fastnn.solvers.minibatch import Adam, Sgd
from fastnn.solvers.protocol import Solver
from fastnn.solvers.tnc import TruncatedNewton

SOLVERS: dict[str, type[Solver[Any]]] = {
    "adam": Adam,
    "sgd": Sgd,
    "gd": GradientDescent,
    "lbfgs": Lbfgs,
    "tnc": TruncatedNewton,
    "lm": LevenbergMarquardt,
}
