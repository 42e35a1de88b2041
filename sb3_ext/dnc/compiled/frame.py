"""The layout of a frame, which holds all that one step computes: the state, the interface and intermediate values."""

from functools import cache
from math import prod

import numpy as np

from sb3_ext.compiled.frames import define_frame
from sb3_ext.dnc.layout import Shape, Sizes


def _fields(sizes: Sizes) -> dict[str, tuple[int, int, int]]:
    """Return the start, rows and columns of each field."""
    n, w, r = sizes.n_cells, sizes.cell_size, sizes.n_read_heads
    layers, hidden = sizes.n_controller_layers, sizes.hidden_size
    heads = sizes.interface.keys[0]
    shapes: dict[str, Shape] = sizes.state._asdict() | sizes.interface._asdict()
    shapes |= {
        "controller_inputs": (sum(sizes.controller_widths),),
        "gates": (layers, 4 * hidden),
        "cell_tanh": (layers, hidden),
        "retained": (n,),
        "floored": (n,),  # the usage, as allocation reads it
        "usage_prod": (n,),  # the product of the less used cells' usages
        "mask_sq": (heads, w),  # the squares of the masks
        "masked_keys": (heads, w),
        "key_scales": (heads,),  # 1 over the norms
        "cell_scales": (heads, n),
        "cosines": (heads, n),
        "content": (heads, n),
        "followed": (2 * r, n),  # the backward and the forward weightings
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
        "before_memory": stretch("hidden", "memory"),
        "after_link": (fields["precedence"][0], 1, end - fields["precedence"][0]),
        "flat_reads": stretch("reads", "memory"),
        "interface": stretch("keys", "controller_inputs"),
        "sigmoids": stretch("erase_vector", "strengths"),
        "oneplus": stretch("strengths", "read_modes"),
        "flat_gates": stretch("gates", "cell_tanh"),
        "linked": fields["sharpened" if sizes.sharpen_links else "followed"],  # what the read modes mix
    }


@cache
def frame_table(sizes: Sizes) -> tuple[np.ndarray, int]:
    """Return the table by which ``frame_at`` finds the fields, and the length of a frame."""
    fields = _fields(sizes)
    return np.array(list(fields.values()), dtype=np.intp), fields["everything"][2]


frame_at = define_frame("dnc_frame", list(_fields(Sizes(1, 1))))
