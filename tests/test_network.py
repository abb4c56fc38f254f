import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
from problems import assert_close, problem

import fastnn
from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.losses import LOSSES

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gradient_against_finite_differences(activation, loss):
    net, X, Y = problem([3, 5, 4, 3], 19, activation, loss)
    assert fastnn.check_gradient(net, X, Y, 0.5, np.arange(19.0), step=1e-6) < 1e-8


KINDS = [{"residual": True}, {"layer_norm": True}, {"residual": True, "layer_norm": True}]


def differences(function, array):
    """Central differences of a number by each element of an array that it reads."""
    slopes = np.empty(array.shape)
    for place in np.ndindex(array.shape):
        centre, sides = array[place], []
        for array[place] in (centre + 1e-6, centre - 1e-6):
            sides.append(function())
        array[place], slopes[place] = centre, (sides[0] - sides[1]) / 2e-6
    return slopes


@pytest.mark.parametrize("kinds", [{}, *KINDS], ids=str)
@pytest.mark.parametrize("activation", ["relu", "sin", "identity"])
@pytest.mark.parametrize(
    "n_out", [2, 6]
)  # the Jacobian goes backward for one, forward for the other
def test_every_derivative_of_every_kind_of_layer(activation, kinds, n_out):
    net, X, d_logits = problem([4, 5, 5, 5, 3, 3, n_out], 3, activation, **kinds)
    d_params, d_X = net.vjp(X, d_logits)

    def total():
        return np.sum(net.predict(X) * d_logits)

    assert_close(d_params, differences(total, net.params), 1e-7)
    assert_close(d_X, differences(total, X), 1e-7)
    assert_close(np.einsum("ro,roi->ri", d_logits, net.jacobian(X)), d_X, 1e-13)


def test_networks_chain_through_vjp():
    (first, X, _), (second, _, Y) = problem([4, 6, 3], 9), problem([3, 5, 2], 9, seed=1)
    layers = [*first.weights, *second.weights], [*first.biases, *second.biases]
    whole = fastnn.Network.from_layers(*layers, ["tanh", "identity", "tanh"])
    codes = first.predict(X)
    d_second, d_codes = second.vjp(codes, (second.predict(codes) - Y) / 9)
    chained = np.concatenate([first.vjp(X, d_codes)[0], d_second])
    assert_close(chained, whole.loss_and_grad(X, Y)[1], 1e-13)


@pytest.mark.parametrize(
    ("d_logits", "cause"),
    [
        (np.ones((4, 3)), r"shape \(4, 2\)"),
        (np.ones(4), "shape"),
        ([[1, np.nan]] * 4, "d_logits contains NaN"),
    ],
)
def test_vjp_names_bad_derivatives(d_logits, cause):
    with pytest.raises(ValueError, match=cause):
        fastnn.Network([3, 2]).vjp(np.ones((4, 3)), d_logits)


def test_residual_layers_with_normalisation_train_as_pytorchs_do():
    torch = pytest.importorskip("torch")
    net, X, Y = problem([20, *[32] * 13, 1], 64, "gelu", residual=True, layer_norm=True)
    views = net.weights, net.biases, net.gains, net.shifts
    weights, biases, gains, shifts = [
        [torch.tensor(v).requires_grad_() for v in each] for each in views
    ]
    optimizer, losses = torch.optim.Adam([*weights, *biases, *gains, *shifts], eps=1e-14), []
    for _ in range(10):
        x = torch.tensor(X)
        for number in range(13):
            sums = x @ weights[number] + biases[number]
            sums = torch.nn.functional.layer_norm(sums, [32], gains[number], shifts[number])
            x = torch.nn.functional.gelu(sums) + (x if number else 0)
        loss = (x @ weights[-1] + biases[-1] - torch.tensor(Y)).square().mean() / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    result = fastnn.train(net, X, Y, "adam", epsilon=1e-14, max_iter=10)
    np.testing.assert_allclose(result.loss_curve, losses, rtol=1e-8)


@pytest.mark.parametrize(
    ("sizes", "kind"), [([4, 4, 1], "residual"), ([4, 5, 6, 1], "residual"), ([4, 1], "layer_norm")]
)
def test_a_kind_of_layer_that_would_do_nothing_is_refused(sizes, kind):
    with pytest.raises(ValueError, match=f"{kind}=True needs"):
        fastnn.Network(sizes, **{kind: True})


def test_any_byte_but_zero_is_true():
    net, bits = problem([4, 6, 2], 1)[0], np.uint8([[255, 0, 2, 1]] * 70).view(bool)
    for X in (bits, np.asfortranarray(bits)):
        assert_close(net.predict(X), net.predict([[1, 0, 1, 1]] * 70), 1e-15)
        assert_close(
            net.loss_and_grad(X, X[:, :2], 0, X[:, 2])[1],
            net.loss_and_grad([[1, 0, 1, 1]], [[1, 0]])[1],
            1e-14,
        )


def test_a_network_shows_only_what_the_reference_documents():
    reference = (Path(__file__).parent.parent / "docs" / "reference.md").read_text("utf-8")
    public = [name for name in dir(fastnn.Network) if not name.startswith("_")]
    assert [name for name in public if f"`{name}" not in reference] == []


