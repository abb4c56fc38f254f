"""What training tells its caller."""

from dataclasses import dataclass, field

from fastnn.model.network import Network
from fastnn.solvers.protocol import Status


@dataclass(slots=True)
class Progress:
    """What a callback sees after an iteration. `network` holds that iteration's weights."""

    n_iter: int
    n_evals: int
    loss: float
    validation_loss: float | None
    metric: float | None
    seconds: float
    network: Network


@dataclass(slots=True)
class Result:
    """`loss` is that of the returned weights; for `sgd` and `adam`, their epoch's running mean."""

    loss: float
    n_iter: int
    n_evals: int
    status: Status
    seconds: float
    best_iter: int | None  # the iteration whose weights early stopping restored
    loss_curve: list[float] = field(repr=False)
    validation_curve: list[float] = field(repr=False)
    metric_curve: list[float] = field(repr=False)
