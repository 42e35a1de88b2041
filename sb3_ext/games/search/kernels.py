"""The compiled parts of search. They share a file because numba renews its cache only when a function's own changes.

Tree t has the nodes from ``t * (n_simulations + 1)``, the first being its root, and a node's number is also the slot
of its position. A node's legal moves are consecutive edges. An edge sums the values of the player who takes it, and the
root's edges also sum those of all players.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from sb3_ext.compiled.cache import jit

PUCT, GUMBEL, UCT = range(3)
NONE = -1

TREE = np.dtype([("root", "i8"), ("n_nodes", "i8"), ("next_edge", "i8")])
NODE = np.dtype(
    [("parent", "i4"), ("edge", "i4"), ("first", "i4"), ("stop", "i4"), ("visits", "i4"), ("value", "f4")],
)
"""``edge`` leads here from ``parent``; ``visits`` is the sum over its own edges; ``value`` is the evaluator's."""
EDGE = np.dtype(
    [("action", "i4"), ("child", "i4"), ("visits", "i4"), ("total", "f4"), ("prior", "f4"), ("logit", "f4")],
)

_Array = np.ndarray


class Settings(NamedTuple):
    kind: int
    c: float
    """The weight of exploration in PUCT and UCT, and Gumbel's c_visit."""
    c_scale: float
    gamma: float


@njit(inline="always")
def _puct(node: np.void, edges: _Array, c: float) -> int:
    """An edge that is yet to be tried gets the node's mean value."""
    total = node["value"]
    for e in range(node["first"], node["stop"]):
        total += edges[e]["total"]
    mean, weight = total / (1 + node["visits"]), c * np.sqrt(1 + node["visits"])
    best, best_score = node["first"], -np.inf
    for e in range(node["first"], node["stop"]):
        edge = edges[e]
        q = edge["total"] / edge["visits"] if edge["visits"] else mean
        score = q + weight * edge["prior"] / (1 + edge["visits"])
        if score > best_score:
            best, best_score = e, score
    return best


@njit(inline="always")
def _uct(node: np.void, edges: _Array, c: float, over: _Array, outcome: _Array, mover: int) -> int:
    """Edges that are yet to be tried come first, in the order of their logits."""
    best, best_score = node["first"], -np.inf
    log_visits = np.log(1 + node["visits"])
    for e in range(node["first"], node["stop"]):
        edge = edges[e]
        if edge["visits"] == 0:
            score = 1e6 + edge["logit"]
        elif over[edge["child"]]:
            score = outcome[edge["child"], mover]
        else:
            score = edge["total"] / edge["visits"] + c * np.sqrt(log_visits / edge["visits"])
        if score > best_score:
            best, best_score = e, score
    return best


@njit(inline="always")
def _improved_logits(node: np.void, edges: _Array, settings: Settings, out: _Array) -> None:
    """Gumbel's logit + sigma(completed Q) for each edge. Those yet to be tried get the paper's mixed value."""
    most, mass, weighted = 0, 0.0, 0.0
    for e in range(node["first"], node["stop"]):
        edge = edges[e]
        if edge["visits"]:
            prior = max(edge["prior"], 1e-30)
            most, mass = max(most, edge["visits"]), mass + prior
            weighted += prior * edge["total"] / edge["visits"]
    mixed = (node["value"] + node["visits"] * weighted / mass) / (1 + node["visits"]) if most else node["value"]
    scale = (settings.c + most) * settings.c_scale
    for e in range(node["first"], node["stop"]):
        edge = edges[e]
        out[e - node["first"]] = edge["logit"] + scale * (edge["total"] / edge["visits"] if edge["visits"] else mixed)


@njit(inline="always")
def _softmax(values: _Array, n: int) -> None:
    """In place, over the first n."""
    top, total = values[0], np.float32(0)
    for i in range(1, n):
        top = max(top, values[i])
    for i in range(n):
        values[i] = np.exp(values[i] - top)
        total += values[i]
    for i in range(n):
        values[i] /= total


@njit(inline="always")
def _gumbel_inner(node: np.void, edges: _Array, settings: Settings, scratch: _Array) -> int:
    """The edge whose share of the visits lags furthest behind the improved policy."""
    n = node["stop"] - node["first"]
    if node["visits"]:
        _improved_logits(node, edges, settings, scratch)
        _softmax(scratch, n)
    best, best_score = node["first"], -np.inf
    for e in range(node["first"], node["stop"]):
        edge = edges[e]
        score = scratch[e - node["first"]] - edge["visits"] / (1 + node["visits"]) if node["visits"] else edge["logit"]
        if score > best_score:
            best, best_score = e, score
    return best


@njit(inline="always")
def _gumbel_root(node: np.void, edges: _Array, settings: Settings, scratch: _Array, noise: _Array, visits: int) -> int:
    """The best of the edges that have had that many visits."""
    _improved_logits(node, edges, settings, scratch)
    best, best_score = node["first"], -np.inf
    for e in range(node["first"], node["stop"]):
        score = scratch[e - node["first"]] + noise[edges[e]["action"]]
        if edges[e]["visits"] == visits and score > best_score:
            best, best_score = e, score
    return best


