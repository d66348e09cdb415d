"""Compile a helper only as far as its callers need.

numba optimises every function and turns it into machine code, and does both again for each caller
up the chain. A helper is never called from Python, so here it stops at unoptimised LLVM code. The
kernel at the top then does that work once. This subclasses private parts of numba.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class HelperCompiler(Compiler):
    """numba's compiler, with a library that is only ever linked into others."""

    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _LinkOnly(target.codegen(), "helper"), *others)


class _LinkOnly(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return _NoEnvironment(self._codegen)


class _NoEnvironment:
    """numba's code generator, less the step that writes into a function's machine code."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, *_: Any) -> None:
        pass
