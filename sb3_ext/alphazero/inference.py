"""The built-in MLP and line networks as a compiled ``Evaluator``. ``AlphaZeroPolicy.evaluate`` is its definition.

A position goes through the network alone, which skips what a matrix product cannot: the empty cells, the units that
ReLU has turned off, and the logits of illegal moves. Its result therefore does not depend on the rest of the batch, so
a cache changes nothing but the time.
"""

from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import nn

from sb3_ext.alphazero.networks import LineNetwork, MlpNetwork
from sb3_ext.alphazero.policies import AlphaZeroPolicy
from sb3_ext.common.compat import has_hooks
from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.lanes import inlined, kernel, nonzero_bits, total
from sb3_ext.compiled.products import rectify
from sb3_ext.compiled.rows import BLOCK, Pointer, Row, numbers_at, row_at, zeros
from sb3_ext.games import Positions
from sb3_ext.games.search import Evaluator

TILE = 4 * BLOCK
"""The outputs that are summed at a time. A layer is padded to whole tiles."""
CACHE_ENTRIES = 16_384
_CACHE_NUMBERS = 2_000_000
_Array = np.ndarray


def make_evaluator(policy: AlphaZeroPolicy, temperature: float = 1.0) -> Evaluator:
    """Return the fastest evaluator that applies. It serves only until the weights change."""
    if _is_supported(policy):
        return CompiledEvaluator(policy, temperature)
    light = copy(policy)  # it is sent to the workers, which have no use for the optimizer's large state
    del light.optimizer
    return partial(light.evaluate, temperature=temperature)


