import ast
import json
import os
import time
from pathlib import Path

import pytest

import mpidyn
from tests.parallel.ranks import start_job, wait_for_job

PROGRAM = """
from constants import SCALE
from mpidyn.numerics.jit import jit_inline, jit_kernel

def create_multiplier(factor):
    inner = jit_inline(lambda x: factor * x)
    return jit_kernel(lambda x: SCALE * inner(x))

kernels = create_multiplier(2), create_multiplier(3)
print([k(1) for k in kernels], sum(len(k.stats.cache_misses) for k in kernels), sep=";")
"""


@pytest.fixture
def run_processes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "constants.py").write_text("SCALE = 1")

    def run_jobs(process_count, **env):
        """Return the set of results, and the total number of kernels compiled."""
        env = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | env
        jobs = [start_job(0, "-B", tmp_path / "program.py", env=env) for _ in range(process_count)]
        values, compiled = zip(*(wait_for_job(job)[1].split(";") for job in jobs), strict=True)
        return set(values), sum(map(int, compiled))

    return run_jobs


def test_kernel_compiles_once_until_its_entry_is_corrupt_or_stale(run_processes, tmp_path):
    assert run_processes(3) == ({"[2, 3]"}, 2)
    entry = next((tmp_path / "cache").glob("*.kernel"))
    entry.write_bytes(entry.read_bytes()[:-9])
    assert run_processes(1) == ({"[2, 3]"}, 1)
    (tmp_path / "constants.py").write_text("SCALE = 10")
    assert run_processes(1) == ({"[20, 30]"}, 2)


def test_entries_unused_for_a_month_are_pruned_and_no_other_file(run_processes, tmp_path):
    def count_compilations(scale):
        (tmp_path / "constants.py").write_text(f"SCALE = {scale}")
        return run_processes(1)[1]

    assert (count_compilations(1), count_compilations(2)) == (2, 2)
    (foreign := tmp_path / "cache/another-program.lock").touch()
    for path in (tmp_path / "cache").iterdir():
        os.utime(path, (time.time() - 40 * 86400,) * 2)
    assert (count_compilations(1), count_compilations(3)) == (0, 2)
    assert (count_compilations(1), count_compilations(2)) == (0, 2)
    assert foreign.exists()


def test_cache_works_without_a_writable_home(run_processes, tmp_path):
    blocked = str(tmp_path / "program.py" / "directory")
    directories = dict.fromkeys(("NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"), blocked)
    assert run_processes(2, TMPDIR=str(tmp_path), **directories) == ({"[2, 3]"}, 2)


NESTED_KERNEL_PROGRAM = """
import hashlib
import numpy as np
from mpidyn.numerics.jit import jit_kernel
from mpidyn.numerics.quadrature import fill_gauss_rule

@jit_kernel
def fill_rules(x, w, rules):
    for i in range(len(w)):
        fill_gauss_rule(x, w[i], rules[i, 0], rules[i, 1])

rules = np.empty((50, 2, 5))
fill_rules(np.linspace(1, 2, 101), np.random.default_rng(0).random((50, 101)), rules)
print(hashlib.sha256(rules).hexdigest(), len(fill_rules.stats.cache_misses))
"""


def test_nested_kernels_give_the_same_bits_compiled_and_loaded(tmp_path):
    def run_program():
        env = {"NUMBA_CACHE_DIR": str(tmp_path)}
        return wait_for_job(start_job(0, "-c", NESTED_KERNEL_PROGRAM, env=env))[1].split()

    digest, miss_count = run_program()
    assert miss_count == "1"
    assert run_program() == [digest, "0"]
    next(tmp_path.glob("fill_rules-*.kernel")).unlink()  # compile against the loaded callee
    assert run_program() == [digest, "1"]


