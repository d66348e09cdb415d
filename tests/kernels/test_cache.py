"""A cached kernel is reused, unless something that it was compiled from has changed."""

import os
import subprocess
import sys

PROGRAM = """
import sys, hashdb
hashdb.__path__.append(sys.argv[1])
from hashdb.trial_kernel import answer
print(answer(), sum(answer.stats.cache_hits.values()))
"""


def test_a_change_in_another_file_is_noticed(tmp_path):
    def write(name, *lines):
        (tmp_path / f"trial_{name}.py").write_text("\n".join(lines))

    def run():
        command = [sys.executable, "-B", "-c", PROGRAM, tmp_path]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, env=environment, text=True).split()

    write("size", "SIZE = 1")
    write(
        "helper",
        "from hashdb.kernels.jit import helper",
        "from hashdb.trial_size import SIZE",
        "@helper\ndef size(): return SIZE",
    )
    write(
        "kernel",
        "from hashdb.kernels.jit import kernel",
        "from hashdb.trial_helper import size",
        "@kernel\ndef answer(): return size()",
    )
    assert [run(), run()] == [["1", "0"], ["1", "1"]]
    write("size", "SIZE = 2")
    assert run() == ["2", "0"]


def test_every_kernel_has_the_same_key_in_each_process():
    program = """
import gc, hashdb.index, hashdb.operations.prune, hashdb.operations.duplicates, hashdb.learn
from hashdb.kernels.cache import KernelCache
print(sorted(one._fingerprint for one in gc.get_objects() if isinstance(one, KernelCache)))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(2))
    assert first == second != b"[]\n"
