"""Every kernel compiles for 64-bit Arm, on whatever machine the tests run."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import hashdb
from tests.test_warming import kernels

TRIPLE, ELF_AARCH64 = "aarch64-unknown-linux-gnu", 183


def compile_for_arm():
    """Compile what stdin lists, in a process for which numba knows of no extension of the CPU."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine, by_name = llvm.Target.from_triple(TRIPLE).create_target_machine(opt=0), kernels()
    for name, signature in pickle.load(sys.stdin.buffer):
        by_name[name].compile(signature)
        module = by_name[name].overloads[signature].library._get_module_for_linking().clone()
        assert not [one.name for one in module.functions if one.name.startswith("llvm.x86.")], name
        module.triple, module.data_layout = TRIPLE, str(machine.target_data)
        assert int.from_bytes(machine.emit_object(module)[18:20], "little") == ELF_AARCH64


@pytest.mark.timeout(600)
def test_every_kernel_compiles_for_aarch64(tmp_path):
    hashdb.warmup()  # to learn the types that each kernel is called with
    calls = [(name, kernel.signatures[0]) for name, kernel in kernels().items()]
    assert len(calls) > 20
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", f"from {__name__} import compile_for_arm; compile_for_arm()"],
        input=pickle.dumps(calls),
        cwd=Path(__file__).parents[2],
        env=os.environ | settings,
        check=True,
    )
