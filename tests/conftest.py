import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fastnn

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FASTNN_TEST_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

BACKENDS = fastnn.available_backends()
fastnn.get_config()  # before a Dask cluster sets OMP_NUM_THREADS for the whole process


@pytest.fixture(params=BACKENDS)
def backend(request):
    with fastnn.config_context(backend=request.param):
        yield request.param


@pytest.fixture(params=BACKENDS[:-1])
def native_backend(request):
    with fastnn.config_context(backend=request.param):
        yield request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    if "FASTNN_DATA" not in os.environ:
        pytest.skip("set FASTNN_DATA to the folder that holds digits/ and tables/")
    return Path(os.environ["FASTNN_DATA"])


@pytest.fixture(scope="session")
def digits(data_folder):
    """X (rebuilt from 8-bit images of the course's digits), class indices and the given thetas."""
    folder = data_folder / "digits"
    X, y, thetas = fastnn.load_mat(folder / "ex4data1_approx.mat", folder / "ex4weights.mat")
    return X, y - 1, thetas
