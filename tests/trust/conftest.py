import shutil
import sys

import pytest

from hashdb import HashIndex
from tools import soak, workload

ROWS = 600


@pytest.fixture(scope="session", autouse=True)
def compiled(tmp_path_factory):
    """Forked children inherit the kernels instead of each loading them."""
    soak.warm_up(tmp_path_factory.mktemp("warm"))


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "index"
    return path, workload.create(path, ROWS)


@pytest.fixture
def contents(original):
    """What the index at `path` holds."""
    return original[1]


@pytest.fixture
def path(original, tmp_path):
    """A closed index with a model, vectors, text ids, labels and metadata."""
    return shutil.copytree(original[0], tmp_path / "index")


@pytest.fixture
def index(path):
    with HashIndex.open(path) as index:
        yield index


@pytest.fixture
def restless():
    """Threads take turns far more often than usual."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
