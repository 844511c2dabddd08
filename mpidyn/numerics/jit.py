"""The decorators with which mpidyn compiles functions."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import is_jitted

from mpidyn.numerics.kernel_cache import enable_disk_cache


class _SelfContainedLibrary(JITCodeLibrary):
    """Machine code that calls only its own copies of the functions that it did not inline.

    numba exports those copies as weak symbols, which bind to the first definition in the process.
    Each copy is optimised separately under fast-math, so results would depend on which kernels
    the process had compiled or loaded before.
    """

    def _finalize_final_module(self) -> None:
        callees = [f for f in self._final_module.functions if f.linkage == Linkage.linkonce_odr]
        for callee in callees:
            callee.linkage = Linkage.internal
        super()._finalize_final_module()
        for callee in callees:  # callers link this IR, and must merge duplicate definitions
            callee.linkage = Linkage.linkonce_odr


class _SelfContainedCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        state: Any = self.state
        state.library = _SelfContainedLibrary(state.targetctx.codegen(), func.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(func)


_OPTIONS: dict[str, Any] = {
    # Never `nnan` or `ninf`: they would remove the tests for missing and overflowed values.
    # `reassoc` already removes isfinite, which numba builds on x - x: write `abs(x) < inf`.
    "fastmath": {"arcp", "contract", "nsz", "reassoc"},
    "error_model": "numpy",
    "nogil": True,
    "pipeline_class": _SelfContainedCompiler,
}


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop that Python calls, and cache it on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    if is_jitted(compiled):  # False under NUMBA_DISABLE_JIT
        enable_disk_cache(compiled)
    return cast(Function, compiled)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a scalar function into each kernel that calls it, so that their loops vectorise."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))
