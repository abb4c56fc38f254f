"""Dask arrays, on a real cluster of worker processes."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from problems import assert_close, problem

import fastnn
from fastnn.objectives.cluster import ClusterObjective, _opened, share_out
from fastnn.solvers import SOLVERS
from fastnn.support.inputs import as_numbers

UNEVEN = (1, 0, 120, 37, 0, 142)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def chunked(X, Y):
    return da.from_array(X, (UNEVEN, 2)), da.from_array(Y, 70)


def test_training_needs_a_client():
    net, X, Y = problem([5, 2], 300)
    with pytest.raises(ValueError, match="Client"):
        fastnn.train(net, *chunked(X, Y))


@pytest.mark.parametrize("loss", ["huber", "cross_entropy"])
def test_the_objective_is_the_one_in_memory(client, loss):
    net, X, Y = problem([5, 6, 3], 300, loss=loss)
    weights = np.arange(300) % 3  # the first block weighs nothing
    on_cluster = ClusterObjective(net, *chunked(X, Y), 0.7, da.from_array(weights, 11))
    for pair in zip(on_cluster(net.params), net.loss_and_grad(X, Y, 0.7, weights), strict=True):
        assert_close(*pair, 1e-12)


def test_chunks_of_unknown_size_and_targets_in_memory(client):
    net, X, Y = problem([5, 2], 300)
    lazy, kept = chunked(X, Y)[0], X[:, 0] > 0
    objective = ClusterObjective(net, lazy[lazy[:, 0] > 0], Y[kept])
    assert_close(objective(net.params)[1], net.loss_and_grad(X[kept], Y[kept])[1], 1e-12)


@pytest.mark.parametrize("solver", SOLVERS)
def test_solvers_take_the_same_path(client, solver):
    net, X, Y = problem([5, 6, 2], 300)
    twin, options = (
        net.copy(),
        {"l2": 0.5, "max_iter": 3, "metric": lambda Y, outputs: Y[7, 0] - outputs[7, 0]},
    )
    lazy = chunked(X, Y)
    if "batch_size" in SOLVERS[solver].options():  # batches do not span blocks
        lazy, options = (lazy[0].rechunk(100), Y), options | {"batch_size": 50, "shuffle": False}
    ours = fastnn.train(net, *lazy, solver, validation=lazy, **options)
    expected = fastnn.train(twin, X, Y, solver, validation=(X, Y), **options)
    # TNC differences gradients, which leaves it half the digits.
    tolerance = 1e-5 if solver == "tnc" else 1e-10
    assert_close(net.params, twin.params, tolerance)
    assert_close(ours.validation_curve, expected.validation_curve, tolerance)
    assert_close(ours.metric_curve, expected.metric_curve, tolerance)


@pytest.mark.parametrize("solver", ["auto", "soap", "lbfgs", "lm"])
@pytest.mark.parametrize("own_loss", [False, True])
def test_units_gaps_frozen_layers_and_own_losses(client, solver, own_loss):
    net, X, Y = problem([5, 6, 6, 2], 300)
    X, Y, twin = X * [1, 30, 1, 1, 0.01] + 4, 100 * Y + 500, net.copy()
    options = {"l2": 0.5, "max_iter": 2, "frozen": [1]}
    if own_loss and solver != "lm":
        options["loss"] = lambda logits, Y: (((logits - Y) ** 2).sum(axis=1), 2 * (logits - Y))
    else:
        Y[::3, 0] = np.nan
        options["sample_weight"] = ~np.isnan(Y)
    if solver in ("auto", "soap"):
        options |= {"batch_size": 50, "shuffle": False}
    fastnn.train(net, da.from_array(X, 100), Y, solver, **options)
    fastnn.train(twin, X, Y, solver, **options)
    assert_close(net.params, twin.params, 1e-6)


def test_shuffled_blocks_train(client):
    net, X, _ = problem([5, 1], 300)
    fastnn.train(net, *chunked(X, X[:, 0]), "sgd", batch_size=20, max_iter=15, seed=0)
    assert net.params == pytest.approx([1, 0, 0, 0, 0, 0], abs=1e-3)


def test_predictions_are_lazy_and_fixed_when_asked_for(client):
    net, X, Y = problem([5, 6, 2], 300)
    lazy, expected = net.predict(chunked(X, Y)[0]), net.predict(X)
    net.params[:] = 0
    assert isinstance(lazy, da.Array)
    assert lazy.shape == (300, 2)
    assert_close(lazy.compute(), expected, 1e-14)


def test_a_data_frame_trains_and_predicts(client):
    dd = pytest.importorskip("dask.dataframe")
    net, X, Y = problem([5, 6, 1], 300)
    twin, frame = net.copy(), dd.from_array(np.hstack([X, Y]), 70, columns=list("abcdey"))
    fastnn.train(net, frame[list("abcde")], frame["y"], "gd", max_iter=2)
    fastnn.train(twin, X, frame["y"], "gd", max_iter=2)
    assert_close(net.predict(frame[list("abcde")]).compute(), twin.predict(X), 1e-12)


def test_workers_use_the_clients_backend(client):
    net, X, Y = problem([50, 60, 2], 300, "gelu", dtype="float32")
    lazy = da.from_array(X, -1)
    slowest_kernels = fastnn.available_backends()[-2:][0]  # their sums have bits of their own
    with fastnn.config_context(backend=slowest_kernels):
        outputs, expected = net.predict(lazy), net.predict(X)
        assert ClusterObjective(net, lazy, Y).value(net) == net.loss_and_grad(X, Y)[0]
    np.testing.assert_array_equal(outputs.compute(), expected)


def test_a_block_that_arrives_unaligned_keeps_its_precision():
    X = np.frombuffer(bytes(25), "float32", offset=1).reshape(3, 2)
    for data in _opened((X, X, False, None, 3, 0.0)).X, as_numbers("X", X):
        assert (data.flags.aligned, data.dtype) == (True, "float32")


def test_bad_blocks_are_named(client):
    net, X, Y = problem([5, 2], 300)
    with pytest.raises(ValueError, match="300 rows"):
        fastnn.train(net, *chunked(X, Y[1:]))
    X[130, 4] = np.nan
    with pytest.raises(ValueError, match="starts at row 121, X contains NaN in row 9"):
        fastnn.train(net, *chunked(X, Y))


@pytest.mark.parametrize(
    ("holders", "threads", "owners"),
    [
        ("abab", {"a": 1, "b": 1}, "abab"),
        ("aaab", {"a": 1, "b": 1}, "aabb"),
        ("aaaa", {"a": 1, "b": 3}, "abbb"),
        ("abcc", {"a": 1, "b": 1}, "abba"),
    ],
)
def test_only_a_workers_excess_moves(holders, threads, owners):
    assert share_out([10] * 4, list(holders), threads) == list(owners)


def test_a_killed_worker_loses_nothing(client):
    net, X, Y = problem([5, 6, 2], 300)
    unbroken = net.copy()
    fastnn.train(unbroken, *chunked(X, Y), "lbfgs", max_iter=8)

    def kill(progress):
        if progress.n_iter == 3:
            holdings = client.has_what()
            busiest = max(holdings, key=lambda worker: len(holdings[worker]))
            os.kill(client.run(os.getpid)[busiest], signal.SIGKILL)

    assert fastnn.train(net, *chunked(X, Y), "lbfgs", max_iter=8, callback=kill).n_iter == 8
    np.testing.assert_array_equal(net.params, unbroken.params)
