"""The row filter: a condition on a table's columns, in Python's syntax.

The text is parsed and its tree is walked here; nothing is compiled or executed. Missing values
follow SQL: a comparison with one is neither true nor false, and only true keeps a row.
"""

import ast
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise, product
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np

from mpidyn.catalogue.column_names import QUANTITIES, strip_suffix
from mpidyn.catalogue.columns import Columns
from mpidyn.catalogue.readers.missing_values import MISSING_VALUES
from mpidyn.catalogue.tables import build_no_column_error, convert_to_text
from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array

_MAX_LENGTH = 2000

_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FUNCTIONS: dict[str, np.ufunc] = {"abs": np.abs, "sqrt": np.sqrt, "log10": np.log10, "exp": np.exp}
_GRAMMAR = (
    "use columns, numbers, quoted text, arithmetic, comparisons, and, or, not, in (...), is None "
    f"and {', '.join(_FUNCTIONS)}; put a name with odd characters in `backticks`"
)

_MAGNITUDE = r".*mag_?|<gmag>|(j|h|ks?)_m"
_JOHNSON_BANDS = frozenset("UBVRIJHK")
_SELECTION = "its normalisation must include such a cut, so use {} under [selection]"
# A cut in position, magnitude or motion must be part of the model.
_RESERVED = {
    r"ra|dec|l|b|ecl_l(at|on)|el(at|on)|[xyz]|true_[lb]": _SELECTION.format(
        "latitude, longitude, min_declination, max_declination, exclude or completeness"
    ),
    r"parallax|parallax_over_error|rplx|dist(ance)?(_?\d+|_?k?pc|_gspphot)?|r_med_(photo)?geo"
    r"|distance_modulus|dist_?mod"
    r"|mod\d+|true_(parallax|distance.*)": _SELECTION.format("parallax or min_parallax_over_error"),
    rf"{_MAGNITUDE}|phot_(g|bp|rp)_mean_flux|m_?g0?|mg_gspphot|.*absolute_mag.*": _SELECTION.format(
        "min_magnitude, max_magnitude or absolute_magnitude"
    ),
    r"pm(ra|dec|l|b)?|radial_velocity|[uvw]|v_?(r|z|phi|tan|los|lsr)"
    r"|true_(pm|velo|radial).*": (
        "the motions are what it fits, and a cut on them narrows the dispersions; remove it"
    ),
}


class FilterTerm(NamedTuple):
    """One operand of the filter's outermost `and`."""

    column_names: tuple[str, ...]  # a difference of two magnitudes is one entry, "A - B"
    kept: Array


class _Values(NamedTuple):
    data: Any
    known: Any


class _Truth(NamedTuple):
    """Masks of a condition in three-valued logic. A row with a missing value is in neither."""

    true: Array
    false: Array

    def __invert__(self) -> _Truth:
        return _Truth(self.false, self.true)

    def __and__(self, other: _Truth) -> _Truth:
        return _Truth(self.true & other.true, self.false | other.false)

    def __or__(self, other: _Truth) -> _Truth:
        return ~(~self & ~other)


def _apply_function(function: Callable[..., Array], *operands: _Values) -> _Values:
    data = function(*(np.asarray(operand.data, float) for operand in operands))
    return _Values(data, reduce(np.logical_and, (x.known for x in operands), ~np.isnan(data)))


