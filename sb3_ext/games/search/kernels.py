"""The compiled steps of Monte Carlo tree search: selection, expansion and backup, and the final choice at the root.

The trees of a batch share flat arrays. Tree ``t`` owns the nodes from ``t * (n_simulations + 1)`` on, the first of
which is its root, and a node's index is also the slot of its position. A node's legal moves are consecutive edges.

A node in which chance moves has an edge for each outcome, and is never evaluated: the simulation that makes it goes on
until a player moves. Those edges, and the further nodes, come from a pool that lies behind the shares of all trees.

B is the number of trees, A of actions, P of players, and N of the nodes of all trees.
"""

from typing import NamedTuple

import numpy as np

from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.lanes import inlined, kernel
from sb3_ext.games.chance import CHANCE

PUCT, GUMBEL, UCT = range(3)
NONE = -1
MAX_OUTCOMES = 128
"""A chance node with more outcomes keeps a sample of so many, which bounds the memory of a search."""

TREE = np.dtype([("root", "i8"), ("n_nodes", "i8"), ("next_edge", "i8"), ("dice", "u8")])
"""A tree's root, how much of its share of the nodes and edges is in use, and the state of its random numbers."""
NODE = np.dtype([("parent", "i4"), ("edge", "i4"), ("first", "i4"), ("stop", "i4"), ("visits", "i4"), ("value", "f4")])
"""``edge`` leads here from ``parent``. The node's own edges are ``first:stop``, and ``visits`` is the sum of theirs.
``value`` is the evaluator's estimate for the player to move."""
EDGE = np.dtype(
    [("action", "i4"), ("child", "i4"), ("visits", "i4"), ("total", "f4"), ("prior", "f4"), ("logit", "f4")]
)
"""``total`` sums the backed-up values of the player who takes the action, so Q is ``total / visits``. The ``prior``
of an outcome of chance is its probability."""

_Array = np.ndarray


class Forest(NamedTuple):
    """The state of a batch of searches. ``over``, ``outcome``, ``player`` and ``legal`` belong to a ``Positions``."""

    trees: _Array  # [B] of TREE
    nodes: _Array  # [N] of NODE
    edges: _Array  # [N * A] of EDGE
    over: _Array  # [N]
    outcome: _Array  # [N, P]
    player: _Array  # [N]
    legal: _Array  # [N, A]
    root_totals: _Array  # [B, A, P]: like an edge's total, but for every player
    gumbel: _Array  # [B, A]: the noise on the root's logits
    node_totals: _Array  # [N, P]: the sum of the values that each node has passed up. Without chance, it has no rows.
    pool: _Array  # [2]: the pool's first free node and edge


class Settings(NamedTuple):
    """A ``Rule`` as numbers. ``c`` is the exploration constant of PUCT or UCT, or Gumbel's ``c_visit``."""

    kind: int
    c: float
    c_scale: float
    gamma: float
    blunder_rate: float


@inlined
def _softmax(values: _Array, n: int) -> None:
    """Replace the first ``n`` values by their softmax."""
    top, total = values[0], np.float32(0)
    for i in range(1, n):
        top = max(top, values[i])
    for i in range(n):
        values[i] = np.exp(values[i] - top)
        total += values[i]
    for i in range(n):
        values[i] /= total


@inlined
def _puct_scores(node: np.void, edges: _Array, c: float, scores: _Array) -> None:
    """Score a node's edges by Q + U, as AlphaZero does. The Q of an unvisited edge is the node's mean value."""
    total = node["value"]
    for edge in edges:
        total += edge["total"]
    mean, weight = total / (1 + node["visits"]), c * np.sqrt(1 + node["visits"])
    for i, edge in enumerate(edges):
        q = edge["total"] / edge["visits"] if edge["visits"] else mean
        scores[i] = q + weight * edge["prior"] / (1 + edge["visits"])


