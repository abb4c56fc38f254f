"""What the two tabular estimators share."""

import math
import warnings
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from tqdm.auto import tqdm

from fastnn.estimators.conventions import using_jobs
from fastnn.estimators.saved import SavedEstimator
from fastnn.estimators.tabular import saved_state, version_1
from fastnn.estimators.tabular.attribution import Attribution, attribute, importances
from fastnn.estimators.tabular.budget import Budget
from fastnn.estimators.tabular.ensemble import train_ensemble
from fastnn.estimators.tabular.model import TabularModel
from fastnn.estimators.tabular.reading.detection import check_column_types
from fastnn.estimators.tabular.reading.frames import Table
from fastnn.estimators.tabular.reading.schema import ColumnReport, Schema
from fastnn.estimators.tabular.reading.values import distinct, is_missing
from fastnn.estimators.tabular.recipe import Recipe
from fastnn.estimators.tabular.targets import read_target
from fastnn.estimators.tabular.task import Examples, Task, prepare_within
from fastnn.estimators.tabular.vocabulary import IDENTIFIER, MOSTLY_RARE
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import as_weights, check_total_weight
from fastnn.support.options import check_number

IMPORTANCE_SHARE = 0.005  # of the arithmetic of training


class BaseTabular(SavedEstimator):
    _FITTED_ATTRIBUTES: ClassVar[tuple[str, ...]] = (
        "model_",
        "n_features_in_",
        "feature_names_in_",
    )
    recipe = Recipe()
    column_types: dict[Any, str] | None
    effort: float
    max_seconds: float | None
    n_jobs: int | None
    random_state: Any
    verbose: bool | int

    # Fitting

    def _read_rows(
        self, X: TableLike, y: TableLike, sample_weight: TableLike, suffix: str = ""
    ) -> tuple[Table, Array, Array | None]:
        if X is None and suffix:
            raise ValueError("y_val or sample_weight_val was given without X_val")
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y{suffix} to be passed, but the target "
                f"y{suffix} is None"
            )
        table = Table.of(X)
        y = read_target(y, table.n_rows, "y" + suffix, "X" + suffix)
        if sample_weight is None:
            return table, y, None
        weights = np.asarray(as_weights(sample_weight, len(y)), np.float64)
        check_total_weight(weights.max())
        return table, y, weights

    def _checked_options(self) -> tuple[float, float]:
        """The effort, and the limit in seconds."""
        limit = math.inf if self.max_seconds is None else self.max_seconds
        effort = check_number("effort", self.effort, "(0, inf)")
        return effort, check_number("max_seconds", limit, "(0, inf]")

    def _fit_model(
        self, training: Examples, validation: Examples | None, groups: TableLike, started: float
    ) -> TabularModel:
        effort, seconds = self._checked_options()
        recipe, budget = self.recipe.with_effort(effort), Budget(seconds, started)
        column_types = check_column_types(self.column_types, training.table.names)
        if groups is not None:
            training = training._replace(groups=_read_groups(groups, training.table.n_rows))
        training = training.without_weightless_rows()
        validation = validation and validation.without_weightless_rows()
        seed = int(check_random_state(self.random_state).randint(2**30))

        bar = tqdm(
            desc=type(self).__name__,
            total=1,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            disable=not self.verbose,
        )

        def report(share: float) -> None:
            bar.update(min(share, 1 - bar.n))

        with bar, using_jobs(self.n_jobs):
            random = np.random.default_rng(seed)
            task = prepare_within(budget, training, validation, column_types, recipe, random)
            _warn_of_left_out(task.schema)
            folds = train_ensemble(task, recipe, seed, budget, report)
            model = TabularModel(task.schema, task.encoding, folds, task.input_means)
            model = _with_importances(model, task, recipe)
            report(1)
        return model

    def _adopt(self, model: TabularModel) -> None:
        self.model_, self.n_features_in_ = model, len(model.schema.columns)
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.named:
            self.feature_names_in_ = np.array([c.name for c in model.schema.columns], object)

    # The fitted model

    def _model(self) -> TabularModel:
        try:  # far quicker than check_is_fitted, which matters for one row
            return self.model_
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            ) from None

    @property
    def columns_(self) -> ColumnReport:
        """By name, how each column was read or why it was left out."""
        return self._model().schema.report()

    @property
    def feature_importances_(self) -> Array:
        """(n_columns,), summing to 1: the mean size of each column's share in `explain`."""
        importances = self._model().importances
        if importances is None:
            raise AttributeError(
                "this model comes from a file of release 0.1.0, which holds no importances: fit it "
                "again, or average the sizes of explain(X).values"
            )
        return importances.copy()

    def _attribution(self, X: TableLike) -> Attribution:
        model = self._model()
        with using_jobs(self.n_jobs):
            return attribute(model, model.features(X, type(self).__name__))

    def _outputs(self, X: TableLike) -> Array:
        model = self._model()
        with using_jobs(self.n_jobs):
            return model.outputs(model.features(X, type(self).__name__))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    # Saving

    def _restore_fitted(self, fitted: Any) -> None:
        self._adopt(saved_state.model_from(fitted["model"]))

    @classmethod
    def _upgraded_fitted(cls, fitted: dict[str, Any], version: int) -> Any:
        return version_1.upgraded(fitted)

    def _check_usable(self) -> None:
        self._checked_options()
        check_column_types(self.column_types, None)
        with using_jobs(self.n_jobs):
            saved_state.check_model(self.model_)


def _with_importances(model: TabularModel, task: Task, recipe: Recipe) -> TabularModel:
    training = slice(len(task.folds))
    classes = task.targets.Y[training] if task.targets.labelled else None
    flops = IMPORTANCE_SHARE * recipe.flops * recipe.n_trained_folds
    found = importances(model, task.features[training], task.weights[training], classes, flops)
    return replace(model, importances=found)


def _read_groups(groups: TableLike, n_rows: int) -> Array:
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but groups has shape {np.shape(groups)}")
    found, places = distinct(np.asarray(groups, object if isinstance(groups, list) else None))
    if np.ma.is_masked(groups) or any(map(is_missing, found)):
        raise ValueError("groups has missing values: every row needs a group")
    return places


def _warn_of_left_out(schema: Schema) -> None:
    if names := [c.name for c in schema.columns if c.reason in (IDENTIFIER, MOSTLY_RARE)]:
        warnings.warn(
            f"the columns {names} are left out, or nearly so: their values were not read as "
            "numbers or dates, and hardly repeat. Convert them, or give them a type such as "
            '"ignore" in column_types',
            stacklevel=4,
        )
