"""After `hashdb warmup`, a new process compiles nothing."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import hashdb
from hashdb.kernels.cache import KernelCache

ROOT = Path(__file__).parents[1]
REPORT = "from tests.test_warming import report; report()"
MANUAL = """
import contextlib, tempfile
from tests.test_docs import ROOT, run_examples
for page in ("README.md", "docs/guide.md"):
    with contextlib.chdir(tempfile.mkdtemp(dir=".")):
        run_examples(ROOT / page)
"""


def kernels():
    """Those that Python calls. One that only other kernels call is compiled into them."""
    found = {
        f"{value.__module__}.{value.__name__}": value
        for module in pkgutil.walk_packages(hashdb.__path__, "hashdb.")
        if module.name.split(".")[1] not in ("__main__", "cluster", "integrations")
        for value in vars(import_module(module.name)).values()
        if isinstance(getattr(value, "_cache", None), KernelCache)
    }
    callers = [kernel.py_func for kernel in found.values()]
    called = [each.__globals__.get(name) for each in callers for name in each.__code__.co_names]
    inner = set(map(id, called))
    return {name: each for name, each in found.items() if each.signatures or id(each) not in inner}


def report():
    used = {name: list(map(str, kernel.signatures)) for name, kernel in kernels().items()}
    compiled = [name for name, kernel in kernels().items() if kernel.stats.cache_misses]
    print(json.dumps({"package": hashdb.__path__[0], "used": used, "compiled": compiled}))


def fresh_process(code, folder, *search_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*search_path, ROOT]))}
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"{code}\n{REPORT}"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    code = "from hashdb.cli import main; main(['warmup'], standalone_mode=False)"
    return fresh_process(code, tmp_path_factory.mktemp("warmup"))["used"]


def test_warmup_reaches_every_kernel(warmed):
    assert len(warmed) > 20
    assert [name for name, signatures in warmed.items() if not signatures] == []


def test_a_moved_read_only_install_then_compiles_nothing(warmed, tmp_path):
    package = shutil.copytree(ROOT / "hashdb", tmp_path / "site" / "hashdb")
    paths = [package, *package.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        found = fresh_process(MANUAL, tmp_path, package.parent)
    finally:
        for path in paths:
            path.chmod(0o755)
    assert found["package"] == str(package) and found["compiled"] == []
    # Other tests fill the same cache, so also check that warmup alone would have been enough.
    used = {(name, one) for name, signatures in found["used"].items() for one in signatures}
    assert len(used) > 10
    assert {(name, one) for name, one in used if one not in warmed.get(name, ())} == set()