def _split_conjunction(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BoolOp(ast.And(), operands):
            return [term for operand in operands for term in _split_conjunction(operand)]
        case ast.BinOp(left, ast.BitAnd(), right):
            return _split_conjunction(left) + _split_conjunction(right)
    return [node]


class RowFilter:
    """A parsed condition. `magnitude` names the column of apparent magnitudes."""

    def __init__(self, text: str, columns: Columns, magnitude: str) -> None:
        self._columns = columns
        self._magnitude_columns = columns.list_matches(magnitude)
        self._quoted: dict[str, str] = {}
        if len(text) > _MAX_LENGTH:
            raise self._build_error(f"exceeds {_MAX_LENGTH} characters; use a flag column")
        source = re.sub(r"""("[^"]*"|'[^']*')|`([^`]+)`""", self._substitute_name, text)
        try:
            self._tree = ast.parse(f"({source}\n)", mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise self._build_error(f'cannot read "{text}"; {_GRAMMAR}') from None

    def evaluate_terms(self, rows: Array) -> list[FilterTerm]:
        """Evaluate each operand of the outermost `and` on `rows`."""
        try:
            terms = []
            for node in _split_conjunction(self._tree):
                with np.errstate(all="ignore"):
                    kept = np.broadcast_to(self._evaluate_test(node, rows).true, rows.shape)
                terms.append(FilterTerm(tuple(self._list_column_names(node)), kept))
            return terms
        except RecursionError, OverflowError:
            raise self._build_error("is nested too deeply, or holds too large a number") from None

    def _list_column_names(self, node: ast.AST) -> list[str]:
        match node:
            case ast.BinOp(ast.Name() as a, ast.Sub(), ast.Name() as b) if self._is_colour(a, b):
                return [f"{self._resolve_name(a)} - {self._resolve_name(b)}"]
            case ast.Name():
                return [self._resolve_name(node)]
        children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        return [name for child in children for name in self._list_column_names(child)]

    def _substitute_name(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        name = f"_column{len(self._quoted)}"
        self._quoted[name] = match[2]
        return name

    def _build_error(self, problem: str) -> InputError:
        return InputError(f"catalogue.filter on {self._columns.path}: {problem}")

    def _evaluate_test(self, node: ast.expr, rows: Array) -> _Truth:
        match node:
            case ast.BoolOp(op, terms):
                join = and_ if isinstance(op, ast.And) else or_
                return reduce(join, (self._evaluate_test(term, rows) for term in terms))
            case ast.BinOp(left, ast.BitAnd(), right):
                return self._evaluate_test(left, rows) & self._evaluate_test(right, rows)
            case ast.BinOp(left, ast.BitOr(), right):
                return self._evaluate_test(left, rows) | self._evaluate_test(right, rows)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self._evaluate_test(operand, rows)
            case ast.Compare(left, operators, others):
                links = zip(operators, pairwise([left, *others]), strict=True)
                return reduce(and_, (self._compare_nodes(op, *pair, rows) for op, pair in links))
            case ast.Name():
                data, known = self._evaluate_value(node, rows)
                if data.dtype.kind != "U" and np.isin(data[known], (0, 1)).all():
                    return _Truth(known & (data == 1), known & (data == 0))
        raise self._build_error(f'"{ast.unparse(node)}" is not a condition; {_GRAMMAR}')

    def _compare_nodes(self, op: ast.cmpop, left: ast.expr, right: ast.expr, rows: Array) -> _Truth:
        match op, right:
            case ast.IsNot() | ast.NotIn(), _:
                positive = ast.Is() if isinstance(op, ast.IsNot) else ast.In()
                return ~self._compare_nodes(positive, left, right, rows)
            case ast.Is(), ast.Constant(None):
                known = self._evaluate_value(left, rows, as_text=True).known
                return _Truth(~known, known)
            case ast.In(), ast.Tuple(items) | ast.List(items) if items:
                return reduce(or_, (self._compare_nodes(ast.Eq(), left, i, rows) for i in items))
        if type(op) not in _COMPARISONS:
            raise self._build_error(f'cannot test against "{ast.unparse(right)}"; {_GRAMMAR}')
        as_text = any(isinstance(getattr(side, "value", 0), str) for side in (left, right))
        a, b = (self._evaluate_value(side, rows, as_text) for side in (left, right))
        if not np.any(known := a.known & b.known):
            return _Truth(known, known)
        if (a.data.dtype.kind == "U") != (b.data.dtype.kind == "U"):
            raise self._build_error(
                f'"{ast.unparse(left)}" and "{ast.unparse(right)}" are not both numbers or both '
                "text; check the quotes"
            )
        result = _COMPARISONS[type(op)](a.data, b.data)
        return _Truth(known & result, known & ~result)

    def _evaluate_value(self, node: ast.expr, rows: Array, as_text: bool = False) -> _Values:
        match node:
            case ast.Constant(str() as text) if as_text:
                return _Values(np.array(text), np.True_)
            case ast.Constant(int() as integer):
                return _Values(np.int64(integer), np.True_)
            case ast.Constant(float() as number):
                return _Values(np.float64(number), np.True_)
            case ast.Name():
                self._check_unreserved(self._resolve_name(node))
                return self._read_column(self._resolve_name(node), rows, as_text)
            case ast.BinOp(ast.Name() as a, ast.Sub(), ast.Name() as b) if self._is_colour(a, b):
                magnitudes = (self._read_column(self._resolve_name(name), rows) for name in (a, b))
                return _apply_function(np.subtract, *magnitudes)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                operands = self._evaluate_value(left, rows), self._evaluate_value(right, rows)
                return _apply_function(_ARITHMETIC[type(op)], *operands)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                function = np.negative if isinstance(sign, ast.USub) else np.positive
                return _apply_function(function, self._evaluate_value(operand, rows))
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return _apply_function(_FUNCTIONS[name], self._evaluate_value(argument, rows))
        raise self._build_error(f'"{ast.unparse(node)}" is not allowed; {_GRAMMAR}')

    def _resolve_name(self, node: ast.Name) -> str:
        name = self._quoted.get(node.id, node.id)
        if name in self._columns.table.colnames and not self._columns.is_mapped(name):
            return name
        if column := self._columns.find_column(name):
            return column
        remedy = "correct catalogue.filter, where text needs quotes"
        raise build_no_column_error(self._columns.table, name, self._columns.path, remedy)

    def _list_aliases(self, column: str) -> list[str]:
        """Return the name of `column`, and the archive's names of the quantities it may hold."""
        names = ["phot_g_mean_mag"] if column in self._magnitude_columns else []
        stem = strip_suffix(column).lower()
        for name, quantity in QUANTITIES.items():
            is_alias = stem in map(str.lower, quantity.aliases)
            if is_alias or column in self._columns.list_matches(name):
                names.append(name)
        if column in _JOHNSON_BANDS and not names:
            return [f"{stem}mag"] if column == "B" else [stem, f"{stem}mag"]
        return [*names, column.lower(), stem]

    def _is_colour(self, *nodes: ast.Name) -> bool:
        aliases = (self._list_aliases(self._resolve_name(node)) for node in nodes)
        return all(any(re.fullmatch(_MAGNITUDE, name) for name in names) for names in aliases)

    def _check_unreserved(self, column: str) -> None:
        for name, pattern in product(self._list_aliases(column), _RESERVED):
            if re.fullmatch(pattern, name):
                problem = f'a filter on "{column}" would bias the model'
                raise self._build_error(f"{problem}: {_RESERVED[pattern]}")

    def _read_column(self, column: str, rows: Array, as_text: bool = False) -> _Values:
        source = self._columns.table[column]
        known = ~np.ma.getmaskarray(source)[rows]
        if source.ndim == 1 and source.dtype.kind in "biu":  # Exact, for identifiers.
            return _Values(np.asarray(source)[rows], known)
        if source.ndim == 1 and source.dtype.kind != "f":
            text = convert_to_text(np.asarray(source)[rows])
            known &= ~np.isin(text, MISSING_VALUES)
            if as_text:
                return _Values(text, known)
            if np.isin(lower := np.strings.lower(text), ("true", "false"))[known].all():
                return _Values(lower == "true", known)
        numbers = self._columns.read_numbers(column)[rows]
        return _Values(numbers, ~np.isnan(numbers))