@inlined
def _uct_scores(node: np.void, edges: _Array, c: float, forest: Forest, player: int, scores: _Array) -> None:
    """Score a node's edges by UCB1. Unvisited edges come first, in the order of their logits."""
    log_visits = np.log(1 + node["visits"])
    for i, edge in enumerate(edges):
        if edge["visits"] == 0:
            scores[i] = 1e6 + edge["logit"]
        elif forest.over[edge["child"]]:
            scores[i] = forest.outcome[edge["child"], player]
        else:
            scores[i] = edge["total"] / edge["visits"] + c * np.sqrt(log_visits / edge["visits"])


@inlined
def _improved_logits(node: np.void, edges: _Array, settings: Settings, logits: _Array) -> None:
    """Compute logit + σ(completed Q) for a node's edges. The Q of an unvisited edge is the paper's mixed value."""
    max_visits, mass, weighted = 0, 0.0, 0.0
    for edge in edges:
        if edge["visits"]:
            prior = max(edge["prior"], 1e-30)
            max_visits, mass = max(max_visits, edge["visits"]), mass + prior
            weighted += prior * edge["total"] / edge["visits"]
    mixed = (node["value"] + node["visits"] * weighted / mass) / (1 + node["visits"]) if max_visits else node["value"]
    scale = (settings.c + max_visits) * settings.c_scale
    for i, edge in enumerate(edges):
        logits[i] = edge["logit"] + scale * (edge["total"] / edge["visits"] if edge["visits"] else mixed)


@inlined
def _gumbel_interior_scores(node: np.void, edges: _Array, settings: Settings, policy: _Array, scores: _Array) -> None:
    """Score a node's edges by how far their share of the visits lags behind the improved policy."""
    if node["visits"]:
        _improved_logits(node, edges, settings, policy)
        _softmax(policy, len(edges))
    for i, edge in enumerate(edges):
        scores[i] = policy[i] - edge["visits"] / (1 + node["visits"]) if node["visits"] else edge["logit"]


@inlined
def _gumbel_root_scores(edges: _Array, logits: _Array, gumbel: _Array, visits: int, scores: _Array) -> None:
    """Score the root's edges by Gumbel noise + improved logit. Sequential halving considers those with ``visits``."""
    for i, edge in enumerate(edges):
        scores[i] = logits[i] + gumbel[edge["action"]] if edge["visits"] == visits else -np.inf


@inlined
def _uniform(tree: np.void) -> float:
    """Draw a number from 0 to 1 by SplitMix64. Each tree has its own stream, so the rest of its batch has no effect."""
    bits = tree["dice"] = tree["dice"] + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel
def _draw_outcome(node: np.void, edges: _Array, uniform: float) -> int:
    """Draw one of a chance node's edges, in proportion to how far its visits lag behind its probability.

    Six visits to a die thus see each face once, in a random order. Always taking the one that lags most would show
    every node with a single visit the same face.
    """
    due, total = np.float64(node["visits"] + 1), 0.0
    for edge in edges:
        total += max(edge["prior"] * due - edge["visits"], 0.0)
    left = uniform * total
    for i, edge in enumerate(edges):
        left -= max(edge["prior"] * due - edge["visits"], 0.0)
        if left < 0:
            return i
    return len(edges) - 1


@inlined
def _has_win(forest: Forest, edges: _Array, player: int) -> bool:
    """Tell whether one of the edges is known to win the game at once."""
    has_win = False
    for edge in edges:
        if edge["visits"] and forest.over[edge["child"]] and forest.outcome[edge["child"], player] >= 1:
            has_win = True
    return has_win


