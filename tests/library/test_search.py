"""The compiled search, against a slow and obvious one and against exact solutions."""

import math
import zlib
from functools import partial
from itertools import product

import numpy as np
import pytest

from sb3_ext.games import GameError, LineGame, MctsPlayer, OpenSpielGame, Position, Positions, Solution
from sb3_ext.games.search import Gumbel, Puct, draw, mcts, search
from sb3_ext.games.search.rules import halving_schedule
from tests.toy_games import Again, Endless, Nim, PlainLines, Stuck, Tree, random_game

RULES = [Puct(1.3), Gumbel(0.05, max_considered=4), Puct(gamma=0.9), Gumbel(gamma=0.8, max_considered=3)]


def judge(observation, game):
    """A stand-in for a network: numbers that depend on the observation alone."""
    rng = np.random.default_rng(zlib.crc32(observation.tobytes()))
    return rng.normal(size=game.n_actions).astype(np.float32), rng.uniform(-1, 1, game.n_players).astype(np.float32)


def judge_all(positions, slots):
    return tuple(map(np.array, zip(*(judge(row, positions.game) for row in positions.observe(slots)), strict=True)))


def know_nothing(positions, slots):
    return np.zeros((len(slots), positions.game.n_actions)), np.zeros((len(slots), positions.game.n_players))


def softmax(logits):
    return np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()


class Node:
    """The slow twin: one tree of objects, searched by recursion."""

    def __init__(self, position, rule):
        self.position, self.rule, self.children, self.value = position, rule, {}, position.outcome
        if position.outcome is None:
            logits, self.value = judge(position.observe(), position.game)
            self.logits = logits[position.legal].astype(float)
            self.visits, self.totals = np.zeros(len(self.logits)), np.zeros((len(self.logits), len(self.value)))

    def q(self, untried):
        return np.where(self.visits, self.totals[:, self.position.player] / np.maximum(self.visits, 1), untried)

    def improved_logits(self):
        n, tried, mixed = self.visits.sum(), softmax(self.logits) * (self.visits > 0), self.value[self.position.player]
        mixed = (mixed + n * (tried @ self.q(0)) / tried.sum()) / (1 + n) if n else mixed
        return self.logits + (self.rule.c_visit + self.visits.max()) * self.rule.c_scale * self.q(mixed)

    def choose(self):
        n, player = self.visits.sum(), self.position.player
        if isinstance(self.rule, Gumbel):
            return np.argmax(softmax(self.improved_logits()) - self.visits / (1 + n))
        mean = (self.value[player] + self.totals[:, player].sum()) / (1 + n)
        return np.argmax(self.q(mean) + self.rule.c_puct * softmax(self.logits) * math.sqrt(1 + n) / (1 + self.visits))

    def simulate(self, index=None):
        if self.position.outcome is not None:
            return self.value
        index = self.choose() if index is None else index
        if index in self.children:
            value = self.children[index].simulate()
        else:
            self.children[index] = Node(self.position.play(self.position.legal[index]), self.rule)
            value = self.children[index].value
        if self.children[index].position.outcome is None:
            value = self.rule.gamma * value
        self.visits[index] += 1
        self.totals[index] += value
        return value

    def policy(self):
        return softmax(self.improved_logits()) if isinstance(self.rule, Gumbel) else self.visits / self.visits.sum()


