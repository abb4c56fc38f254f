"""One update at a time, for loops that the user runs."""

import math
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import Any, NoReturn

from numpy import ndarray

from fastnn.backends import interface
from fastnn.backends.config import settings
from fastnn.model.dataset import as_dataset, frozen_layers
from fastnn.model.network import Network
from fastnn.model.passes import passes_of, require_finite
from fastnn.model.saved_keys import StepperKeys
from fastnn.model.state import Saved
from fastnn.solvers.descent import new_optimizer
from fastnn.solvers.protocol import diverged
from fastnn.solvers.rules import AdamOptions, SgdOptions, UpdateOptions
from fastnn.support.arrays import Array, TableLike, all_finite
from fastnn.support.inputs import as_numbers, as_rows, check_finite, check_total_weight
from fastnn.support.options import check_choice, check_flag, check_number

OPTIONS: dict[str, type[UpdateOptions]] = {"adam": AdamOptions, "sgd": SgdOptions}


class Stepper(Saved):
    """Updates `net` in place with "adam" or "sgd", on batches of any size.

    Its state is `net.optimizer_state`, so it is saved with the network. It goes on from the state
    that the same solver left there, unless `resume` is False. `l2` is divided by each batch's
    weight, as in `net.loss_and_grad`. `options` are the solver's own, as in `train`.
    """

    __module__ = "fastnn"
    # With slots, a misspelt `stepper.lr = 0.1` is an error.
    __slots__ = (
        "__weakref__",
        "_awaited",
        "_frozen",
        "_is_plain",
        "_l2",
        "_label_smoothing",
        "_mean_weight",
        "_n_threads",
        "_native",
        "_net",
        "_optimizer",
        "_options",
        "_rate",
        "_rule",
        "_seed",
        "_settings",
        "_solver",
    )
    _awaited: tuple[int, ...] | None  # the shape of the logits that await their `backward`

    def __init__(
        self,
        net: Network,
        solver: str = "adam",
        *,
        learning_rate: float | None = None,
        l2: float = 0.0,
        label_smoothing: float = 0.0,
        mean_weight: float | None = None,
        frozen: Iterable[int] = (),
        seed: Any = None,
        resume: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(net, Network):
            raise TypeError(f"net must be a fastnn.Network, got {type(net).__name__}")
        kind = OPTIONS[check_choice("solver", solver, OPTIONS)]
        own = ["learning_rate", *(option.name for option in fields(kind))]
        if unknown := options.keys() - own:
            raise ValueError(
                f"a Stepper has no option {min(unknown)!r} for {solver}, whose own options are "
                f"{', '.join(sorted(own))}"
            )
        self._net, self._solver, self._seed = net, solver, seed
        self._options = options
        self._rule = kind(**options).update_rule(net)
        self._rule.penalty = self._l2 = check_number("l2", l2)
        self._rule.penalty_per_batch = True
        self._label_smoothing = check_number("label_smoothing", label_smoothing, "[0, 1)")
        self._frozen = frozen_layers(net.architecture, frozen)
        self.learning_rate = kind.default_rate if learning_rate is None else learning_rate
        self.mean_weight = mean_weight
        require_finite(net, "net.params", net.params, locate=False)
        if not check_flag("resume", resume):
            net.optimizer_state = new_optimizer(net, solver, seed)
        self._open()

    @property
    def learning_rate(self) -> float:
        return self._rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._rate = check_number("learning_rate", rate)

    @property
    def mean_weight(self) -> float | None:
        """What sample weights are relative to. None means each batch's own mean."""
        return self._mean_weight

    @mean_weight.setter
    def mean_weight(self, mean: float | None) -> None:
        self._mean_weight = None if mean is None else check_number("mean_weight", mean, "(0, inf)")
        # Rows with no weights then need none of Python's help.
        self._is_plain = self._mean_weight in (None, 1) and not self._label_smoothing

    def step(self, X: TableLike, Y: TableLike, sample_weight: TableLike = None) -> float:
        """One update on these rows, under the network's loss. Returns their loss from before it."""
        if self._net.optimizer_state is not self._optimizer or settings() is not self._settings:
            self._open()
        loss = None
        if sample_weight is None and self._is_plain:
            loss = self._native.step(X, Y, self._rate, self._n_threads)
        if loss is None:
            loss = self._step_with_checks(X, Y, sample_weight)
        return loss if math.isfinite(loss) else self._diverge()

    def forward(self, X: TableLike) -> Array:
        """The logits, (n_rows, n_out), after any dropout. Leave X as it is until `backward`."""
        if self._net.optimizer_state is not self._optimizer or settings() is not self._settings:
            self._open()
        self._awaited = None
        logits = self._native.forward(X, self._n_threads) if type(X) is ndarray else None
        if logits is None:
            X = as_rows(X, self._net.sizes[0], self._net.dtype)
            check_finite("X", X, self._net.dtype)
            logits = self._native.forward(X, self._n_threads)
            if logits is None:
                raise ValueError("X contained NaN or infinity, and changed while it was being read")
        self._awaited = logits.shape
        return logits

    def backward(self, d_logits: TableLike) -> None:
        """One update, from the derivative of the batch's whole loss by the logits of `forward`."""
        if (
            self._net.optimizer_state is not self._optimizer
        ):  # something else has trained the network
            self._open()
        penalty = self._native.backward(d_logits, self._rate, self._n_threads)
        if penalty is None:
            penalty = self._native.backward(self._checked(d_logits), self._rate, self._n_threads)
        if penalty is None:
            raise RuntimeError("backward needs a call of forward before it, and no step between")
        self._awaited = None
        if not math.isfinite(penalty):
            self._diverge()

    def _state(self) -> StepperKeys:
        options = self._options | {
            "learning_rate": self._rate,
            "l2": self._l2,
            "label_smoothing": self._label_smoothing,
            "mean_weight": self._mean_weight,
            "frozen": sorted(self._frozen),
            "seed": self._seed,
        }
        return {"net": self._net, "solver": self._solver, "options": options}

    def _restore(self, state: StepperKeys) -> None:
        Stepper.__init__(self, state["net"], state["solver"], **state["options"])

    def _covered_attributes(self) -> Collection[str]:
        return Stepper.__slots__

    def _open(self) -> None:
        """Tie the backend's stepper to the network's present state, and to the present settings."""
        net = self._net
        if net.optimizer_state is None or net.optimizer_state.solver != self._solver:
            net.optimizer_state = new_optimizer(net, self._solver, self._seed)
        passes, self._n_threads = passes_of(net)
        self._native: interface.Stepper = passes.stepper(
            self._rule, net.optimizer_state, self._frozen
        )
        self._optimizer, self._settings = net.optimizer_state, settings()
        self._awaited = None

    def _step_with_checks(self, X: TableLike, Y: TableLike, sample_weight: TableLike) -> float:
        net, rule = self._net, self._rule
        data = as_dataset(net.architecture, net.dtype, X, Y, sample_weight, self._label_smoothing)
        require_finite(net, "X", data.X)
        rule.mean_weight = self._mean_weight or check_total_weight(data.total_weight) / len(data.Y)
        rule.penalty = self._l2 / rule.mean_weight
        try:
            return self._native.step_checked(data, self._rate, self._n_threads)
        finally:
            rule.mean_weight, rule.penalty = 1.0, self._l2

    def _checked(self, d_logits: TableLike) -> Array:
        values = as_numbers("d_logits", d_logits)
        if self._awaited is None:
            return values
        if values.shape != self._awaited and (*values.shape, 1) != self._awaited:
            raise ValueError(
                f"d_logits has shape {values.shape}, but the logits had shape {self._awaited}"
            )
        check_finite("d_logits", values, self._net.dtype)
        return values.reshape(self._awaited)

    def _diverge(self) -> NoReturn:
        moments = self._optimizer.velocity, self._optimizer.variance
        if not all(moment is None or all_finite(moment) for moment in moments):
            self._net.optimizer_state = None
        raise diverged()
