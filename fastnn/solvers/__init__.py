"""The solvers. Each is a function of an objective and a monitor; its keywords are its options."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import NamedTuple

from fastnn.solvers.gd import gd
from fastnn.solvers.lbfgs import lbfgs
from fastnn.solvers.lm import lm
from fastnn.solvers.minibatch import Batching, adam, sgd
from fastnn.solvers.tnc import tnc


class Solver(NamedTuple):
    run: Callable[..., None]
    options: frozenset[str]
    max_iter: int  # when no budget is given
    tol: float


def solver(run: Callable[..., None], max_iter: int, tol: float = 0.0) -> Solver:
    signature = inspect.getfullargspec(run)
    shared = [field.name for field in dataclasses.fields(Batching)] if signature.varkw else []
    return Solver(run, frozenset(signature.kwonlyargs + shared), max_iter, tol)


SOLVERS = {
    "adam": solver(adam, 200),
    "sgd": solver(sgd, 200),
    "gd": solver(gd, 1000),
    "lbfgs": solver(lbfgs, 1000, 1e-6),
    "tnc": solver(tnc, 100, 1e-6),
    "lm": solver(lm, 200, 1e-6),
}