def slow_search(position, rule, n_simulations, noise):
    root = Node(position, rule)
    if isinstance(rule, Puct):
        for _ in range(n_simulations):
            root.simulate()
        return root

    def ranked(indices):
        return sorted(indices, key=lambda index: -(noise[position.legal] + root.improved_logits())[index])

    running = list(range(len(position.legal)))
    places = min(len(running), rule.max_considered)
    n_phases = max(math.ceil(math.log2(places)), 1)
    while True:
        for _ in range(max(n_simulations // (n_phases * places), 1)):
            # Each place goes to the best move that is waiting at that moment, as every visit changes the scale of Q.
            waiting, running = running, []
            while waiting and len(running) < places:
                if root.visits.sum() == n_simulations:
                    root.best = ranked(np.flatnonzero(root.visits == root.visits.max()))[0]
                    return root
                best, *waiting = ranked(waiting)
                running.append(best)
                root.simulate(best)
        places = max(places // 2, 2)


def some_positions(game, count):
    rng = np.random.default_rng(0)
    return [course[rng.integers(len(course) - 1)] for course in (random_game(game, rng) for _ in range(count))]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("game", [LineGame(4, 5, 3, 3, True), PlainLines(), Again(9), Nim(9, 3), Endless()], ids=str)
def test_it_is_the_slow_search(game, rule):
    positions, is_gumbel = some_positions(game, 12), isinstance(rule, Gumbel)
    result = search(*Positions.of(positions), judge_all, rule, 40, np.random.default_rng(3) if is_gumbel else None)
    noise = np.random.default_rng(3).gumbel(size=result.policies.shape)
    for i, position in enumerate(positions):
        root = slow_search(position, rule, 40, noise[i])
        assert result.visits[i, position.legal].tolist() == root.visits.tolist()
        assert result.policies[i, position.legal] == pytest.approx(root.policy(), abs=1e-4)
        assert not result.policies[i, ~position.mask()].any()
        weights = root.policy() * (root.visits > 0)
        expected = weights / weights.sum() @ (root.totals / np.maximum(root.visits, 1)[:, None])
        assert result.values[i] == pytest.approx(expected, abs=1e-4)
        chosen = position.legal.index(result.actions[i])
        assert chosen == root.best if is_gumbel else root.visits[chosen] == root.visits.max()


@pytest.mark.parametrize("rule", RULES)
def test_compiled_and_plain_games_get_the_same_search_in_any_batches(rule, monkeypatch):
    def run(cls):
        return search(*Positions.of(some_positions(cls(4, 4, 3), 9)), judge_all, rule, 30)

    whole, plain = run(LineGame), run(PlainLines)
    monkeypatch.setattr(mcts, "_MAX_EDGES", 1000)
    for other in (plain, run(LineGame)):
        assert all(map(np.array_equal, whole, other))


# Below the root, Gumbel never returns to a move that once looked bad, so without priors it is exact in few games only.
@pytest.mark.parametrize(
    ("game", "rule"),
    [
        *product([Nim(7), Nim(6, 3), Again(8)], [Puct(), Gumbel(0.4)]),
        (OpenSpielGame("dots_and_boxes(num_rows=1)"), Puct()),
    ],
    ids=str,
)
def test_it_finds_the_exact_solution_with_no_knowledge(game, rule):
    solution, positions = Solution(game), [position for position in some_positions(game, 24) if len(position.legal) < 6]
    result = search(*Positions.of(positions), know_nothing, rule, 4000)
    rollouts = MctsPlayer(4000).act(positions, np.random.default_rng(0))
    for position, action, values, other in zip(positions, result.actions, result.values, rollouts, strict=True):
        assert {action, other} <= {*solution.best_actions(position)}
        assert values == pytest.approx(solution.values(position), abs=0.12)


@pytest.mark.parametrize("rule", [Puct, partial(Gumbel, 1.0)], ids=["puct", "gumbel"])
@pytest.mark.parametrize(("rate", "action", "value"), [(0, 0, 0.5), (0.2, 0, 0.35), (0.6, 1, 0.2)])
def test_the_others_are_expected_to_blunder_and_the_searcher_is_not(rule, rate, action, value):
    # After action 0, a random reply is the wrong one half of the time, which costs player 0 1.5.
    counts_on_a_block, safe = (1, [[0.5, 0, 0], [-1, -1, 1]]), (0, [[0.2, 0, 0], [-1, 0, 0]])
    store, _ = Positions.of([Position(Tree((0, [counts_on_a_block, safe]), 3))])
    result = search(store, np.zeros(20, int), know_nothing, rule(blunder_rate=rate), 4000, chance_seeds=np.arange(20))
    assert result.actions.tolist() == [action] * 20
    assert result.values[:, 0].mean() == pytest.approx(value, abs=0.03)


def test_nobody_is_expected_to_miss_a_win_in_one_move():
    game = Tree((0, [(1, [[1, -1, -1], [-1, 1, -1]]), [-0.5, 0, 0]]), 3)
    result = search(*Positions.of([Position(game)]), know_nothing, Gumbel(1.0, blunder_rate=0.9), 400)
    assert (result.actions[0], result.values[0, 0]) == (1, pytest.approx(-0.5))


def test_the_halving_schedule_by_hand():
    table = halving_schedule(4, 16)
    assert table[:, 3].tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert table[:, 0].tolist() == list(range(16))


def test_gumbel_noise_draws_from_the_prior():
    def prefer(positions, slots):
        return np.tile(np.log([0.2, 0.8]), (len(slots), 1)), know_nothing(positions, slots)[1]

    store, _ = Positions.of([Position(Nim(20))])
    actions = search(store, np.zeros(4000, int), prefer, Gumbel(), 2, np.random.default_rng(0)).actions
    assert actions.mean() == pytest.approx(0.8, abs=0.025)
    assert draw(np.tile([0, 1, 0, 3], (4000, 1)), np.random.default_rng(0)).mean() == pytest.approx(2.5, abs=0.05)


def test_dirichlet_noise_moves_a_share_of_the_prior_among_legal_moves():
    def certain(positions, slots):
        return np.tile(np.eye(9)[8] * 100, (len(slots), 1)), know_nothing(positions, slots)[1]

    store, _ = Positions.of([Position.after(LineGame(), [0])])
    policies = search(store, np.zeros(2000, int), certain, Puct(), 0, np.random.default_rng(0)).policies
    assert policies.mean(axis=0) == pytest.approx([0, *[0.25 / 8] * 7, 0.75 + 0.25 / 8], abs=0.003)


@pytest.mark.parametrize("rule", RULES)
def test_a_network_that_favours_illegal_moves_leaves_the_priors_whole(rule):
    def perverse(positions, slots):
        return np.where(positions.legal[slots], -1e4, 1e4), know_nothing(positions, slots)[1]

    roots = Positions.of([Position.after(LineGame(), [0, 3, 1, 4, 8, 7])])
    assert search(*roots, perverse, rule, 0).policies[0, [2, 5, 6]] == pytest.approx([1 / 3] * 3)
    assert search(*roots, perverse, rule, 30).actions == [2]


@pytest.mark.parametrize("rule", RULES)
def test_faults_are_reported_and_not_searched_on(rule):
    roots = Positions.of([Position(Nim())])
    with pytest.raises(ValueError, match="NaN"):
        search(*roots, lambda *args: tuple(part * np.nan for part in know_nothing(*args)), rule, 20)
    with pytest.raises(ValueError, match="shapes"):
        search(*roots, lambda *args: tuple(part[:, :1] for part in know_nothing(*args)), rule, 20)
    with pytest.raises(GameError, match=r"no legal move.*after the moves \[1\]"):
        search(*Positions.of([Position(Stuck(4))]), know_nothing, rule, 20)
