"""Input as people have it gives the clean result, and bad input an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from problems import assert_close, problem

import fastnn

pytestmark = pytest.mark.usefixtures("backend")


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


FORMS = {
    **{code: lambda X, code=code: X.astype(code) for code in [*"bBhHiIqQefdgO", ">f8"]},
    "fortran": np.asfortranarray,
    "fortran bytes": lambda X: np.asfortranarray(X, "uint8"),
    "strided": lambda X: X.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "part of a wider array": lambda X: np.hstack([X, np.full_like(X, np.nan)])[:, : X.shape[1]],
    "read-only": read_only,
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda X: pd.DataFrame(X).convert_dtypes(),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}


def everything(net, X, Y, weights):
    net = net.copy()
    fastnn.train(net, X, Y, sample_weight=weights, batch_size=70, max_iter=2, seed=0)
    return net.params, net.predict(X), net.loss_and_grad(X, Y, 1, weights)[1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sizes", [[3, 5, 2], [70, 32, 17]])
def test_any_form_gives_the_clean_result(backend, dtype, form, sizes):
    net, rng = problem(sizes, 1, dtype=dtype)[0], np.random.default_rng(0)
    X, Y, weights = (rng.integers(3, size=(150, n)).astype(dtype) for n in (sizes[0], sizes[-1], 1))
    given = FORMS[form](X), FORMS[form](Y), np.asarray(FORMS[form](weights))[:, 0]
    # BLAS sums in an order that depends on the layout. The kernels do not.
    tolerance = 100 * np.finfo(dtype).eps if backend == "numpy" else 0
    for pair in zip(everything(net, *given), everything(net, X, Y, weights[:, 0]), strict=True):
        assert_close(*pair, tolerance)
    np.testing.assert_array_equal(np.asarray(given[0], dtype), X)


def test_booleans_and_broadcast_rows():
    net, X, _ = problem([5, 4, 2], 40)
    assert_close(net.predict(X > 0), net.predict((X > 0).astype(float)), 1e-15)
    assert_close(net.predict(np.broadcast_to(X[0], X.shape)), net.predict(X[[0] * 40]), 1e-15)


@pytest.mark.parametrize(
    "kind", ["csr_array", "csr_matrix", "csc_array", "coo_matrix", "lil_array"]
)
def test_sparse_formats(kind):
    net, X, Y = problem([30, 8, 2], 150)
    X = (X > 1).astype("int8")
    X[:3] = 0
    sparse = getattr(scipy.sparse, kind)(X)
    for pair in zip(everything(net, sparse, Y, None), everything(net, X, Y, None), strict=True):
        assert_close(*pair, 1e-12)
    assert_close(net.predict(sparse.tocsr()[:3]), net.predict(X[:3]), 1e-15)


def corrupt(part, index, value):
    X = scipy.sparse.csr_array(np.ones((4, 3)))
    getattr(X, part)[index] = value
    return X


def with_value(value, dtype="float64"):
    X = np.ones((4, 3), dtype)
    X[2, 1] = value
    return X


BAD_X = [
    (np.ones((4, 2)), "2 features.*3 inputs"),
    (np.ones(3), "must be 2-D"),
    (np.ones((4, 3, 1)), "must be 2-D"),
    (np.ones((0, 3)), "empty"),
    (with_value(np.nan), "NaN in row 2, column 1"),
    (with_value(-np.inf, "float32"), "infinity in row 2, column 1"),
    (with_value(np.nan, "float16"), "NaN"),
    (with_value(1e300), "too large for float32"),
    (with_value(None, object), "NaN|missing"),
    (with_value(1j, complex), "real numbers"),
    (np.full((4, 3), "1"), "real numbers"),
    ([[1, 2, 3], [1]], "rectangular"),
    ([[1, 2], [1, 2, 3, 4]], "rectangular"),
    ([[1, 2, "3"]], "real numbers"),
    (np.ma.masked_equal(with_value(5), 5), "masked"),
    (None, "got None"),
    (corrupt("data", 2, np.nan), "NaN"),
    (corrupt("indices", 2, 3), "ind"),
    (corrupt("indices", 2, -1), "ind"),
    (corrupt("indptr", 1, 99), "indptr"),
    (corrupt("indptr", 0, -1), "indptr"),
    (corrupt("indptr", -1, 99), "indptr"),
]


@pytest.mark.parametrize(("X", "cause"), BAD_X)
def test_bad_inputs_are_named_and_change_nothing(X, cause):
    net, Y = fastnn.Network([3, 4, 1], "tanh", seed=0), np.ones(4)
    before = net.params.copy()
    for call in (net.predict, net.layer_outputs, net.jacobian):
        with pytest.raises(ValueError, match=cause):
            call(X)
    with pytest.raises(ValueError, match=cause):
        net.loss_and_grad(X, Y, sample_weight=[1, 1, 0, 1])
    with pytest.raises(ValueError, match=cause):
        fastnn.train(net, X, Y, batch_size=1)
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize(
    ("loss", "Y", "options", "cause"),
    [
        ("cross_entropy", [1, 10], {}, "class index 10.*0 to 9"),
        ("binary_cross_entropy", [-1, 1], {}, "class index -1"),
        ("cross_entropy", [0.5, 1], {}, "whole numbers"),
        ("cross_entropy", [np.nan, 1], {}, "Y contains NaN"),
        ("cross_entropy", [1, 1, 1], {}, "2 rows.*shape"),
        ("binary_cross_entropy", np.full((2, 10), 2), {}, "between 0 and 1"),
        ("poisson", np.full((2, 10), -1), {}, "out of range for poisson"),
        ("squared_error", [1, 2], {}, r"need shape \(2, 10\)"),
        ("squared_error", np.full((2, 10), np.inf), {}, "Y contains infinity"),
        ("cross_entropy", [1, 1], {"sample_weight": [1, -1]}, "negative"),
        ("cross_entropy", [1, 1], {"sample_weight": [0, 0]}, "zero for every row"),
        ("cross_entropy", [1, 1], {"sample_weight": [1]}, "sample_weight has shape"),
        ("cross_entropy", [1, 1], {"l2": -1}, "l2"),
    ],
)
def test_bad_targets_and_weights(loss, Y, options, cause):
    net = fastnn.Network([3, 10], loss=loss)
    for call in (fastnn.Network.loss_and_grad, fastnn.train):
        with pytest.raises(ValueError, match=cause):
            call(net, np.ones((2, 3)), Y, **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sizes": [3]}, "inputs' and the outputs'"),
        ({"sizes": [3, 0, 1]}, "at least 1"),
        ({"sizes": [3, 2.5]}, "integer"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"activation": ["relu", "tanh"]}, "1 hidden layers"),
        ({"loss": "mse"}, "squared_error"),
        ({"loss": "cross_entropy"}, "softmax over one output"),
        ({"loss": "quantile", "quantile": 1}, "quantile"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"init": "he"}, "uniform"),
    ],
)
def test_bad_networks(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        fastnn.Network(**{"sizes": [3, 4, 1]} | arguments)
