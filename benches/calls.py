"""The public calls on a network, on a tiny and a large input, beside the nearest peer.

The race has whole steps, and the estimators, the tables and the files have benchmarks of their own.
"""

import copy
import pickle
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import scipy.sparse
import torch

import fastnn
from benches.contenders import ours, plain_numpy
from benches.harness import figure, own_process, publish, seconds_per_call, table
from benches.workloads import Workload

KIND = "tanh", "squared_error"
SIZES = {"Tiny": ((5, 12, 3), 8), "Large": ((350, 600, 300, 20), 3000)}


def as_torch(sizes):
    layers = [m for pair in pairwise(sizes) for m in (torch.nn.Linear(*pair), torch.nn.Tanh())]
    return torch.nn.Sequential(*layers[:-1])


def numpy_jacobian(layers, X):
    """In the cheaper direction."""
    slopes = [1 - values * values for values in plain_numpy.forward(layers, X, *KIND)[1:-1]]
    matrices = [weights for weights, _ in layers]
    if X.shape[1] >= matrices[-1].shape[1]:
        matrices, slopes = [weights.T for weights in matrices[::-1]], slopes[::-1]
    result = matrices[0]
    for weights, slope in zip(matrices[1:], slopes, strict=True):
        gated = result * slope[:, None, :]
        result = (gated.reshape(-1, len(weights)) @ weights).reshape(*gated.shape[:2], -1)
    return result


def pairs(sizes, rows, folder):
    """For each call: our way, the peer's name, and its way."""
    w = Workload("", sizes, *KIND, "float32", "adam", rows)
    net, layers, (X, Y), model = ours.network(w), w.layers(), w.data(), as_torch(sizes)
    turned = Workload("", (3, *sizes[1:-1], 200), *KIND, "float32", "adam", rows // 4)
    wide_net, wide_layers, few_inputs = ours.network(turned), turned.layers(), turned.data()[0]
    objective, sparse = fastnn.Objective(net, X, Y), scipy.sparse.csr_array(X * (X > 2))
    lists, doubles, path = X.tolist(), np.asfortranarray(X, float), folder / "model.onnx"
    fastnn.to_onnx(net, path)

    def forward(inputs=X):
        return plain_numpy.forward(layers, inputs, *KIND)

    def gradient():
        return plain_numpy.backward(layers, forward(), Y, *KIND)

    def torch_vjp():
        inputs = torch.from_numpy(X).requires_grad_()
        torch.autograd.grad(model(inputs), [*model.parameters(), inputs], torch.from_numpy(Y))

    def torch_epoch():
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for x, y in zip(
            torch.from_numpy(X).split(200), torch.from_numpy(Y).split(200), strict=True
        ):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()

    yield "`Network(...)`", lambda: fastnn.Network(sizes), "PyTorch", lambda: as_torch(sizes)
    yield "`copy`", net.copy, "PyTorch", lambda: copy.deepcopy(model)
    round_trips = [lambda each=each: pickle.loads(pickle.dumps(each)) for each in (net, model)]
    yield "a pickle, there and back", round_trips[0], "PyTorch", round_trips[1]
    yield "`predict`", lambda: net.predict(X), "numpy", forward
    yield (
        "`predict`, lists",
        lambda: net.predict(lists),
        "numpy",
        lambda: forward(np.float32(lists)),
    )
    yield (
        "`predict`, float64 by columns",
        lambda: net.predict(doubles),
        "numpy",
        lambda: forward(np.float32(doubles)),
    )
    yield "`predict`, sparse", lambda: net.predict(sparse), "SciPy", lambda: forward(sparse)
    yield (
        "`Predictor(net)`",
        lambda: fastnn.Predictor(net),
        "ONNX Runtime",
        lambda: onnxruntime.InferenceSession(path),
    )
    yield "`layer_outputs`", lambda: net.layer_outputs(X), "numpy", forward
    few = X[: rows // 4]
    yield "`jacobian`", lambda: net.jacobian(few), "numpy", lambda: numpy_jacobian(layers, few)
    yield (
        "`jacobian`, 3 inputs and 200 outputs",
        lambda: wide_net.jacobian(few_inputs),
        "numpy",
        lambda: numpy_jacobian(wide_layers, few_inputs),
    )
    yield "`loss_and_grad`", lambda: net.loss_and_grad(X, Y), "numpy", gradient
    x0 = objective.x0
    yield "calling an `Objective`", lambda: objective(x0), "numpy", gradient
    yield "`vjp`", lambda: net.vjp(X, Y), "PyTorch", torch_vjp
    yield (
        "`train`, one epoch of `adam`",
        lambda: fastnn.train(net, X, Y, "adam", max_iter=1),
        "PyTorch",
        torch_epoch,
    )


def measure(size):
    with tempfile.TemporaryDirectory() as folder:
        return {
            (name, peer): [seconds_per_call(run, budget=0.05) for run in (mine, theirs)]
            for name, mine, peer, theirs in pairs(*SIZES[size], Path(folder))
        }


def main():
    with own_process(1) as call:  # so that no library's idle threads spin in another's turn
        columns = [call(measure, size) for size in SIZES]
    rows = [
        [*key, *(f"{figure(1e6 * c[key][0])} ({c[key][1] / c[key][0]:.1f}x)" for c in columns)]
        for key in columns[0]
    ]
    publish("network-calls", table(["µs a call", "Peer", *SIZES], rows))


if __name__ == "__main__":
    main()
