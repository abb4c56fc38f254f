"""fastnn through its public calls. It alone pays for shuffling each epoch."""

from dataclasses import replace

import numpy as np

import fastnn
from benches.contenders import plain_numpy
from benches.workloads import RATES


def network(w):
    weights, biases = zip(*w.layers(), strict=True)
    kinds = {"residual": w.deep, "layer_norm": w.deep}
    return fastnn.Network.from_layers(weights, biases, w.activation, w.loss, **kinds)


def _single_steps(w, net, X, Y, targets):
    stepper = fastnn.Stepper(net, "adam", learning_rate=RATES[w.task])
    parts = np.split(X, w.batches), np.split(targets if w.task == "step" else Y, w.batches)
    batches = list(zip(*parts, strict=True)) * w.epochs
    link = plain_numpy.LINKS.get(w.loss, lambda logits: logits)

    def run_steps():
        for x, y in batches:
            stepper.step(x, y)
        return net.weights[-1]

    def run_own_loss():
        for x, y in batches:
            deltas = link(stepper.forward(x))
            deltas -= y
            deltas /= len(y)
            stepper.backward(deltas)
        return net.weights[-1]

    return run_steps if w.task == "step" else run_own_loss


def _run_as_configured(w, shuffle):
    net, (X, Y) = network(w), w.data()
    targets = Y.argmax(axis=1) if w.loss == "cross_entropy" else Y
    if w.task == "predict":
        with fastnn.config_context(matmul=w.matmul):
            model = fastnn.Predictor(net) if w.packed else net
        return lambda: model.predict(X)
    if w.task == "gradient":
        last = [tensor for tensor in net.architecture.tensors if tensor.name == "weights"][-1]
        return lambda: last.view(net.loss_and_grad(X, targets)[1])
    if w.task in ("step", "own-loss"):
        return _single_steps(w, net, X, Y, targets)
    options = {"learning_rate": RATES[w.task], "max_iter": w.epochs, "resume": True}
    if w.task == "adam":
        options |= {"batch_size": w.batch, "shuffle": shuffle}

    def run():
        fastnn.train(net, X, targets, w.task, **options)
        return net.weights[-1]

    return run


def unchecked(w, shuffle=True):
    run = _run_as_configured(w, shuffle)
    return run if w.matmul == "float32" else fastnn.config_context(matmul=w.matmul)(run)


def _reference(w):
    """Plain numpy's result in full precision or, for layers that it lacks, the numpy backend's."""
    w = replace(w, matmul="float32")
    if not w.deep:
        return plain_numpy.prepare(w)()
    with fastnn.config_context(backend="numpy"):
        return unchecked(w, shuffle=False)()


def check(run, w):
    """Hold a contender's first call to the reference. For training, compare the change."""
    start = w.layers()[-1][0] if w.task in RATES else 0
    ours, expected = np.asarray(run()) - start, _reference(w) - start
    # Adam's first steps are the gradient's signs, and rounding can flip those of the smallest.
    by_adam = w.task in RATES and w.task != "gd"
    tolerance = 2e-2 if by_adam else 1e-4
    if w.matmul == "bfloat16":  # which has 8 significant bits
        tolerance = 0.2 if by_adam else 1e-2
    # The size is zero where a narrow ReLU layer is dead from the start.
    error, size = np.linalg.norm(ours - expected), np.linalg.norm(expected)
    if not error <= tolerance * size:
        raise AssertionError(f"{w.name} differs from the reference by {error:.1e} in {size:.1e}")


def prepare(w):
    brief = replace(w, batches=min(w.batches, 2), epochs=1)
    check(unchecked(brief, shuffle=False), brief)
    return unchecked(w)
