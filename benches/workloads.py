"""The problems that every contender is given."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

HUBER_DELTA, QUANTILE = 1.0, 0.5
RATES = {"gd": 0.1, "adam": 1e-3}


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple
    activation: str
    loss: str
    dtype: str
    task: str  # "gd", "adam", "gradient" or "predict"
    batch: int  # the rows of a step
    batches: int = 1  # in an epoch
    epochs: int = 1  # in a timed call
    target: float | None = None  # over the fastest peer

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
            scores = np.eye(n_out)[scores.argmax(1)] if n_out > 1 else scores > 0
        return X, scores.astype(self.dtype)


_DIGITS = (400, 25, 10), "sigmoid", "binary_cross_entropy"
_SOFTMAX = "relu", "cross_entropy", "float32"
_TABLE, _IMAGES = (20, 100, 3), (784, 256, 128, 10)
WORKLOADS = [
    Workload("flower", (2, 4, 1), "tanh", "binary_cross_entropy", "float64", "gd", 400, 1, 2000, 5),
    Workload("digits64", *_DIGITS, "float64", "gradient", 5000, target=3),
    Workload("digits32", *_DIGITS, "float32", "gradient", 5000, target=2.5),
    Workload(
        "surrogate", (4, 32, 16, 4), "tanh", "squared_error", "float32", "adam", 10000, 1, 50, 3.5
    ),
    Workload("table", _TABLE, *_SOFTMAX, "adam", 200, 100, 10, 2.5),
    Workload("small-batch", (16, 64, 64, 4), *_SOFTMAX, "adam", 32, 200, 5, 2.5),
    Workload("images", _IMAGES, *_SOFTMAX, "adam", 128, 100, 1, 1.3),
    Workload("wide", (512, 1024, 1024, 10), *_SOFTMAX, "adam", 512, 16, 1, 1.15),
    Workload("one-row", _TABLE, *_SOFTMAX, "predict", 1, target=4),
    Workload("bulk", _TABLE, *_SOFTMAX, "predict", 50000, target=2.3),
    Workload("bulk-images", _IMAGES, *_SOFTMAX, "predict", 50000, target=1.3),
]
