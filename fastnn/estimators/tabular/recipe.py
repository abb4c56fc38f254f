"""The one set of defaults. docs/tables.md gives what each ingredient is worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """One network of each fold. Later ones scale their inputs by what the last relied on."""

    hidden: tuple[int, ...]
    share: float  # of the arithmetic
    learning_rate: float = 0.01
    dropout: float = 0.1
    sparsity: float = 0.0  # how hard whole inputs are pushed out of the first layer
    max_epochs: int = 72
    keeps_best_epoch: bool = False


@dataclass(frozen=True)
class Recipe:
    # Wide for many classes and smooth functions, deep for fine detail, sparse for rules and noise.
    stages: tuple[Stage, ...] = (
        Stage((160, 160), 0.5, learning_rate=0.008, max_epochs=56),
        Stage((64, 64, 64), 0.33, dropout=0.03),
        Stage((64, 64), 0.17, sparsity=8, max_epochs=50, keeps_best_epoch=True),
    )
    n_folds: int = 8
    n_trained_folds: int = 4
    flops: float = 5.5e10  # for each fold, on 5,000 rows of up to 16 columns with one output
    min_epochs: int = 8
    label_smoothing: float = 0.05
    weight_decay: float = 0.02
    reweights_inputs: bool = True
    calibrates: bool = True
    n_quantiles: int = 24
    n_cuts: int = 10
