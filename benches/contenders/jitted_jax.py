"""JAX, with the data already on its device.

The whole loop is inside `jit` and `lax.scan`, unless the task is to call each step from Python.
"""

from functools import partial

import jax
import jax.numpy as jnp

from benches.workloads import HUBER_DELTA, QUANTILE, RATES

ACTIVATIONS = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "gelu": partial(jax.nn.gelu, approximate=False),
}
LINKS = {
    "cross_entropy": jax.nn.softmax,
    "binary_cross_entropy": jax.nn.sigmoid,
    "poisson": jnp.exp,
}


def huber(z, y):
    clipped = jnp.minimum(jnp.abs(z - y), HUBER_DELTA)
    return clipped * (jnp.abs(z - y) - clipped / 2)


LOSSES = {
    "squared_error": lambda z, y: (z - y) ** 2 / 2,
    "absolute_error": lambda z, y: jnp.abs(z - y),
    "huber": huber,
    "quantile": lambda z, y: jnp.maximum(QUANTILE * (y - z), (1 - QUANTILE) * (z - y)),
    "poisson": lambda z, y: jnp.exp(z) - y * z,
    "cross_entropy": lambda z, y: -y * jax.nn.log_softmax(z),
    "binary_cross_entropy": lambda z, y: jax.nn.softplus(z) - y * z,
}


def gd_step(state, gradient):
    return (jax.tree.map(lambda p, g: p - RATES["gd"] * g, state[0], gradient),)


def adam_step(state, gradient):
    layers, first, second, count = state
    count += 1
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
    rate = RATES["adam"] * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    layers = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), layers, first, second
    )
    return layers, first, second, count


def prepare(w):
    jax.config.update("jax_enable_x64", w.dtype == "float64")
    layers, (X, Y) = jax.tree.map(jnp.asarray, (w.layers(), w.data()))

    operands = jnp.bfloat16 if w.matmul == "bfloat16" else X.dtype
    if w.task == "predict":
        layers = [(weights.astype(operands), biases) for weights, biases in layers]
    if w.deep:  # gains and shifts
        layers[:-1] = [(*layer, jnp.ones_like(layer[1]), layer[1] * 0) for layer in layers[:-1]]

    def affine(x, weights, biases):
        return (x.astype(operands) @ weights.astype(operands)).astype(biases.dtype) + biases

    def logits(layers, x):
        for number, (weights, biases, *norm) in enumerate(layers[:-1]):
            sums = affine(x, weights, biases)
            if norm:
                sums = norm[0] * jax.nn.standardize(sums, epsilon=1e-5) + norm[1]
            units = ACTIVATIONS[w.activation](sums)
            x = x + units if w.skips(number) else units
        return affine(x, *layers[-1])

    def loss(layers, x, y):
        return LOSSES[w.loss](logits(layers, x), y).sum() / len(x)

    if w.task == "predict":
        predict = jax.jit(lambda layers, x: LINKS.get(w.loss, lambda z: z)(logits(layers, x)))
        return lambda: predict(layers, X).block_until_ready()
    if w.task == "gradient":
        gradient = jax.jit(jax.value_and_grad(loss))
        return lambda: gradient(layers, X, Y)[1][-1][0].block_until_ready()

    update, state = gd_step, (layers,)
    if w.task != "gd":
        moments = [jax.tree.map(jnp.zeros_like, layers) for _ in range(2)]
        update, state = adam_step, (layers, *moments, jnp.zeros((), w.dtype))
    if w.batches > 1:
        X, Y = (array.reshape(w.batches, w.batch, -1) for array in (X, Y))

    def step(state, batch):
        return update(state, jax.grad(loss)(state[0], *batch)), None

    @jax.jit
    def epochs(state, X, Y):
        def epoch(state, _):
            return jax.lax.scan(step, state, (X, Y)) if w.batches > 1 else step(state, (X, Y))

        return jax.lax.scan(epoch, state, length=w.epochs)[0]

    def train():
        nonlocal state
        state = epochs(state, X, Y)
        return state[0][-1][0].block_until_ready()

    if w.task in ("gd", "adam"):
        return train
    one_step = jax.jit(lambda state, x, y: step(state, (x, y))[0], donate_argnums=0)
    batches = (list(zip(X, Y, strict=True)) if w.batches > 1 else [(X, Y)]) * w.epochs

    def train_from_python():
        nonlocal state
        for x, y in batches:
            state = one_step(state, x, y)
        return state[0][-1][0].block_until_ready()

    return train_from_python
