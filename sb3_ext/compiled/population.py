"""An evolution strategy on an MLP. Its twin is ``sb3_ext.common.evolution``, which explains the kinds of noise.

First run the unperturbed network by ``mlp.forward`` on every block. For each member in order, call ``perturb``, then
``member_forward`` on each block, and write the block's loss to ``losses``. The step ends with ``estimate_gradient``.
"""

from typing import NamedTuple

import numpy as np

from sb3_ext.compiled.lanes import Lanes, full_like, inlined, kernel, sqrt, total, where
from sb3_ext.compiled.mlp import LINEAR, RELU, Network, apply_layer, parameter_gradient
from sb3_ext.compiled.products import rectify
from sb3_ext.compiled.rows import BLOCK, Row, numbers_at, row_at, zeros

NOISES = ("node", "rank_one", "full")
_NODE, _RANK_ONE, _FULL = range(3)


class Population(NamedTuple):
    """The settings and working memory of a population of P members. Make one with ``make_population``."""

    net: Network
    member: Network  # the one being scored
    kind: int
    sigma: float
    by_rank: bool
    losses: np.ndarray  # [P, blocks, 16]: of each sample, and 0 in the lanes past the batch's end
    direction: np.ndarray  # shaped as the parameters
    ranks: np.ndarray  # [P, 16]
    first_sums: np.ndarray  # [blocks, units, 16]: the first layer before node noise, which all members share


def make_population(net: Network, size: int, sigma: float, noise: str, by_rank: bool) -> Population:
    """Allocate a population around ``net``. ``noise`` is one of ``NOISES``, and ``by_rank`` chooses rank shaping."""
    parameters = net.parameters if noise == "node" else zeros(len(net.parameters))
    member = net._replace(parameters=parameters, tape=zeros(1, *net.tape.shape[1:]))
    buffers = zeros(size, len(net.tape), BLOCK), zeros(len(net.parameters)), zeros(size, BLOCK)
    first_sums = zeros(len(net.tape), net.layers[0]["n_out"], BLOCK)
    return Population(net, member, NOISES.index(noise), float(sigma), bool(by_rank), *buffers, first_sums)


