"""A cached kernel is reused, unless it is damaged or what it was compiled from has changed."""

import importlib
import os
import shutil
import subprocess
import sys

import numba
import pytest

import hashdb
from hashdb.kernels import cache

SOURCES = {
    "size": "SIZE = (1,)",
    "helper": """
from hashdb.kernels.jit import helper
from hashdb.trial_size import SIZE
@helper
def size(): return SIZE[0]
""",
    "kernel": """
from hashdb.kernels.jit import kernel
from hashdb.trial_helper import size
@kernel
def answer(): return size()
""",
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A folder with a kernel that takes a constant from a second file through a third."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (tmp_path / "install").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / f"install/trial_{name}.py").write_text(source)
    return tmp_path / "install"


def run(install):
    """Import the kernel afresh, and return its answer and whether it came from the cache."""
    hashdb.__path__.append(str(install))
    cache._fingerprint.cache_clear()
    try:
        answer = importlib.import_module("hashdb.trial_kernel").answer
        return answer(), bool(answer.stats.cache_hits)
    finally:
        hashdb.__path__.pop()
        for name in SOURCES:
            sys.modules.pop(f"hashdb.trial_{name}", None)
            vars(hashdb).pop(f"trial_{name}", None)


def test_a_change_in_another_file_is_noticed_and_the_old_code_removed(install):
    assert [run(install), run(install)] == [(1, False), (1, True)]
    (install / "trial_size.py").write_text("SIZE = (2,)")
    assert run(install) == (2, False)
    assert len(list(install.rglob("*.kernel"))) == 1


@pytest.mark.parametrize("kept", [0, 5, 500, -1])
def test_a_truncated_file_is_compiled_again(install, kept):
    run(install)
    for path in (install / "__pycache__").iterdir():
        path.write_bytes(path.read_bytes()[:kept])
    assert [run(install), run(install)] == [(1, False), (1, True)]


def test_a_copied_install_with_new_time_stamps_compiles_nothing(install):
    run(install)
    copy = shutil.copytree(install, install.with_name("copy"), copy_function=shutil.copy)
    shutil.rmtree(install)
    assert run(copy) == (1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache folder the Linux way")
def test_the_users_cache_serves_an_install_that_cannot_be_written(install):
    (install / "__pycache__").touch()  # a file in the folder's place stops root too
    assert [run(install), run(install)] == [(1, False), (1, True)]


def test_with_no_folder_to_write_to_a_kernel_still_runs(install, monkeypatch):
    (install / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(install / "__pycache__"))
    assert [run(install), run(install)] == [(1, False), (1, False)]


def test_a_read_only_install_is_read(install, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    run(install)
    for call in ("open", "mkdir", "replace"):  # whatever would make a file
        monkeypatch.setattr(os, call, refuse)
    assert run(install) == (1, True)


def test_every_kernel_has_the_same_key_in_each_process():
    program = """
import gc, hashdb.index, hashdb.operations.prune, hashdb.operations.duplicates
from hashdb.kernels.cache import KernelCache
print(sorted(one._fingerprint for one in gc.get_objects() if isinstance(one, KernelCache)))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second != b"[]\n"
