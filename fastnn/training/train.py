"""`train`: checks the options, and puts an objective, a solver and the driver together."""

import math
import time
from collections.abc import Callable
from typing import Any

from fastnn.model.network import Network
from fastnn.model.passes import require_finite
from fastnn.objectives.memory import BaseObjective, Objective
from fastnn.solvers import SOLVERS
from fastnn.support.arrays import TableLike
from fastnn.support.inputs import is_lazy
from fastnn.support.options import check_choice, check_count, check_number
from fastnn.training.driver import Driver, Limits
from fastnn.training.result import Progress, Result
from fastnn.training.validation import Metric, Validator, hold_out


def train(
    net: Network,
    X: TableLike,
    Y: TableLike,
    solver: str = "adam",
    *,
    l2: float = 0.0,
    sample_weight: TableLike = None,
    label_smoothing: float = 0.0,
    max_iter: int | None = None,
    max_evals: int | None = None,
    max_seconds: float | None = None,
    tol: float | None = None,
    validation: float | tuple[TableLike, ...] | None = None,
    patience: int | None = None,
    metric: Metric | None = None,
    maximize: bool = False,
    callback: Callable[[Progress], object] | None = None,
    verbose: bool | int = False,
    seed: Any = None,
    **options: Any,
) -> Result:
    """Minimise (sum_i w_i loss_i + l2 / 2 sum(W**2)) / sum_i w_i, updating `net` in place.

    Training ends at the first budget that runs out, or when ten iterations in a row lower the loss
    by less than `tol` of itself. `validation` is a fraction of the rows, (X, Y) or (X, Y, weights).
    With `patience`, training stops that many iterations after the best validation loss, or the best
    `metric(Y, outputs)`, and restores those weights. `callback(progress)` stops it by returning
    True. `options` go to the solver: "adam", "sgd", "gd", "lbfgs", "tnc" or "lm".
    """
    started = time.monotonic()
    if not isinstance(net, Network):
        raise TypeError(f"net must be a fastnn.Network, got {type(net).__name__}")
    method = SOLVERS[check_choice("solver", solver, SOLVERS)]
    if not method.options.issuperset(options):
        _refuse_options(solver, options)
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of the progress, got {callback!r}")
    seconds = math.inf
    if max_seconds is not None:
        seconds = check_number("max_seconds", max_seconds, "(0, inf]")
    if max_iter is None and max_evals is None and max_seconds is None:
        max_iter = method.max_iter
    limits = Limits(
        math.inf if max_iter is None else check_count("max_iter", max_iter),
        math.inf if max_evals is None else check_count("max_evals", max_evals),
        started + seconds,
        method.tol if tol is None else check_number("tol", tol),
    )
    require_finite(net, "net.params", net.params, locate=False)

    validator = None
    if validation is not None:
        if not isinstance(validation, (tuple, list)):
            (X, Y, sample_weight), validation = hold_out(
                net, (X, Y, sample_weight), validation, seed
            )
        validator = Validator(_held_out_objective(net, validation), metric, maximize, patience)
    elif patience is not None or metric is not None or maximize:
        raise ValueError("patience, metric and maximize need validation: a fraction, or (X, Y)")
    objective = _objective(net, X, Y, l2, sample_weight, label_smoothing)

    driver = Driver(net, limits, seed, validator, callback, started)
    result = driver.run(
        lambda: method.run(objective, driver, **options), solver if verbose else None
    )
    if "resume" not in method.options:
        net.optimizer_state = None  # it belongs to weights that are gone
    return result


def _refuse_options(solver: str, options: dict[str, Any]) -> None:
    name = min(options.keys() - SOLVERS[solver].options)
    takers = [other for other in SOLVERS if name in SOLVERS[other].options]
    raise ValueError(
        f"the {solver} solver has no option {name!r}"
        + (f", which is for {', '.join(takers)}" if takers else "")
        + f". Its own options are {', '.join(sorted(SOLVERS[solver].options))}."
    )


def _objective(net: Network, X: TableLike, *rest: Any) -> BaseObjective:
    if not is_lazy(X):
        return Objective(net, X, *rest)
    from fastnn.objectives.cluster import ClusterObjective

    return ClusterObjective(net, X, *rest)


def _held_out_objective(net: Network, validation: Any) -> BaseObjective:
    if len(validation) not in (2, 3):
        raise ValueError("validation must be a fraction, (X, Y) or (X, Y, sample_weight)")
    try:
        return _objective(net, validation[0], validation[1], 0.0, *validation[2:])
    except ValueError as error:
        raise ValueError(f"in the validation set, {error}") from error
