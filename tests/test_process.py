"""Living in a real process: imports, settings, forks, signals and leaks."""

import contextlib
import gc
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problem, run_python
from threadpoolctl import threadpool_info, threadpool_limits

import fastnn
from fastnn.solvers import SOLVERS

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and affinity")


def test_import_and_prediction_load_neither_scipy_nor_scikit_learn(backend, tmp_path):
    fastnn.save(fastnn.Network([2, 3, 1], "gelu"), tmp_path / "net")
    script = f"""
        import sys, fastnn
        fastnn.load({str(tmp_path / "net")!r}).predict([[1, 2]])
        print(fastnn.get_config()["backend"], {{"scipy", "sklearn"}} & sys.modules.keys())
    """
    assert run_python(script, FASTNN_BACKEND=backend) == f"{backend} set()"


@pytest.mark.parametrize(("asked", "n_warnings"), [("", 1), ("numpy", 0)])
def test_an_unasked_for_fallback_warns_once(asked, n_warnings, tmp_path):
    uncompiled = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(Path(fastnn.__file__).parent, tmp_path / "fastnn", ignore=uncompiled)
    script = """
        import sys, warnings
        sys.meta_path[:] = [finder for finder in sys.meta_path if "Editable" not in repr(finder)]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            import fastnn
            for _ in range(2):
                fastnn.Network([1, 1]).predict([[1]])
        print(fastnn.get_config()["backend"], *(warning.message for warning in caught))
    """
    report = run_python(script, cwd=tmp_path, FASTNN_BACKEND=asked)
    assert report.startswith("numpy")
    assert report.count("No module named 'fastnn._kernels.cpu'") == n_warnings


def test_settings_nest_and_are_restored():
    before = fastnn.get_config()
    with fastnn.config_context(n_threads=3), fastnn.config_context(backend="numpy"):
        assert fastnn.get_config() == before | {"backend": "numpy", "n_threads": 3}
    for bad in ({"backend": "cuda"}, {"n_threads": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))), fastnn.config_context(**bad):
            pass
    assert fastnn.get_config() == before


@linux_only
@pytest.mark.parametrize(
    ("setup", "environment", "expected"),
    [
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}, 1),
        ("", {"OMP_NUM_THREADS": "1,4"}, 1),
        ("", {"OMP_NUM_THREADS": "1", "FASTNN_NUM_THREADS": "5"}, 5),
        ("limit_quota()", {}, 1),
    ],
)
def test_the_default_thread_count(setup, environment, expected):
    script = f"""
        import builtins, io, os, fastnn

        def limit_quota(quota="/sys/fs/cgroup/cpu.max", exists=os.path.exists, real_open=open):
            os.path.exists = lambda path: path == quota or exists(path)
            builtins.open = lambda path, *rest, **options: (
                io.StringIO("100000 100000") if path == quota else real_open(path, *rest, **options)
            )

        {setup}
        print(fastnn.get_config()["n_threads"])
    """
    assert run_python(script, **environment) == str(expected)


TRAIN = """
def fit():
    import numpy as np, fastnn
    net, X = fastnn.Network([200, 300, 3], seed=0), np.random.default_rng(0).random((999, 200))
    with fastnn.config_context(n_threads=2):
        solvers = "adam", "lbfgs"
        return [fastnn.train(net, X, X[:, :3], s, max_iter=3, seed=0).loss for s in solvers]
"""
NEIGHBOURS = {
    "sklearn": "import sklearn.cluster, numpy; sklearn.cluster.KMeans(3).fit(numpy.eye(999))",
    "torch": "import torch; torch.ones(999, 999).exp().mm(torch.ones(999, 999))",
}


@linux_only
@pytest.mark.parametrize("ours_first", [False, True])
@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_beside_openmp_and_after_a_fork(neighbour, ours_first):
    pytest.importorskip(neighbour)
    steps = ["first = fit()", NEIGHBOURS[neighbour]][:: 1 if ours_first else -1]
    fork = """
import multiprocessing
assert fit() == first
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fit).get(60) == first)
"""
    assert run_python("\n".join([TRAIN, *steps, fork])) == "True"


@linux_only
def test_a_child_forked_in_the_midst_of_another_threads_fit_trains():
    script = """
        import os, signal, threading, fastnn
        inside, forked = threading.Event(), threading.Event()

        class Slow(fastnn.Network):
            def copy(self):
                inside.set()
                forked.wait()
                return super().copy()

        def fit(kind):
            fastnn.train(kind([1, 2, 1]), [[-1], [1]], [-1, 1], "lbfgs", max_iter=2)

        threading.Thread(target=fit, args=[Slow]).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            fit(fastnn.Network)
            os._exit(0)
        forked.set()
        print(os.wait()[1])
    """
    assert run_python(script) == "0"


