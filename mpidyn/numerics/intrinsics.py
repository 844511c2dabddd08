"""Float operations that keep their bit width, where numba's arithmetic would promote it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

# Callers omit the first argument, which numba supplies.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic
_MANTISSA_BITS = {32: 23, 64: 52}
_SQRT_HALF_BITS = {32: 0x3F3504F3, 64: 0x3FE6A09E667F3BCD}


@intrinsic
def evaluate_polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Σ cᵢ xⁱ for a tuple c, unrolled, in the precision of x."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [
            context.cast(builder, builder.extract_value(args[1], i), coefficients[i], x)
            for i in range(len(coefficients))
        ]
        total = terms.pop()
        while terms:
            product = builder.fmul(total, args[0], flags=["contract"])
            total = builder.fadd(product, terms.pop(), flags=["contract"])
        return total

    return x(x, coefficients), emit_ir


@intrinsic
def compute_power_of_two(typing_context: Any, n: Any) -> Any:
    """2ⁿ for a float n that holds an integer within the exponent range."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        float_type, integer = args[0].type, ir.IntType(n.bitwidth)
        mantissa = _MANTISSA_BITS[n.bitwidth]
        bias = 2 ** (n.bitwidth - mantissa - 2) - 1
        # Adding 2^mantissa leaves the biased exponent in the lowest bits.
        low = builder.bitcast(builder.fadd(args[0], float_type(2.0**mantissa + bias)), integer)
        return builder.bitcast(builder.shl(low, integer(mantissa)), float_type)

    return n(n), emit_ir


@intrinsic
def split_exponent(typing_context: Any, x: Any) -> Any:
    """(m, e) with x = m 2^e and √½ ≤ m < √2, for a positive normal x."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        float_type, integer = args[0].type, ir.IntType(x.bitwidth)
        shift = integer(_MANTISSA_BITS[x.bitwidth])
        bits = builder.bitcast(args[0], integer)
        power = builder.ashr(builder.sub(bits, integer(_SQRT_HALF_BITS[x.bitwidth])), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(power, shift)), float_type)
        exponent = builder.sitofp(builder.trunc(power, ir.IntType(32)), float_type)
        return context.make_tuple(builder, signature.return_type, [mantissa, exponent])

    return types.UniTuple(x, 2)(x), emit_ir
