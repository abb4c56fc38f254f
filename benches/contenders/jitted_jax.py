"""JAX, with the whole loop inside `jit` and `lax.scan`, and the data already on its device."""

import jax
import jax.numpy as jnp

from benches.workloads import HUBER_DELTA, QUANTILE, RATES

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}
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

    def logits(layers, x):
        for weights, biases in layers[:-1]:
            x = ACTIVATIONS[w.activation](x @ weights + biases)
        return x @ layers[-1][0] + layers[-1][1]

    def loss(layers, x, y):
        return LOSSES[w.loss](logits(layers, x), y).sum() / len(x)

    if w.task == "predict":
        predict = jax.jit(lambda layers, x: LINKS.get(w.loss, lambda z: z)(logits(layers, x)))
        return lambda: predict(layers, X).block_until_ready()
    if w.task == "gradient":
        gradient = jax.jit(jax.value_and_grad(loss))
        return lambda: gradient(layers, X, Y)[1][-1][0].block_until_ready()

    update, state = gd_step, (layers,)
    if w.task == "adam":
        zeros = jax.tree.map(jnp.zeros_like, layers)
        update, state = adam_step, (layers, zeros, zeros, jnp.zeros((), w.dtype))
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

    return train
