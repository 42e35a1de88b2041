"""A frame: all that one step computes, as one row of lanes whose named stretches compiled code sees as matrices."""

from functools import cache
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model

from sb3_ext.compiled.views import matrix_type, view
from sb3_ext.dnc.layout import Shape, Sizes

Frame: TypeAlias = Any
"""A value of ``_FrameType``."""


def _fields(sizes: Sizes) -> dict[str, tuple[int, int, int]]:
    """The start, rows and columns of each field."""
    n, w, r = sizes.n_cells, sizes.cell_size, sizes.n_read_heads
    layers, hidden = sizes.n_controller_layers, sizes.hidden_size
    heads = sizes.interface.keys[0]
    shapes: dict[str, Shape] = sizes.state._asdict() | sizes.interface._asdict()
    shapes |= {
        "controller_inputs": (sum(sizes.controller_widths),),
        "gates": (layers, 4 * hidden),
        "squashed": (layers, hidden),  # the tanh of the LSTM's cell
        "retained": (n,),
        "floored": (n,),  # the usage, as allocation reads it
        "left": (n,),  # what the less used cells leave to a cell
        "emphasis": (heads, w),
        "emphasized_keys": (heads, w),
        "key_scales": (heads,),
        "cell_scales": (heads, n),
        "cosines": (heads, n),
        "content": (heads, n),
        "followed": (2 * r, n),
        "logarithms": (2 * r * sizes.sharpen_links, n),
        "sharpened": (2 * r * sizes.sharpen_links, n),
    }
    fields, end = {}, 0
    for name, shape in shapes.items():
        fields[name] = (end, prod(shape[:-1]), shape[-1])
        end += prod(shape)

    def stretch(first: str, following: str) -> tuple[int, int, int]:
        return fields[first][0], 1, fields[following][0] - fields[first][0]

    return fields | {
        "everything": (0, 1, end),
        "state": stretch("hidden", "keys"),
        "flat_reads": stretch("reads", "memory"),
        "interface": stretch("keys", "controller_inputs"),
        "sigmoids": stretch("erase_vector", "strengths"),
        "above_ones": stretch("strengths", "read_modes"),
        "flat_gates": stretch("gates", "squashed"),
        "linked": fields["sharpened" if sizes.sharpen_links else "followed"],  # what the read modes mix
    }


_NAMES = list(_fields(Sizes(1, 1)))


@cache
def frame_table(sizes: Sizes) -> tuple[np.ndarray, int]:
    """What ``frame_at`` needs to find the fields, and the length of a frame."""
    fields = _fields(sizes)
    return np.array(list(fields.values()), dtype=np.intp), fields["everything"][2]


class _FrameType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.matrix = matrix_type(dtype)
        super().__init__(f"frame({dtype})")


@register_model(_FrameType)
class _FrameModel(models.StructModel):
    def __init__(self, manager: Any, kind: _FrameType) -> None:
        members = [("start", types.CPointer(kind.matrix.dtype)), ("table", types.CPointer(types.intp))]
        super().__init__(manager, kind, members)


@intrinsic
def frame_at(_: Any, row: Any, table: Any) -> Any:
    """The frame in a contiguous array, [length, WIDTH]. It does not keep that or the table alive."""
    kind = _FrameType(row.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        frame = cgutils.create_struct_proxy(kind)(context, builder)
        frame.start = builder.bitcast(context.make_array(row)(context, builder, values[0]).data, frame.start.type)
        frame.table = context.make_array(table)(context, builder, values[1]).data
        return frame._getvalue()

    return kind(row, table), generate


@infer_getattr
class _Fields(AttributeTemplate):
    key = _FrameType

    def generic_resolve(self, frame: _FrameType, name: str) -> Any:
        return frame.matrix if name in _NAMES else None


@lower_getattr_generic(_FrameType)
def _field(context: Any, builder: Any, kind: _FrameType, value: Any, name: str) -> Any:
    frame = cgutils.create_struct_proxy(kind)(context, builder, value)
    number = context.get_value_type(types.intp)
    start, rows, columns = (
        builder.load(builder.gep(frame.table, [number(3 * _NAMES.index(name) + i)])) for i in range(3)
    )
    return view(context, builder, kind.matrix, builder.gep(frame.start, [start]), rows, columns)