@inlined
def _next_edge(forest: Forest, settings: Settings, t: int, at: int, due: _Array, logits: _Array, scores: _Array) -> int:
    """Return the index of the edge that the rule follows from the node ``at`` of tree ``t``.

    ``logits`` and ``scores``, ``[A]``, are scratch space.
    """
    tree, node = forest.trees[t], forest.nodes[at]
    edges = forest.edges[node["first"] : node["stop"]]
    if forest.player[at] == CHANCE:
        return node["first"] + _draw_outcome(node, edges, _uniform(tree))
    # The first visit goes to the likeliest move, which shows whether there is a win that nobody would miss.
    may_blunder = settings.blunder_rate > 0 and node["visits"] > 0 and forest.player[at] != forest.player[tree["root"]]
    if may_blunder and _uniform(tree) < settings.blunder_rate and not _has_win(forest, edges, forest.player[at]):
        return node["first"] + int(_uniform(tree) * len(edges))
    if settings.kind == PUCT:
        _puct_scores(node, edges, settings.c, scores)
    elif settings.kind == UCT:
        _uct_scores(node, edges, settings.c, forest, forest.player[at], scores)
    elif at == tree["root"]:
        _improved_logits(node, edges, settings, logits)
        _gumbel_root_scores(edges, logits, forest.gumbel[t], due[min(len(edges), len(due)) - 1], scores)
    else:
        _gumbel_interior_scores(node, edges, settings, logits, scores)
    return node["first"] + scores[: len(edges)].argmax()


@jit
def select(forest: Forest, settings: Settings, due: _Array, leaves: _Array, growth: _Array) -> int:
    """Descend each tree from its root, until a game is over or a new node is made. Return the number of new nodes.

    :param due: this simulation's row of ``halving_schedule``, ``[max_considered]``
    :param leaves: receives the node at which each descent ends, ``[B]``
    :param growth: receives the parent, the action and the index of each new node, ``[3, B]``
    """
    trees, nodes, edges, over = forest[:4]
    scratch, scores = np.empty(forest.legal.shape[1], np.float32), np.empty(forest.legal.shape[1])
    n_new = 0
    for t, tree in enumerate(trees):
        at = tree["root"]
        while not over[at]:
            e = _next_edge(forest, settings, t, at, due, scratch, scores)
            if edges[e]["child"] == NONE:
                child = edges[e]["child"] = tree["root"] + tree["n_nodes"]
                tree["n_nodes"] += 1
                nodes[child]["parent"], nodes[child]["edge"] = at, e
                growth[0, n_new], growth[1, n_new], growth[2, n_new] = at, edges[e]["action"], child
                n_new, at = n_new + 1, child
                break
            at = edges[e]["child"]
        leaves[t] = at
    return n_new


@jit
def expand_chance(forest: Forest, trees: _Array, leaves: _Array, probabilities: _Array) -> _Array:
    """Expand leaves in which chance moves, and make a child of each its tree's new leaf. Return their outcomes, [C].

    :param trees: the C trees that have such a leaf, ``[C]``. The pool must have room for their nodes and edges.
    :param leaves: the leaves of all trees, ``[B]``, which are updated
    :param probabilities: those of each outcome, ``[C, K]``
    """
    nodes, edges, pool = forest.nodes, forest.edges, forest.pool
    outcomes = np.empty(len(trees), np.int64)
    for i, t in enumerate(trees):
        tree, node, first, n_possible = forest.trees[t], nodes[leaves[t]], pool[1], 0
        for probability in probabilities[i]:
            n_possible += probability > 0
        is_sampled, n_drawn, cumulative, mark = n_possible > MAX_OUTCOMES, 0, 0.0, _uniform(tree)
        for outcome, probability in enumerate(probabilities[i]):
            if is_sampled:  # one draw from each of MAX_OUTCOMES strata of equal probability
                cumulative, probability = cumulative + probability * MAX_OUTCOMES, 0.0
                while n_drawn < MAX_OUTCOMES and n_drawn + mark < cumulative:
                    n_drawn, probability, mark = n_drawn + 1, probability + 1 / MAX_OUTCOMES, _uniform(tree)
            if probability > 0:
                edge = edges[pool[1]]
                edge["action"], edge["child"], edge["visits"], edge["prior"] = outcome, NONE, 0, probability
                pool[1] += 1
        node["first"], node["stop"], node["visits"] = first, pool[1], 0
        e, child = first + _draw_outcome(node, edges[first : pool[1]], _uniform(tree)), pool[0]
        edges[e]["child"], nodes[child]["parent"], nodes[child]["edge"] = child, leaves[t], e
        outcomes[i], leaves[t], pool[0] = edges[e]["action"], child, child + 1
    return outcomes


