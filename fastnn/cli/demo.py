"""The demonstration: two textbook problems, timed beside the numpy backend."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize  # noqa: F401  (so that its import is not timed)
from sklearn.datasets import load_digits
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split

from fastnn.backends.config import config_context, get_config
from fastnn.datasets import flower
from fastnn.io.matlab import load_mat
from fastnn.model.network import Network
from fastnn.support.arrays import Array
from fastnn.training.result import Result
from fastnn.training.train import train

SIGMOIDS: dict[str, Any] = {"activation": "sigmoid", "loss": "binary_cross_entropy"}


def _train_on_both(net: Network, X: Array, y: Array, **options: Any) -> Result:
    twin = net.copy()
    result = train(net, X, y, **options)
    with config_context(backend="numpy"):
        slow = train(twin, X, y, **options)
    print(f"  cost {result.loss:.4f} after {result.n_evals:,} evaluations; {result.status}")
    print(
        f"  {result.seconds:.3f} s on {get_config()['backend']}, {slow.seconds:.3f} s on the numpy "
        f"backend ({slow.seconds / result.seconds:.1f}x)"
    )
    return result


def _draw(folder: Path | None, name: str, plot: str, *args: Any, **options: Any) -> None:
    if folder is not None:
        from fastnn import plots

        folder.mkdir(parents=True, exist_ok=True)
        getattr(plots, plot)(*args, **options).figure.savefig(folder / f"{name}.png")
        print(f"  drew {folder / name}.png")


def _flower(plots: Path | None) -> None:
    print("\nFlower: 2-4-1, tanh, gradient descent")
    X, y = flower()
    net = Network([2, 4, 1], "tanh", "binary_cross_entropy", dtype="float64", seed=0)
    _train_on_both(net, X, y, solver="gd", learning_rate=1.2, max_iter=10_000)
    print(f"  accuracy {np.mean((net.predict(X)[:, 0] > 0.5) == y):.1%}")
    _draw(plots, "flower", "plot_decision_boundary", net, X, y)


def _digits(
    sizes: Sequence[int], training: Any, testing: Any, first: int, plots: Path | None
) -> Network:
    print(f"  {'-'.join(map(str, sizes))}, sigmoid, TNC, l2=1")
    net = Network(sizes, **SIGMOIDS, dtype="float64", init_scale=0.12, seed=0)
    result = _train_on_both(
        net, training[0], training[1] - first, solver="tnc", l2=1, max_evals=400
    )
    predicted = net.predict(testing[0]).argmax(axis=1) + first
    print(classification_report(testing[1], predicted, digits=3, zero_division=0))
    _draw(plots, "loss", "plot_loss_curve", result)
    return net


def _bundled_digits(plots: Path | None) -> None:
    print("\nscikit-learn's digits, scored on a held-out quarter")
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
    net = _digits([64, 25, 10], (X, y), (X_test, y_test), 0, plots)
    _draw(plots, "weights", "plot_weights", net)


def _digits_exercise(X: Array, y: Array, thetas: list[Array], plots: Path | None) -> None:
    print("\nThe digits exercise, scored on the training rows")
    y = y.astype(int)
    first = min(int(y.min()), 1)  # MATLAB counts classes from 1
    sizes: Sequence[int] = [X.shape[1], 25, int(y.max()) + 1 - first]
    if thetas:
        given = Network.from_thetas(thetas, **SIGMOIDS)
        costs = [given.loss_and_grad(X, y - first, l2)[0] for l2 in (0, 1)]
        accuracy, sizes = np.mean(given.predict(X).argmax(axis=1) + first == y), given.sizes
        print(
            f"  given weights: accuracy {accuracy:.2%}, cost {costs[0]:.6f}, "
            f"with l2=1 {costs[1]:.6f}"
        )
    net = _digits(sizes, (X, y), (X, y), first, plots)
    _draw(plots, "weights", "plot_weights", net, order="F")


def run(files: Sequence[Path], plots: Path | None) -> None:
    if not files:
        _flower(plots)
        _bundled_digits(plots)
        return
    X, y, thetas = load_mat(*files)
    if X is None or y is None or y.ndim != 1:
        raise ValueError(
            "the exercise needs X and a vector of labels y: add the file that has them"
        )
    _digits_exercise(X, y, thetas, plots)
