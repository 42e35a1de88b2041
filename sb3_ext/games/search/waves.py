"""Grows many trees in lockstep: a wave is one simulation in each, and one call of the evaluator."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_ext.games.positions import Positions
from sb3_ext.games.search import kernels
from sb3_ext.games.search.rules import Gumbel, Puct, Rule, halving_schedule

Evaluator = Callable[[Positions, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From slots, [B], to move logits, [B, n_actions], and values, [B, n_players], in float32 with player 0 first."""

_MAX_EDGES = 4_000_000  # 96 MB. More trees than fit are searched in turns.


class SearchResult(NamedTuple):
    """For B positions, A actions and P players."""

    actions: np.ndarray
    """[B]"""
    policies: np.ndarray
    """[B, A]"""
    values: np.ndarray
    """[B, P]: what each player may expect if the mover follows the policy, as far as its moves were tried."""
    visits: np.ndarray
    """[B, A]"""


def search(
    positions: Positions,
    slots: np.ndarray,
    evaluator: Evaluator,
    rule: Rule,
    n_simulations: int,
    noise_rng: np.random.Generator | None = None,
) -> SearchResult:
    """Search from the ``slots``, none of which may be over. With no simulations, the evaluator alone decides.

    :param noise_rng: makes it explore, as self-play does. Without one it is as deterministic as the evaluator.
    """
    if n_simulations < 0:
        raise ValueError(f"n_simulations is {n_simulations}, but it must be at least 0.")
    if positions.over[slots].any():
        raise ValueError("The game is over, so there is nothing to search.")
    width = max(_MAX_EDGES // ((n_simulations + 1) * positions.game.n_actions), 1)
    parts = [
        _search(positions, slots[first : first + width], evaluator, rule, n_simulations, noise_rng)
        for first in range(0, len(slots), width)
    ]
    return parts[0] if len(parts) == 1 else SearchResult(*map(np.concatenate, zip(*parts, strict=True)))


def _search(
    source: Positions,
    slots: np.ndarray,
    evaluator: Evaluator,
    rule: Rule,
    n_simulations: int,
    noise_rng: np.random.Generator | None,
) -> SearchResult:
    game, n_trees, size = source.game, len(slots), n_simulations + 1
    roots = np.arange(n_trees) * size
    store = game.positions(n_trees * size)
    store.copy(roots, source, slots)
    trees = np.empty(n_trees, kernels.TREE)
    trees["root"], trees["n_nodes"], trees["next_edge"] = roots, 1, roots * game.n_actions
    nodes, edges = np.empty(n_trees * size, kernels.NODE), np.empty(n_trees * size * game.n_actions, kernels.EDGE)
    forest, settings = (trees, nodes, edges, store.over, store.outcome, store.player), _settings(rule)
    totals = np.zeros((n_trees, game.n_actions, game.n_players), np.float32)

    logits, root_values = _evaluate(evaluator, store, roots)
    noise = np.zeros(logits.shape, np.float32)
    if noise_rng is not None and isinstance(rule, Gumbel):
        noise[:] = noise_rng.gumbel(size=noise.shape)
    elif noise_rng is not None and isinstance(rule, Puct):
        logits = _with_dirichlet_noise(logits, store.legal[roots], rule, noise_rng)
    kernels.expand_and_back_up(*forest, store.legal, settings, roots, logits, root_values, totals)

    leaves, growth = np.empty(n_trees, np.int64), np.empty((3, n_trees), np.int64)
    considered = min(rule.max_considered, game.n_actions) if isinstance(rule, Gumbel) else 0
    values = root_values
    for due in halving_schedule(considered, n_simulations):
        n_new = kernels.select(*forest, settings, noise, due, leaves, growth)
        parents, actions, children = growth[:, :n_new]
        store.advance(parents, actions, children)
        if len(unfinished := children[~store.over[children]]):
            logits, values = _evaluate(evaluator, store, unfinished)
        elif store.over[roots].all():  # all have been proven
            break
        kernels.expand_and_back_up(*forest, store.legal, settings, leaves, logits, values, totals)

    actions, policies, visits = kernels.conclude(*forest, settings, noise)
    if noise_rng is not None and isinstance(rule, Puct):
        actions = draw(policies, noise_rng)
    values = _expected(policies, visits, totals) if n_simulations else root_values
    if not (np.isfinite(policies).all() and np.isfinite(values).all()):
        raise ValueError("The evaluator gave a NaN or an infinite number.")
    return SearchResult(actions, policies, values, visits)


def _evaluate(evaluator: Evaluator, store: Positions, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernels check no bounds, so the shapes are checked here."""
    logits, values = evaluator(store, slots)
    wanted = (len(slots), store.game.n_actions), (len(slots), store.game.n_players)
    if (logits.shape, values.shape) != wanted:
        raise ValueError(f"Logits and values must have the shapes {wanted}, not {(logits.shape, values.shape)}.")
    return np.ascontiguousarray(logits, np.float32), np.ascontiguousarray(values, np.float32)


def _settings(rule: Rule) -> kernels.Settings:
    if isinstance(rule, Gumbel):
        return kernels.Settings(kernels.GUMBEL, float(rule.c_visit), float(rule.c_scale), float(rule.gamma))
    if isinstance(rule, Puct):
        return kernels.Settings(kernels.PUCT, float(rule.c_puct), 0.0, float(rule.gamma))
    return kernels.Settings(kernels.UCT, float(rule.c), 0.0, 1.0)


def _with_dirichlet_noise(logits: np.ndarray, legal: np.ndarray, rule: Puct, rng: np.random.Generator) -> np.ndarray:
    masked = np.where(legal, logits, -np.inf)
    priors = _shares(np.exp(masked - masked.max(axis=1, keepdims=True)))
    noise = _shares((rng.gamma(rule.dirichlet_alpha, size=legal.shape) + 1e-300) * legal)
    return np.log(priors + rule.noise_fraction * (noise - priors) + 1e-30).astype(np.float32)


def _expected(policies: np.ndarray, visits: np.ndarray, totals: np.ndarray) -> np.ndarray:
    weights = _shares((policies + 1e-30) * (visits > 0)) / np.maximum(visits, 1)
    return np.einsum("ba,bap->bp", weights.astype(np.float32), totals)


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)


def draw(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An index for each row of [B, A], with a probability in proportion to its weight."""
    cumulative = weights.cumsum(axis=1, dtype=np.float64)
    return (cumulative > rng.random((len(weights), 1)) * cumulative[:, -1:]).argmax(axis=1)
