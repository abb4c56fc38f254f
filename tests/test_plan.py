"""Every route, forced on and off and held to numpy, and what the plan promises."""

import typing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import assert_close, descend, on_numpy, problem, problems

import fastnn
from fastnn._kernels.plan.describe import describe
from fastnn._kernels.plan.plan import Purpose, Request
from fastnn._kernels.plan.planner import make_plan
from fastnn._kernels.plan.tuning import Route, forced
from fastnn.backends import machine_for
from fastnn.backends.interface import Rule
from fastnn.model.dataset import as_dataset
from fastnn.model.passes import passes_of

pytestmark = pytest.mark.usefixtures("native_backend")
ROUTES = typing.get_args(Route)


def everything(net, X, Y):
    net = net.copy()
    results = [net.predict(X), net.loss_and_grad(X, Y, 0.1)[1], *net.vjp(X, net.predict(X))]
    results.append(net.jacobian(X[:9]))
    data = as_dataset(net.architecture, net.dtype, X, Y)
    losses = descend(net, data, Rule("momentum", 70, 1, 0.1, shuffle=True, momentum=0.5), [1e-4])
    return *results, losses, net.params


def assert_as_numpy(routes, net, X, Y):
    with forced(**routes):
        results = everything(net, X, Y)
    for pair in zip(results, on_numpy(everything, net, X, Y), strict=True):
        assert_close(*pair, 1e-12)


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("sizes", [[3, 5, 1], [200, 135, 67, 9], [33, 20, 270]])
def test_each_route(route, taken, sizes):
    assert_as_numpy({route: taken}, *problem(sizes, 83, "relu"))


@settings(max_examples=40)
@given(problems("float64"), st.dictionaries(st.sampled_from(ROUTES), st.booleans()))
def test_any_mix_of_routes(drawn, routes):
    net, X, Y = drawn
    assert_as_numpy(routes, net, X[:200], Y[:200])


def plan_for(backend, sizes, request):
    architecture = fastnn.Network(sizes, init="zeros").architecture
    return make_plan(architecture, request, machine_for(backend, 4))


@pytest.mark.parametrize("route", ROUTES)
def test_forcing_a_route_changes_the_plan(native_backend, route):
    plans = []
    for taken in (False, True):
        with forced(**{route: taken}):
            requests = Request(Purpose.PREDICT, 40, 2), Request(Purpose.DESCEND, 7, 2)
            plans.append([plan_for(native_backend, [300, 200, 5], each) for each in requests])
    assert plans[0] != plans[1]


def test_a_plan_says_what_it_does(native_backend):
    text = describe(plan_for(native_backend, [784, 256, 10], Request(Purpose.DESCEND, 32, 2)), 4)
    assert "dense 784 -> 256 (relu, fused): row-major" in text
    assert "the update is fused" in text


def test_cache_sizes_change_no_bit(native_backend, monkeypatch):
    net, X, Y = problem([700, 300, 290, 5], 150, "relu", dtype="float32")
    expected = everything(net, X, Y)
    monkeypatch.setattr(
        "fastnn.backends.machine_for",
        lambda *key: machine_for(*key)._replace(second_level_cache=1 << 17, last_level_cache=1),
    )
    for pair in zip(everything(net, X, Y), expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("task", ["predict", "gradient", "epoch"])
def test_long_passes_keep_looking_for_ctrl_c(native_backend, task, monkeypatch):
    """By count, not by the clock: no stretch between two looks has more than a round's work."""
    machine = machine_for(native_backend, 4)
    tuning = type(machine.tuning)(round_work=50_000_000)
    monkeypatch.setattr("fastnn.backends.machine_for", lambda *_: machine._replace(tuning=tuning))
    net, X, Y = problem([100, 100, 1], 100_000, dtype="float32")
    with fastnn.config_context(n_threads=1):
        if task == "epoch":
            descend(net, as_dataset(net.architecture, net.dtype, X, Y), Rule("plain", 9, 1, 0), [0])
        else:
            net.predict(X) if task == "predict" else net.loss_and_grad(X, Y)
    multiply_adds = len(X) * len(net.params) * (1 if task == "predict" else 3)
    assert passes_of(net)[0].n_polls >= multiply_adds // tuning.round_work
