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


def llvm_module(kernel, signature):
    """The kernel with all that it calls. This one is there also if it came from the cache."""
    return kernel.overloads[signature].library._get_module_for_linking().clone()


def needs_x86(module):
    return any(function.name.startswith("llvm.x86.") for function in module.functions)


def compile_for_arm(module):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(opt=0)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    assert int.from_bytes(machine.emit_object(module)[18:20], "little") == ELF_AARCH64


def compile_portable_forms():
    """In a process for which numba knows of no x86 extension, compile what stdin lists."""
    by_name = kernels()
    for name, signature in pickle.load(sys.stdin.buffer):
        by_name[name].compile(signature)
        module = llvm_module(by_name[name], signature)
        assert not needs_x86(module), name
        compile_for_arm(module)


@pytest.mark.timeout(600)
def test_every_kernel_compiles_for_aarch64(tmp_path):
    hashdb.warmup()
    variants = [(name, one) for name, kernel in kernels().items() for one in kernel.signatures]
    by_name, special = kernels(), []
    for name, signature in variants:
        if needs_x86(module := llvm_module(by_name[name], signature)):
            special.append((name, signature))
        else:
            compile_for_arm(module)
    assert len(variants) > 20
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", f"import {__name__} as test; test.compile_portable_forms()"],
        input=pickle.dumps(special),
        cwd=Path(__file__).parents[2],
        env=os.environ | settings,
        check=True,
    )
