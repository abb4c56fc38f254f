import ctypes
import importlib.util
import itertools
import os
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.io
import scipy.sparse
from problems import TOLERANCE, assert_close, problem

import fastnn
from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.losses import LOSSES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def in_onnx_runtime(model, X, folder):
    fastnn.to_onnx(model, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {"X": X})


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_onnx_networks(dtype, activation, loss, tmp_path):
    net, X, _ = problem([4, 9, 6, 3], 7, activation, loss, dtype)
    for rows in (X[:1], X):
        [outputs] = in_onnx_runtime(net, rows, tmp_path)
        np.testing.assert_allclose(outputs, net.predict(rows), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("y", [["no", "sí"] * 6, [3, 5, 9] * 4, np.tile(np.eye(3), (4, 1))])
@pytest.mark.parametrize("n_rows", [1, 7])
def test_onnx_classifiers(dtype, y, n_rows, tmp_path):
    X = problem([4, 1], 12, dtype=dtype)[1]
    mlp = fastnn.MLPClassifier(max_iter=20, random_state=0).fit(X, y)
    probabilities, *labels = in_onnx_runtime(mlp, X[:n_rows], tmp_path)
    np.testing.assert_allclose(probabilities, mlp.predict_proba(X[:n_rows]), atol=1e-6)
    if np.ndim(y) == 1:
        assert labels[0].tolist() == mlp.predict(X[:n_rows]).tolist()


def test_mat_files_keep_the_order_of_many_layers(dtype, tmp_path):
    net = problem([2, *range(1, 13)], 1, dtype=dtype)[0]
    fastnn.save_mat(net, path := tmp_path / "weights.mat")
    assert scipy.io.loadmat(path)["Theta1"].shape == (1, 3)
    back = fastnn.Network.from_thetas(fastnn.load_mat(path).thetas, "relu")
    np.testing.assert_array_equal(back.params, net.params, strict=True)


@pytest.mark.parametrize(
    "content",
    [
        b"# Created by Octave 8.4.0\n# name: X\n# type: matrix\n# rows: 1\n# columns: 1\n 1\n" * 3,
        b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400),
        b"",
    ],
)
def test_an_unreadable_mat_file_says_how_to_save_one(content, tmp_path):
    (path := tmp_path / "data.mat").write_bytes(content)
    with pytest.raises(ValueError, match=r"save\('-v7'"):
        fastnn.load_mat(path)


@pytest.mark.parametrize(
    ("names", "cause"), [(["data"], r"only \['data'\]"), (["Theta1", "Theta3"], "missing")]
)
def test_a_mat_file_with_other_variables(names, cause, tmp_path):
    scipy.io.savemat(path := tmp_path / "data.mat", dict.fromkeys(names, np.eye(2)))
    with pytest.raises(ValueError, match=cause):
        fastnn.load_mat(path)


def with_class_double(path):
    """As MATLAB writes doubles that are small whole numbers: stored as uint8."""
    flags = bytes([6, 0, 0, 0, 8, 0, 0, 0])  # the tag before an array's class; uint8's is 9
    path.write_bytes(path.read_bytes().replace(flags + b"\x09", flags + b"\x06"))
    return path


def test_matlab_doubles_stay_doubles(tmp_path):
    stored = np.uint8([[0, 200]])
    scipy.io.savemat(path := tmp_path / "data.mat", {"X": stored, "y": stored, "Theta1": stored})
    assert fastnn.load_mat(path).X.dtype == "uint8"
    X, y, [theta] = fastnn.load_mat(with_class_double(path))
    assert X.dtype == theta.dtype == "float64"
    assert (X - 1).tolist() == (theta - 1).tolist() == [(y - 1).tolist()] == [[-1, 199]]


@pytest.mark.parametrize(
    ("stored", "labels"),
    [
        (np.array([["cat"], ["horse"]], object), ["cat", "horse"]),
        (np.array(["cat", "horse"]), ["cat", "horse"]),
        (np.array([1.5, 2], object), [1.5, 2]),
        (scipy.sparse.csc_array([[0.0], [2]]), [0, 2]),
        (scipy.sparse.csc_array(np.eye(2)), [[1, 0], [0, 1]]),
        (np.array([True, False]), [1, 0]),
    ],
)
def test_matlab_labels(stored, labels, tmp_path):
    scipy.io.savemat(path := tmp_path / "data.mat", {"y": stored})
    assert fastnn.load_mat(path).y.tolist() == labels


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"y": np.array(["cat", 2], object)}, "y in .* cell array"),
        ({"y": {"field": 1}}, "y in .* struct or object array"),
        ({"X": np.array([1, 2], object)}, "X in .* cell array"),
        ({"Theta1": np.array([[1j, 2]])}, "Theta1 in .* complex array"),
    ],
)
def test_matlab_variables_that_cannot_be_used(variables, cause, tmp_path):
    scipy.io.savemat(path := tmp_path / "data.mat", variables)
    with pytest.raises(ValueError, match=cause):
        fastnn.load_mat(path)


