"""See `fastnn.backends.interface.Ensemble`."""

import numpy as np

from fastnn.backends.numpy.objective import quietly
from fastnn.backends.numpy.passes import Passes
from fastnn.spec.encoding import Encoding
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, row_tiles

LINKS = {loss.link.name: loss.link for loss in LOSSES.values()}


class Ensemble:
    def __init__(self, encoding: Encoding, folds: list[list[Passes]], link: str) -> None:
        self.encoding, self.folds, self.link = encoding, folds, LINKS[link]

    @quietly
    def predict(self, features: Array, n_threads: int) -> Array:
        total = np.zeros((len(features), self.folds[0][0].sizes[-1]))
        for rows in row_tiles(len(features), self.encoding.n_inputs, 256):
            inputs = self.encoding.inputs(features[rows])
            for members in self.folds:
                logits = [passes.evaluator.trace(inputs).logits for passes in members]
                total[rows] += self.link.apply(np.array(logits, np.float64).sum(axis=0))
        return total / len(self.folds)
