"""Counts the iterations for which a value has failed to fall."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class Plateau:
    best: float = math.inf
    length: int = 0

    def observe(self, value: float, min_gain: float = 0.0) -> bool:
        """Whether this is the best value yet. A gain under `min_gain` lengthens the plateau."""
        self.length = 0 if value <= self.best - min_gain else self.length + 1
        if not value < self.best:
            return False
        self.best = value
        return True
