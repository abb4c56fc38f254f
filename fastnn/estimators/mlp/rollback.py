"""Puts an estimator back as it was when a call to `fit` or `partial_fit` fails."""

from typing import Any, Self

from fastnn.model.network import Network
from fastnn.training.checkpoint import Checkpoint


class Rollback:
    """A context that any error undoes. So does Ctrl-C, unless training has begun.

    `network` is the fitted network if the call will train it further, in place.
    """

    def __init__(self, mlp: Any, network: Network | None) -> None:
        self.training_has_begun = False
        self._mlp, self._network = mlp, network
        self._attributes = vars(mlp).copy()
        if network is not None:
            self._checkpoint = Checkpoint.of(network)
            self._n_losses = len(mlp.loss_curve_)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or (self.training_has_begun and not isinstance(error, Exception)):
            return
        mlp = self._mlp
        vars(mlp).clear()
        vars(mlp).update(self._attributes)
        if self._network is not None:
            self._checkpoint.restore(self._network)
            mlp._optimizer_state = self._network.optimizer_state
            del mlp.loss_curve_[self._n_losses :]
