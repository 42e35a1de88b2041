"""The sizes of a layer, and where its state, its interface and its intermediate values lie in flat rows."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor

T = TypeVar("T")
Shape = tuple[int, ...]


def split(flat: Tensor, shapes: Any) -> Any:
    """Views of the last axis, in a named tuple like ``shapes``."""
    parts = flat.split([prod(shape) for shape in shapes], dim=-1)
    return type(shapes)(*(part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)))


class DncState(NamedTuple, Generic[T]):
    """What a DNC carries from step to step. Each part begins with the axes [batch, layers]."""

    hidden: T
    """[controller layers, hidden size]"""
    cell: T
    """[controller layers, hidden size]"""
    reads: T
    """[read heads, cell size]"""
    memory: T
    """[cells, cell size]"""
    link: T
    """[cells, cells]: how far cell i was written right after cell j"""
    precedence: T
    """[cells]: how far a cell was the last one written"""
    read_weights: T
    """[read heads, cells]"""
    write_weights: T
    """[cells]"""
    usage: T
    """[cells]"""


class LstmState(NamedTuple, Generic[T]):
    """The state of a controller without a memory: both parts are [batch, layers, controller layers, hidden size]."""

    hidden: T
    cell: T


class Interface(NamedTuple, Generic[T]):
    """What the controller tells the memory, in the order of its activations. The write head is the last of R + 1."""

    keys: T
    """[R + 1, W]"""
    write_vector: T
    """[W]"""
    erase_vector: T
    """[W]; from here on, sigmoids"""
    free_gates: T
    """[R]"""
    allocation_gate: T
    """[1]"""
    write_gate: T
    """[1]"""
    masks: T
    """[R + 1, W], or no rows"""
    strengths: T
    """[R + 1]; from here on, 1 + softplus"""
    sharpness: T
    """[2 R], or none"""
    read_modes: T
    """[R, 3]: a softmax over backward, content and forward"""


@dataclass(frozen=True)
class Sizes:
    """One layer. With no cells and no heads it is its controller alone."""

    input_size: int
    hidden_size: int
    n_controller_layers: int = 1
    n_cells: int = 0
    cell_size: int = 0
    n_read_heads: int = 0
    masked_lookup: bool = False
    wipe_freed: bool = False
    sharpen_links: bool = False

    @cached_property
    def state(self) -> DncState[Shape]:
        n, w, r = self.n_cells, self.cell_size, self.n_read_heads
        lstm = (self.n_controller_layers, self.hidden_size)
        return DncState(lstm, lstm, (r, w), (n, w), (n, n), (n,), (r, n), (n,), (n,))

    @cached_property
    def state_size(self) -> int:
        return sum(map(prod, self.state))

    @cached_property
    def interface(self) -> Interface[Shape]:
        w, r, writers = self.cell_size, self.n_read_heads, int(self.n_cells > 0)
        heads, gate = r + writers, (writers,)
        masks, sharpness = (heads * self.masked_lookup, w), (2 * r * self.sharpen_links,)
        return Interface((heads, w), (w,), (w,), (r,), gate, gate, masks, (heads,), sharpness, (r, 3))

    @cached_property
    def interface_size(self) -> int:
        return sum(map(prod, self.interface))

    @cached_property
    def output_size(self) -> int:
        """The controller's output and the read vectors."""
        return self.hidden_size + self.n_read_heads * self.cell_size

    @cached_property
    def controller_widths(self) -> list[int]:
        """What each LSTM layer reads: the input and the last reads, or the layer below; then its own last output."""
        return [self.input_size + self.output_size] + [2 * self.hidden_size] * (self.n_controller_layers - 1)
