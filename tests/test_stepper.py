"""Single steps, against `train` and against steps worked by hand."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from problems import TOLERANCE, assert_close, problem

import fastnn

pytestmark = pytest.mark.usefixtures("backend")
BATCHES = [slice(0, 32), slice(32, 64), slice(64, 70)]


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("loss", ["squared_error", "cross_entropy"])
def test_steps_are_those_of_an_epoch(dtype, solver, loss):
    net, X, Y = problem([5, 20, 3], 70, loss=loss, dtype=dtype)
    twin = net.copy()
    options = {"l2": 0.3, "dropout": 0.2, "weight_decay": 0.1, "clip_norm": 1, "seed": 0}
    stepper = fastnn.Stepper(net, solver, **options)
    losses = [stepper.step(X[rows], Y[rows]) for rows in BATCHES]
    batching = {"batch_size": 32, "shuffle": False, "l2_per_batch": True}
    result = fastnn.train(twin, X, Y, solver, max_iter=1, **batching, **options)
    assert_close(net.params, twin.params, TOLERANCE[dtype])
    assert_close(np.average(losses, weights=[32, 32, 6]), result.loss, TOLERANCE[dtype])


@pytest.mark.parametrize(
    "form", [np.asarray, np.ndarray.tolist, pd.DataFrame, scipy.sparse.csr_array]
)
def test_steps_by_hand(form):
    net, X, Y = problem([5, 20, 3], 70)
    by_hand, stepper = net.copy(), fastnn.Stepper(net, "sgd", momentum=0, l2=0.3)
    for rows, rate, weighted in zip(BATCHES, [0.1, 0.02, 0.3], [False, True, False], strict=True):
        weights = 3 * np.abs(Y[rows]) if weighted else None
        expected, gradient = by_hand.loss_and_grad(X[rows], Y[rows], 0.3, weights)
        by_hand.params -= rate * gradient
        stepper.learning_rate = rate
        assert stepper.step(form(X[rows]), Y[rows], weights) == pytest.approx(expected, rel=1e-12)
    stepper.backward((stepper.forward(form(X)) - Y) / 70)
    by_hand.params -= 0.3 * by_hand.loss_and_grad(X, Y, 0.3)[1]
    assert_close(net.params, by_hand.params, 1e-12)


def test_forward_and_backward_make_a_step():
    net, X, Y = problem([5, 20, 20, 1], 70)
    twin, before = net.copy(), net.weights[0].copy()
    whole, halves = (fastnn.Stepper(each, dropout=0.3, frozen=[0], seed=1) for each in (net, twin))
    for rows in BATCHES:
        whole.step(X[rows], Y[rows])
        errors = halves.forward(X[rows]) - Y[rows]
        halves.backward(errors[:, 0] / len(errors))
    assert_close(twin.params, net.params, 1e-12)
    np.testing.assert_array_equal(twin.weights[0], before)


def test_it_saves_copies_and_takes_turns_with_train(tmp_path):
    net, X, Y = problem([5, 20, 3], 70)
    twin, stepper = net.copy(), fastnn.Stepper(net)
    stepper.step(X, Y)
    fastnn.train(net, X, Y, "adam", max_iter=1, resume=True)
    stepper.step(X, Y)
    net, stepper = copy.deepcopy((net, stepper))
    stepper.step(X, Y)
    fastnn.save(net, tmp_path / "net")
    net = fastnn.load(tmp_path / "net")
    fastnn.Stepper(net).step(X, Y)
    fastnn.train(twin, X, Y, "adam", max_iter=5)
    assert_close(net.params, twin.params, 1e-13)


def test_a_pickle_names_only_public_classes_and_goes_on():
    net, X, Y = problem([5, 20, 3], 70)
    stepper = fastnn.Stepper(net, "sgd", l2=1, frozen=[0], dropout=0.2, momentum=0.5, resume=False)
    stepper.step(X, Y)
    stepper.learning_rate, stepper.mean_weight = 0.03, 2
    pickled = pickle.dumps((stepper, net))
    assert b"fastnn." not in pickled
    its_stepper, twin = pickle.loads(pickled)
    assert its_stepper.step(X, Y) == stepper.step(X, Y)
    np.testing.assert_array_equal(twin.params, net.params)


def test_a_misspelt_setting_is_an_error():
    net = fastnn.Network([2, 1])
    with pytest.raises(AttributeError):
        fastnn.Stepper(net).lr = 0.1
    with pytest.raises(ValueError, match="learning_rate"):
        fastnn.Stepper(net, lr=0.1)


def test_a_refused_seed_leaves_the_optimizer():
    net = fastnn.Network([2, 1])
    fastnn.Stepper(net).step([[0, 1]], [1])
    with pytest.raises(ValueError, match="negative"):
        fastnn.Stepper(net, resume=False, seed=-1)
    assert net.optimizer_state.n_steps == 1


def spoilt(values, value):
    values = values.astype(float)
    values.flat[-1] = value
    return values


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s, X, Y: s.step(spoilt(X, np.nan), Y), "X contains NaN"),
        (lambda s, X, Y: s.step(X, spoilt(Y, 3)), "class index 3"),
        (lambda s, X, Y: s.step(X, spoilt(Y, 0.5)), "whole numbers"),
        (lambda s, X, Y: s.step(X, Y[1:]), "Y has shape"),
        (lambda s, X, Y: s.step(X[:0], Y[:0]), "empty"),
        (lambda s, X, Y: s.step(X, Y, 0 * Y), "zero for every row"),
        (lambda s, X, Y: s.forward(X[:, 1:]), "4 features"),
        (lambda s, X, Y: s.forward(spoilt(X, np.inf)), "X contains infinity"),
        (lambda s, X, Y: s.backward(s.forward(X)[1:]), "d_logits has shape"),
        (lambda s, X, Y: s.backward(spoilt(s.forward(X), np.nan)), "d_logits contains NaN"),
        (lambda s, X, Y: s.backward(np.ones((70, 3))), "forward before it"),
        (lambda s, X, Y: setattr(s, "learning_rate", -1), "learning_rate"),
        (lambda s, X, Y: fastnn.Stepper(s._net, momentum=0.5), "no option 'momentum'"),
        (lambda s, X, Y: fastnn.Stepper(s._net, "lbfgs"), "adam, sgd"),
    ],
)
def test_bad_calls_are_named_and_change_nothing(call, cause):
    (net, X, _), Y = problem([5, 20, 3], 70, loss="cross_entropy"), np.arange(70) % 3
    twin = net.copy()
    stepper = fastnn.Stepper(net)
    with pytest.raises((ValueError, RuntimeError), match=cause):
        call(stepper, X, Y)
    stepper.step(X, Y)
    fastnn.Stepper(twin).step(X, Y)
    np.testing.assert_array_equal(net.params, twin.params)


def test_a_batch_that_overflows_costs_nothing():
    net, X, Y = problem([5, 20, 3], 70, "relu", dtype="float32")
    stepper = fastnn.Stepper(net)
    stepper.step(X, Y)
    before = net.params.copy()
    with pytest.raises(fastnn.DivergenceError):
        stepper.step(1e30 * X, Y)
    np.testing.assert_array_equal(net.params, before)
    assert np.isfinite(stepper.step(X, Y))
