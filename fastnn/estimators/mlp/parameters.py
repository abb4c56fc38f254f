"""The constructor parameters that the two estimators share, and what they mean to `train`."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from fastnn.estimators.conventions import using_jobs
from fastnn.estimators.saved import default_parameters
from fastnn.support.options import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    one_for_each,
)

STOCHASTIC_SOLVERS = ("sgd", "adam")  # scikit-learn's, which partial_fit can use
FULL_BATCH_SOLVERS = ("lbfgs", "tnc", "lm")
SCHEDULED_SOLVERS = ("auto", "soap")  # they choose their settings, and run a schedule to its end
SOLVERS = (*STOCHASTIC_SOLVERS, *FULL_BATCH_SOLVERS, *SCHEDULED_SOLVERS)
# The parameters that the scheduled solvers take, with their names in `train`.
SCHEDULED_OPTIONS = {
    "alpha": "l2",
    "max_iter": "max_iter",
    "batch_size": "batch_size",
    "learning_rate_init": "learning_rate",
    "shuffle": "shuffle",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "epsilon": "epsilon",
}
FLAGS = ("shuffle", "warm_start", "early_stopping", "nesterovs_momentum", "residual", "layer_norm")
INTERVALS = {
    "alpha": "[0, inf)",
    "learning_rate_init": "(0, inf)",
    "power_t": "[0, inf)",
    "tol": "[0, inf)",
    "momentum": "[0, 1]",
    "validation_fraction": "[0, 1)",
    "beta_1": "[0, 1)",
    "beta_2": "[0, 1)",
    "epsilon": "(0, inf)",
}
AUTO_BATCH_SIZE = 200
# scikit-learn's L-BFGS also stops on this relative gain, SciPy's default.
FULL_BATCH_TOL = 2.2e-9


def hidden_sizes(mlp: Any) -> list[int]:
    sizes = mlp.hidden_layer_sizes
    sizes = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    try:
        return [check_count("each", size) for size in sizes]
    except ValueError:
        raise ValueError(f"hidden_layer_sizes must be > 0, and integers, got {sizes}.") from None


def activation_names(activation: Any) -> Any:
    """Ours, for scikit-learn's or ours."""
    if isinstance(activation, Iterable) and not isinstance(activation, str):
        return [activation_names(name) for name in activation]
    return "sigmoid" if activation == "logistic" else activation


def check_parameters(mlp: Any) -> None:
    """Under their own names. `Network` checks the activation and the loss."""
    check_choice("solver", mlp.solver, SOLVERS)
    check_choice("learning_rate", mlp.learning_rate, ("constant", "invscaling", "adaptive"))
    check_choice("stop_on", mlp.stop_on, ("score", "loss"))
    for name in FLAGS:
        check_flag(name, getattr(mlp, name))
    for name, interval in INTERVALS.items():
        check_number(name, getattr(mlp, name), interval)
    check_count("max_iter", mlp.max_iter)
    check_count("max_fun", mlp.max_fun)
    if mlp.n_iter_no_change != math.inf:
        check_count("n_iter_no_change", mlp.n_iter_no_change)
    if mlp.batch_size != "auto":
        check_count("batch_size", mlp.batch_size)
    if mlp.max_seconds is not None:
        check_number("max_seconds", mlp.max_seconds, "(0, inf]")
    if not isinstance(mlp.verbose, (Integral, np.bool_, type(None))):
        raise ValueError(f"verbose must be True, False or an integer, got {mlp.verbose!r}")
    _check_random_state(mlp.random_state)
    _check_dropout(mlp)
    with using_jobs(mlp.n_jobs):
        pass


def _check_random_state(value: Any) -> None:
    """Without seeding a generator, which takes longer than a small `partial_fit`."""
    is_seed = isinstance(value, Integral) and 0 <= int(value) < 2**32
    if not (
        is_seed or value is None or value is np.random or isinstance(value, np.random.RandomState)
    ):
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**32 - 1 or a RandomState, got "
            f"{value!r}"
        )


def _check_dropout(mlp: Any) -> None:
    n_hidden = len(hidden_sizes(mlp))
    rates = one_for_each("dropout", mlp.dropout, n_hidden, "hidden layers")
    rates = tuple(check_number("dropout", rate, "[0, 1)") for rate in rates)
    if any(rates) and mlp.solver not in (*STOCHASTIC_SOLVERS, "auto"):
        raise ValueError(f"dropout needs solver='adam', 'sgd' or 'auto', not {mlp.solver!r}")


def changed_parameters(mlp: Any, names: Iterable[str]) -> list[str]:
    """Those that differ from their defaults, which only suit the solvers of scikit-learn."""
    defaults = default_parameters(type(mlp))
    return [name for name in names if getattr(mlp, name) != defaults[name]]


def stops_when_stalled(mlp: Any, validates: bool) -> bool:
    if mlp.solver in SCHEDULED_SOLVERS:  # most of their gain comes as the rate falls, at the end
        return bool(changed_parameters(mlp, ("n_iter_no_change", "tol")))
    return validates or mlp.solver in STOCHASTIC_SOLVERS


def batch_size(mlp: Any) -> int:
    return AUTO_BATCH_SIZE if mlp.batch_size == "auto" else int(mlp.batch_size)


def update_options(mlp: Any) -> dict[str, Any]:
    """How "sgd" or "adam" turns a gradient into a step."""
    options = {"l2": mlp.alpha, "dropout": mlp.dropout}
    if mlp.solver == "sgd":
        return options | {"momentum": mlp.momentum, "nesterov": mlp.nesterovs_momentum}
    return options | {"beta1": mlp.beta_1, "beta2": mlp.beta_2, "epsilon": mlp.epsilon}


def solver_options(mlp: Any) -> dict[str, Any]:
    """`train`'s arguments, as far as the parameters decide them."""
    options = {"solver": mlp.solver, "max_seconds": mlp.max_seconds}
    if mlp.solver in SCHEDULED_SOLVERS:
        for name in changed_parameters(mlp, SCHEDULED_OPTIONS):
            options[SCHEDULED_OPTIONS[name]] = getattr(mlp, name)
        return options | ({"dropout": mlp.dropout} if mlp.solver == "auto" else {})
    options["max_iter"] = mlp.max_iter
    if mlp.solver in STOCHASTIC_SOLVERS:
        return options | update_options(mlp) | {"batch_size": batch_size(mlp), "l2_per_batch": True}
    return options | {
        "l2": mlp.alpha,
        "max_evals": mlp.max_fun,
        "gradient_tol": mlp.tol,
        "tol": FULL_BATCH_TOL,
    }