def test_the_gradient_check_sees_a_wrong_gradient_and_can_sample(monkeypatch):
    net, X, Y = problem([30, 40, 3], 19, dtype="float32")
    before = net.params.copy()
    assert fastnn.check_gradient(net, X, Y, n_samples=20) < 1e-5
    np.testing.assert_array_equal(net.params, before)
    value, gradient = net.loss_and_grad(X, Y)
    monkeypatch.setattr(fastnn.Network, "loss_and_grad", lambda *_: (value, 3 * gradient))
    assert fastnn.check_gradient(net, X, Y, n_samples=20) == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("loss", ["huber", "poisson", "binary_cross_entropy", "cross_entropy"])
def test_the_jacobian_against_finite_differences(loss, logits):
    net, X, _ = problem([4, 6, 5, 3], 9, ["gelu", "tanh"], loss)
    slopes = [
        (net.predict(X + step, logits=logits) - net.predict(X - step, logits=logits)) / 2e-6
        for step in 1e-6 * np.eye(4)
    ]
    assert_close(net.jacobian(X, logits=logits), np.dstack(slopes), 1e-8)


def test_layer_outputs_by_hand():
    net, X, _ = problem([3, 5, 4, 2], 6, ["relu", "tanh"], "poisson")
    (w1, w2, w3), (b1, b2, b3) = net.weights, net.biases
    first = np.maximum(X @ w1 + b1, 0)
    second = np.tanh(first @ w2 + b2)
    expected = first, second, np.exp(second @ w3 + b3)
    for ours, by_hand in zip(net.layer_outputs(X), expected, strict=True):
        assert_close(ours, by_hand, 1e-14)


def test_the_penalty_spares_the_biases():
    net, X, Y = problem([3, 5, 2], 10)
    (bare, bare_gradient), (value, gradient) = (net.loss_and_grad(X, Y, l2) for l2 in (0, 4))
    assert value - bare == pytest.approx(0.2 * sum((w**2).sum() for w in net.weights))
    of_weights, of_biases = net.architecture.split(gradient - bare_gradient)
    assert_close(of_weights[1], 0.4 * net.weights[1], 1e-14)
    assert not np.concatenate(of_biases).any()


def test_whole_weights_are_repeated_rows():
    net, X, Y = problem([3, 5, 2], 10)
    counts = np.arange(10) % 4
    repeated = net.loss_and_grad(X.repeat(counts, 0), Y.repeat(counts, 0), 1)
    for ours, expected in zip(net.loss_and_grad(X, Y, 1, counts), repeated, strict=True):
        assert_close(ours, expected, 1e-14)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_class_indices_stand_for_one_hot_rows(loss):
    net, X, _ = problem([3, 5, 4], 10, loss=loss)
    labels = np.arange(10) % 4
    expected = net.loss_and_grad(X, np.eye(4)[labels])[1]
    for given in (labels, labels.astype("uint8")[:, None], labels.astype(float).tolist()):
        np.testing.assert_array_equal(net.loss_and_grad(X, given)[1], expected)


def test_thetas_go_there_and_back(dtype):
    thetas = [np.arange(12, dtype=dtype).reshape(3, 4), np.ones((2, 4), dtype)]
    net = fastnn.Network.from_thetas(thetas, "sigmoid")
    assert (net.sizes, net.dtype, len(net.params)) == ((3, 3, 2), dtype, 20)
    np.testing.assert_array_equal(net.biases[0], [0, 4, 8])
    for ours, given in zip(net.thetas(), thetas, strict=True):
        np.testing.assert_array_equal(ours, given)


def test_every_way_of_writing_parameters_changes_the_model():
    net = fastnn.Network([1, 1], dtype="float64")
    net.params = [2, 1]
    assert net.predict([[1]]) == 3
    net.params *= 2
    assert net.predict([[1]]) == 6
    net.weights[0] = [[10]]
    net.biases[0] += 1
    assert net.predict([[1]]) == 13
    with pytest.raises(ValueError, match="shape"):
        net.params = [1, 2, 3]
    with pytest.raises(ValueError, match="NaN"):
        net.params = [1, np.nan]
    assert net.predict([[1]]) == 13


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_a_copy_is_whole_and_separate(duplicate):
    net, X, _ = problem([3, 5, 2], 4)
    expected, twin = net.predict(X), duplicate(net)
    np.testing.assert_array_equal(twin.predict(X), expected)
    twin.biases[1][:] += 1
    assert_close(twin.predict(X), expected + 1, 1e-15)
    np.testing.assert_array_equal(net.predict(X), expected)


def test_scipy_minimises_the_objective_to_the_ridge_solution():
    net, X, Y = problem([4, 1], 30)
    objective, before = fastnn.Objective(net, X, Y, l2=2), net.params.copy()
    found = scipy.optimize.minimize(objective, objective.x0, jac=True, tol=1e-10).x
    design = np.column_stack([X, np.ones(30)])
    exact = np.linalg.solve(design.T @ design + np.diag([2, 2, 2, 2, 0]), design.T @ Y[:, 0])
    assert_close(found, exact, 1e-6)
    np.testing.assert_array_equal(net.params, before)


def test_many_threads_predict_at_once():
    net, X, _ = problem([20, 100, 3], 3000, "relu", "cross_entropy", "float32")
    counts = [1, 3000, 7, 500] * 40
    expected = {count: net.predict(X[:count]) for count in set(counts)}
    name = fastnn.get_config()["backend"]

    def predict(count):
        with fastnn.config_context(backend=name):
            return net.predict(X[:count])

    with ThreadPoolExecutor(8) as pool:
        for count, outputs in zip(counts, pool.map(predict, counts), strict=True):
            np.testing.assert_array_equal(outputs, expected[count])
