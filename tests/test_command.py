"""The `fastnn` command and the plots."""

import re

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import fastnn
from fastnn.cli.command import main

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_info_names_the_backend(backend, capsys):
    main(["info"])
    assert f"backend: {backend}," in capsys.readouterr().out


def test_info_shows_the_plans_of_a_shape(native_backend, capsys):
    main(["info", "784", "256", "10", "--rows", "64", "--loss", "cross_entropy"])
    report = capsys.readouterr().out
    assert "predict, up to 64 rows" in report
    assert report.count("dense 784 -> 256") == 2
    assert "float32" in report


def test_the_demo(capsys, tmp_path):
    main(["demo", "--plots", str(tmp_path)])
    report = capsys.readouterr().out
    assert report.count("on the numpy backend") == 2
    assert float(re.search(r"accuracy +(0\.\d+)", report)[1]) > 0.95
    assert {file.name for file in tmp_path.iterdir()} == {"flower.png", "loss.png", "weights.png"}


@pytest.mark.slow
def test_the_demo_on_mat_files(data_folder, capsys):
    main(["demo", *map(str, (data_folder / "digits").glob("*.mat"))])
    assert "accuracy 97.54%, cost 0.285598, with l2=1 0.381739" in capsys.readouterr().out


def test_a_missing_file_is_a_message(capsys, tmp_path):
    with pytest.raises(SystemExit, match="1"):
        main(["demo", str(tmp_path / "absent.mat")])
    assert "absent.mat" in capsys.readouterr().err


def test_the_decision_boundary_follows_the_model():
    net = fastnn.Network.from_layers([[[1], [0]]], [[0]], loss="binary_cross_entropy")
    ax = fastnn.plots.plot_decision_boundary(net, [[-1, -1], [1, 1]], [0, 1])
    assert (ax.images[0].get_array() == (np.arange(400) >= 200)).all()


def test_labels_are_drawn_as_text():
    X, y = [[0, 0], [1, 1]], [r"$\nonsense$", "_other"]
    ax = fastnn.plots.plot_decision_boundary(fastnn.MLPClassifier(solver="lbfgs").fit(X, y), X, y)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == y


def test_weight_images_and_loss_curves():
    net = fastnn.Network.from_layers([np.arange(1, 7)[:, None]], [[0]])
    image = fastnn.plots.plot_weights(net, (2, 3), order="F").images[0].get_array()
    np.testing.assert_allclose(6 * image, [[1, 3, 5], [2, 4, 6]])
    result = fastnn.train(net, np.eye(6), np.ones(6), max_iter=5, validation=0.3)
    lines = fastnn.plots.plot_loss_curve(result).lines
    assert [list(line.get_ydata()) for line in lines] == [
        result.loss_curve,
        result.validation_curve,
    ]