@inlined
def perturb(population: Population, noise: np.ndarray, member: int) -> None:
    """Set a member's weights. ``noise`` has a row for each drawn member, and the members past its end mirror those."""
    if population.kind != _NODE:
        _expand(population, noise, member % len(noise))
        own, centre = row_at(population.member.parameters, 0), row_at(population.net.parameters, 0)
        sigma = population.sigma if member < len(noise) else -population.sigma
        for i in range(len(population.direction) // BLOCK):
            own[i] = centre[i] + row_at(population.direction, 0)[i] * sigma


@kernel
def _expand(population: Population, noise: np.ndarray, drawn: int) -> None:
    """Set ``direction`` to the noise of every parameter."""
    source, out, used = numbers_at(noise, drawn), numbers_at(population.direction, 0), 0
    for index in range(len(population.net.layers)):
        layer = population.net.layers[index]
        first, n_in, n_out = layer.weight, layer.n_in, layer.n_out
        if layer.kind == LINEAR and population.kind == _RANK_ONE:
            for j in range(n_out):
                u = source[used + j]
                for k in range(n_in):
                    out[first + j * n_in + k] = u * source[used + n_out + k]
            first, used = layer.bias, used + n_out + n_in
        rest = layer.bias + n_out - first if layer.kind < RELU else 0
        for i in range(rest):
            out[first + i] = source[used + i]
        used += rest


@inlined
def member_forward(population: Population, noise: np.ndarray, member: int, inputs: np.ndarray, block: int) -> Row:
    """Return one block's outputs for the member that ``perturb`` has set up."""
    net, x, tape = population.member, row_at(inputs, block), row_at(population.member.tape, 0)
    sigma = population.sigma if member < len(noise) else -population.sigma
    draws = noise[member if member < len(noise) else member - len(noise)]
    for index in range(len(net.layers)):
        layer = net.layers[index]
        first, floor, noisy = BLOCK * block + layer.output, layer.floor, population.kind == _NODE and layer.kind < RELU
        shared = noisy and index == 0
        sums = row_at(population.first_sums, block) if shared else tape
        if member == 0 or not shared:
            sums = apply_layer(net, layer, x, sums, np.nan if noisy else floor)
        x = tape + layer.output
        for j in range(layer.n_out if noisy else 0):
            x[j] = rectify(sums[j] + row_at(draws, first + j)[0] * sigma, floor)
    return x


@kernel
def estimate_gradient(population: Population, noise: np.ndarray, inputs: np.ndarray, size: int) -> None:
    """Set the network's ``gradient`` from the ``losses`` of a batch of ``size`` samples."""
    net, scores = population.net, population.losses
    _shape(population, size)
    for drawn in range(len(scores) - len(noise)):  # a pair's noise counts once
        for block in range(len(inputs)):
            row_at(scores, drawn)[block] = row_at(scores, drawn)[block] - row_at(scores, len(noise) + drawn)[block]
    if population.kind != _NODE:
        sums = row_at(net.gradient, 0)
        for i in range(len(net.gradient) // BLOCK):
            sums[i] = 0.0
        for drawn in range(len(noise)):
            _expand(population, noise, drawn)
            for i in range(len(net.gradient) // BLOCK):
                sums[i] = sums[i] + row_at(population.direction, 0)[i] * row_at(scores, drawn)[0]
        return
    for block in range(len(inputs)):
        deltas = row_at(net.deltas, block)
        for unit in range(net.layers[0].moments):
            delta = full_like(deltas[0], 0.0)
            for drawn in range(len(noise)):
                delta = delta + row_at(scores, drawn)[block] * row_at(noise[drawn], BLOCK * block + unit)[0]
            deltas[unit] = delta / size
    for index in range(len(net.layers)):
        if net.layers[index].kind < RELU:
            parameter_gradient(net, net.layers[index], net.tape if index else inputs)


@kernel
def _shape(population: Population, size: int) -> None:
    """Replace the losses with the weights of the members' noise: one a sample for node noise, and else one a member."""
    losses, ranks = population.losses, row_at(population.ranks, 0)
    members, blocks = len(losses), losses.shape[1]
    if population.kind != _NODE:
        for member in range(members):
            own = row_at(losses, member)
            for block in range(1, blocks):
                own[0] = own[0] + own[block]
            own[0] = total(own[0]) / size
        blocks, size = 1, BLOCK
    squares = zero = full_like(ranks[0], 0.0)
    for block in range(blocks):
        # From the first member's, so that equal losses give exactly 0.
        first, mean, spread = row_at(losses, 0)[block], zero, zero
        for member in range(members):
            mean = mean + (row_at(losses, member)[block] - first) / members
        for member in range(members):
            centred = row_at(losses, member)[block] - first - mean
            row_at(losses, member)[block], spread = centred, spread + centred * centred
        squares = squares + spread
        if population.by_rank:
            _rank(losses, block, spread, ranks)
    scale = 1 / (((total(squares) / (members * size)) ** 0.5 + 1e-12) * members * population.sigma)
    for member in range(members):
        for block in range(blocks):
            row_at(losses, member)[block] = row_at(losses, member)[block] * scale


@kernel
def _rank(losses: np.ndarray, block: int, spread: Lanes, ranks: Row) -> None:
    """Replace a block's losses with their centred ranks, whose squares then sum to ``spread``."""
    squares = zero = full_like(spread, 0.0)
    for member in range(len(losses)):
        own, rank = row_at(losses, member)[block], zero
        for other in range(len(losses)):
            theirs = row_at(losses, other)[block]
            rank = rank + where(theirs < own, zero + 1.0, where(own < theirs, zero - 1.0, 0.0))
        ranks[member], squares = rank, squares + rank * rank
    for member in range(len(losses)):
        row_at(losses, member)[block] = ranks[member] * sqrt(spread / (squares + 1e-12))
