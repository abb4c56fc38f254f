"""The constructor parameters that the two estimators share, and what they mean to `train`."""

import math
from collections.abc import Iterable
from typing import Any

from fastnn.support.options import check_choice, check_count, check_flag, check_number

STOCHASTIC_SOLVERS = ("sgd", "adam")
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


def solver_options(mlp: Any) -> dict[str, Any]:
    """Check the parameters under their own names, and translate those that the solver uses."""
    solver = check_choice("solver", mlp.solver, (*STOCHASTIC_SOLVERS, "lbfgs", "tnc", "lm"))
    check_choice("learning_rate", mlp.learning_rate, ("constant", "invscaling", "adaptive"))
    check_choice("stop_on", mlp.stop_on, ("score", "loss"))
    check_number("learning_rate_init", mlp.learning_rate_init, "(0, inf)")
    check_number("power_t", mlp.power_t)
    check_number("validation_fraction", mlp.validation_fraction, "[0, 1)")
    for name in ("shuffle", "warm_start", "early_stopping"):
        check_flag(name, getattr(mlp, name))
    if mlp.n_iter_no_change != math.inf:
        check_count("n_iter_no_change", mlp.n_iter_no_change)
    batch_size = 200 if mlp.batch_size == "auto" else check_count("batch_size", mlp.batch_size)
    sgd = {
        "momentum": check_number("momentum", mlp.momentum, "[0, 1]"),
        "nesterov": check_flag("nesterovs_momentum", mlp.nesterovs_momentum),
    }
    adam = {
        "beta1": check_number("beta_1", mlp.beta_1, "[0, 1)"),
        "beta2": check_number("beta_2", mlp.beta_2, "[0, 1)"),
        "epsilon": check_number("epsilon", mlp.epsilon, "(0, inf)"),
    }
    full_batch = {
        "max_evals": check_count("max_fun", mlp.max_fun),
        "gradient_tol": check_number("tol", mlp.tol),
        "tol": FULL_BATCH_TOL,
    }
    options = {
        "solver": solver,
        "l2": check_number("alpha", mlp.alpha),
        "max_iter": check_count("max_iter", mlp.max_iter),
        "max_seconds": mlp.max_seconds,
    }
    if solver in STOCHASTIC_SOLVERS:
        options |= {"batch_size": batch_size, "l2_per_batch": True, "dropout": mlp.dropout}
        return options | (sgd if solver == "sgd" else adam)
    if any(mlp.dropout) if isinstance(mlp.dropout, Iterable) else mlp.dropout:
        raise ValueError(f"dropout needs solver='adam' or 'sgd', not {solver!r}")
    return options | full_batch
