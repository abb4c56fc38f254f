"""A read-only snapshot of a model, for serving. Only an estimator's needs scikit-learn."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fastnn.model.network import Network
from fastnn.model.predictor import PackedNetwork
from fastnn.model.saved_keys import PredictorKeys
from fastnn.model.state import Saved, class_named, public_class, with_new_arrays
from fastnn.support.arrays import Array, TableLike

ESTIMATORS = ("MLPClassifier", "MLPRegressor")
METHODS = ("predict", "predict_proba", "decision_function")


class Predictor(Saved):
    """A snapshot of a `Network` or a fitted MLP estimator, with its weights packed once.

    It predicts as the model did when it was taken, with that moment's backend and `matmul`.
    Any number of threads may use it at once.
    """

    __module__ = "fastnn"
    __slots__ = ("_classifies", "_mlp", "_packed", "_takes_arrays_directly")

    def __init__(self, model: Any) -> None:
        name = public_class(type(model)).__name__ if isinstance(model, Saved) else None
        if name not in ("Network", *ESTIMATORS):
            raise TypeError(
                "Predictor takes a Network, an MLPClassifier or an MLPRegressor, not a "
                f"{type(model).__name__}"
            )
        for method in METHODS:
            if getattr(type(model), method, None) is not getattr(class_named(name), method, None):
                raise TypeError(f"a Predictor cannot follow {type(model).__name__}'s own {method}")
        if isinstance(model, Network):
            self._pack(model, None, None)
        else:
            _ = model.network_  # raises if it is not fitted
            self._restore_mlp(name, with_new_arrays(model._state()), None)

    def predict(self, X: TableLike, *, logits: bool = False) -> Array:
        """As the model's `predict`. With `logits`, what goes into the output activation."""
        mlp = self._mlp
        if mlp is None:
            return self._packed.predict(X, logits)
        outputs = self._outputs(X, logits or self._classifies)
        result: Array = outputs if logits else mlp._predictions_from(outputs)
        return result

    def predict_proba(self, X: TableLike) -> Array:
        """As an `MLPClassifier`'s."""
        if not self._classifies:
            raise TypeError("predict_proba needs the Predictor of an MLPClassifier: call predict")
        probabilities: Array = self._mlp._probabilities_from(self._outputs(X, False))
        return probabilities

    @property
    def classes_(self) -> Array:
        """An `MLPClassifier`'s, in the order of `predict_proba`."""
        if not self._classifies:
            raise AttributeError("only the Predictor of an MLPClassifier has classes_")
        return np.array(self._mlp.classes_)

    def __repr__(self) -> str:
        return f"Predictor({self._packed.network if self._mlp is None else self._mlp!r})"

    def _outputs(self, X: TableLike, logits: bool) -> Array:
        packed = self._packed
        if self._takes_arrays_directly and type(X) is np.ndarray:
            try:
                return packed.predict(X, logits)
            except ValueError:
                pass  # the estimator takes it after all, or raises in its own words
        outputs: Array = self._mlp._on_rows(lambda rows: packed.predict(rows, logits), X)
        return outputs

    def _pack(self, network: Network, mlp: Any, matmul: str | None) -> None:
        self._packed, self._mlp = PackedNetwork(network, matmul), mlp
        self._classifies = hasattr(mlp, "predict_proba")
        self._takes_arrays_directly = (
            mlp is not None and mlp.n_jobs is None and not hasattr(mlp, "feature_names_in_")
        )

    def _restore_mlp(self, name: str, state: Any, matmul: str | None) -> None:
        """A private estimator checks the inputs and gives the outputs their form."""
        mlp = object.__new__(class_named(name))
        mlp._restore(state)
        self._pack(mlp.network_, mlp, matmul)
        mlp._optimizer_state = None
        mlp._adopt(self._packed.network)  # so that the weights are not held twice

    def _state(self) -> PredictorKeys:
        model = self._packed.network if self._mlp is None else self._mlp
        name = public_class(type(model)).__name__
        return {"type": name, "model": model._state(), "matmul": self._packed.matmul}

    def _restore(self, state: PredictorKeys) -> None:
        if state["type"] in ESTIMATORS:
            self._restore_mlp(state["type"], state["model"], state["matmul"])
        else:
            network = object.__new__(Network)
            network._restore(state["model"])
            self._pack(network, None, state["matmul"])

    def _covered_attributes(self) -> Collection[str]:
        return Predictor.__slots__
