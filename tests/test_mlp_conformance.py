"""scikit-learn's own checks and its own MLP tests, run on our estimators."""

import re

import pytest
from problems import run_python
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn import MLPClassifier, MLPRegressor

# Tests of theirs that we do not pass. docs/scikit-learn.md lists the deliberate differences.
EXEMPT = {
    "test_gradient": "calls the private _loss_grad_lbfgs",
    "test_learning_rate_warmstart": "reads the private _optimizer",
    "test_adaptive_learning_rate": "reads the private _optimizer",
    "test_mlp_diverging_loss": "expects divergence to be hidden",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_their_own_mlp_tests(tmp_path):
    report = run_python(
        """
        import pytest, sklearn.neural_network as theirs, fastnn

        theirs.MLPClassifier, theirs.MLPRegressor = fastnn.MLPClassifier, fastnn.MLPRegressor
        tests = "sklearn.neural_network.tests.test_mlp"
        pytest.main(["-q", "-rfE", "-pno:cacheprovider", "--pyargs", tests])
        """,
        cwd=tmp_path,
    )
    assert set(re.findall(r"^(?:FAILED|ERROR) \S*?::(\w+)", report, re.MULTILINE)) == set(EXEMPT), (
        report
    )
    assert int(re.search(r"(\d+) passed", report)[1]) > 40
