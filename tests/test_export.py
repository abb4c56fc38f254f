import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.io
from problems import problem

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


def test_state_dicts():
    torch = pytest.importorskip("torch")
    layers = [module for _ in range(6) for module in (torch.nn.Linear(3, 3), torch.nn.GELU())]
    model, X = torch.nn.Sequential(*layers, torch.nn.Linear(3, 2, bias=False)), torch.randn(7, 3)
    net = fastnn.from_state_dict(dict(sorted(model.state_dict().items())), "gelu")
    np.testing.assert_allclose(net.predict(X), model(X).detach(), atol=1e-6)
    assert torch.equal(fastnn.to_state_dict(net)["10.weight"], model[10].weight)
    with pytest.raises(ValueError, match=r"only Linear.*running_mean"):
        fastnn.from_state_dict(model.append(torch.nn.BatchNorm1d(2)).state_dict())
