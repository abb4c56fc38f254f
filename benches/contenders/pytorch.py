"""PyTorch, with fused optimisers."""

import torch
from torch.nn import functional

from benches.workloads import HUBER_DELTA, QUANTILE, RATES

ACTIVATIONS = {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
    "gelu": functional.gelu,
}
LINKS = {
    "cross_entropy": lambda z: z.softmax(1),
    "binary_cross_entropy": torch.sigmoid_,
    "poisson": torch.exp_,
}
LOSSES = {  # summed over rows and outputs
    "squared_error": lambda z, y: functional.mse_loss(z, y, reduction="sum") / 2,
    "absolute_error": lambda z, y: functional.l1_loss(z, y, reduction="sum"),
    "huber": lambda z, y: functional.huber_loss(z, y, reduction="sum", delta=HUBER_DELTA),
    "quantile": lambda z, y: torch.maximum(QUANTILE * (y - z), (1 - QUANTILE) * (z - y)).sum(),
    "poisson": lambda z, y: functional.poisson_nll_loss(z, y, reduction="sum"),
    "cross_entropy": lambda z, y: functional.cross_entropy(z, y, reduction="sum"),
    "binary_cross_entropy": lambda z, y: functional.binary_cross_entropy_with_logits(
        z, y, reduction="sum"
    ),
}


def prepare(w):
    torch.set_flush_denormal(True)
    layers = [[torch.from_numpy(part).requires_grad_() for part in layer] for layer in w.layers()]
    norms = [torch.nn.LayerNorm(width) for width in w.sizes[1:-1] if w.deep]
    params = [part for norm in norms for part in norm.parameters()]
    params += [part for layer in layers for part in layer]
    rounds = w.matmul == "bfloat16"
    if rounds and w.task == "predict":  # autocast would round the weights at every call
        layers = [[part.detach().bfloat16() for part in layer] for layer in layers]
    X, Y = map(torch.from_numpy, w.data())
    Y = Y.argmax(1) if w.loss == "cross_entropy" else Y

    def plain_logits(x):
        for number, (weights, biases) in enumerate(layers[:-1]):
            sums = torch.addmm(biases, x, weights)
            units = ACTIVATIONS[w.activation](norms[number](sums) if norms else sums)
            x = x + units if w.skips(number) else units
        return torch.addmm(layers[-1][1], x, layers[-1][0])

    def rounded_logits(x):
        with torch.autocast("cpu", torch.bfloat16):
            return plain_logits(x).float()

    logits = rounded_logits if rounds else plain_logits

    def predict():
        with torch.inference_mode():
            return LINKS.get(w.loss, lambda z: z)(logits(X)).numpy()

    def gradient():
        return torch.autograd.grad(LOSSES[w.loss](logits(X), Y) / len(X), params)[-2].numpy()

    if w.task not in RATES:
        return predict if w.task == "predict" else gradient
    method = torch.optim.SGD if w.task == "gd" else torch.optim.Adam
    optimizer = method(params, lr=RATES[w.task], fused=True)
    batches = list(zip(X.split(w.batch), Y.split(w.batch), strict=True)) * w.epochs

    def train():
        for x, y in batches:
            optimizer.zero_grad()
            (LOSSES[w.loss](logits(x), y) / len(x)).backward()
            optimizer.step()
        return params[-2].detach().numpy()

    return train
