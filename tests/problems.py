"""Random problems, and the comparisons that the tests share."""

import os
import subprocess
import sys
import textwrap

import numpy as np
from hypothesis import strategies as st

import fastnn
from fastnn.backends.state import OptimizerState
from fastnn.model.passes import passes_of
from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.losses import LOSSES

SOLVERS = ["adam", "sgd", "gd", "lbfgs", "tnc", "lm"]
SMOOTH_ACTIVATIONS = sorted(set(ACTIVATIONS) - {"relu", "leaky_relu", "selu"})
SMOOTH_LOSSES = sorted(set(LOSSES) - {"absolute_error", "quantile"})
TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
# On and beside the edges of vectors, register tiles, panels and cache blocks.
EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 19, 31, 32, 33, 37, 47, 48, 49, 63, 64, 65, 100]
LARGE_EDGES = [127, 128, 129, 193, 255, 256, 257, 300, 513]


def targets_for(loss, n_rows, n_out, rng):
    if not LOSSES[loss].classifies:
        shape = (n_rows, n_out)
        return rng.poisson(2.0, shape) if loss == "poisson" else rng.normal(size=shape)
    if n_out > 1 and rng.random() < 0.5:
        return rng.integers(n_out, size=n_rows)
    return rng.dirichlet(np.ones(n_out), n_rows) if n_out > 1 else rng.random(n_rows)


def problem(
    sizes, n_rows, activation="tanh", loss="squared_error", dtype="float64", seed=0, **kinds
):
    rng = np.random.default_rng(seed)
    sizes = [*sizes[:-1], max(sizes[-1], 1 + (loss == "cross_entropy"))]
    levels = rng.uniform(0.1, 0.9, sizes[-1]) if loss == "quantile" else 0.5
    net = fastnn.Network(
        sizes, activation, loss, dtype=dtype, seed=seed, huber_delta=0.7, quantile=levels, **kinds
    )
    net.biases = [rng.normal(0, 0.2, size) for size in sizes[1:]]
    net.gains = [rng.uniform(0.5, 1.5, gains.shape) for gains in net.gains]
    net.shifts = [rng.normal(0, 0.2, shifts.shape) for shifts in net.shifts]
    X = rng.normal(size=(n_rows, sizes[0])).astype(dtype)
    return net, X, targets_for(loss, n_rows, sizes[-1], rng)


@st.composite
def problems(draw, dtype, activations=tuple(ACTIVATIONS), losses=tuple(LOSSES), widths=None):
    widths = st.sampled_from(widths or EDGES + LARGE_EDGES)
    sizes = draw(st.lists(widths, min_size=2, max_size=5))
    residual = len(sizes) > 2 and draw(st.integers(0, 3)) == 3
    if residual:
        at = draw(st.integers(1, len(sizes) - 2))
        sizes[at:at] = [sizes[at]] * draw(st.integers(1, 2))
    # Standardising a few units magnifies their rounding.
    layer_norm = min(sizes[1:-1], default=0) >= 8 and draw(st.integers(0, 3)) == 3
    names = [draw(st.sampled_from(activations)) for _ in sizes[2:]]
    n_rows = draw(st.sampled_from([*EDGES, *LARGE_EDGES, 1100]))
    loss, seed = draw(st.sampled_from(losses)), draw(st.integers(0, 1000))
    return problem(
        sizes, n_rows, names, loss, dtype, seed, residual=residual, layer_norm=layer_norm
    )


def new_state(net, method):
    n_moments = {"plain": 0, "adam": 2}.get(method, 1)
    return OptimizerState(method, 1, 0, 0, *(np.zeros_like(net.params) for _ in range(n_moments)))


def descend(net, data, rule, rates):
    """Epochs straight from the backend, without the checks of `train`. Returns their losses."""
    passes, n_threads = passes_of(net)
    state = new_state(net, rule.method)
    return passes.descend(data, rule, state, None, np.array(rates, float), np.inf, n_threads)


def assert_close(actual, expected, tolerance):
    """In norm, relative to the expected value's."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def on_numpy(function, *args, **options):
    with fastnn.config_context(backend="numpy"):
        return function(*args, **options)


def run_python(code, cwd=None, **environment):
    """Run a script in a new process with only the given fastnn settings, and return its output."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FASTNN_", "OMP_"))}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=inherited | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
