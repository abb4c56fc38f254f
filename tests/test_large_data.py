"""Memory maps, and arrays too large for 32-bit indices."""

import sys

import numpy as np
import pytest
from problems import assert_close, problem, run_python

import fastnn
from fastnn.solvers import SOLVERS


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_memory_map_trains_as_the_array_does(backend, solver, tmp_path):
    net, X, Y = problem([5, 4, 2], 300)
    for name, array in {"X": X, "Y": Y}.items():
        np.save(tmp_path / name, array)
    mapped, twin = [np.load(tmp_path / f"{name}.npy", "r") for name in "XY"], net.copy()
    fastnn.train(net, X, Y, solver, max_iter=3, seed=0)
    fastnn.train(twin, *mapped, solver, max_iter=3, seed=0)
    np.testing.assert_array_equal(twin.predict(mapped[0]), net.predict(X))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA to cover mappings")
def test_a_memory_map_larger_than_the_memory_allowed(backend, tmp_path):
    """The file holds 400 MB of float64, for a float32 network with 150 MB to spare."""
    script = f"""
        import re, resource, numpy as np, scipy.optimize, fastnn
        with open({str(tmp_path / "X")!r}, "wb") as file:
            file.truncate(400_000_000)
        X = np.memmap(file.name, "float64", "r", shape=(1_000_000, 50))
        y = np.ones(len(X), "uint8")
        fastnn.train(fastnn.Network([50, 2, 1]), X[:9999], y[:9999], "lm", max_iter=1)
        used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (used + 150_000_000,) * 2)
        try:
            np.array(X, "float32")
        except MemoryError:
            for solver in {list(SOLVERS)}:
                net = fastnn.Network([50, 2, 1], seed=0)
                first_error = abs(net.predict(X[:1]) - 1).max()
                fastnn.train(net, X, y, solver, max_iter=1)
                print(abs(net.predict(X) - 1).max() < first_error)
    """
    assert run_python(script, FASTNN_BACKEND=backend).split() == ["True"] * len(SOLVERS)


@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    X = np.zeros((2**21 + 50, 1024), "uint8")  # pages that are never written take no memory
    X[-50:] = np.random.default_rng(0).integers(3, size=(50, 1024))
    net, _, _ = problem([1024, 2, 1], 1, dtype="float32")
    y, weights = np.ones(len(X), "float32"), np.arange(len(X)) >= len(X) - 50
    assert_close(net.predict(X)[-50:], net.predict(X[-50:]), 1e-6)
    assert_close(
        net.loss_and_grad(X, y, 0, weights)[1], net.loss_and_grad(X[-50:], y[-50:])[1], 1e-5
    )
