"""Networks from and to PyTorch, against PyTorch's own outputs."""

import numpy as np
import pytest
from problems import assert_close

import fastnn

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def chain(widths, *names):
    """Layers in the order in which they run, and the function that they compute."""
    layers = {name: nn.Linear(*widths[i : i + 2]) for i, name in enumerate(names)}
    modules = [module for layer in layers.values() for module in (layer, nn.Tanh())]
    return layers, nn.Sequential(*modules[:-1])


def sorted_state(layers):
    """As a safetensors file gives it."""
    return dict(
        sorted(
            (f"{name}.{part}", tensor)
            for name, layer in layers.items()
            for part, tensor in layer.state_dict().items()
        )
    )


def assert_same(net, model, tolerance=1e-5):
    X = torch.randn(9, net.sizes[0], dtype=getattr(torch, net.dtype.name))
    assert_close(net.predict(X.numpy()), model.eval()(X).detach(), tolerance)


def test_state_dicts():
    layers = [module for _ in range(6) for module in (nn.Linear(3, 3), nn.GELU())]
    model = nn.Sequential(*layers, nn.Linear(3, 2, bias=False))
    net = fastnn.from_state_dict(dict(sorted(model.state_dict().items())), "gelu")
    assert_same(net, model)
    assert torch.equal(fastnn.to_state_dict(net)["10.weight"], model[10].weight)
    with pytest.raises(ValueError, match="activation"):
        fastnn.from_state_dict(model.state_dict())
    with pytest.raises(ValueError, match=r"only Linear.*running_mean"):
        fastnn.from_state_dict(model.append(nn.BatchNorm1d(2)).state_dict(), "gelu")


@pytest.mark.parametrize(
    ("widths", "names"),
    [
        ([4, 4, 4, 4], ["fc1", "fc2", "fc10"]),
        ([4, 4, 4, 4], ["0.0", "0.2", "1"]),
        ([3, 5, 5, 2], ["input", "hidden", "output"]),
        ([3, 5, 5, 5, 2], ["stem", "blocks.9", "blocks.10", "head"]),
    ],
)
def test_an_order_that_names_and_widths_settle(widths, names):
    layers, model = chain(widths, *names)
    assert_same(fastnn.from_state_dict(sorted_state(layers), "tanh"), model)


@pytest.mark.parametrize(
    ("widths", "names"),
    [
        ([5, 5, 5, 2], ["input", "hidden", "output"]),
        ([8, 3, 8], ["encoder.0", "decoder.0"]),
        ([4, 4, 4, 4, 4], ["0.up", "0.down", "1.up", "1.down"]),
    ],
)
def test_an_uncertain_order_must_be_named(widths, names):
    layers, model = chain(widths, *names)
    state = sorted_state(layers)
    with pytest.raises(ValueError, match=r"layers=\["):
        fastnn.from_state_dict(state, "tanh")
    with pytest.raises(ValueError, match="layers must list all"):
        fastnn.from_state_dict(state, "tanh", layers=names[1:])
    assert_same(fastnn.from_state_dict(state, "tanh", layers=names), model)


def test_pytorch_s_own_order_counts_unless_the_numbers_disagree():
    layers, model = chain([4, 4, 4], "encoder", "decoder")
    assert_same(fastnn.from_state_dict(nn.ModuleDict(layers).state_dict(), "tanh"), model)
    with pytest.raises(ValueError, match="certain order"):
        fastnn.from_state_dict(nn.ModuleDict(chain([4] * 3, "fc2", "fc1")[0]).state_dict(), "tanh")


@pytest.mark.parametrize(
    ("widths", "names"),
    [([2, 5, 2], ["decoder", "encoder"]), ([4] * 4, ["hidden", "fc_in", "outputLayer"])],
)
def test_names_that_contradict_pytorch_s_order_leave_it_in_doubt(widths, names):
    state = nn.ModuleDict(chain(widths, *names)[0]).state_dict()
    with pytest.raises(ValueError, match="certain order"):
        fastnn.from_state_dict(state, "tanh")


def test_from_torch_refuses_an_option_that_would_change_the_function():
    with pytest.raises(ValueError, match="residual cannot be given"):
        fastnn.from_torch(chain([4] * 4, "a", "b", "c")[1], residual=True)


