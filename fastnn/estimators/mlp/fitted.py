"""The fitted side of an MLP estimator: `coefs_` and `intercepts_` as a network, and prediction."""

import copy
from collections.abc import Callable
from operator import is_
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fastnn.backends.state import OptimizerState
from fastnn.estimators.conventions import using_jobs
from fastnn.estimators.mlp.parameters import activation_names
from fastnn.model.network import Network
from fastnn.support.arrays import Array, Rows, TableLike, is_clean

T = TypeVar("T")


class _Held(NamedTuple):
    network: Network
    activation: Any
    lists: tuple[list[Array], list[Array]]  # as handed out
    views: list[Array]  # that they held then


class FittedMLP(BaseEstimator):
    """`coefs_` and `intercepts_` are views of the network, and the truth: users replace them, and
    copies part them from it, so the network is rebuilt whenever they are no longer its views."""

    activation: Any
    n_jobs: int | None
    n_features_in_: int
    coefs_: list[Array]
    intercepts_: list[Array]
    _held: _Held | None = None
    _optimizer_state: OptimizerState | None = None

    def _loss_options(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def network_(self) -> Network:
        """The fitted `Network`. It shares its weights with `coefs_` and `intercepts_`."""
        held = self._held
        if held is not None and held.activation is self.activation:
            arrays = [*self.coefs_, *self.intercepts_]
            if len(arrays) == len(held.views) and all(map(is_, arrays, held.views)):
                return held.network
        return self._rebuild()

    def _rebuild(self) -> Network:
        check_is_fitted(self, "coefs_")
        activation = activation_names(self.activation)
        return self._adopt(
            Network.from_layers(self.coefs_, self.intercepts_, activation, **self._loss_options())
        )

    def _adopt(self, network: Network) -> Network:
        weights, biases, held = list(network.weights), list(network.biases), self._held
        if held and held.lists[0] is self.coefs_ and held.lists[1] is self.intercepts_:
            self.coefs_[:], self.intercepts_[:] = weights, biases  # the user may hold these lists
        else:
            self.coefs_, self.intercepts_ = weights, biases
        self._held = _Held(
            network, self.activation, (self.coefs_, self.intercepts_), weights + biases
        )
        return network

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_held"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._optimizer_state is not None:  # it may be shared, or on a read-only memory map
            self._optimizer_state = copy.deepcopy(self._optimizer_state)

    def _if_clean(self, X: TableLike) -> Array | None:
        """X as an array, if scikit-learn's slow validation would object at most to its values."""
        names = self.__dict__.get("feature_names_in_")
        if type(X) is not np.ndarray or names is not None:
            if names is None:
                expected = type(X) is list
            else:
                expected = hasattr(X, "columns") and list(X.columns) == names.tolist()
            if not expected:
                return None
            X = X.to_numpy() if hasattr(X, "to_numpy") else np.asarray(X)
        return X if is_clean(X, self.__dict__.get("n_features_in_", -1)) else None

    def _validated(self, X: TableLike) -> Rows:
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def _apply(self, function: Callable[[Network, Rows], T], X: TableLike) -> T:
        network, rows = self.network_, self._if_clean(X)
        with using_jobs(self.n_jobs):
            if rows is not None:
                try:
                    return function(network, rows)
                except ValueError:
                    pass  # to be raised again below, in the words that users match on
            return function(network, self._validated(X))

    def hidden_features(self, X: TableLike, layer: int = -1) -> Array:
        """The activations of one hidden layer, by default the last: (n_samples, n_units)."""
        hidden = self._apply(Network.layer_outputs, X)[:-1]
        if not -len(hidden) <= layer < len(hidden):
            raise ValueError(f"there is no hidden layer {layer}: the network has {len(hidden)}")
        return hidden[layer]

    def input_gradients(self, X: TableLike) -> Array:
        """The outputs' derivatives by the features: (n_samples, n_outputs_, n_features)."""
        return self._apply(Network.jacobian, X)