USER_MODULES = {
    "constants": "OFFSET = 0\nMODE = 'add'\nSHIFT = 0",
    "formulas": """
import constants
from numba.extending import overload
from constants import MODE, SHIFT
from mpidyn.numerics.jit import jit_inline

@jit_inline
def add_offset(x, step=0):
    return x + step + constants.OFFSET if MODE == "add" else -x

def add_shift(x):
    raise NotImplementedError

@overload(add_shift)
def compile_add_shift(x):
    return lambda x: x + SHIFT + 0
""",
    "records": "from collections import namedtuple\nPair = namedtuple('Pair', 'first second')",
    "model": """
import numpy as np
import formulas
from mpidyn.numerics.jit import jit_kernel

@jit_kernel
def evaluate(pair):
    return formulas.add_shift(formulas.add_offset(pair.first)) * FACTOR * np.ones(1, np.int64).sum()

FACTOR = 1
""",
}
USER_PROGRAM = """
import sys
from model import evaluate
from records import Pair
print(evaluate(Pair(1, 2)), len(evaluate.stats.cache_misses), "scipy.linalg" in sys.modules)
"""
DIGEST_PROGRAM = """
import importlib, json, pathlib, sys
import numba
from mpidyn.numerics.kernel_digest import compute_kernel_digest

def compute_digest():
    for name in ("constants", "formulas", "records", "model"):
        sys.modules.pop(name, None)
    pair = importlib.import_module("records").Pair(1, 2)
    return compute_kernel_digest(importlib.import_module("model").evaluate, numba.typeof(pair))

original = compute_digest()
changed = []
for name, old, new in json.loads(sys.argv[1]):
    path = pathlib.Path(f"{name}.py")
    source = path.read_text()
    assert old in source
    path.write_text(source.replace(old, new))
    changed.append(compute_digest() != original)
    path.write_text(source)
print(json.dumps(changed))
"""


def write_user_modules(directory):
    directory.mkdir()
    for name, source in USER_MODULES.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def test_copies_of_a_user_module_share_an_entry_that_loads_without_scipy(tmp_path):
    outputs = []
    for name in ("first", "second"):
        directory = write_user_modules(tmp_path / name)
        env = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        outputs.append(
            wait_for_job(start_job(0, "-B", "-c", USER_PROGRAM, cwd=directory, env=env))[1]
        )
    assert outputs == ["1 1 True\n", "1 0 False\n"]


def test_digest_changes_with_code_and_constants_but_not_with_comments(tmp_path):
    edits = [
        ("model", "@jit_kernel", "# a comment\n@jit_kernel"),
        ("model", "FACTOR = 1", "FACTOR = 2"),
        ("model", "pair.first", "pair.second"),
        ("formulas", "x + step", "x - step"),
        ("formulas", "step=0", "step=1"),
        ("formulas", "SHIFT + 0", "SHIFT + 1"),
        ("constants", "OFFSET = 0", "OFFSET = 1"),
        ("constants", "OFFSET = 0", "OFFSET = 0.0"),
        ("constants", "'add'", "'negate'"),
        ("constants", "SHIFT = 0", "SHIFT = 1"),
        ("records", "first second", "second first"),
    ]
    directory = write_user_modules(tmp_path / "modules")
    status, output = wait_for_job(
        start_job(0, "-B", "-c", DIGEST_PROGRAM, json.dumps(edits), cwd=directory)
    )
    assert status == 0, output
    assert json.loads(output) == [False] + [True] * (len(edits) - 1)


def test_every_kernel_has_the_same_digest_in_each_process():
    program = """
import importlib, pkgutil
from numba.extending import is_jitted
from mpidyn.numerics.kernel_digest import compute_kernel_digest
for package in ("mpidyn.local", "mpidyn.disc", "mpidyn.numerics"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        for name, value in vars(importlib.import_module(module.name)).items():
            if is_jitted(value):
                print(name, compute_kernel_digest(value, ()))
"""
    first, second = (
        wait_for_job(start_job(0, "-c", program, env={"PYTHONHASHSEED": s})) for s in "12"
    )
    assert first == second
    assert first[0] == 0
    assert "_accumulate_limbs " in first[1]


def test_no_compiled_function_calls_isfinite_which_fast_math_can_make_true():
    compiled = {
        f"{path.name}: {node.name}": ast.unparse(node)
        for path in Path(mpidyn.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef)
        and {"jit_kernel", "jit_inline"} & set(map(ast.unparse, node.decorator_list))
    }
    assert "exact_sum.py: _accumulate_limbs" in compiled
    assert [name for name, source in compiled.items() if "isfinite" in source] == []
