"""`matmul="bfloat16"`: the rounding against PyTorch's, and the kernels against numpy."""

import numpy as np
import pytest
from problems import assert_close, descend, on_numpy, problem, run_python

import fastnn
from fastnn.backends import why_no_bfloat16
from fastnn.backends.interface import Rule
from fastnn.model.dataset import as_dataset
from fastnn.model.predictor import PackedNetwork
from fastnn.spec.precision import to_bfloat16


def allowed(function, *args):
    with fastnn.config_context(matmul="bfloat16"):
        return function(*args)


def test_the_rounding_is_pytorchs():
    torch = pytest.importorskip("torch")
    values = np.random.default_rng(0).integers(2**32, size=99_999, dtype="uint32")
    values[::3] &= 0xFFFF8000  # ties
    values = values.view("float32")
    np.testing.assert_array_equal(to_bfloat16(values), torch.tensor(values).bfloat16().float())


def test_one_layer_by_hand(backend):
    net, X, _ = problem([131, 70], 50, dtype="float32")
    rounded = (lambda x: x) if why_no_bfloat16(backend) else to_bfloat16
    deltas, weights = X[:, :70], net.weights[0]
    expected = rounded(X) @ rounded(weights) + net.biases[0]
    assert_close(allowed(net.predict, X), expected, 1e-6)
    assert_close(allowed(PackedNetwork, net).predict(X[:1]), expected[:1], 1e-6)
    d_params, d_X = allowed(net.vjp, X, deltas)
    assert_close(d_params, np.append(rounded(X).T @ rounded(deltas), deltas.sum(0)), 1e-6)
    assert_close(d_X, rounded(deltas) @ rounded(weights).T, 1e-6)


def everything(net, X, Y, n_threads=2):
    net = net.copy()
    with fastnn.config_context(matmul="bfloat16", n_threads=n_threads):
        results = net.predict(X), PackedNetwork(net).predict(X), net.loss_and_grad(X, Y)[1]
        before, data = net.params.copy(), as_dataset(net.architecture, net.dtype, X, Y)
        descend(net, data, Rule("plain", min(len(X), 200), 1, 0), [0.01])
    return *results, net.params - before


@pytest.mark.parametrize(
    ("sizes", "n_rows"),
    [([785, 257, 129, 10], 131), ([3001, 33, 300], 17), ([70, 400, 400, 2], 2500), ([40, 999], 45)],
)
def test_the_kernels_round_as_numpy_does(native_backend, sizes, n_rows):
    """A sum that differs in its last bit can round the other way, in about one value of 10,000."""
    if reason := why_no_bfloat16(native_backend):
        pytest.skip(reason)
    net, X, Y = problem(sizes, n_rows, "gelu", dtype="float32")
    results = everything(net, X, Y)
    for pair in zip(results, on_numpy(everything, net, X, Y), strict=True):
        assert_close(*pair, 3e-4)
    for n_threads in (1, 16):
        for pair in zip(everything(net, X, Y, n_threads), results, strict=True):
            np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(
    ("sizes", "n_rows", "dtype"),
    [([20, 100, 3], 99, "float32"), ([200, 200], 99, "float64"), ([200, 200], 3, "float32")],
)
def test_where_it_would_not_pay_nothing_is_rounded(backend, sizes, n_rows, dtype):
    net, X, _ = problem(sizes, n_rows, dtype=dtype)
    np.testing.assert_array_equal(allowed(net.predict, X), net.predict(X))


def test_it_is_off_unless_asked_for():
    script = "import fastnn; print(fastnn.get_config()['matmul'])"
    assert run_python(script) == "float32"
    assert run_python(script, FASTNN_MATMUL="bfloat16") == "bfloat16"
    with pytest.raises(ValueError, match="matmul must be"), fastnn.config_context(matmul="half"):
        pass
