"""The one set of defaults. docs/tables.md gives what each ingredient is worth."""

from dataclasses import dataclass, replace
from typing import Self

LARGE_ROWS = 100_000


@dataclass(frozen=True)
class Stage:
    """One network of each fold."""

    hidden: tuple[int, ...]
    share: float  # of a fold's arithmetic
    learning_rate: float = 0.011
    sparsity: float = 0.0  # how hard whole inputs are pushed out of the first layer
    max_epochs: float = 40
    weight_decay: float = 0.02
    ramp_scale: float = 1.0  # less than 1 favours smooth functions
    guided: bool = True  # its inputs are scaled by how much the first stage relied on them


@dataclass(frozen=True)
class Recipe:
    # The blend takes from each what suits the table, and drops those that it has no use for.
    stages: tuple[Stage, ...] = (
        # Wide, for many classes.
        Stage((128, 128), 0.34, learning_rate=0.009, guided=False),
        # Deep, for fine detail.
        Stage((64, 64, 64), 0.30, sparsity=1, max_epochs=58),
        # Brief, for noisy targets.
        Stage((64, 64), 0.04, weight_decay=0.3, max_epochs=6),
        # Sparse, for rules and for tables with idle columns.
        Stage((64, 64), 0.16, sparsity=8),
        # Smooth, for physical laws.
        Stage((64, 64), 0.16, sparsity=3, weight_decay=0.1, ramp_scale=0.25),
    )
    student: Stage | None = Stage((96, 96), 0.7)
    student_tolerance: float = 0.025  # its distance from the ensemble, as a share of the loss
    n_folds: int = 8
    n_trained_folds: int = 4
    flops: float = 4.4e10  # for each fold, on 5,000 rows of up to 16 features with one output
    min_epochs: float = 6
    label_smoothing: float = 0.15
    calibrates: bool = True
    n_quantiles: int = 12
    n_cuts: int = 10
    n_leaves: int = 32  # of the tree that finds steps
    step_scale: float = 1.5  # the height of a step's ramp, for each standard deviation of the jump
    tail_scale: float = 1.0  # likewise for a long ramp's rise

    def with_effort(self, effort: float) -> Self:
        """About `effort` times the arithmetic, spent on more folds and longer training alike."""
        n_folds = min(max(round(self.n_trained_folds * effort**0.5), 1), self.n_folds)
        recipe = self._with_folds(n_folds, effort)
        return replace(recipe, student_tolerance=self.student_tolerance / effort)

    def for_rows(self, n_rows: int) -> Self:
        """A large table is seen only a few times. Longer training then beats more networks."""
        if n_rows <= LARGE_ROWS:
            return self
        halved = self._with_folds((self.n_trained_folds + 1) // 2, 1)
        return replace(halved, min_epochs=self.min_epochs)

    def _with_folds(self, n_folds: int, effort: float) -> Self:
        longer = effort * self.n_trained_folds / n_folds
        return replace(
            self,
            stages=tuple(replace(s, max_epochs=s.max_epochs * longer) for s in self.stages),
            n_trained_folds=n_folds,
            flops=self.flops * longer,
            min_epochs=self.min_epochs * longer,
        )
