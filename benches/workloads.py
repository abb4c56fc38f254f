"""The problems that every contender is given."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

HUBER_DELTA, QUANTILE = 1.0, 0.5
# "step" is Adam with one call from Python for each step. "own-loss" is the same, with the loss and
# its derivative written by the user.
RATES = {"gd": 0.1, "adam": 1e-3, "step": 1e-3, "own-loss": 1e-3}


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple
    activation: str
    loss: str
    dtype: str
    task: str  # one of RATES, "gradient" or "predict"
    batch: int  # the rows of a step
    batches: int = 1  # in an epoch
    epochs: int = 1  # in a timed call
    matmul: str = "float32"  # or "bfloat16", for every contender
    deep: bool = False  # hidden layers are normalised, and residual where their widths allow
    packed: bool = False  # fastnn predicts with a Predictor, as the inference engines do

    @property
    def is_plain(self):
        return self.matmul == "float32" and not self.deep

    def skips(self, number):
        """Whether a residual connection goes round this hidden layer."""
        return self.deep and number > 0 and self.sizes[number] == self.sizes[number + 1]

    @property
    def steps(self):
        return self.batches * self.epochs

    @property
    def flops(self):
        """The matrix arithmetic of a step. The first layer needs no deltas."""
        products = [n_in * n_out for n_in, n_out in pairwise(self.sizes)]
        per_row = sum(products) if self.task == "predict" else 3 * sum(products) - products[0]
        return 2 * per_row * self.batch

    def layers(self):
        rng = np.random.default_rng(0)
        return [
            (
                (rng.normal(size=(n_in, n_out)) / np.sqrt(n_in)).astype(self.dtype),
                np.zeros(n_out, self.dtype),
            )
            for n_in, n_out in pairwise(self.sizes)
        ]

    def data(self):
        """X, and targets as a matrix. They follow a noisy rule, so that training stays typical."""
        rng, n_rows, n_out = np.random.default_rng(1), self.batch * self.batches, self.sizes[-1]
        X = rng.standard_normal((n_rows, self.sizes[0]), self.dtype)
        scores = X[:, rng.integers(X.shape[1], size=n_out)] + rng.normal(size=(n_rows, n_out))
        if self.loss == "poisson":
            scores = rng.poisson(np.exp(scores / 2))
        elif "cross_entropy" in self.loss:
            scores = scores == scores.max(axis=1, keepdims=True) if n_out > 1 else scores > 0
        return X, scores.astype(self.dtype)


_DIGITS = (400, 25, 10), "sigmoid", "binary_cross_entropy"
_SOFTMAX = "relu", "cross_entropy", "float32"
_TABLE, _IMAGES = (20, 100, 3), (784, 256, 128, 10)
WORKLOADS = [
    Workload("flower", (2, 4, 1), "tanh", "binary_cross_entropy", "float64", "gd", 400, 1, 2000),
    Workload("digits64", *_DIGITS, "float64", "gradient", 5000),
    Workload("digits32", *_DIGITS, "float32", "gradient", 5000),
    Workload("surrogate", (4, 32, 16, 4), "tanh", "squared_error", "float32", "adam", 10000, 1, 50),
    Workload("table", _TABLE, *_SOFTMAX, "adam", 200, 100, 10),
    Workload("small-batch", (16, 64, 64, 4), *_SOFTMAX, "adam", 32, 200, 5),
    Workload("images", _IMAGES, *_SOFTMAX, "adam", 128, 100, 1),
    Workload("wide", (512, 1024, 1024, 10), *_SOFTMAX, "adam", 512, 16, 1),
    Workload("one-row", _TABLE, *_SOFTMAX, "predict", 1),
    Workload("bulk", _TABLE, *_SOFTMAX, "predict", 50000),
    Workload("bulk-images", _IMAGES, *_SOFTMAX, "predict", 50000),
    Workload("serve", (768, 1024, 1024, 100), *_SOFTMAX, "predict", 64, packed=True),
    Workload(
        "residual",
        (20, *[128] * 13, 1),
        "gelu",
        "squared_error",
        "float32",
        "adam",
        128,
        50,
        deep=True,
    ),
]
BY_NAME = {workload.name: workload for workload in WORKLOADS}
IN_BFLOAT16 = [
    replace(BY_NAME[name], matmul="bfloat16") for name in ("images", "wide", "bulk-images", "serve")
]
_LOOPS = [
    replace(BY_NAME["small-batch"], epochs=1),
    Workload("policy", (8, 64, 64, 2), "tanh", "squared_error", "float32", "adam", 64, 200),
    Workload("critic", (23, 256, 256, 1), "relu", "squared_error", "float32", "adam", 256, 50),
]
SINGLE_STEPS = [replace(w, task=task) for w in _LOOPS for task in ("adam", "step", "own-loss")]