@kernel
def _back_up_chance(forest: Forest, settings: Settings, at: int, values: _Array) -> None:
    """Replace ``values``, ``[P]``, by what makes the mean of all that the chance node ``at`` passed up its expectation.

    The outcomes are weighted by their probabilities, and not by their visits, which only approach those. An outcome
    that is too rare to be sure of a visit also stands for others like it, so none weighs less than one visit.
    """
    node, over = forest.nodes[at], forest.over
    edges, is_proven = forest.edges[node["first"] : node["stop"]], settings.kind == UCT
    for edge in edges:
        is_proven = is_proven and edge["visits"] > 0 and over[edge["child"]]
    least = 0.0 if is_proven else 1 / node["visits"]
    for p in range(len(values)):
        total, mass = 0.0, 0.0
        for edge in edges:
            if edge["visits"]:
                child, weight = edge["child"], max(np.float64(edge["prior"]), least)
                mean = forest.outcome[child, p] if over[child] else forest.node_totals[child, p] / edge["visits"]
                total, mass = total + weight * mean, mass + weight
        values[p] = node["visits"] * total / mass - forest.node_totals[at, p]
        if is_proven:
            forest.outcome[at, p] = total / mass
    over[at] = is_proven


@inlined
def _prove(forest: Forest, at: int) -> None:
    """Mark a node as over once its player has a proven win, or all its children are proven, as MCTS-Solver does."""
    node, over, outcome, player = forest.nodes[at], forest.over, forest.outcome, forest.player[at]
    best, all_proven = NONE, True
    for edge in forest.edges[node["first"] : node["stop"]]:
        child = edge["child"]
        if child == NONE or not over[child]:
            all_proven = False
        elif best == NONE or outcome[child, player] > outcome[best, player]:
            best = child
    if best != NONE and (all_proven or outcome[best, player] >= 1):
        over[at] = True
        for p in range(outcome.shape[1]):
            outcome[at, p] = outcome[best, p]


@inlined
def _expand(forest: Forest, settings: Settings, t: int, at: int, logits: _Array, value: float, priors: _Array) -> None:
    """Give the node ``at`` an edge for each legal action. The priors are the softmax of those actions' logits."""
    tree, node, edges = forest.trees[t], forest.nodes[at], forest.edges
    first, n = tree["next_edge"], 0
    for action in range(len(logits)):
        if forest.legal[at, action]:
            edge = edges[first + n]
            edge["action"], edge["child"], edge["visits"], edge["total"] = action, NONE, 0, 0
            edge["logit"] = priors[n] = logits[action]
            n += 1
    if settings.kind != UCT:
        _softmax(priors, n)
    for i in range(n):
        edges[first + i]["prior"] = priors[i]
    node["first"], node["stop"], node["visits"], node["value"] = first, first + n, 0, value
    tree["next_edge"] = first + n


@inlined
def _back_up(forest: Forest, settings: Settings, t: int, at: int, values: _Array) -> None:
    """Add ``values``, ``[P]``, to each edge from the node ``at`` up to the root, discounted at each player's move."""
    nodes, root = forest.nodes, forest.trees[t]["root"]
    while at != root:
        edge, parent = forest.edges[nodes[at]["edge"]], nodes[at]["parent"]
        edge["visits"] += 1
        nodes[parent]["visits"] += 1
        for p in range(len(values) if len(forest.node_totals) else 0):
            forest.node_totals[at, p] += values[p]
        if forest.player[parent] == CHANCE:
            _back_up_chance(forest, settings, parent, values)
            at = parent
            continue
        edge["total"] += values[forest.player[parent]]
        if settings.kind == UCT and forest.over[at]:
            _prove(forest, parent)
        for p in range(len(values)):
            if parent == root:
                forest.root_totals[t, edge["action"], p] += values[p]
            values[p] *= settings.gamma
        at = parent


