"""Plots (the `plot` extra). Each draws on `ax`, or on a new figure, and returns the axes."""

import math
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import PercentFormatter

from fastnn.io.export import network_of
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import as_numbers
from fastnn.support.options import check_count
from fastnn.training.result import Result

GRID_POINTS = 400


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def plot_decision_boundary(model: Any, X: TableLike, y: TableLike, ax: Axes | None = None) -> Axes:
    """The predicted class over the plane, under the points, for a model of two inputs."""
    network, X, y = network_of(model), as_numbers("X", X).astype(float), np.ravel(y)
    if network.sizes[0] != 2 or X.shape != (len(y), 2):
        raise ValueError(
            f"a decision boundary needs 2 inputs and a label for each row, but the network has "
            f"{network.sizes[0]}, X has shape {X.shape} and y has {len(y)} labels"
        )
    margin = 0.08 * np.ptp(X, axis=0) + 1e-9
    across, up = np.linspace(X.min(0) - margin, X.max(0) + margin, GRID_POINTS).T
    outputs = network.predict(np.dstack(np.meshgrid(across, up)).reshape(-1, 2))
    predicted = outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(axis=1)
    classes = getattr(model, "classes_", np.arange(max(outputs.shape[1], 2)))
    colours = [f"C{number}" for number in range(len(classes))]
    ax = _axes(ax)
    ax.imshow(
        predicted.reshape(GRID_POINTS, GRID_POINTS),
        ListedColormap(colours),
        vmin=-0.5,
        vmax=len(classes) - 0.5,
        alpha=0.25,
        aspect="auto",
        origin="lower",
        interpolation="nearest",
        extent=(across[0], across[-1], up[0], up[-1]),
    )
    points = [
        ax.scatter(X[y == label, 0], X[y == label, 1], s=14, c=colour)
        for label, colour in zip(classes, colours, strict=True)
    ]
    for text in ax.legend(points, map(str, classes), title="class").get_texts():
        text.set_parse_math(False)  # a label with dollar signs is still text
    return ax


def plot_loss_curve(result: Result | Any, ax: Axes | None = None) -> Axes:
    """The loss by iteration, from `train`'s result or from a fitted MLP estimator."""
    if isinstance(result, Result):
        curves = {"training": result.loss_curve, "validation": result.validation_curve}
    else:
        curves = {"training": result.loss_curve_}
    ax = _axes(ax)
    for name, curve in curves.items():
        if curve:
            ax.plot(np.arange(1, len(curve) + 1), curve, label=name)
    losses = [loss for curve in curves.values() for loss in curve] or [0]
    ax.set(
        xlabel="iteration",
        ylabel="loss",
        yscale="log" if 0 < 20 * min(losses) < max(losses) else "linear",
    )
    ax.legend()
    return ax


def plot_weights(
    model: Any, shape: tuple[int, int] | None = None, order: Any = "C", ax: Axes | None = None
) -> Axes:
    """Each first-layer unit's weights as an image, square by default. MATLAB's need order="F"."""
    weights = network_of(model).weights[0]
    n_in, n_units = weights.shape
    height, width = shape or (math.isqrt(n_in),) * 2
    if height * width != n_in:
        raise ValueError(f"{n_in} inputs are no {height} x {width} image: give its shape")
    n_across = math.ceil(math.sqrt(n_units))
    sheet = np.full((math.ceil(n_units / n_across), height + 1, n_across, width + 1), np.nan)
    for unit, column in enumerate(weights.T):
        image = column.reshape((height, width), order=order) / (np.abs(column).max() or 1)
        sheet[unit // n_across, :-1, unit % n_across, :-1] = image
    ax = _axes(ax)
    ax.imshow(sheet.reshape(-1, n_across * (width + 1))[:-1, :-1], "gray", vmin=-1, vmax=1)
    ax.set_axis_off()
    return ax


def plot_importances(model: Any, max_columns: int = 15, ax: Axes | None = None) -> Axes:
    """A fitted tabular estimator's `feature_importances_`, the largest first."""
    importances = model.feature_importances_
    names, sizes = _largest(list(model.columns_), importances, max_columns)
    ax = _axes(ax)
    _bars(ax, names, sizes, [f"{size:.1%}" for size in sizes], "C0")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("share of all the columns' effect on the predictions")
    return ax


def plot_explanation(
    explanation: Any,
    row: int = 0,
    output: int | None = None,
    max_columns: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """How each column moves one row's prediction from the base value, from `model.explain(X)`.

    `output` numbers a class, a target or a quantile. A classifier's default is the likeliest class.
    """
    values = explanation.values[row].reshape(len(explanation.feature_names), -1)
    bases = np.ravel(explanation.base_values[row])
    predictions = bases + values.sum(axis=0)
    if output is None and explanation.classes is None and len(bases) > 1:
        raise ValueError(f"there are {len(bases)} outputs: choose one by its number, as output=0")
    output = int(predictions.argmax()) if output is None else output
    names, shares = _largest(explanation.feature_names, values[:, output], max_columns)
    ax = _axes(ax)
    colours = ["C3" if share > 0 else "C0" for share in shares]
    _bars(ax, names, shares, [_rounded(share, "+") for share in shares], colours)
    ax.axvline(0, color="black", linewidth=0.8)
    classes = explanation.classes
    what = "prediction" if classes is None else f"probability of {classes[output]}"
    ax.set_xlabel(f"share of the {what}", parse_math=False)
    start, end = _rounded(bases[output]), _rounded(predictions[output])
    ax.set_title(f"from {start} for an average row to {end}")
    return ax


def _largest(names: list[str], values: Array, count: int) -> tuple[list[str], Array]:
    """By size. Past `count` of them, the last stands for the sum of all the rest."""
    order = np.argsort(-np.abs(values), kind="stable")
    if len(order) <= check_count("max_columns", count):
        return [names[column] for column in order], values[order]
    shown, rest = order[: count - 1], order[count - 1 :]
    labels = [*(names[column] for column in shown), f"{len(rest)} others"]
    return labels, np.append(values[shown], values[rest].sum())


def _bars(ax: Axes, names: list[str], values: Array, texts: list[str], colour: Any) -> None:
    """Horizontal bars from the top down, each with its name and its text."""
    places = np.arange(len(names))
    ax.barh(places, values, color=colour)
    for place, value, text in zip(places, values, texts, strict=True):
        ax.annotate(text, (max(value, 0), place), (3, 0), textcoords="offset points", va="center")
    ax.set_yticks(places, names, parse_math=False)  # a name with dollar signs is still text
    ax.invert_yaxis()
    lowest, highest = min(values.min(), 0), max(values.max(), 0)
    span = highest - lowest or 1
    ax.set_xlim(1.05 * lowest, highest + 0.3 * span)  # with room for the texts
    ax.locator_params("x", nbins=4)


def _rounded(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:{sign}.4g}"
