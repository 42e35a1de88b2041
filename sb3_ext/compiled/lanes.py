"""A numba type for a SIMD vector of eight or sixteen floats, its "lanes", with arithmetic that acts on all at once.

LLVM turns it into the machine's own vector instructions. Left to itself, LLVM vectorizes few loops this short.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

WIDTH = 8

Lanes = Any
"""In annotations: a value of ``LanesType``."""

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
kernel: Any = register_jitable(**_OPTIONS)
"""Marks a function that only compiled code calls. It may allocate no arrays, and so needs no reference counts."""
inlined: Any = register_jitable(forceinline=True, **_OPTIONS)
"""Marks a kernel of an inner loop, whose arguments would take as long to pass as it takes to run."""


class LanesType(types.Type):
    """The numba type of a vector of ``width`` numbers of ``dtype``."""

    def __init__(self, dtype: types.Type, width: int = WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"lanes({dtype}, {width})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.width))


def _common(*kinds: Any) -> LanesType | None:
    """Return the result type of an operation on lanes and scalars, or None if it is not such an operation."""
    if all(isinstance(kind, LanesType | types.Number) for kind in kinds):
        return next((kind for kind in kinds if isinstance(kind, LanesType)), None)
    return None


def spread(context: Any, builder: Any, value: Any, kind: Any, lanes: LanesType) -> Any:
    """Emit code that broadcasts a scalar to every lane. A value that is already lanes is returned as it is."""
    if isinstance(kind, LanesType):
        return value
    empty, index = ir.Constant(context.get_value_type(lanes), None), ir.IntType(32)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), index(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(index, lanes.width), None))


def _lanewise(emit: Callable[..., Any], kinds: tuple[Any, ...], compares: bool = False) -> Any:
    """Return an intrinsic's signature and code generator, given ``emit(builder, *vectors)``."""
    if (lanes := _common(*kinds)) is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(spread(context, builder, *pair, lanes) for pair in zip(values, kinds, strict=True)))

    return (LanesType(types.boolean, lanes.width) if compares else lanes)(*kinds), generate


def _define(operators: tuple[Any, ...], emit: Callable[..., Any], compares: bool = False) -> None:
    apply = intrinsic(lambda _, a, b: _lanewise(emit, (a, b), compares))
    for function in operators:
        overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _common(a, b) else None)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any, *others: Any) -> Any:
        full_name = f"llvm.{name}.v{x.type.count}{x.type.element.intrinsic_name}"
        signature = ir.FunctionType(x.type, [x.type] * (1 + len(others)))
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), [x, *others])

    return emit


