import copy
import json
import os
import pickle
import pickletools
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import joblib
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
from fastnn.model.saved_keys import MODEL_TYPES, VERSION

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
MODELS = Path(__file__).parent / "models"
each_file = pytest.mark.parametrize(
    "file", sorted(MODELS.glob("*.safetensors")), ids=lambda f: f.stem
)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def saved(path):
    net, X, Y = problem([3, 4, 2], 20, "gelu", "quantile")
    fastnn.train(net, X, Y, "adam", max_iter=2, seed=0)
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


def recorded(file):
    """The inputs, the method and the outputs that were stored beside a model."""
    record = json.loads(file.with_suffix(".json").read_text())
    X = pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else record["X"]
    return X, record["method"], record["outputs"]


@each_file
def test_files_of_every_version_still_predict_the_same(file, path):
    X, method, expected = recorded(file)
    model = fastnn.load(file)
    fastnn.save(model, path)
    for twin in (model, fastnn.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(getattr(twin, method)(X), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("file", sorted(MODELS.glob("*.pickle")), ids=lambda file: file.stem)
def test_pickles_of_every_version_still_predict_the_same(file):
    X, method, expected = recorded(file)
    outputs = getattr(pickle.loads(file.read_bytes()), method)(X)
    np.testing.assert_allclose(outputs, expected, rtol=1e-5, atol=1e-6)


def test_the_current_version_has_a_file_of_each_kind():
    files = [container.read(file) for file in MODELS.glob(f"v{VERSION}-*.safetensors")]
    assert {(file.version, file.model["type"]) for file in files} == {
        (VERSION, name) for name in MODEL_TYPES
    }


@each_file
def test_a_pickle_names_no_private_class(file):
    model = fastnn.load(file)
    named = {
        name for op, name, _ in pickletools.genops(pickle.dumps(model, 2)) if op.name == "GLOBAL"
    }
    assert {name for name in named if "fastnn" in name} == {f"fastnn {type(model).__name__}"}


def test_a_pickle_from_a_newer_release_says_so(saved):
    with pytest.raises(ValueError, match="newer fastnn"):
        object.__new__(fastnn.Network).__setstate__(saved.__getstate__() | {"version": 99})


class Named(fastnn.Network):
    __slots__ = ("__dict__", "name")


class Scaled(fastnn.MLPRegressor):
    def __init__(self, scale=2, max_iter=3):
        super().__init__(max_iter=max_iter)
        self.scale = scale


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copies_keep_a_subclass_and_its_attributes(duplicate):
    net = Named([2, 3, 1])
    net.name, net.units = "lift", ["m", "s"]
    for twin in (duplicate(net), net.copy("float64")):
        assert (type(twin), twin.name, twin.units) == (Named, "lift", ["m", "s"])
    mlp = Scaled(5, max_iter=2)
    assert vars(duplicate(mlp)) == vars(mlp)
    mlp.fit([[0], [1]], [1, 2]).note_ = "kept"
    twin = duplicate(mlp)
    assert (twin.scale, twin.note_, twin.predict([[3]])) == (5, "kept", mlp.predict([[3]]))


def test_a_network_from_a_read_only_memory_map_trains(saved, path):
    loaded = joblib.load(joblib.dump(saved, path)[0], "r")
    for net in (saved, loaded):
        fastnn.train(net, np.eye(3), np.ones((3, 2)), "adam", max_iter=2, resume=True)
    np.testing.assert_array_equal(loaded.params, saved.params)


@pytest.mark.parametrize("name", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_random_state_on_any_bit_generator(name, path):
    random = np.random.RandomState(getattr(np.random, name)(0))
    fastnn.save(fastnn.MLPRegressor(max_iter=1, random_state=random).fit([[0]], [1]), path)
    np.testing.assert_array_equal(fastnn.load(path).random_state.randn(5), random.randn(5))


@pytest.mark.parametrize(
    "change", [{"alpha": -1}, {"activation": "rleu"}, {"max_iter": 10**400}, {"verbose": print}]
)
def test_what_would_not_load_is_not_saved(change, path):
    mlp = fastnn.MLPRegressor(max_iter=1).fit([[0]], [1]).set_params(**change)
    with pytest.raises((ValueError, TypeError), match="cannot save"):
        fastnn.save(mlp, path)
    assert not path.exists()


def places(node):
    """Every (container, key) in a JSON document, but only the first items of long lists."""
    if isinstance(node, (dict, list)):
        for key in node if isinstance(node, dict) else range(min(len(node), 2)):
            yield node, key
            yield from places(node[key])


def use(model, X, method):
    if hasattr(model, "feature_names_in_"):
        X = X.set_axis(model.feature_names_in_, axis=1)
    outputs = getattr(model, method)(X)
    assert np.isfinite(outputs).all()
    if isinstance(model, fastnn.Network):
        solver = model.optimizer_state.solver if model.optimizer_state else "adam"
        fastnn.train(model, X, outputs, solver, max_iter=1, resume=True)
    elif hasattr(model, "partial_fit") and not model.early_stopping:
        model.set_params(verbose=False).partial_fit(X, model.predict(X))


VALUES = [None, True, -1, 0, 2**70, 10**400, "x", [], [[1]], {"type": "float", "text": "nan"}]
TENSOR_EDITS = [
    lambda tensor: tensor[1:],
    lambda tensor: tensor[None],
    lambda tensor: tensor.astype(bool),
    lambda tensor: tensor.astype("float16"),
    lambda tensor: tensor * np.nan,
    lambda tensor: np.zeros_like(tensor),
    lambda tensor: np.full(tensor.shape, -1).astype(tensor.dtype),
]


def edits(contents):
    """Make one change at a time, and describe it."""
    for node, key in list(places(contents.model)):
        original = node[key]
        for node[key] in VALUES:
            if not (original is False and node[key] is True):  # that is another valid model
                yield f"{key!r}, once {original!r}, is {node[key]!r}"
        if isinstance(node, dict):
            del node[key]
            yield f"{key!r} is missing"
        node[key] = original
    for name, original in list(contents.tensors.items()):
        for number, edit in enumerate(TENSOR_EDITS):
            with np.errstate(over="ignore"):
                contents.tensors[name] = edit(original)
            yield f"{name} has edit {number}"
        contents.tensors[name] = original


@each_file
def test_an_edited_file_is_refused_at_load_or_works(file, path, monkeypatch):
    contents, (X, method, _) = container.read(file), recorded(file)
    monkeypatch.setattr(container, "read", lambda _: copy.deepcopy(contents))  # it is quicker
    refused, failures = [], []
    for edit in edits(contents):
        with warnings.catch_warnings(action="ignore"):
            try:
                model = fastnn.load(path)
            except fastnn.ModelFileError:
                refused.append(True)
                continue
            refused.append(False)
            try:
                use(model, X, method)
            except fastnn.DivergenceError:
                pass  # a valid learning rate or penalty may still be far too large
            except Exception as error:
                failures.append(f"{edit}: {error!r}")
    assert not failures, "\n".join(failures)
    assert np.mean(refused) > 0.5


def test_a_deeply_nested_file(saved, path):
    contents = container.read(path)
    for _ in range(700):
        contents.model["fields"]["loss"] = [contents.model["fields"]["loss"]]
    container.write(path, contents)
    with pytest.raises(fastnn.ModelFileError):
        fastnn.load(path)


@pytest.mark.parametrize("name", ["params", "optimizer.velocity", "optimizer.variance"])
@pytest.mark.parametrize(
    "edit", [lambda a: a[1:], lambda a: a[None], lambda a: a.astype(int), lambda a: a * np.nan]
)
def test_an_edited_tensor(saved, path, name, edit):
    contents = container.read(path)
    contents.tensors[f"model.{name}"] = edit(contents.tensors[f"model.{name}"])
    container.write(path, contents)
    with pytest.raises(fastnn.ModelFileError, match=name.removeprefix("optimizer.")):
        fastnn.load(path)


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
    contents = container.read(path)
    contents.model["fields"] |= change
    container.write(path, contents)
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
    fastnn.save(saved, new := path.with_name("new"))
    (plain := path.with_name("plain")).touch()
    assert new.stat().st_mode == plain.stat().st_mode