@jit
def expand_and_back_up(forest: Forest, settings: Settings, leaves: _Array, logits: _Array, values: _Array) -> None:
    """Expand the leaves that are not over, and back up every leaf's values or outcome.

    :param leaves: a node of each tree, ``[B]``
    :param logits: the evaluator's output for the L leaves that are not over, in their order, ``[L, A]``
    :param values: likewise, ``[L, P]``
    """
    scratch, leaf_values = np.empty(logits.shape[1], np.float32), np.empty(values.shape[1], np.float32)
    row = 0
    for t, at in enumerate(leaves):
        for p in range(len(leaf_values)):  # the move that ends a game is worth its outcome undiscounted
            leaf_values[p] = forest.outcome[at, p] if forest.over[at] else values[row, p] * settings.gamma
        if not forest.over[at]:
            _expand(forest, settings, t, at, logits[row], values[row, forest.player[at]], scratch)
            row += 1
        _back_up(forest, settings, t, at, leaf_values)


@inlined
def _unproven_value(forest: Forest, edges: _Array) -> float:
    """Return the Q of the most visited of the edges that are not proven, or 0 if there is none."""
    visits, q = 0, 0.0
    for edge in edges:
        if edge["visits"] > visits and not forest.over[edge["child"]]:
            visits, q = edge["visits"], edge["total"] / edge["visits"]
    return min(max(q, -0.999), 0.999)  # a certain win is better than any estimate, and a certain loss worse


@jit
def conclude(forest: Forest, settings: Settings) -> tuple[_Array, _Array, _Array]:
    """Return the best actions, ``[B]``, and the roots' policies and visit counts, ``[B, A]`` and 0 where illegal.

    The best action has the best proven outcome (UCT only), then the most visits, then the highest total value. Gumbel
    search takes the highest score among the most visited. An action that is not proven counts as a draw, but with
    chance, where a proof gives only an expectation, it counts as the value that the search has found.
    """
    n_trees, n_actions = shape = forest.gumbel.shape
    actions, policies, visits = np.empty(n_trees, np.int64), np.zeros(shape, np.float32), np.zeros(shape, np.int32)
    policy, scores = np.empty(n_actions, np.float32), np.empty(n_actions)
    for t, tree in enumerate(forest.trees):
        node, player = forest.nodes[tree["root"]], forest.player[tree["root"]]
        edges, best, best_rank = forest.edges[node["first"] : node["stop"]], 0, (-np.inf, 0.0, 0.0)
        unproven = _unproven_value(forest, edges) if len(forest.node_totals) else 0.0
        for i, edge in enumerate(edges):
            policy[i] = edge["visits"] / node["visits"] if node["visits"] else edge["prior"]
            is_proven = settings.kind == UCT and edge["visits"] > 0 and forest.over[edge["child"]]
            proven = np.float64(forest.outcome[edge["child"], player]) if is_proven else unproven
            rank = (proven, np.float64(edge["visits"]), np.float64(edge["total"] if edge["visits"] else edge["logit"]))
            if rank > best_rank:
                best, best_rank = i, rank
        if settings.kind == GUMBEL:
            _improved_logits(node, edges, settings, policy)
            _gumbel_root_scores(edges, policy, forest.gumbel[t], edges[best]["visits"], scores)
            best = int(scores[: len(edges)].argmax())
            _softmax(policy, len(edges))
        actions[t] = edges[best]["action"]
        for i, edge in enumerate(edges):
            policies[t, edge["action"]], visits[t, edge["action"]] = policy[i], edge["visits"]
    return actions, policies, visits
