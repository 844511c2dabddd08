"""A digest of everything that numba compiles into a kernel.

numba watches only a kernel's own file, and would keep a stale copy of an inlined formula or of an
imported constant. This digest follows the global names and closure cells of the loaded code, into
any module. It depends on no path or time, so checkouts and installations share cache entries.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumType
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from numba import types
from numba.extending import is_jitted

# These packages are identified by their versions, and their code is not followed.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy", "scipy"}
_SCALAR_TYPES = {type(None), bool, int, float, str, bytes}
_FORMAT = 2  # increment when jit.py generates different code for the same options
_VERSIONS = _FORMAT, numba.__version__, llvmlite.__version__, np.__version__, sys.version_info[:2]


def compute_kernel_digest(dispatcher: Any, signature: Any) -> str:
    """The hexadecimal SHA-256 of a kernel's code, constants, argument types and target CPU."""
    target = dispatcher.targetctx.codegen().magic_tuple(), vars(numba.config)["BOUNDSCHECK"]
    tokenizer = _Tokenizer()
    tokenizer.add_value((dispatcher, signature, _VERSIONS, target), ())
    return hashlib.sha256("\0".join([*map(repr, tokenizer.tokens), ""]).encode()).hexdigest()


class _Tokenizer:
    """Tokens whose reprs identify the values added. Each function and module is described once."""

    def __init__(self) -> None:
        self.tokens: list[Any] = []
        self._visited: dict[Any, int] = {}

    def add_value(self, value: Any, names: tuple[str, ...]) -> None:
        """`names` are the attributes that the code may read from a module."""
        add_token, visited = self.tokens.append, self._visited
        add_token(type(value).__name__)
        if type(value) in _SCALAR_TYPES:
            add_token(value)
            return
        if isinstance(value, ModuleType | FunctionType):
            key = (value, names) if isinstance(value, ModuleType) else value
            if key in visited:
                add_token(visited[key])
                return
            visited[key] = len(visited)
        children: Any = ()
        match value:
            case tuple() | list():
                add_token((len(value), getattr(value, "_fields", None)))
                children = value
            case ModuleType():
                add_token(value.__name__)
                if not _is_library(value.__name__):
                    children = [(name, vars(value)[name]) for name in names if name in vars(value)]
            case FunctionType():
                add_token((value.__module__, value.__qualname__))
                if not _is_library(value.__module__):
                    self._add_function(value)
                    self._add_overloads(value)
            case CodeType():
                add_token((value.co_code, value.co_exceptiontable, value.co_argcount))
                add_token(value.co_kwonlyargcount)
                add_token((value.co_names, value.co_varnames, value.co_freevars))
                children = value.co_consts
            case np.ndarray():
                checksum = hashlib.sha256(value.tobytes()).digest()
                add_token((value.dtype, value.shape, value.strides, checksum))
            case set() | frozenset():
                children = sorted(value, key=repr)
            case dict():
                add_token(len(value))
                children = value.items()
            case EnumType():
                children = value.__module__, value.__qualname__, *value.__members__.values()
            case type():
                add_token((value.__module__, value.__qualname__))
                add_token([getattr(value, key, None) for key in ("_fields", "_field_defaults")])
            case types.BaseTuple():  # its name omits a named tuple's field names
                add_token(len(value))
                children = getattr(value, "instance_class", None), *cast(Any, value).types
            case _ if is_jitted(value):
                add_token((value.py_func.__module__, value.py_func.__qualname__))
                children = value.targetoptions, value.locals
                if value not in visited:
                    visited[value] = len(visited)
                    self._add_function(cast(FunctionType, value.py_func))
                add_token(visited[value])
            case _ if hasattr(value, "__wrapped__"):  # an intrinsic or a vectorised function
                children = (inspect.unwrap(value),)
            case np.generic():
                add_token((value.dtype, value.tobytes()))
            case _:
                add_token(value)
        for child in children:
            self.add_value(child, names)

    def _add_function(self, function: FunctionType) -> None:
        names, namespace = tuple(_list_names(function.__code__)), function.__globals__
        global_values = {name: namespace[name] for name in names if name in namespace}
        closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__
        self.add_value((function.__code__, defaults, global_values, closure_values), names)

    def _add_overloads(self, function: FunctionType) -> None:
        """A plain function does not refer to its `@overload`s, so describe its whole module."""
        if function.__module__ in self._visited:
            return
        self._visited[function.__module__] = len(self._visited)
        with suppress(OSError):  # code from a notebook or a prompt has no file
            source = Path(function.__code__.co_filename).read_bytes()
            self.tokens.append(hashlib.sha256(source).digest())
        for value in list(function.__globals__.values()):
            if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
                self.add_value(value, ())


def _list_names(code: CodeType) -> Iterator[str]:
    """The global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES
