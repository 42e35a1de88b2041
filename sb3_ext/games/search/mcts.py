"""The search loop. It grows a batch of trees in lockstep, with one call of the evaluator for each simulation.

B is the number of positions, A of actions and P of players.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_ext.common.checks import check_at_least
from sb3_ext.games.chance import CHANCE
from sb3_ext.games.game import Positions
from sb3_ext.games.search import kernels
from sb3_ext.games.search.rules import Gumbel, Puct, Rule, Uct, halving_schedule

Evaluator = Callable[[Positions, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps positions and their slots, ``[B]``, to logits, ``[B, A]``, and values, ``[B, P]`` with player 0's first."""

_MAX_EDGES = 4_000_000  # 96 MB. A batch that needs more is searched in parts.
_CHANCE_EDGES = 32  # what a simulation is taken to need for chance, in that count


class SearchResult(NamedTuple):
    """What a search found at the roots of B positions, in a game of A actions and P players.

    :param actions: the actions to play, ``[B]``
    :param policies: the improved policies, ``[B, A]``, which are 0 for illegal actions
    :param values: each player's expected outcome if the policy is followed among the visited actions, ``[B, P]``
    :param visits: the visit counts, ``[B, A]``
    """

    actions: np.ndarray
    policies: np.ndarray
    values: np.ndarray
    visits: np.ndarray


def search(
    positions: Positions,
    slots: np.ndarray,
    evaluator: Evaluator,
    rule: Rule,
    n_simulations: int,
    noise_rng: np.random.Generator | None = None,
    chance_seeds: np.ndarray | None = None,
) -> SearchResult:
    """Run a tree search from each of a batch of positions.

    Where chance moves, the search visits the outcomes in proportion to their probabilities, and backs up the expected
    value. The evaluator only gets positions in which a player moves.

    :param positions: holds the root positions, and is left as it is
    :param slots: the slots of the roots, ``[B]``. A player must be to move in each.
    :param evaluator: gives the logits and values of new nodes, as a network or random rollouts do
    :param rule: how actions are selected
    :param n_simulations: the simulations for each root. With 0, the evaluator alone decides.
    :param noise_rng: the source of the exploration noise of self-play. With None, the search is as deterministic as
        the evaluator.
    :param chance_seeds: for each root, the seed of the order in which the search tries chance's outcomes and blunders,
        ``[B]``. With None they are drawn from ``noise_rng``, or are 0 without one.
    :return: the action, policy, values and visit counts of each root
    """
    check_at_least(0, n_simulations=n_simulations)
    if positions.over[slots].any():
        raise ValueError("The game is over, so there is nothing to search.")
    if (positions.player[slots] == CHANCE).any():
        raise ValueError("Chance moves next, so there is nothing to choose. Add its outcome to the moves.")
    has_chance, settings = positions.game.has_chance, _settings(rule)
    if chance_seeds is None:
        draws = noise_rng if has_chance or settings.blunder_rate else None
        chance_seeds = draws.integers(2**63, size=len(slots)) if draws else np.zeros_like(slots)
    max_trees = max(_MAX_EDGES // ((n_simulations + 1) * (positions.game.n_actions + has_chance * _CHANCE_EDGES)), 1)
    if len(slots) > max_trees:
        parts = [
            search(positions, slots[part], evaluator, rule, n_simulations, noise_rng, chance_seeds[part])
            for part in (slice(start, start + max_trees) for start in range(0, len(slots), max_trees))
        ]
        return SearchResult(*map(np.concatenate, zip(*parts, strict=True)))

    forest, states = _make_forest(positions, slots, n_simulations + 1)
    forest.trees["dice"] = chance_seeds
    roots = forest.trees["root"].copy()
    logits, root_values = _evaluate(evaluator, states, roots)
    if noise_rng is not None and isinstance(rule, Gumbel):
        forest.gumbel[:] = noise_rng.gumbel(size=logits.shape)
    elif noise_rng is not None and isinstance(rule, Puct):
        logits = _with_dirichlet_noise(logits, states.legal[roots], rule, noise_rng)
    kernels.expand_and_back_up(forest, settings, roots, logits, root_values)

    leaves, growth, values = np.empty(len(roots), np.int64), np.empty((3, len(roots)), np.int64), root_values
    n_considered = min(rule.max_considered, positions.game.n_actions) if isinstance(rule, Gumbel) else 0
    for due in halving_schedule(n_considered, n_simulations):
        n_new = kernels.select(forest, settings, due, leaves, growth)
        parents, actions, children = growth[:, :n_new]
        states.advance(parents, actions, children)
        if has_chance:
            forest, states = _pass_chance(forest, states, leaves)
        if len(unfinished := leaves[~states.over[leaves]]):
            logits, values = _evaluate(evaluator, states, unfinished)
        elif states.over[roots].all():  # UCT has proven every root
            break
        kernels.expand_and_back_up(forest, settings, leaves, logits, values)

    actions, policies, visits = kernels.conclude(forest, settings)
    if noise_rng is not None and isinstance(rule, Puct):
        actions = draw(policies, noise_rng)
    values = _expected_values(policies, visits, forest.root_totals) if n_simulations else root_values
    if not (np.isfinite(policies).all() and np.isfinite(values).all()):
        raise ValueError("The evaluator gave a NaN or an infinite number.")
    return SearchResult(actions, policies, values, visits)


def _make_forest(positions: Positions, slots: np.ndarray, n_nodes: int) -> tuple[kernels.Forest, Positions]:
    """Allocate a tree of ``n_nodes`` for each of the ``slots``, and the positions of all nodes with the roots set."""
    game, n_trees = positions.game, len(slots)
    roots = np.arange(n_trees) * n_nodes
    n_owned = n_trees * n_nodes
    n_pooled = n_owned * game.has_chance
    states = game.positions(n_owned + n_pooled)
    states.copy(roots, positions, slots)
    trees, nodes = np.empty(n_trees, kernels.TREE), np.empty(n_owned + n_pooled, kernels.NODE)
    trees["root"], trees["n_nodes"], trees["next_edge"] = roots, 1, roots * game.n_actions
    edges = np.empty(n_owned * game.n_actions + n_pooled * 6, kernels.EDGE)  # a die for each simulation, to begin with
    totals = np.zeros((n_trees, game.n_actions, game.n_players), np.float32)
    gumbel = np.zeros((n_trees, game.n_actions), np.float32)
    of_nodes = states.over, states.outcome, states.player, states.legal
    for_chance = np.zeros((2 * n_pooled, game.n_players)), np.array([n_owned, n_owned * game.n_actions], np.int64)
    return kernels.Forest(trees, nodes, edges, *of_nodes, totals, gumbel, *for_chance), states


def _pass_chance(forest: kernels.Forest, states: Positions, leaves: np.ndarray) -> tuple[kernels.Forest, Positions]:
    """Move the ``leaves``, ``[B]``, past chance. Return the forest and its positions, which may have had to grow."""
    while len(trees := np.flatnonzero((states.player[leaves] == CHANCE) & ~states.over[leaves])):
        parents = leaves[trees]
        probabilities = np.ascontiguousarray(states.chance(parents), np.float64)
        if probabilities.shape[:-1] != parents.shape or not (abs(probabilities.sum(axis=1) - 1) < 1e-5).all():
            raise ValueError(f"{type(states).__name__}.chance must give a row for each slot that sums to 1.")
        n_nodes, n_edges = forest.pool + len(trees) * np.array([1, min(probabilities.shape[1], kernels.MAX_OUTCOMES)])
        if n_edges > len(forest.edges):
            forest = forest._replace(edges=_extended(forest.edges, n_edges * 3 // 2))
        if n_nodes > len(forest.nodes):
            forest, states = _with_more_nodes(forest, states, n_nodes * 3 // 2)
        outcomes = kernels.expand_chance(forest, trees, leaves, probabilities)
        states.advance(parents, outcomes, leaves[trees])
    return forest, states


def _with_more_nodes(forest: kernels.Forest, old: Positions, size: int) -> tuple[kernels.Forest, Positions]:
    states, slots = old.game.positions(size), np.arange(len(forest.nodes))
    states.copy(slots, old, slots)
    forest = forest._replace(nodes=_extended(forest.nodes, size), node_totals=_extended(forest.node_totals, size))
    return forest._replace(over=states.over, outcome=states.outcome, player=states.player, legal=states.legal), states


def _extended(array: np.ndarray, size: int) -> np.ndarray:
    extended = np.zeros((size, *array.shape[1:]), array.dtype)
    extended[: len(array)] = array
    return extended


def _evaluate(evaluator: Evaluator, positions: Positions, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Call the evaluator and check the shapes of its output, as the kernels check no bounds."""
    logits, values = evaluator(positions, slots)
    wanted = (len(slots), positions.game.n_actions), (len(slots), positions.game.n_players)
    if (logits.shape, values.shape) != wanted:
        raise ValueError(f"Logits and values must have the shapes {wanted}, not {(logits.shape, values.shape)}.")
    return np.ascontiguousarray(logits, np.float32), np.ascontiguousarray(values, np.float32)


def _settings(rule: Rule) -> kernels.Settings:
    if isinstance(rule, Uct):
        return kernels.Settings(kernels.UCT, float(rule.c), 0.0, 1.0, 0.0)
    shared = float(rule.gamma), float(rule.blunder_rate)
    if isinstance(rule, Gumbel):
        return kernels.Settings(kernels.GUMBEL, float(rule.c_visit), float(rule.c_scale), *shared)
    return kernels.Settings(kernels.PUCT, float(rule.c_puct), 0.0, *shared)


def _with_dirichlet_noise(logits: np.ndarray, legal: np.ndarray, rule: Puct, rng: np.random.Generator) -> np.ndarray:
    """Mix Dirichlet noise over the legal actions into the priors. logits, legal and the new logits: [B, A]."""
    masked = np.where(legal, logits, -np.inf)
    priors = _normalize(np.exp(masked - masked.max(axis=1, keepdims=True)))
    noise = _normalize((rng.gamma(rule.dirichlet_alpha, size=legal.shape) + 1e-300) * legal)
    return np.log(priors + rule.noise_fraction * (noise - priors) + 1e-30).astype(np.float32)


def _expected_values(policies: np.ndarray, visits: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Average the visited actions' Q under the policy. policies, visits: [B, A]. totals: [B, A, P]. Returns [B, P]."""
    weights = _normalize((policies + 1e-30) * (visits > 0)) / np.maximum(visits, 1)
    return np.einsum("ba,bap->bp", weights.astype(np.float32), totals)


def _normalize(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)


def draw(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample an index from each row, with a probability in proportion to its weight.

    :param weights: non-negative numbers, ``[B, A]``, such as policies or masks of legal actions
    :param rng: the source of randomness
    :return: the indices, ``[B]``
    """
    cumulative = weights.cumsum(axis=1, dtype=np.float64)
    return (cumulative > rng.random((len(weights), 1)) * cumulative[:, -1:]).argmax(axis=1)
