"""The kernels beside the numpy backend and a plain numpy script: `pytest benches`."""

import importlib
from dataclasses import replace

import pytest

import fastnn
from benches.contenders import MODULES, ours, plain_numpy
from benches.workloads import BY_NAME, IN_BFLOAT16, WORKLOADS
from fastnn.spec.losses import LOSSES

each_workload = pytest.mark.parametrize("workload", WORKLOADS, ids=lambda w: w.name)


@each_workload
@pytest.mark.parametrize("backend", fastnn.available_backends())
def test_fastnn(benchmark, backend, workload):
    benchmark.group = workload.name
    with fastnn.config_context(backend=backend):
        benchmark(ours.prepare(workload))


@each_workload
def test_plain_numpy(benchmark, workload):
    benchmark.group = workload.name
    if not workload.is_plain:
        pytest.skip("the script lacks these layers")
    benchmark(plain_numpy.prepare(workload))


@pytest.mark.parametrize("task", ["gd", "adam", "step", "gradient", "predict"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("peer", list(MODULES.values())[2:])
def test_every_peer_does_the_same_job(peer, loss, task):
    assert_same_job(peer, replace(WORKLOADS[3], loss=loss, task=task, batch=50, epochs=2))


@pytest.mark.parametrize("workload", [*IN_BFLOAT16, BY_NAME["residual"]], ids=lambda w: w.name)
@pytest.mark.parametrize("peer", list(MODULES.values())[2:])
def test_so_it_does_in_bfloat16_and_with_residual_layers(peer, workload):
    assert_same_job(peer, replace(workload, batch=min(workload.batch, 200), batches=1))


def assert_same_job(peer, workload):
    try:
        run = importlib.import_module(f"benches.contenders.{peer}").prepare(workload)
    except ModuleNotFoundError as error:
        pytest.skip(str(error))
    if run is None:
        pytest.skip(f"{peer} cannot do this")
    ours.check(run, workload)
