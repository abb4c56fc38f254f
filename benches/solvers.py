"""Time to a trained model: the full-batch solvers against SciPy's."""

import statistics
import warnings
from contextlib import suppress

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale
from threadpoolctl import ThreadpoolController

import fastnn
from benches.contenders import plain_numpy
from benches.harness import best_of_cores, figure, processes_for, publish, table, timed
from benches.tables import data_folder, load_scaled

SEEDS = range(5)
SIGMOIDS = "sigmoid", "binary_cross_entropy"
SCRIPT_EVALUATIONS = 300  # what the script needs on the digits sets the goal on other data


class Reached(Exception):
    pass


def classification_problem(name):
    if name == "digits":
        X, y, _ = fastnn.load_mat(data_folder() / "digits" / "ex4data1_approx.mat")
    else:
        X, y, _ = load_scaled(name)
    return np.ascontiguousarray(X), (y[:, None] == np.unique(y)).astype(float)


def start(X, Y, seed, dtype):
    sizes = [X.shape[1], 25, Y.shape[1]]
    return fastnn.Network(sizes, *SIGMOIDS, dtype=dtype, init_scale=0.12, seed=seed)


def script(X, Y, seed, goal, max_evals, method="TNC"):
    """A plain numpy objective in X's precision, under SciPy. Returns the lowest cost seen."""
    net, costs = start(X, Y, seed, X.dtype), []

    def objective(params):
        layers = list(zip(*net.architecture.split(params.astype(X.dtype, copy=False)), strict=True))
        values = plain_numpy.forward(layers, X, *SIGMOIDS)
        penalty = sum(np.sum(weights**2) for weights, _ in layers) / (2 * len(X))
        costs.append(float(plain_numpy.binary_cross_entropy(values[-1], Y) + penalty))
        if costs[-1] <= goal:
            raise Reached
        slopes = zip(plain_numpy.backward(layers, values, Y, *SIGMOIDS), layers, strict=True)
        parts = [np.append(dw + weights / len(X), db) for (dw, db), (weights, _) in slopes]
        return costs[-1], np.concatenate(parts, dtype=np.float64)

    options = {"maxfun": max_evals}
    if method == "L-BFGS-B":  # with our history, and no early end
        options |= {"maxcor": 20, "ftol": 0, "gtol": 0}
    with suppress(Reached), np.errstate(all="ignore"):
        minimize(objective, net.params.astype(np.float64), jac=True, method=method, options=options)
    return min(costs)


def seconds_to_goal(name, goal, solver, dtype):
    X, Y = (array.astype(dtype) for array in classification_problem(name))

    def lowest_cost(seed):
        if solver in ("TNC", "L-BFGS-B"):
            return script(X, Y, seed, goal, 3000, solver)
        options = {"l2": 1, "max_evals": 3000, "callback": lambda progress: progress.loss <= goal}
        return fastnn.train(start(X, Y, seed, dtype), X, Y, solver, **options).loss

    # SciPy has a BLAS of its own, whose idle threads would take the cores from numpy's.
    pools = ThreadpoolController()
    scipys = [pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]]
    with pools.select(filepath=scipys).limit(limits=1):
        runs = [timed(lowest_cost, seed) for seed in SEEDS]
    return statistics.median(seconds if cost <= goal else np.inf for seconds, cost in runs)


def full_batch(names=("digits", "pendigits", "spambase", "magic")):
    rows = []
    with processes_for(["solvers"]) as calls:

        def best_seconds(*problem):
            return min(call(seconds_to_goal, *problem) for call in calls.values())

        for name in names:
            goal = 0.32
            if name != "digits":
                data = classification_problem(name)
                goal = max(script(*data, seed, 0, SCRIPT_EVALUATIONS) for seed in SEEDS[:3])
            row = [name, f"{goal:.3f}"]
            for *solvers, dtype in [("TNC", "tnc", "float64"), ("L-BFGS-B", "lbfgs", "float32")]:
                theirs, ours = (best_seconds(name, goal, solver, dtype) for solver in solvers)
                row += [f"{figure(theirs)} s", f"{figure(ours)} s ({theirs / ours:.1f}x)"]
            rows.append(row)
    header = ["Data", "Cost", "SciPy's TNC", "`tnc`", "SciPy's L-BFGS-B", "`lbfgs`"]
    publish("full-batch", table(header, rows), "solvers.md")


def friedman_with_lm(X, y):
    def fit(seed):
        net = fastnn.Network([5, 20, 1], "tanh", dtype="float64", seed=seed)
        result = fastnn.train(net, X, y, "lm", max_iter=5000, callback=lambda p: p.loss <= 5e-7)
        return result.seconds, result.n_iter, 2 * result.loss

    return sorted(map(fit, SEEDS))[len(SEEDS) // 2]


def friedman_with_scikit_learn(X, y):
    warnings.simplefilter("ignore")
    options = {"solver": "lbfgs", "alpha": 0, "tol": 0, "max_iter": 10**5, "max_fun": 10**5}
    mlp = MLPRegressor(hidden_layer_sizes=20, activation="tanh", random_state=0, **options)
    return timed(mlp.fit, X, y)[0], mlp.n_iter_, np.mean((mlp.predict(X) - y) ** 2)


def friedman():
    data, rows = [scale(part) for part in make_friedman1(2000, 5, random_state=0)], []
    for name, fit in {
        "`lm`": friedman_with_lm,
        "scikit-learn's `lbfgs`": friedman_with_scikit_learn,
    }.items():
        seconds, n_iter, error = best_of_cores(fit, *data)
        rows.append([name, figure(seconds), f"{n_iter:,}", f"{error:.1e}"])
    publish(
        "friedman",
        table(["Solver", "Seconds", "Iterations", "Mean squared error"], rows),
        "solvers.md",
    )


if __name__ == "__main__":
    full_batch()
    friedman()