_FUSED = ("contract",)  # a multiplication and an addition may become one instruction, but nothing is reordered
_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_define((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
_define((operator.lt,), lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define((operator.le,), lambda builder, a, b: builder.fcmp_ordered("<=", a, b), compares=True)
_define((operator.eq,), lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)

sqrt: Any = intrinsic(lambda _, x: _lanewise(_llvm("sqrt"), (x,)))
magnitude: Any = intrinsic(lambda _, x: _lanewise(_llvm("fabs"), (x,)))
_copysign = intrinsic(lambda _, x, sign: _lanewise(_llvm("copysign"), (x, sign)))
_exact_exp = intrinsic(lambda _, x: _lanewise(_llvm("exp"), (x,)))
_exact_log = intrinsic(lambda _, x: _lanewise(_llvm("log"), (x,)))
full_like: Any = intrinsic(lambda _, x, value: _lanewise(lambda builder, x, value: value, (x, value)))


@intrinsic
def where(_: Any, verdicts: Any, a: Any, b: Any) -> Any:
    """Take ``a`` in the lanes where the comparison ``verdicts`` holds, and ``b`` in the others."""
    lanes: Any = _common(a, b)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = (spread(context, builder, value, kind, lanes) for value, kind in zip(values[1:], (a, b), strict=True))
        return builder.select(values[0], *choices)

    return lanes(verdicts, a, b), generate


def _emit_total(builder: Any, x: Any) -> Any:
    while (half := x.type.count // 2) > 0:
        x = builder.fadd(shuffle(builder, x, x, range(half)), shuffle(builder, x, x, range(half, 2 * half)))
    return builder.extract_element(x, ir.IntType(32)(0))


def shuffle(builder: Any, a: Any, b: Any, places: Sequence[int]) -> Any:
    """Emit code that picks the lanes at ``places`` from those of ``a`` followed by those of ``b``."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(places)))


def _joining(places: Sequence[int]) -> Any:
    def join(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return shuffle(builder, values[0], values[1], places)

        return LanesType(a.dtype, 2 * WIDTH)(a, b), generate

    return intrinsic(join)


def _parting(*parts: Sequence[int]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [shuffle(builder, values[0], values[0], places) for places in parts]
        return context.make_tuple(builder, signature.return_type, halves)

    return intrinsic(lambda _, x: (types.UniTuple(LanesType(x.dtype), 2)(x), generate))


# Two vectors of eight as one of sixteen, which takes half the instructions where the machine's vectors are that wide.
concatenate, halves = _joining(range(2 * WIDTH)), _parting(range(WIDTH), range(WIDTH, 2 * WIDTH))
interleave = _joining([side + lane for lane in range(WIDTH) for side in (0, WIDTH)])
deinterleave = _parting(range(0, 2 * WIDTH, 2), range(1, 2 * WIDTH, 2))


@intrinsic
def total(_: Any, x: Any) -> Any:
    """Sum the lanes to a scalar."""
    return x.dtype(x), lambda context, builder, signature, values: _emit_total(builder, values[0])


@intrinsic
def nonzero_bits(_: Any, x: Any) -> Any:
    """Return an unsigned integer whose bit i is set unless lane i is zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        others = builder.fcmp_unordered("!=", values[0], ir.Constant(values[0].type, None))
        return builder.zext(builder.bitcast(others, ir.IntType(x.width)), ir.IntType(64))

    return types.uint64(x), generate


@inlined
def is_zero(x: Lanes) -> bool:
    """Whether every lane is zero."""
    return not nonzero_bits(x)


def emit_transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Emit code that transposes 8 or 16 vectors of that width, by shuffles that are single instructions."""
    n = len(rows)
    # Within each run of four lanes, four rows at a time are interleaved by single numbers, and then by pairs.
    for step, low, high in ((1, (0, n, 1, n + 1), (2, n + 2, 3, n + 3)), (2, (0, 1, n, n + 1), (2, 3, n + 2, n + 3))):
        patterns = [[start + place for start in range(0, n, 4) for place in half] for half in (low, high)]
        pairs = [(rows[i], rows[i + step]) for i in range(n) if not i & step]
        rows = [shuffle(builder, a, b, pattern) for a, b in pairs for pattern in patterns]
    # Then whole runs change places.
    for step in range(4, n // 2 + 1, 4):
        patterns = [[side + (i + n - step if i & step else i) for i in range(n)] for side in (0, step)]
        rows = [shuffle(builder, rows[i & ~step], rows[i | step], patterns[bool(i & step)]) for i in range(n)]
    return rows


@intrinsic
def transposed(_: Any, rows: Any) -> Any:
    """Transpose a tuple of as many vectors as each has lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, rows, emit_transposed(builder, cgutils.unpack_tuple(builder, values[0])))

    return rows(rows), generate


# The C library's exp and log take one number at a time. For float32, the functions below work on the bits.
_MANTISSA_BITS, _BIAS = 23, 127
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # adding it leaves the nearest integer in the lowest bits
_LN2_HIGH = 0.693359375  # has so few bits that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def _integers(value: int, like: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), like.type.count), [value] * like.type.count)


def _emit_power_of_two(builder: Any, rounded: Any) -> Any:
    bias, shift = _integers(_BIAS, rounded), _integers(_MANTISSA_BITS, rounded)
    biased = builder.add(builder.bitcast(rounded, bias.type), bias)
    return builder.bitcast(builder.shl(biased, shift), rounded.type)


def _emit_exponent(builder: Any, x: Any) -> Any:
    bias, shift = _integers(_BIAS, x), _integers(_MANTISSA_BITS, x)
    biased = builder.lshr(builder.bitcast(x, bias.type), shift)
    return builder.sitofp(builder.sub(biased, bias), x.type)


_power_of_two = intrinsic(lambda _, rounded: _lanewise(_emit_power_of_two, (rounded,)))
_exponent = intrinsic(lambda _, x: _lanewise(_emit_exponent, (x,)))


def exp(x: Lanes) -> Lanes:
    """Compute e ** x as 2 ** n * e ** r, with a Taylor series for the small r. x is clipped to ±87."""
    x = where(x < -87.0, -87.0, where(87.0 < x, 87.0, x))  # noqa: SIM300 (only < is defined)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(rounded)


def log(x: Lanes) -> Lanes:
    """Compute log x for x = 2 ** n * m > 0, with m near 1, from log m = 2 artanh((m - 1) / (m + 1))."""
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


@inlined
def odd_tanh(x: Lanes) -> Lanes:
    """Compute tanh from its negative side, where it rounds as torch does even when saturated.

    The slope 1 - tanh² consists of those last bits there, and Adam scales it up.
    """
    return _copysign(2 / (1 + exp(2 * magnitude(x))) - 1, x)


@kernel
def softplus(x: Lanes) -> Lanes:
    return where(x < 0, 0, x) + log(1 + exp(0 - magnitude(x)))


@kernel
def clip(x: Lanes, bound: float) -> Lanes:
    """Clip ``x`` to ±``bound``. NaN stays NaN."""
    return where(x < -bound, -bound, where(bound < x, bound, x))
