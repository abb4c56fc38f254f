"""The saved state of an estimator: its parameters, and what `fit` has learnt."""

import inspect
from collections.abc import Collection
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator

from fastnn.model.saved_keys import NEW_PARAMETERS, EstimatorKeys
from fastnn.model.state import Saved, public_class, set_attributes
from fastnn.support.declarations import check_declared


class SavedEstimator(Saved, BaseEstimator):
    """Takes care of the parameters. A subclass gives the fitted part, through the hooks below."""

    _FITTED_KEYS: ClassVar[Any]  # a TypedDict in saved_keys.py
    _FITTED_ATTRIBUTES: ClassVar[Collection[str]]  # all that `fit` sets, and any caches

    def _fitted_state(self) -> Any:
        """A dict as `_FITTED_KEYS` declares it, or None before `fit`."""
        raise NotImplementedError

    def _restore_fitted(self, fitted: Any) -> None:
        """Set the fitted attributes. The parameters are set already."""
        raise NotImplementedError

    @classmethod
    def _upgraded_fitted(cls, fitted: dict[str, Any], version: int) -> Any:
        """The current version of the fitted part of an earlier state."""
        raise NotImplementedError

    def _check_usable(self) -> None:
        """Raise unless the parameters are valid and the fitted parts suit each other."""
        raise NotImplementedError

    def _state(self) -> EstimatorKeys:
        attributes = vars(self)
        names = [name for name in default_parameters(type(self)) if name in attributes]
        parameters = {name: attributes[name] for name in names}
        return {"parameters": parameters, "fitted": self._fitted_state()}

    def _restore(self, state: EstimatorKeys) -> None:
        set_attributes(self, default_parameters(type(self)) | state["parameters"])
        if state["fitted"] is not None:
            self._restore_fitted(state["fitted"])

    def _covered_attributes(self) -> Collection[str]:
        return {*default_parameters(type(self)), *self._FITTED_ATTRIBUTES}

    @classmethod
    def _upgraded(cls, state: Any, version: int) -> EstimatorKeys:
        """Version 1 held the parameters and the fitted attributes in one dict."""
        defaults = default_parameters(cls)
        parameters = {name: defaults[name] for name in NEW_PARAMETERS[public_class(cls).__name__]}
        parameters |= {name: value for name, value in state.items() if name in defaults}
        fitted = {name: value for name, value in state.items() if name not in defaults}
        return {"parameters": parameters, "fitted": cls._upgraded_fitted(fitted, version)}

    @classmethod
    def _from_file(cls, state: Any) -> Self:
        check_declared("model", state, EstimatorKeys)
        check_declared("model.fitted", state["fitted"], cls._FITTED_KEYS)
        if wrong := state["parameters"].keys() ^ default_parameters(cls).keys():
            raise ValueError(f"these parameters are missing or unknown: {sorted(wrong)}")
        estimator = object.__new__(cls)
        estimator._restore(state)
        estimator._check_usable()
        return estimator


def default_parameters(estimator_class: type) -> dict[str, Any]:
    """The parameters of the public class that this one is, or derives from."""
    public = public_class(estimator_class)
    return {name: given.default for name, given in inspect.signature(public).parameters.items()}