@pytest.fixture
def press_ctrl_c_soon():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    yield threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("solver", SOLVERS)
def test_ctrl_c_leaves_a_usable_model(backend, solver, press_ctrl_c_soon):
    """One pass over these rows would take minutes, so only a check inside it lets the test end."""
    net = fastnn.Network([1, 50, 1] if solver == "lm" else [1, 3000, 3000, 1], "tanh", seed=0)
    X = np.broadcast_to(np.int8(1), (20_000_000, 1))
    press_ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        fastnn.train(net, X, X, solver, tol=0)
        time.sleep(5)
    assert np.isfinite(net.predict(X[:3])).all()
    assert process_state()[0]


def test_an_estimator_does_not_swallow_ctrl_c(press_ctrl_c_soon):
    mlp, (_, X, Y) = (
        fastnn.MLPRegressor(max_iter=10**9, n_iter_no_change=np.inf),
        problem([3, 2], 99),
    )
    press_ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        mlp.fit(X, Y)
    assert np.isfinite(mlp.partial_fit(X, Y).predict(X)).all()


@pytest.mark.parametrize("solver", ["lbfgs", "lm", "soap"])
def test_the_bits_depend_on_no_count_of_threads(native_backend, solver):
    net, X, Y = problem([150, 8, 70, 2], 400, dtype="float32")
    nets = net.copy(), net.copy()
    for n_threads, each in enumerate(nets, 1):
        with threadpool_limits(n_threads), fastnn.config_context(n_threads=n_threads):
            fastnn.train(each, X, Y, solver, max_iter=2, seed=0)
    np.testing.assert_array_equal(nets[0].params, nets[1].params)


def process_state():
    keeps_subnormals = float(np.float32(1e-38) / np.float32(100)) > 0
    return keeps_subnormals, {info["filepath"]: info["num_threads"] for info in threadpool_info()}


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_float_mode_and_blas_threads_are_left_alone(backend, solver):
    net, X, Y = problem([5, 4, 2], 100, "relu", dtype="float32")
    fastnn.train(net, X, Y, solver, max_iter=1)  # loads what it needs
    with threadpool_limits(2):
        before, seen = process_state(), []
        fastnn.train(net, X, Y, solver, max_iter=1, callback=lambda _: seen.append(process_state()))
        with pytest.raises(ZeroDivisionError):
            fastnn.train(net, X, Y, solver, callback=lambda _: 1 / 0)
        assert before[0]
        assert seen == [before] == [process_state()]


@pytest.mark.parametrize("sizes", [[10**6, 10**6, 1], [10**30, 1]])
def test_a_network_too_large_for_memory_raises(sizes):
    with pytest.raises(MemoryError, match=r"GiB|limit"):
        fastnn.Network(sizes)


@pytest.mark.slow
def test_ten_thousand_fits_leak_nothing():
    _, X, Y = problem([5, 4, 2], 30)

    def footprint_after(n_fits):
        for fit in range(n_fits):
            net = fastnn.Network([5, 40, 2])
            fastnn.train(net, X, Y, list(SOLVERS)[fit % len(SOLVERS)], max_evals=2)
            net.predict(X)
        gc.collect()
        process = psutil.Process(os.getpid())
        return np.array([process.memory_info().rss, sys.getallocatedblocks(), sys.getrefcount(X)])

    before = footprint_after(1000)
    assert (footprint_after(10_000) - before <= [2_000_000, 1000, 0]).all()


odd_values = st.sampled_from(
    [
        None,
        -1,
        2**70,
        np.nan,
        "text",
        [],
        (10**6, 10**6),
        np.ones(3),
        np.ones((2, 2), "int8"),
        object(),
    ]
)


@given(st.data(), odd_values)
def test_no_attribute_can_crash_the_interpreter(backend, data, value):
    net, X, Y = problem([5, 4, 2], 30)
    fastnn.train(net, X, Y, max_iter=1)
    mlp = fastnn.MLPRegressor(hidden_layer_sizes=3).partial_fit(X, Y)
    objective = fastnn.Objective(net, X, Y)
    owner = data.draw(st.sampled_from([net, net.optimizer_state, net.architecture, mlp, objective]))
    name = data.draw(st.sampled_from([name for name in dir(owner) if not name.startswith("_")]))
    with contextlib.suppress(Exception):
        setattr(owner, name, value)
    for call in (
        lambda: fastnn.train(net, X, Y, max_iter=1, resume=True),
        lambda: objective(net.params),
        lambda: mlp.partial_fit(X, Y).predict(X),
    ):
        with contextlib.suppress(Exception):
            call()
    assert np.isfinite(problem([5, 4, 2], 30)[0].predict(X)).all()


@pytest.mark.filterwarnings("ignore:Setting the shape")
def test_a_callback_cannot_pull_the_data_from_under_the_kernels(backend):
    net, X, _ = problem([6, 4, 3], 40, loss="cross_entropy")
    labels = np.arange(40) % 3

    def meddle(_):
        X.shape, labels[:] = (-1, 2), 10**9

    assert fastnn.train(net, X, labels, max_iter=3, callback=meddle).n_iter == 3
