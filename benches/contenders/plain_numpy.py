"""The script that a careful numpy user writes: BLAS products, and in-place passes between them."""

import numpy as np

from benches.workloads import HUBER_DELTA, QUANTILE, RATES


def sigmoid(z):
    np.exp(np.negative(z, out=z), out=z)
    z += 1
    return np.reciprocal(z, out=z)


def softmax(z):
    z -= z.max(axis=1, keepdims=True)
    np.exp(z, out=z)
    z /= z.sum(axis=1, keepdims=True)
    return z


ACTIVATIONS = {  # the function, and its slope given its value
    "relu": (lambda z: np.maximum(z, 0, out=z), lambda a: a > 0),
    "tanh": (lambda z: np.tanh(z, out=z), lambda a: 1 - a * a),
    "sigmoid": (sigmoid, lambda a: a * (1 - a)),
}
LINKS = {"cross_entropy": softmax, "binary_cross_entropy": sigmoid, "poisson": np.exp}
SLOPES = {  # by the logits, given outputs - targets, where it is not just that
    "absolute_error": np.sign,
    "huber": lambda r: np.clip(r, -HUBER_DELTA, HUBER_DELTA),
    "quantile": lambda r: (r > 0) - r.dtype.type(QUANTILE),
}


def forward(layers, X, activation, loss):
    values = [X]
    for number, (weights, biases) in enumerate(layers, 1):
        z = values[-1] @ weights
        z += biases
        values.append(z if number == len(layers) else ACTIVATIONS[activation][0](z))
    if loss in LINKS:
        values[-1] = LINKS[loss](values[-1])
    return values


def backward(layers, values, Y, activation, loss):
    deltas = values[-1] - Y
    if loss in SLOPES:
        deltas = SLOPES[loss](deltas)
    deltas /= len(Y)
    gradients = []
    for number in reversed(range(len(layers))):
        gradients.insert(0, (values[number].T @ deltas, deltas.sum(axis=0)))
        if number:
            deltas = deltas @ layers[number][0].T
            deltas *= ACTIVATIONS[activation][1](values[number])
    return gradients


def binary_cross_entropy(outputs, Y):
    return -np.log(np.where(Y, outputs, 1 - outputs)).sum() / len(Y)


def adam_step(param, gradient, first, second, step):
    first *= 0.9
    first += 0.1 * gradient
    second *= 0.999
    gradient *= gradient
    gradient *= 0.001
    second += gradient
    change = np.sqrt(second, out=gradient)
    change += 1e-8
    np.divide(first, change, out=change)
    change *= RATES["adam"] * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
    param -= change


def prepare(w):
    if not w.is_plain:
        return None
    layers, (X, Y) = w.layers(), w.data()
    params = [part for layer in layers for part in layer]
    moments, n_steps = [(np.zeros_like(p), np.zeros_like(p)) for p in params], 0

    def gradient():
        values = forward(layers, X, w.activation, w.loss)
        if w.loss == "binary_cross_entropy":  # it is spared the value of any other loss
            binary_cross_entropy(values[-1], Y)
        return backward(layers, values, Y, w.activation, w.loss)[-1][0]

    def train():
        nonlocal n_steps
        for step in range(w.steps):
            rows = slice(step % w.batches * w.batch, (step % w.batches + 1) * w.batch)
            values = forward(layers, X[rows], w.activation, w.loss)
            slopes = [
                g for pair in backward(layers, values, Y[rows], w.activation, w.loss) for g in pair
            ]
            n_steps += 1
            for param, slope, state in zip(params, slopes, moments, strict=True):
                if w.task != "gd":
                    adam_step(param, slope, *state, n_steps)
                else:
                    param -= RATES["gd"] * slope
        return layers[-1][0]

    def predict():
        return forward(layers, X, w.activation, w.loss)[-1]

    return {"predict": predict, "gradient": gradient}.get(w.task, train)
