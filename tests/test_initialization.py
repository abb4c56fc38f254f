"""The random start, and the record of it."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

import fastnn
from fastnn.model.initialization import is_drawn


@pytest.mark.parametrize("init", ["uniform", "normal"])
def test_a_shallow_network_starts_with_pytorchs_variance(init):
    net = fastnn.Network([200, 3000, 100], init=init, seed=0)
    for values, n_in in zip([*net.weights, net.biases[0]], [200, 3000, 200], strict=True):
        assert values.std() == pytest.approx((3 * n_in) ** -0.5, rel=0.04)


def test_a_given_scale_leaves_the_biases_at_zero():
    net = fastnn.Network([200, 300, 1], init_scale=0.12, seed=0)
    assert np.abs(net.weights[0]).max() == pytest.approx(0.12, rel=1e-3)
    assert not net.biases[0].any()


@pytest.mark.parametrize("activation", ["relu", "tanh", "selu"])
def test_signals_reach_the_end_of_a_deep_network(activation):
    net = fastnn.Network([*[200] * 21, 1], activation, seed=0)
    last_hidden = net.layer_outputs(np.random.default_rng(0).normal(size=(100, 200)))[-2]
    assert 0.05 < last_hidden.std(axis=0).mean() < 2


def test_the_start_generalises():
    X, y = map(scale, make_friedman1(4000, 10, random_state=0))
    net = fastnn.Network([10, 128, 64, 1], seed=0)
    fastnn.train(net, X[:3000], y[:3000], "adam", max_iter=100, seed=0)
    assert np.mean((net.predict(X[3000:])[:, 0] - y[3000:]) ** 2) < 0.012


def test_a_draw_is_known_through_copies_until_it_is_written(tmp_path):
    def copies():
        fastnn.save(net, tmp_path / "net")
        loaded = fastnn.load(tmp_path / "net"), pickle.loads(pickle.dumps(net))
        return net, net.copy(), net.copy("float64"), copy.deepcopy(net), *loaded

    net = fastnn.Network([3, 4, 1])
    assert all(map(is_drawn, copies()))
    assert not is_drawn(fastnn.Network.from_layers(net.weights, net.biases, "relu"))
    net.weights[0][1, 1] = 0
    assert not any(map(is_drawn, copies()))