def _is_supported(policy: AlphaZeroPolicy) -> bool:
    network: Any = policy.network
    mlp = network.mlp if type(network) is LineNetwork else network
    if type(mlp) is not MlpNetwork or policy.device.type != "cpu" or has_hooks(policy):
        return False
    kinds = [*map(type, mlp.layers)]
    return (
        len(kinds) > 1
        and kinds == [nn.Linear, nn.ReLU] * (len(kinds) // 2) + [nn.Linear]
        and getattr(policy.evaluate, "__func__", None) is AlphaZeroPolicy.evaluate
        and getattr(policy.forward, "__func__", None) is AlphaZeroPolicy.forward
    )


class _Lines(NamedTuple):
    """``LinePatterns``. Without them, ``cells`` is empty."""

    table: _Array  # flat, and padded so that a whole block can be read from anywhere
    cells: _Array  # [lines, length]
    offsets: _Array  # [lines]
    crossings: _Array  # line * length + the place in it, in the order of the cells that lie there
    stops: _Array  # [cells]: where each cell's crossings end
    n_features: int


class _Network(NamedTuple):
    weights: _Array  # flat. Each hidden layer has a row of its padded width for the bias, and then one for each input.
    layers: _Array  # [L, 2]: where each starts there, and its padded width
    outputs: _Array  # [A + P, padded width of the last hidden layer]
    biases: _Array  # [A + P]
    entries: _Array  # [ramps], with the next two as in `Thermometer`
    lows: _Array
    slopes: _Array


class CompiledEvaluator:
    """Evaluates positions with a copy of a network's weights, and caches the results.

    :param policy: a policy with a ``LineNetwork``, or an ``MlpNetwork`` with ReLU
    :param temperature: divides the logits
    """

    def __init__(self, policy: AlphaZeroPolicy, temperature: float) -> None:
        network: Any = policy.network
        self._sizes = policy.observation_space.shape, spaces.flatdim(policy.action_space), policy.n_players
        is_lines = isinstance(network, LineNetwork)
        self._lines = _copy_lines(network.patterns if is_lines else None)
        self._network = _copy_mlp(network.mlp if is_lines else network, temperature)
        self._cache: tuple[_Array, _Array] | None = None

    def __call__(self, positions: Positions, slots: _Array) -> tuple[_Array, _Array]:
        if self._cache is None:  # made late, as the evaluator may first be sent to another process
            width = len(self._network.biases)
            size = max(min(CACHE_ENTRIES, _CACHE_NUMBERS // width), 1)
            self._cache = np.zeros(size, np.uint64), np.empty((size, width), np.float32)
        observed, game = positions.observe(slots), positions.game
        sizes = observed.shape[1:], game.n_actions, game.n_players
        if sizes != self._sizes or len(observed) != len(slots):  # the kernel checks no bounds
            raise ValueError(
                f"The network is for the observations, actions and players {self._sizes}, but {game} has {sizes}."
            )
        observations = np.ascontiguousarray(observed, np.float32).reshape(len(slots), -1)
        return _evaluate(
            self._network, self._lines, *self._cache, observations, positions.legal, positions.player, slots
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        weights = zeros(len(self._network.weights))  # which start on a cache line, unlike pickle's
        weights[:] = self._network.weights
        self._network = self._network._replace(weights=weights)


def _copy_lines(patterns: Any) -> _Lines:
    if patterns is None:
        none = np.zeros(0, np.uint32)
        return _Lines(zeros(0), np.zeros((0, 0), np.uint32), none, none, none, 0)
    cells, offsets = (indices.numpy().astype(np.uint32) for indices in (patterns.lines, patterns.offsets))
    table = zeros(patterns.table.numel() + BLOCK)
    table[:-BLOCK] = patterns.table.detach().numpy().ravel()
    crossings, stops = cells.argsort(axis=None, kind="stable"), np.bincount(cells.ravel()).cumsum()
    return _Lines(table, cells, offsets, crossings.astype(np.uint32), stops.astype(np.uint32), patterns.table.shape[2])


def _copy_mlp(mlp: MlpNetwork, temperature: float) -> _Network:
    *hidden, last = (layer for layer in mlp.layers if isinstance(layer, nn.Linear))
    widths = [-(-layer.out_features // TILE) * TILE for layer in hidden]
    sizes = [(1 + layer.in_features) * width for layer, width in zip(hidden, widths, strict=True)]
    weights, starts = zeros(sum(sizes)), np.cumsum([0, *sizes[:-1]])
    for layer, start, size, width in zip(hidden, starts, sizes, widths, strict=True):
        rows = weights[start : start + size].reshape(-1, width)[:, : layer.out_features]
        rows[0], rows[1:] = layer.bias.detach().numpy(), layer.weight.detach().T.contiguous().numpy()
        if not start and mlp.encoder.is_needed:
            rows[1 : 1 + len(mlp.encoder.scales)] *= mlp.encoder.scales.numpy()[:, None]
    outputs, biases = zeros(last.out_features, widths[-1]), last.bias.detach().numpy().astype(np.float32)
    outputs[:, : last.in_features] = last.weight.detach().numpy()
    outputs[: mlp.n_actions] /= temperature
    biases[: mlp.n_actions] /= temperature
    ramps = (buffer.numpy() for buffer in (mlp.encoder.entries, mlp.encoder.lows, mlp.encoder.slopes))
    return _Network(weights, np.column_stack([starts, widths]), outputs, biases, *ramps)


@inlined
def _list_nonzero(x: _Array, n: int, indices: Pointer) -> int:
    """List the indices of the first ``n`` numbers that are not 0, and return how many there are.

    It clears what follows them, up to a whole tile.
    """
    for i in range(n, (n + TILE - 1) // TILE * TILE):
        x[i] = 0
    count = 0
    for first in range(0, n, TILE):
        bits = np.uint64(0)
        for block in range(TILE // BLOCK):
            bits |= nonzero_bits(row_at(x, first)[block]) << np.uint64(BLOCK * block)
        while bits:
            indices[count], count = first + np.int64(trailing_zeros(bits)), count + 1
            bits &= bits - np.uint64(1)
    return count


@inlined
def _mix(bits: np.uint64) -> np.uint64:
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> np.uint64(29))


@kernel
def _line_features(lines: _Lines, n_inputs: int, indices: Pointer, count: int, scratch: _Array, out: _Array) -> int:
    """Write the rectified features of all cells to ``out``, given the pieces' indices. Return their number."""
    n_cells, (n_lines, length), width = len(lines.stops), lines.cells.shape, lines.n_features
    contents, starts, base = numbers_at(scratch, 0), numbers_at(scratch, n_cells), n_inputs // n_cells + 1
    for cell in range(n_cells):
        contents[cell] = 0
    plane = 0
    for k in range(count):
        while indices[k] >= (plane + 1) * n_cells:
            plane += 1
        contents[indices[k] - plane * n_cells] = plane + 1
    for line in range(n_lines):
        cells, pattern = numbers_at(lines.cells, line), 0
        for i in range(length):
            pattern = pattern * base + contents[cells[i]]
        for i in range(length):
            starts[line * length + i] = ((lines.offsets[line] + pattern) * length + i) * width
    first, crossings = 0, numbers_at(lines.crossings, 0)
    for cell in range(n_cells):
        stop = int(lines.stops[cell])
        for feature in range(0, width, BLOCK):  # the next cell overwrites what a block has too many
            sums = row_at(lines.table, starts[crossings[first]] + feature)[0]
            for k in range(first + 1, stop):
                sums = sums + row_at(lines.table, starts[crossings[k]] + feature)[0]
            row_at(out, cell * width + feature)[0] = rectify(sums, 0.0)
        first = stop
    return n_cells * width


@kernel
def _hidden_layer(
    weights: _Array, start: int, width: int, inputs: _Array, indices: Pointer, count: int, out: _Array
) -> None:
    values = numbers_at(inputs, 0)
    for tile in range(0, width, TILE):
        bias = row_at(weights, start + tile)
        s0, s1, s2, s3 = bias[0], bias[1], bias[2], bias[3]
        for k in range(count):
            row, x = row_at(weights, start + tile + (1 + indices[k]) * width), values[indices[k]]
            s0, s1, s2, s3 = s0 + row[0] * x, s1 + row[1] * x, s2 + row[2] * x, s3 + row[3] * x
        y = row_at(out, tile)
        y[0], y[1], y[2], y[3] = rectify(s0, 0.0), rectify(s1, 0.0), rectify(s2, 0.0), rectify(s3, 0.0)


@inlined
def _hidden_layers(network: _Network, x: _Array, y: _Array, indices: Pointer, count: int) -> Row:
    """Run the hidden layers on the listed entries of ``x``, and return their output. ``y`` is scratch space."""
    for layer in range(len(network.layers)):
        if layer:
            count = _list_nonzero(x, network.layers[layer - 1, 1], indices)
        _hidden_layer(network.weights, network.layers[layer, 0], network.layers[layer, 1], x, indices, count, y)
        x, y = y, x
    return row_at(x, 0)


@inlined
def _output(network: _Network, index: int, x: Row) -> float:
    weights = row_at(network.outputs, index)
    even, odd = weights[0] * x[0], weights[1] * x[1]
    for i in range(2, network.outputs.shape[1] // BLOCK, 2):
        even, odd = even + weights[i] * x[i], odd + weights[i + 1] * x[i + 1]
    return total(even + odd) + network.biases[index]


@jit
def _evaluate(
    network: _Network,
    lines: _Lines,
    keys: _Array,
    cached: _Array,
    observations: _Array,
    legal: _Array,
    player: _Array,
    slots: _Array,
) -> tuple[_Array, _Array]:
    """Return the logits, ``[B, A]`` and 0 where illegal, and the values, ``[B, P]`` with player 0's first.

    A position's key is a hash of its observation and its legal moves, which picks its row of ``keys`` and ``cached``.
    """
    n_inputs, n_actions = observations.shape[1], legal.shape[1]
    n_players = len(network.biases) - n_actions
    logits, values = np.zeros((len(slots), n_actions), np.float32), np.empty((len(slots), n_players), np.float32)
    room = n_inputs + len(network.entries) + len(lines.stops) * lines.n_features + network.layers[:, 1].max() + TILE
    index_room, actions = np.empty(room, np.int64), np.empty(n_actions, np.int64)
    inputs, spare = np.empty(room, np.float32), np.empty(room, np.float32)
    scratch, input_bits = np.empty(len(lines.stops) + lines.cells.size + 1, np.int64), inputs.view(np.uint32)
    for b, slot in enumerate(slots):
        indices, n_legal, key = numbers_at(index_room, 0), 0, np.uint64(1)
        for i in range(n_inputs):
            inputs[i] = observations[b, i]
        count = _list_nonzero(inputs, n_inputs, indices)
        for action in range(n_actions):
            if legal[slot, action]:
                actions[n_legal], n_legal = action, n_legal + 1
        for k in range(count):
            key += _mix((np.uint64(indices[k] + 1) << np.uint64(32)) + np.uint64(input_bits[indices[k]]))
        for k in range(n_legal):
            key += _mix(np.uint64(actions[k] + 1))
        place = np.int64(((key >> np.uint64(32)) * np.uint64(len(keys))) >> np.uint64(32))
        result = numbers_at(cached, place)
        if keys[place] != key:
            keys[place] = key
            if len(lines.cells):
                n_features = _line_features(lines, n_inputs, indices, count, scratch, inputs)
                count = _list_nonzero(inputs, n_features, indices)
            elif len(network.entries):
                for ramp, entry in enumerate(network.entries):
                    height = (observations[b, entry] - network.lows[ramp]) * network.slopes[ramp]
                    inputs[n_inputs + ramp] = min(max(height, np.float32(0)), np.float32(1))
                count = _list_nonzero(inputs, n_inputs + len(network.entries), indices)
            hidden = _hidden_layers(network, inputs, spare, indices, count)
            for k in range(n_legal):
                result[k] = _output(network, actions[k], hidden)
            for p in range(n_players):
                result[n_legal + p] = np.tanh(_output(network, n_actions + p, hidden))
        for k in range(n_legal):
            logits[b, actions[k]] = result[k]
        for p in range(n_players):
            values[b, (player[slot] + p) % n_players] = result[n_legal + p]
    return logits, values
