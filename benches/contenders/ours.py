"""fastnn through its public calls. It alone pays for shuffling each epoch."""

from dataclasses import replace

import numpy as np

import fastnn
from benches.contenders import plain_numpy
from benches.workloads import RATES


def network(w):
    return fastnn.Network.from_layers(*zip(*w.layers(), strict=True), w.activation, w.loss)


def unchecked(w, shuffle=True):
    net, (X, Y) = network(w), w.data()
    if w.task == "predict":
        return lambda: net.predict(X)
    if w.task == "gradient":
        return lambda: net.architecture.split(net.loss_and_grad(X, Y)[1])[0][-1]
    if w.loss == "cross_entropy":
        Y = Y.argmax(axis=1)
    options = {"batch_size": w.batch, "shuffle": shuffle} if w.task == "adam" else {}

    def run():
        fastnn.train(
            net,
            X,
            Y,
            w.task,
            learning_rate=RATES[w.task],
            max_iter=w.epochs,
            resume=True,
            **options,
        )
        return net.weights[-1]

    return run


def check(run, w):
    """Hold a contender's first call to plain numpy's. For training, compare the change."""
    start = w.layers()[-1][0] if w.task in RATES else 0
    ours, expected = np.asarray(run()) - start, plain_numpy.prepare(w)() - start
    # Adam's first steps are the gradient's signs, and rounding can flip those of the smallest.
    tolerance = 2e-2 if w.task == "adam" else 1e-4
    # The size is zero where a narrow ReLU layer is dead from the start.
    error, size = np.linalg.norm(ours - expected), np.linalg.norm(expected)
    if not error <= tolerance * size:
        raise AssertionError(f"{w.name} differs from plain numpy by {error:.1e} in {size:.1e}")


def prepare(w):
    brief = replace(w, batches=min(w.batches, 2), epochs=1)
    check(unchecked(brief, shuffle=False), brief)
    return unchecked(w)
