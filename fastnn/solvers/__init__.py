"""The solvers, by the names that `train` takes. `protocol.py` says what a solver is."""

from typing import Any

from fastnn.solvers.auto import Auto
from fastnn.solvers.gd import GradientDescent
from fastnn.solvers.lbfgs import Lbfgs
from fastnn.solvers.lm import LevenbergMarquardt
from fastnn.solvers.minibatch import Adam, Sgd
from fastnn.solvers.protocol import Solver
from fastnn.solvers.soap import Soap
from fastnn.solvers.tnc import TruncatedNewton

SOLVERS: dict[str, type[Solver[Any]]] = {
    "auto": Auto,
    "adam": Adam,
    "sgd": Sgd,
    "gd": GradientDescent,
    "soap": Soap,
    "lbfgs": Lbfgs,
    "tnc": TruncatedNewton,
    "lm": LevenbergMarquardt,
}