@jit
def select(
    trees: _Array,
    nodes: _Array,
    edges: _Array,
    over: _Array,
    outcome: _Array,
    player: _Array,
    settings: Settings,
    noise: _Array,
    due: _Array,
    leaves: _Array,
    growth: _Array,
) -> int:
    """Go down each tree, to a finished game or a new node. Returns the number of new nodes.

    noise: [trees, n_actions], Gumbel's. due: [m], the visits that Gumbel's next root edge has had, if the root has m
    edges or more. leaves: [trees], out. growth: [3, trees], out: the parent, action and number of each new node.
    """
    scratch = np.empty(noise.shape[1], np.float32)
    n_new = 0
    for t in range(len(trees)):
        at = root = trees[t]["root"]
        while not over[at]:
            node = nodes[at]
            if settings.kind == PUCT:
                e = _puct(node, edges, settings.c)
            elif settings.kind == UCT:
                e = _uct(node, edges, settings.c, over, outcome, player[at])
            elif at == root:
                visits = due[min(node["stop"] - node["first"], len(due)) - 1]
                e = _gumbel_root(node, edges, settings, scratch, noise[t], visits)
            else:
                e = _gumbel_inner(node, edges, settings, scratch)
            if edges[e]["child"] == NONE:
                child = edges[e]["child"] = root + trees[t]["n_nodes"]
                trees[t]["n_nodes"] += 1
                nodes[child]["parent"], nodes[child]["edge"] = at, e
                growth[0, n_new], growth[1, n_new], growth[2, n_new] = at, edges[e]["action"], child
                n_new, at = n_new + 1, child
                break
            at = edges[e]["child"]
        leaves[t] = at
    return n_new


@njit(inline="always")
def _prove(at: int, node: np.void, edges: _Array, over: _Array, outcome: _Array, mover: int) -> None:
    """A node is as good as over once its mover has a sure win, or knows the end of every move."""
    best, all_known = NONE, True
    for e in range(node["first"], node["stop"]):
        child = edges[e]["child"]
        if child == NONE or not over[child]:
            all_known = False
        elif best == NONE or outcome[child, mover] > outcome[best, mover]:
            best = child
    if best != NONE and (all_known or outcome[best, mover] >= 1):
        over[at] = True
        for p in range(outcome.shape[1]):
            outcome[at, p] = outcome[best, p]


@jit
def expand_and_back_up(
    trees: _Array,
    nodes: _Array,
    edges: _Array,
    over: _Array,
    outcome: _Array,
    player: _Array,
    legal: _Array,
    settings: Settings,
    leaves: _Array,
    logits: _Array,
    values: _Array,
    root_totals: _Array,
) -> None:
    """Give the leaves that are not over their edges, and add each leaf's values to the path above it.

    logits: [L, n_actions] and values: [L, n_players], for those leaves in order. root_totals: [trees, n_actions,
    n_players].
    """
    n_players = outcome.shape[1]
    scratch, result = np.empty(legal.shape[1], np.float32), np.empty(n_players, np.float32)
    row = 0
    for t in range(len(trees)):
        at, root = leaves[t], trees[t]["root"]
        for p in range(n_players):
            result[p] = outcome[at, p] if over[at] else values[row, p]
        if not over[at]:
            first, n = trees[t]["next_edge"], 0
            for action in range(legal.shape[1]):
                if legal[at, action]:
                    edge = edges[first + n]
                    edge["action"], edge["child"], edge["visits"], edge["total"] = action, NONE, 0, 0
                    edge["logit"] = scratch[n] = logits[row, action]
                    n += 1
            if settings.kind != UCT:
                _softmax(scratch, n)
            for i in range(n):
                edges[first + i]["prior"] = scratch[i]
            node = nodes[at]
            node["first"], node["stop"], node["visits"], node["value"] = first, first + n, 0, result[player[at]]
            trees[t]["next_edge"], row = first + n, row + 1
            for p in range(n_players):  # the move that ends a game is worth its outcome in full
                result[p] *= settings.gamma
        while at != root:
            edge, parent = edges[nodes[at]["edge"]], nodes[at]["parent"]
            edge["visits"] += 1
            edge["total"] += result[player[parent]]
            nodes[parent]["visits"] += 1
            if settings.kind == UCT and over[at]:
                _prove(parent, nodes[parent], edges, over, outcome, player[parent])
            if parent == root:
                for p in range(n_players):
                    root_totals[t, edge["action"], p] += result[p]
            for p in range(n_players):
                result[p] *= settings.gamma
            at = parent


@jit
def conclude(
    trees: _Array,
    nodes: _Array,
    edges: _Array,
    over: _Array,
    outcome: _Array,
    player: _Array,
    settings: Settings,
    noise: _Array,
) -> tuple[_Array, _Array, _Array]:
    """The best actions, [trees], and the policies and visits, [trees, n_actions]. The last two are 0 where illegal."""
    actions, scratch = np.empty(len(trees), np.int64), np.empty(noise.shape[1], np.float32)
    policies, visits = np.zeros(noise.shape, np.float32), np.zeros(noise.shape, np.int32)
    for t in range(len(trees)):
        root = trees[t]["root"]
        node, best, best_rank = nodes[root], nodes[root]["first"], (-np.inf, 0.0, 0.0)
        for e in range(node["first"], node["stop"]):
            edge = edges[e]
            visits[t, edge["action"]] = edge["visits"]
            scratch[e - node["first"]] = edge["visits"] / node["visits"] if node["visits"] else edge["prior"]
            is_sure = settings.kind == UCT and edge["visits"] > 0 and over[edge["child"]]
            sure = np.float64(outcome[edge["child"], player[root]]) if is_sure else 0.0
            rank = (sure, np.float64(edge["visits"]), np.float64(edge["total"] if edge["visits"] else edge["logit"]))
            if rank > best_rank:
                best, best_rank = e, rank
        if settings.kind == GUMBEL:
            best = _gumbel_root(node, edges, settings, scratch, noise[t], edges[best]["visits"])
            _softmax(scratch, node["stop"] - node["first"])
        actions[t] = edges[best]["action"]
        for e in range(node["first"], node["stop"]):
            policies[t, edges[e]["action"]] = scratch[e - node["first"]]
    return actions, policies, visits
