from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pytest
from sklearn.datasets import load_digits

from hashdb import ITQ
from tests.cluster.processes import Machines


@pytest.fixture(scope="session")
def all_machines(tmp_path_factory):
    machines = Machines(tmp_path_factory.mktemp("cluster").resolve(), 2)
    yield machines
    machines.close()


@pytest.fixture
def machines(all_machines):
    all_machines.start_missing()
    return all_machines


@pytest.fixture
def client(machines):
    return machines.client


@pytest.fixture
def path():
    """Relative, so that no worker sees another's shard."""
    return f"index-{uuid4().hex}"


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    model = ITQ(32, random_state=0).fit(X[:1000]).encoder_
    return SimpleNamespace(X=X.astype(np.float32), y=y, model=model, codes=model.encode(X))
