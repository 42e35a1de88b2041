"""Gives an exported graph the log's columns as its inputs and outputs, by name and in raw units."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces
from onnx import helper, numpy_helper

from sb3_ext.demos import Columns, Slot
from zoo.errors import InputError

_INNER = "sb3_ext/"  # before every name inside the graph, so that a column may have any other


class _Nodes:
    """Collects ONNX nodes. An input is the name of a value, or an array that becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self._names = (f"{_INNER}columns/{number}" for number in count())

    def __call__(self, op: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        names = [x if isinstance(x, str) else self("Constant", value=numpy_helper.from_array(x)) for x in inputs]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output


def with_columns(model: Any, columns: Columns, observation_space: spaces.Space, action_space: spaces.Space) -> Any:
    """Replace a model's observations and action by a value of the shape [batch] for each column.

    A state stays as it is, and so does the action if the log had no columns for it.
    """
    model, op = onnx.compose.add_prefix(model, _INNER), _Nodes()
    graph, leaves = model.graph, columns.leaves(observation_space).values()
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    for (names, space), value in zip(leaves, graph.input, strict=False):
        slots = columns.slots(names, space)
        inputs |= {slot.name: _column(slot.name, _raw_values(slot).dtype) for slot in slots}
        flat = op("Concat", *(_encode(op, slot, space) for slot in slots), axis=1)
        op("Reshape", flat, np.array([-1, *(space.shape or ())]), output=value.name)
    other_inputs = [_unprefixed(value) for value in graph.input[len(leaves) :]]
    for value in other_inputs:
        op("Identity", value.name, output=_INNER + value.name)
    op.nodes += graph.node

    if columns.actions:
        flat = op("Flatten", graph.output[0].name)
        for slot in columns.slots(columns.actions, action_space):
            decoded, dtype = _decode(op, slot, flat, np.dtype(action_space.dtype))
            outputs[slot.name] = _column(op("Identity", decoded, output=slot.name), dtype)
    other_outputs = [_unprefixed(value) for value in graph.output[bool(columns.actions) :]]
    for value in other_outputs:
        op("Identity", _INNER + value.name, output=value.name)

    for name in {*inputs, *outputs} & {value.name for value in (*other_inputs, *other_outputs)}:
        raise InputError(f"The graph needs the name {name} for its state, so a column cannot have it. Rename it.")
    all_inputs, all_outputs = [*inputs.values(), *other_inputs], [*outputs.values(), *other_outputs]
    graph.CopyFrom(helper.make_graph(op.nodes, graph.name, all_inputs, all_outputs, graph.initializer))
    if any(node.domain for node in op.nodes):
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    return model


def _encode(op: _Nodes, slot: Slot, space: spaces.Space) -> str:
    """Turn a column, [B], into its numbers in the space, [B, width]."""
    dtype = np.dtype(space.dtype)
    if slot.values is None:
        return op("Unsqueeze", op("Cast", slot.name, to=_element(dtype)), np.array([1]))
    size = len(slot.values)
    keys: dict[str, Any]
    if isinstance(slot.values[0], str):
        keys, column = {"keys_strings": slot.values}, slot.name
    else:
        keys, column = {"keys_floats": [*map(float, slot.values)]}, op("Cast", slot.name, to=onnx.TensorProto.FLOAT)
    # An unknown category gets an index past the table, so that the runtime fails and does not act on a guess.
    index = op("LabelEncoder", column, domain="ai.onnx.ml", values_int64s=range(size), default_int64=size, **keys)
    table = slot.codes(space)
    return op("Gather", table.astype(dtype), index, name=f"the known values of {slot.name} {len(op.nodes)}")


def _decode(op: _Nodes, slot: Slot, flat: str, dtype: np.dtype) -> tuple[str, np.dtype]:
    """Take a column, [B], out of the flat actions, [B, A]. Return it with its dtype."""
    if slot.width > 1:
        value = op("Gather", flat, slot.start + np.arange(slot.width), axis=1)
        value = op("ArgMax", value, axis=1, keepdims=0)
    else:
        value = op("Gather", flat, np.array(slot.start), axis=1)
        if dtype.kind == "f" and not (slot.values or slot.is_integer):
            return value, dtype
        value = op("Cast", op("Round", value) if dtype.kind == "f" else value, to=onnx.TensorProto.INT64)
    if slot.values is None:
        return value, np.dtype(np.int64)
    if slot.width == 1:
        value = op("Clip", op("Sub", value, np.array(slot.offset)), np.array(0), np.array(len(slot.values) - 1))
    table = _raw_values(slot, as_output=True)
    return op("Gather", table, value), table.dtype


def _raw_values(slot: Slot, as_output: bool = False) -> np.ndarray:
    """Return a column's categories in the dtype that the graph has for it. Any number goes in as a float."""
    values = np.array(slot.values or [0.0])
    if values.dtype.kind == "U":
        return values.astype(object)
    return values if values.dtype == bool or (as_output and values.dtype.kind == "i") else values.astype(np.float32)


def _element(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _column(name: str, dtype: np.dtype) -> Any:
    return helper.make_tensor_value_info(name, _element(dtype), ["batch"])


def _unprefixed(value: Any) -> Any:
    return helper.make_value_info(value.name.removeprefix(_INNER), value.type)
