import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import problem
from sklearn.exceptions import NotFittedError

import fastnn
from fastnn.io.model_files import container

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def saved(path):
    net, X, Y = problem([3, 4, 2], 20, "gelu", "quantile")
    fastnn.train(net, X, Y, max_iter=2, seed=0)
    fastnn.save(net, path)
    return net


def test_a_network_comes_back_whole(saved, path):
    loaded = fastnn.load(str(path))
    assert (loaded.architecture, loaded.dtype) == (saved.architecture, saved.dtype)
    np.testing.assert_array_equal(loaded.params, saved.params)
    np.testing.assert_equal(vars(loaded.optimizer_state), vars(saved.optimizer_state))
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["model.params"], saved.params)


def test_the_backend_leaves_no_trace(backend, saved, path):
    before = path.read_bytes()
    loaded = fastnn.load(path)
    loaded.predict(np.ones((1, 3)))
    fastnn.save(loaded, path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "classes",
    [
        np.array(['naïve "x"\n', '{"type": "tensor"}']),
        np.array(["a", "b", "c"], object),
        np.array([False, True]),
        np.array([-(2**62), 3, 2**62 + 1]),
        np.array([1.0, 2.0], "float32"),
    ],
)
def test_an_estimator_comes_back_whole(classes, path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["größe", "=1+1"])
    options = {"n_iter_no_change": np.inf, "class_weight": {classes[0]: 2}, "max_iter": 2}
    mlp = fastnn.MLPClassifier((3, 2), random_state=np.random.RandomState(0), **options)
    fastnn.save(mlp.fit(frame, np.resize(classes, 30)), path)
    loaded = fastnn.load(path)
    assert loaded.classes_.dtype == mlp.classes_.dtype
    np.testing.assert_array_equal(loaded.predict(frame), mlp.predict(frame))
    assert vars(loaded).keys() == vars(mlp).keys()
    assert loaded.random_state.rand() == mlp.random_state.rand()
    for name in vars(mlp).keys() - {"random_state", "_held", "_optimizer_state"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(mlp, name))


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parent / "models").glob("*.safetensors")), ids=lambda f: f.stem
)
def test_files_of_every_version_still_predict_the_same(file):
    record = json.loads(file.with_suffix(".json").read_text())
    X = pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else record["X"]
    outputs = getattr(fastnn.load(file), record["method"])(X)
    np.testing.assert_allclose(outputs, record["outputs"], rtol=1e-5, atol=1e-6)


@settings(max_examples=400)
@given(st.data())
def test_a_corrupt_file_never_loads_as_another_model(saved, path, data):
    whole, other = path.read_bytes(), path.with_name("other")
    at = data.draw(st.integers(0, len(whole) - 1))
    new = data.draw(st.binary(max_size=3) | st.sampled_from([bytes([c]) for c in b'0123456789 ",']))
    other.write_bytes(
        whole[:at] + new + whole[at + data.draw(st.sampled_from([0, len(new), 10**6])) :]
    )
    try:
        loaded = fastnn.load(other)
    except fastnn.ModelFileError:
        return
    fastnn.save(loaded, other)
    assert other.read_bytes() == whole


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a fastnn model"),
        (pickle.dumps([1, 2, 3]), "not a fastnn model"),
        ((2**60).to_bytes(8, "little") + b"{}", "not a fastnn model"),
        (safetensors.numpy.save({"w": np.ones(2)}), "safetensors file, but not a fastnn model"),
        (safetensors.numpy.save({"w": np.ones(2)}, {"fastnn": '{"version": 99}'}), "newer fastnn"),
    ],
)
def test_foreign_files(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(fastnn.ModelFileError, match=cause):
        fastnn.load(path)


@pytest.mark.parametrize(
    "change", [{"sizes": [10**9, 10**9, 2]}, {"loss": "other"}, {"params": {"type": "Popen"}}]
)
def test_a_file_with_a_true_checksum_and_absurd_content(saved, path, change):
    model, tensors = container.read(path)
    model["fields"] |= change
    container.write(path, model, tensors)
    with pytest.raises(fastnn.ModelFileError, match="valid model"):
        fastnn.load(path)


def test_what_cannot_be_saved_leaves_the_old_file(saved, path):
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        fastnn.save(fastnn.MLPRegressor(), path)
    with pytest.raises(TypeError, match="Network"):
        fastnn.save({}, path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        fastnn.save(saved, path.parent / "absent" / "model")
    assert path.read_bytes() == before


@posix_only
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_leaves_the_old_file(saved, path, killed):
    before = path.read_bytes()
    script = f"""
import resource, signal, fastnn
net = fastnn.Network([500, 500])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
fastnn.save(net, {str(path)!r})
"""
    code = subprocess.run([sys.executable, "-c", script], capture_output=True).returncode
    assert code == (-signal.SIGXFSZ if killed else 1)
    assert path.read_bytes() == before
    assert killed or list(path.parent.iterdir()) == [path]


@posix_only
def test_saving_keeps_links_and_permissions(saved, path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o640)
    fastnn.save(fastnn.Network([7, 1]), link)
    assert link.is_symlink()
    assert (fastnn.load(path).sizes, path.stat().st_mode & 0o777) == ((7, 1), 0o640)