def test_two_mat_files_with_the_same_variable(tmp_path):
    for name in ("train.mat", "test.mat"):
        scipy.io.savemat(tmp_path / name, {"X": np.eye(2)})
    with pytest.raises(ValueError, match=r"both .*train.* and .*test.* have X"):
        fastnn.load_mat(tmp_path / "train.mat", tmp_path / "test.mat")


def test_importers_do_not_guess_the_activation():
    net = fastnn.Network([3, 4, 2], "sigmoid")
    with pytest.raises(ValueError, match="activation"):
        fastnn.Network.from_thetas(net.thetas())
    with pytest.raises(ValueError, match="activation"):
        fastnn.Network.from_layers(net.weights, net.biases, loss="cross_entropy")
    assert fastnn.Network.from_thetas(net.thetas()[:1]).sizes == (3, 4)


STRICT = "-std=c99 -pedantic -Wall -Wextra -Wconversion -Wdouble-promotion -Wshadow -Werror"


def in_c(model, X, folder, n_out):
    if os.name != "posix" or not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    fastnn.to_c(model, source := folder / "net.c", name="net_2")
    library = folder / "net.so"
    flags = [*STRICT.split(), "-Wmissing-prototypes", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
    predict, outputs = ctypes.CDLL(library).net_2_predict, np.empty((len(X), n_out), X.dtype)
    for x, y in zip(X, outputs, strict=True):
        predict(ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(y.ctypes.data))
    return outputs


@pytest.mark.parametrize(
    ("activation", "loss"), list(zip(ACTIVATIONS, itertools.cycle(LOSSES), strict=False))
)
def test_c_networks(dtype, activation, loss, tmp_path):
    net, X, _ = problem([4, 9, 6, 11, 3], 7, activation, loss, dtype)
    assert_close(in_c(net, X, tmp_path, 3), net.predict(X), TOLERANCE[dtype])


@pytest.mark.parametrize("hidden", [(), (5,)])
@pytest.mark.parametrize("y", [["*/ no", "sí"] * 6, [3, 5, 9] * 4, np.tile(np.eye(3), (4, 1))])
def test_c_classifiers(y, hidden, tmp_path):
    X = 300 * problem([4, 1], 12)[1]  # the exponentials would overflow
    mlp = fastnn.MLPClassifier(hidden, max_iter=2, random_state=0).fit(X, y)
    expected = mlp.predict_proba(X)
    assert_close(in_c(mlp, X, tmp_path, expected.shape[1]), expected, 1e-12)


@pytest.mark.parametrize("name", ["", "2nd", "my model", "größe", "a\n", "x(){}", "int", None])
def test_a_name_that_is_no_c_identifier(name, tmp_path):
    with pytest.raises(ValueError, match="C identifier"):
        fastnn.to_c(fastnn.Network([1, 1]), tmp_path / "net.c", name=name)
    assert not list(tmp_path.iterdir())


DEEP = [{"residual": True}, {"layer_norm": True}, {"residual": True, "layer_norm": True}]


def deep_network(dtype, options):
    net = fastnn.Network(
        [6, 6, 6, 6, 5, 5, 5], ["gelu", "sin", "relu", "tanh", "silu"], dtype=dtype, **options
    )
    rng = np.random.default_rng(0)
    net.params = rng.normal(0, 0.5, len(net.params))
    return net, rng.normal(size=(7, 6)).astype(dtype)


@pytest.mark.parametrize("options", DEEP)
def test_residual_and_normalised_networks(dtype, options, tmp_path):
    net, X = deep_network(dtype, options)
    assert_close(in_onnx_runtime(net, X, tmp_path)[0], net.predict(X), 1e-5)
    assert_close(in_c(net, X, tmp_path, 5), net.predict(X), TOLERANCE[dtype])
    fastnn.save(net, tmp_path / "net")
    np.testing.assert_array_equal(fastnn.load(tmp_path / "net").predict(X), net.predict(X))


@pytest.mark.parametrize("options", DEEP)
def test_exports_that_cannot_hold_them_refuse(options, tmp_path):
    mlp = fastnn.MLPRegressor(hidden_layer_sizes=(3, 3), max_iter=1, **options).fit([[0]], [1])
    for export in (mlp.to_sklearn, lambda: fastnn.save_mat(mlp, tmp_path / "weights.mat")):
        with pytest.raises(ValueError, match=r"cannot hold (residual|layer norm)"):
            export()
    if importlib.util.find_spec("torch"):
        with pytest.raises(ValueError, match="cannot hold"):
            fastnn.to_state_dict(mlp)
