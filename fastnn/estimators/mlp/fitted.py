"""The fitted side of an MLP estimator: `coefs_` and `intercepts_` as a network, and prediction."""

from collections.abc import Callable
from operator import is_
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn.estimators.conventions import using_jobs
from fastnn.estimators.mlp import state
from fastnn.estimators.mlp.inputs import if_clean, validated_rows
from fastnn.estimators.mlp.parameters import activation_names, check_parameters
from fastnn.estimators.saved import SavedEstimator
from fastnn.model.network import Network
from fastnn.model.saved_keys import MLPKeys
from fastnn.support.arrays import Array, Rows, TableLike

T = TypeVar("T")

# For each attribute that lists tensors, their name in the network.
DENSE_TENSORS = {"coefs_": "weights", "intercepts_": "biases"}
NORM_TENSORS = {"gains_": "gains", "shifts_": "shifts"}


class _Held(NamedTuple):
    network: Network
    settings: tuple[Any, ...]  # that it was built with
    lists: dict[str, list[Array]]  # by attribute, as handed out
    views: list[Array]  # that all those lists held then


class FittedMLP(SavedEstimator):
    """Keeps a network in step with the attributes.

    `coefs_` and `intercepts_` are views of the network, and they are the truth. Users replace them,
    and copies part them from it. So the network is rebuilt whenever they are no longer its views,
    or a parameter that it was built with has changed.
    """

    _FITTED_KEYS = MLPKeys
    _FITTED_ATTRIBUTES = frozenset({*state.ATTRIBUTES.values(), "_held", "_stream"})

    activation: Any
    residual: bool
    n_jobs: int | None
    n_features_in_: int
    coefs_: list[Array]  # each (n_in, n_out)
    intercepts_: list[Array]  # each (n_out,)
    gains_: list[Array]  # each (n_units,); only with layer_norm
    shifts_: list[Array]  # likewise
    _held: _Held | None = None

    def _loss_options(self) -> dict[str, Any]:
        """`Network`'s arguments for the loss."""
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        """All but the weights that the network depends on, as a value. Every call takes it."""
        raise NotImplementedError

    @property
    def network_(self) -> Network:
        """The fitted `Network`. It shares its weights with `coefs_` and `intercepts_`."""
        held = self._held
        if held is not None and held.settings == self._settings():
            arrays = [*self.coefs_, *self.intercepts_]
            if len(held.lists) > len(DENSE_TENSORS):
                arrays += [*self.gains_, *self.shifts_]
            if len(arrays) == len(held.views) and all(map(is_, arrays, held.views)):
                return held.network
        return self._rebuild()

    def _rebuild(self) -> Network:
        check_is_fitted(self, "coefs_")
        attributes = vars(self)
        normalizes = not attributes.keys().isdisjoint(NORM_TENSORS)
        network = Network.from_layers(
            self.coefs_,
            self.intercepts_,
            activation_names(self.activation),
            residual=attributes.get("_residual", self.residual),
            layer_norm=normalizes,
            **self._loss_options(),
        )
        if normalizes:
            for attribute, name in NORM_TENSORS.items():
                setattr(network, name, getattr(self, attribute))
        self._adopt(network)
        return network

    def _adopt(self, network: Network) -> None:
        """Make the attributes views of this network."""
        architecture, attributes = network.architecture, vars(self)
        tensors = DENSE_TENSORS | NORM_TENSORS if architecture.layer_norm else DENSE_TENSORS
        handed_out = {} if self._held is None else self._held.lists
        lists = {}
        for attribute, name in tensors.items():
            views = architecture.views(name, network.params)
            if attribute in handed_out and handed_out[attribute] is attributes[attribute]:
                attributes[attribute][:] = views  # the user may hold this list
            else:
                setattr(self, attribute, views)
            lists[attribute] = attributes[attribute]
        self._residual = architecture.residual
        all_views = [view for views in lists.values() for view in views]
        self._held = _Held(network, self._settings(), lists, all_views)

    def _if_clean(self, X: TableLike) -> Array | None:
        attributes = self.__dict__
        return if_clean(
            X, attributes.get("n_features_in_", -1), attributes.get("feature_names_in_")
        )

    def _on_rows(self, function: Callable[[Rows], T], X: TableLike) -> T:
        """Call a network's method on X, checked as scikit-learn would check it."""
        rows = self._if_clean(X)
        with using_jobs(self.n_jobs):
            if rows is not None:
                try:
                    return function(rows)
                except ValueError:
                    pass  # to be raised again below, in the words that users match on
            return function(validated_rows(self, X))

    def hidden_features(self, X: TableLike, layer: int = -1) -> Array:
        """The activations of one hidden layer, by default the last: (n_samples, n_units)."""
        hidden = self._on_rows(self.network_.layer_outputs, X)[:-1]
        if not -len(hidden) <= layer < len(hidden):
            raise ValueError(f"there is no hidden layer {layer}: the network has {len(hidden)}")
        return hidden[layer]

    def input_gradients(self, X: TableLike) -> Array:
        """The outputs' derivatives by the features: (n_samples, n_outputs_, n_features)."""
        return self._on_rows(self.network_.jacobian, X)

    def _fitted_state(self) -> Any:
        return state.state_of(self)

    def _restore_fitted(self, fitted: Any) -> None:
        state.restore(self, fitted)

    @classmethod
    def _upgraded_fitted(cls, fitted: dict[str, Any], version: int) -> Any:
        return state.upgraded(fitted, version)

    def _check_usable(self) -> None:
        check_parameters(self)
        state.check(self, self.network_)


def unchanging(value: Any) -> Any:
    """A parameter's value now, in a form that `==` compares. A list may be changed in place."""
    if type(value) is str or type(value) is float:
        return value
    return tuple(np.ravel(value)) if isinstance(value, (list, np.ndarray)) else value
