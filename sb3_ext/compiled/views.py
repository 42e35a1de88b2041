"""Views of the same memory as lanes and as scalars. A view does not keep its memory alive."""

from typing import Any, TypeAlias

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sb3_ext.compiled.lanes import WIDTH, LanesType, shuffle

Matrix: TypeAlias = Any
"""An array of lanes with two axes. A vector has one row."""


def matrix_type(dtype: types.Type) -> types.Array:
    return types.Array(LanesType(dtype), 2, "A", aligned=False)


def view(context: Any, builder: Any, kind: types.Array, start: Any, rows: Any, columns: Any) -> Any:
    """Emit a contiguous array of the type ``kind`` at the pointer ``start``."""
    array = context.make_array(kind)(context, builder)
    size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    data, strides = builder.bitcast(start, array.data.type), [builder.mul(columns, size), size]
    context.populate_array(array, data=data, shape=[rows, columns], strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


@intrinsic
def numbers_of(_: Any, vector: Any) -> Any:
    """View a contiguous row of lanes as scalars, [length, WIDTH]."""
    kind = types.Array(vector.dtype.dtype, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, width = context.make_array(vector)(context, builder, values[0]), context.get_constant(types.intp, WIDTH)
        return view(context, builder, kind, lanes.data, builder.extract_value(lanes.shape, 1), width)

    return kind(vector), generate


# The accessors below check no index, and take arrays whose rows are contiguous.


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: LanesType) -> Any:
    """Emit a pointer to a ``vector`` at an element. The values begin with the array, the row and the column."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    row = cgutils.get_item_pointer(context, builder, kind, array, [values[1], values[1].type(0)])
    return builder.bitcast(builder.gep(row, [values[2]]), context.get_value_type(vector).as_pointer())


def _wide(array: types.Array) -> LanesType:
    """The type of WIDTH scalars of an array, or of two elements if they are lanes."""
    is_lanes = isinstance(array.dtype, LanesType)
    return LanesType(array.dtype.dtype, 2 * WIDTH) if is_lanes else LanesType(array.dtype)


@intrinsic
def load(_: Any, array: Any, i: Any, j: Any) -> Any:
    """Load one vector from ``array[i, j:]``: eight scalars, or two elements of lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, _wide(array)), align=1)

    return _wide(array)(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, i: Any, j: Any, x: Any) -> Any:
    """Store a vector where ``load`` finds it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values, x), align=1)

    return types.void(array, types.intp, types.intp, _wide(array)), generate


@intrinsic
def pair_at(_: Any, scalars: Any, i: Any, j: Any) -> Any:
    """Load ``scalars[i, j : j + 2]``, repeated WIDTH times. It is one instruction."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = builder.load(_address(context, builder, signature, values, LanesType(scalars.dtype, 2)), align=1)
        return shuffle(builder, pair, pair, [0, 1] * WIDTH)

    return LanesType(scalars.dtype, 2 * WIDTH)(scalars, types.intp, types.intp), generate