def trained(*modules):
    """In float64, with running statistics and gains that are not their defaults."""
    model = nn.Sequential(*modules).double()
    for tensor in model.parameters():
        nn.init.normal_(tensor)
    model(3 + 2 * torch.randn(50, 4, dtype=torch.float64))
    return model


@pytest.mark.parametrize(
    "activation",
    ["Identity", "ReLU", "LeakyReLU", "Sigmoid", "Tanh", "SELU", "GELU", "SiLU", "Softplus"],
)
def test_from_torch_reads_the_activations(activation):
    shared = getattr(nn, activation)()
    inner = nn.Sequential(nn.Linear(6, 5), shared, nn.Dropout())
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 6), shared, inner, nn.Linear(5, 2, bias=False))
    net = fastnn.from_torch(model)
    assert model.training
    assert (net.dtype, net.loss) == ("float32", "squared_error")
    assert_same(net, model)


def test_from_torch_folds_batch_norm_wherever_it_is():
    model = trained(
        *(nn.BatchNorm1d(4), nn.Linear(4, 6), nn.BatchNorm1d(6, eps=0.1), nn.ReLU()),
        *(nn.BatchNorm1d(6), nn.Dropout(), nn.BatchNorm1d(6, affine=False)),
        *(nn.Linear(6, 2), nn.BatchNorm1d(2)),
    )
    assert_same(fastnn.from_torch(model), model, 1e-12)


@pytest.mark.parametrize(
    ("last", "loss"), [(nn.Sigmoid(), "binary_cross_entropy"), (nn.Softmax(1), "cross_entropy")]
)
def test_from_torch_takes_the_loss_from_the_output_activation(last, loss):
    model = trained(nn.Linear(4, 3), last)
    assert fastnn.from_torch(model).loss == fastnn.from_torch(model[:1], loss).loss == loss
    assert_same(fastnn.from_torch(model, loss=loss), model, 1e-12)
    with pytest.raises(ValueError, match=f"needs loss='{loss}'"):
        fastnn.from_torch(model, loss="huber")


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(lambda _module, _inputs, outputs: -outputs)
    return layer


@pytest.mark.parametrize(
    "modules",
    [
        [nn.ELU()],
        [nn.LeakyReLU(0.2)],
        [nn.GELU("tanh")],
        [nn.Softplus(2)],
        [nn.Softmax(1)],
        [nn.Flatten(0)],
        [nn.ReLU(), nn.Tanh()],
        [nn.ReLU(), nn.LayerNorm(4)],
        [nn.BatchNorm1d(4, track_running_stats=False)],
        [Doubled(4, 4)],
        [hooked()],
    ],
    ids=lambda modules: type(modules[-1]).__name__,
)
def test_from_torch_names_what_it_cannot_hold(modules):
    named = rf"model\[{len(modules)}\], {type(modules[-1]).__name__}"
    with pytest.raises(ValueError, match=named):
        fastnn.from_torch(nn.Sequential(nn.Linear(4, 4), *modules, nn.Linear(4, 1)))


def test_from_torch_drops_nothing_after_the_last_layer():
    for modules in ([nn.ReLU()], [nn.LayerNorm(4)], [nn.Sigmoid(), nn.BatchNorm1d(4)]):
        with pytest.raises(ValueError, match=type(modules[-1]).__name__):
            fastnn.from_torch(nn.Sequential(nn.Linear(4, 4), *modules))


def test_from_torch_widens_bfloat16():
    model = nn.Linear(4, 2).bfloat16()
    np.testing.assert_array_equal(fastnn.from_torch(model).weights[0], model.weight.float().data.T)


def test_from_torch_reads_layer_norm():
    model = trained(
        *(nn.Linear(4, 6), nn.LayerNorm(6), nn.GELU()),
        *(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.LayerNorm(6, eps=0.3), nn.BatchNorm1d(6)),
        *(nn.Tanh(), nn.Linear(6, 5), nn.LayerNorm(5, elementwise_affine=False), nn.Linear(5, 2)),
    )
    assert_same(fastnn.from_torch(model), model, 1e-12)
    with pytest.raises(ValueError, match=r"model\[8\].*every hidden Linear"):
        fastnn.from_torch(nn.Sequential(*model[:8], nn.Linear(6, 6), nn.Linear(6, 1)))
