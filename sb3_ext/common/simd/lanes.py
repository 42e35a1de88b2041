"""A numba type for eight floats that are computed as one.

LLVM turns it into the machine's own vector instructions. Left to itself, it vectorizes few loops this short.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

WIDTH = 8

Lanes = Any
"""In annotations: a value of ``LanesType``."""

kernel: Any = register_jitable(error_model="numpy")
"""Marks a function that only compiled code calls."""


class LanesType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _common(*kinds: Any) -> LanesType | None:
    """The type of a result from lanes and plain numbers."""
    if all(isinstance(kind, LanesType | types.Number) for kind in kinds):
        return next((kind for kind in kinds if isinstance(kind, LanesType)), None)
    return None


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: LanesType) -> Any:
    """A plain number goes into every lane."""
    if isinstance(kind, LanesType):
        return value
    empty, index = ir.Constant(context.get_value_type(lanes), None), ir.IntType(32)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), index(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(index, WIDTH), None))


def _lanewise(emit: Callable[..., Any], kinds: tuple[Any, ...], result: Any = None) -> Any:
    """An intrinsic's signature and code, from ``emit(builder, *vectors)``."""
    if (lanes := _common(*kinds)) is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_spread(context, builder, *pair, lanes) for pair in zip(values, kinds, strict=True)))

    return (result or lanes)(*kinds), generate


def _define(operators: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> None:
    apply = intrinsic(lambda _, a, b: _lanewise(emit, (a, b), result))
    for function in operators:
        overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _common(a, b) else None)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        full_name = f"llvm.{name}.v{WIDTH}{x.type.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type]), full_name)
        return builder.call(function, [x])

    return emit


_FUSED = ("contract",)  # a multiplication and an addition may become one instruction, but nothing is reordered
_VERDICTS = LanesType(types.boolean)
_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_define((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
_define((operator.lt,), lambda builder, a, b: builder.fcmp_ordered("<", a, b), _VERDICTS)
_define((operator.le,), lambda builder, a, b: builder.fcmp_ordered("<=", a, b), _VERDICTS)

sqrt: Any = intrinsic(lambda _, x: _lanewise(_llvm("sqrt"), (x,)))
magnitude: Any = intrinsic(lambda _, x: _lanewise(_llvm("fabs"), (x,)))
_exact_exp = intrinsic(lambda _, x: _lanewise(_llvm("exp"), (x,)))
_exact_log = intrinsic(lambda _, x: _lanewise(_llvm("log"), (x,)))
full_like: Any = intrinsic(lambda _, x, value: _lanewise(lambda builder, x, value: value, (x, value)))


@intrinsic
def where(_: Any, verdicts: Any, a: Any, b: Any) -> Any:
    lanes: Any = _common(a, b)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = (
            _spread(context, builder, value, kind, lanes) for value, kind in zip(values[1:], (a, b), strict=True)
        )
        return builder.select(values[0], *choices)

    return lanes(verdicts, a, b), generate


# The C library's exp and log take one number at a time. For float32, the functions below work on the bits.
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_MANTISSA_BITS, _BIAS = 23, 127
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # adding it leaves the nearest integer in the lowest bits
_LN2_HIGH = 0.693359375  # has so few bits that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def _integers(value: int) -> Any:
    return ir.Constant(_INTEGERS, [value] * WIDTH)


def _emit_power_of_two(builder: Any, rounded: Any) -> Any:
    biased = builder.add(builder.bitcast(rounded, _INTEGERS), _integers(_BIAS))
    return builder.bitcast(builder.shl(biased, _integers(_MANTISSA_BITS)), rounded.type)


def _emit_exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, _INTEGERS), _integers(_MANTISSA_BITS))
    return builder.sitofp(builder.sub(biased, _integers(_BIAS)), x.type)


_power_of_two = intrinsic(lambda _, rounded: _lanewise(_emit_power_of_two, (rounded,)))
_exponent = intrinsic(lambda _, x: _lanewise(_emit_exponent, (x,)))


def exp(x: Lanes) -> Lanes:
    """e ** x = 2 ** n * e ** r, with Taylor's series for the small r. It levels off beyond ±87."""
    x = where(x < -87.0, -87.0, where(87.0 < x, 87.0, x))  # noqa: SIM300 (only < is defined)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(rounded)


def log(x: Lanes) -> Lanes:
    """For x = 2 ** n * m above 0, with m near 1: log m = 2 artanh((m - 1) / (m + 1))."""
    n = _exponent(x * math.sqrt(2))
    m = x * _power_of_two(_ROUNDER - n)
    s = (m - 1) / (m + 1)
    q = s * s
    return n * math.log(2) + 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7))))


overload(exp, strict=False)(lambda x: exp if x.dtype == types.float32 else lambda x: _exact_exp(x))
overload(log, strict=False)(lambda x: log if x.dtype == types.float32 else lambda x: _exact_log(x))


@kernel
def sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp(0 - x))


@kernel
def tanh(x: Lanes) -> Lanes:
    return 2 / (1 + exp(-2 * x)) - 1


@kernel
def softplus(x: Lanes) -> Lanes:
    return where(x < 0, 0, x) + log(1 + exp(0 - magnitude(x)))
