"""`train`: checks the options, and puts an objective, a solver and the driver together."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from fastnn.model.network import Network
from fastnn.model.passes import require_finite
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.memory import Objective
from fastnn.objectives.own_loss import LossFunction
from fastnn.objectives.twin import Twin
from fastnn.solvers import SOLVERS
from fastnn.solvers.protocol import Budget
from fastnn.support.arrays import TableLike
from fastnn.support.inputs import is_lazy
from fastnn.support.options import check_choice, check_count, check_number
from fastnn.training.driver import Driver
from fastnn.training.result import Progress, Result
from fastnn.training.validation import Metric, Validator, hold_out, seed_of_split

# What other libraries call our options.
NAMES_ELSEWHERE = {
    **dict.fromkeys(("epochs", "n_epochs", "num_epochs", "max_epochs", "maxiter"), "max_iter"),
    **dict.fromkeys(("lr", "learning_rate_init"), "learning_rate"),
    **dict.fromkeys(("validation_split", "validation_data", "validation_fraction"), "validation"),
    "alpha": "l2",
    "random_state": "seed",
}


def train(
    net: Network,
    X: TableLike,
    Y: TableLike,
    solver: str = "auto",
    *,
    loss: LossFunction | None = None,
    l2: float = 0.0,
    sample_weight: TableLike = None,
    label_smoothing: float = 0.0,
    frozen: Iterable[int] = (),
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
    True. `options` go to the solver: "auto", "adam", "sgd", "gd", "soap", "lbfgs", "tnc" or "lm".

    `loss(logits, Y)` replaces the network's loss, and returns each row's loss and its derivative
    by the logits. `frozen` lists layers that keep their values. After an error the network has its
    best validated weights, or else those that it came with.
    """
    started = time.monotonic()
    if not isinstance(net, Network):
        raise TypeError(f"net must be a fastnn.Network, got {type(net).__name__}")
    method = SOLVERS[_solver_to_run(net, check_choice("solver", solver, SOLVERS), options)]
    if not method.options().issuperset(options):
        _refuse_options(solver, options)
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of the progress, got {callback!r}")
    tol = method.default_tol if tol is None else check_number("tol", tol)
    watched = bool(tol or verbose) or validation is not None or callback is not None
    if max_iter is None and max_evals is None and max_seconds is None:
        max_iter = method.default_max_iter
    budget = _budget(max_iter, max_evals, max_seconds, started, watched)
    require_finite(net, "net.params", net.params, locate=False)

    held_out = split_seed = None
    if validation is not None:
        if not isinstance(validation, (tuple, list)):
            split_seed = seed_of_split(net, seed, options.get("resume"))
            whole = X, Y, sample_weight
            kept, validation = hold_out(net, whole, validation, split_seed, loss is not None)
            X, Y, sample_weight = kept
        held_out = _held_out_objective(net, validation, loss)
    elif patience is not None or metric is not None or maximize:
        raise ValueError("patience, metric and maximize need validation: a fraction, or (X, Y)")
    objective = _objective(net, X, Y, l2, sample_weight, label_smoothing, loss=loss, frozen=frozen)

    twin = Twin.if_needed(objective, method.unit_tolerance) if method.unit_tolerance else None
    validator = None
    if held_out is not None:
        validator = Validator(held_out, twin, metric, maximize, patience, split_seed)
    configured = method.configured(twin.objective if twin else objective, budget, seed, options)
    driver = Driver(net, twin, configured, tol, validator, callback, started)
    return driver.run(solver if verbose else None)


def _solver_to_run(net: Network, solver: str, options: dict[str, Any]) -> str:
    """To resume what `adam` began, `auto` goes on with `adam`, in whose units the state is."""
    earlier = net.optimizer_state and net.optimizer_state.solver
    return "adam" if solver == "auto" and options.get("resume") and earlier == "adam" else solver


def _budget(
    max_iter: int | None,
    max_evals: int | None,
    max_seconds: float | None,
    started: float,
    watched: bool,
) -> Budget:
    budget = Budget(math.inf, math.inf, math.inf, watched)
    if max_iter is not None:
        budget.max_iter = check_count("max_iter", max_iter)
    if max_evals is not None:
        budget.max_evals = check_count("max_evals", max_evals)
    if max_seconds is not None:
        budget.deadline = started + check_number("max_seconds", max_seconds, "(0, inf]")
    return budget


def _refuse_options(solver: str, options: dict[str, Any]) -> NoReturn:
    own = SOLVERS[solver].options()
    name = min(options.keys() - own)
    refusal = f"the {solver} solver has no option {name!r}"
    if name in NAMES_ELSEWHERE:
        raise ValueError(f"{refusal}: use {NAMES_ELSEWHERE[name]}")
    if takers := [other for other in SOLVERS if name in SOLVERS[other].options()]:
        refusal += f", which is for {', '.join(takers)}"
    raise ValueError(f"{refusal}. Its own options are {', '.join(sorted(own))}.")


def _objective(net: Network, X: TableLike, *rest: Any, **options: Any) -> BaseObjective:
    if not is_lazy(X):
        return Objective(net, X, *rest, **options)
    from fastnn.objectives.cluster import ClusterObjective

    return ClusterObjective(net, X, *rest, **options)


def _held_out_objective(net: Network, validation: Any, loss: LossFunction | None) -> BaseObjective:
    if len(validation) not in (2, 3):
        raise ValueError("validation must be a fraction, (X, Y) or (X, Y, sample_weight)")
    try:
        return _objective(net, validation[0], validation[1], 0.0, *validation[2:], loss=loss)
    except ValueError as error:
        raise ValueError(f"in the validation set, {error}") from error
