"""Small data sets that are generated, not stored."""

import numpy as np

from fastnn.support.arrays import Array


def flower(seed: int = 1) -> tuple[Array, Array]:
    """400 points on the petals of a flower, in two classes that no line separates: X and y."""
    random, petals = np.random.RandomState(seed), []
    for label in (0, 1):
        angle = np.linspace(3.12 * label, 3.12 * (label + 1), 200) + 0.2 * random.randn(200)
        radius = 4 * np.sin(4 * angle) + 0.2 * random.randn(200)
        petals.append(np.column_stack([radius * np.sin(angle), radius * np.cos(angle)]))
    return np.concatenate(petals), np.repeat([0, 1], 200)
