import json
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits

from hashdb import HashIndex
from hashdb.cli import main


class Command:
    """Runs a command line in this process."""

    def result(self, line, input=None):
        return CliRunner().invoke(main, shlex.split(line), input, catch_exceptions=False)

    def __call__(self, line, input=None):
        result = self.result(line, input)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, line, input=None):
        return json.loads(self(f"{line} --json", input), parse_constant=pytest.fail)

    def error(self, line, input=None):
        result = self.result(line, input)
        assert result.exit_code != 0 and result.stdout == ""
        assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1
        return result.stderr


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    X, y = load_digits(return_X_y=True)
    rows = pd.DataFrame({"sku": [f"{n:03}" for n in range(300)], "kind": y[:300]})
    rows = rows.assign(price=np.arange(300) / 2, new=y[:300] > 4, pixels=list(X[:300]))
    rows.to_parquet(folder / "items.parquet")
    np.savez(folder / "queries.npz", X=X[300:320], y=y[300:320])
    Command()(
        f"build {folder}/shop {folder}/items.parquet --id-column sku --label-column kind "
        "--keep-vectors --bits 32"
    )
    return SimpleNamespace(folder=folder, rows=rows, X=X[:300], Q=X[300:320], wanted=y[300:320])


@pytest.fixture
def shop(built, run):
    """The index `shop`, `items.parquet` and `queries.npz`, in the working folder."""
    shutil.copytree(built.folder, ".", dirs_exist_ok=True)
    with HashIndex.open("shop") as index:
        yield SimpleNamespace(index=index, **vars(built))
