"""Games with chance: the rules of Pig, search, the solver, matches, the checker and self-play."""

import random
from copy import deepcopy
from fractions import Fraction
from functools import cache
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pyspiel
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_ext import AlphaZero
from sb3_ext.alphazero import Checkpoints
from sb3_ext.common.schedules import linear
from sb3_ext.envs.game_env import GameEnv
from sb3_ext.games import (
    Game,
    GameError,
    Match,
    MctsPlayer,
    PerfectPlayer,
    Pig,
    Player,
    Position,
    Positions,
    RandomPlayer,
    Solution,
    check_game,
    value_iteration,
)
from sb3_ext.games.identity import fingerprint
from sb3_ext.games.search import Gumbel, Puct, mcts, search
from tests.driver import same
from tests.library.test_alphazero import tiny
from tests.library.test_search import judge_all, know_nothing
from tests.toy_games import Nim, PlainPig, Tree, random_game

WIN, LOSS = [1, -1], [-1, 1]
RULES = [Puct(), Gumbel(0.4)]
# The first player takes 0.1 or lets two dice fall. After the likelier, the third player chooses between two bets.
BETS = (2, [((0.25, 0.75), [[1, 0, 1], [0, 1, -1]]), ((0.5, 0, 0.5), [[-1, 0, 1], None, [1, 1, -1]])])
THREE = Tree((0, [[0.1, 0, 0], ((0.8, 0.2), [((1.0,), [BETS]), [1, -1, -1]])]), 3)
THREE_VALUES = [0.2, 0.2, -0.2]
# Chance ends one game in four before anybody moves.
DEALT = Tree(((0.25, 0.5, 0.25), [WIN, (1, [WIN, ((0.7, 0.3), [LOSS, WIN])]), (0, [WIN, LOSS])]))


def turns_of(game, n_games):
    rng = np.random.default_rng(0)
    courses = [random_game(game, rng)[:-1] for _ in range(n_games)]
    return [position for course in courses for position in course if position.chance is None]


@pytest.mark.parametrize("n_players", [2, 3, 5])
def test_pig_is_open_spiels(n_players):
    rng, theirs = np.random.default_rng(0), pyspiel.load_game("pig", {"players": n_players, "winscore": 15})
    for _ in range(20):
        state = theirs.new_initial_state()
        *positions, end = random_game(Pig(n_players, 15), rng)
        for position, action in zip(positions, end.moves, strict=True):
            assert (position.player, list(position.legal)) == (state.current_player(), state.legal_actions())
            if state.is_chance_node():
                assert position.chance == pytest.approx([probability for _, probability in state.chance_outcomes()])
            state.apply_action(action)
        assert end.outcome.tolist() == np.sign(state.returns()).tolist()


def test_pigs_observation_by_hand():
    position = Position.after(Pig(3, 20), [0, 4, 1, 0, 2, 1, 1, 1, 0, 5])  # 5, 3 and 0, and the second has rolled a 6
    assert position.observe().sum(axis=1).tolist() == [1.5, 0, 2.5, 3, 4.5]
    assert position.observe()[0, :3].tolist() == [1, 0.5, 0]


@pytest.mark.parametrize(("n_players", "max_moves"), [(2, 1000), (5, 1000), (3, 20)])
def test_the_compiled_pig_is_the_plain_one(n_players, max_moves):
    game, rng = Pig(n_players, 13), np.random.default_rng(1)
    game.max_moves = max_moves
    pairs = [pair for _ in range(15) for pair in pairwise(random_game(game, rng))]
    store, slots = Positions.of([before for before, _ in pairs])
    wanted, _ = Positions.of([after for _, after in pairs])
    assert type(store).__name__ == "PigPositions"
    store.advance(slots, np.array([after.moves[-1] for _, after in pairs]), slots)
    assert (store.over.tolist(), store.keys(slots)) == (wanted.over.tolist(), wanted.keys(slots))
    assert np.array_equal(store.outcome[store.over], wanted.outcome[store.over])
    for name in ("player", "legal"):
        assert np.array_equal(getattr(store, name)[~store.over], getattr(wanted, name)[~store.over])
    assert np.array_equal(store.observe(slots), [after.observe() for _, after in pairs])


@pytest.mark.parametrize(("cls", "n"), [(Pig, 100_000), (PlainPig, 2000)])
def test_random_pig_to_two_ends_as_worked_by_hand(cls, n):
    # A turn wins with 1/2 * 5/6, so the first player wins with (5/12) / (1 - (7/12)^2).
    store, _ = Positions.of([Position(cls(2, 2))])
    first = store.play_out(np.zeros(n, int), np.random.default_rng(0))[:, 0]
    assert np.mean(first == 1) == pytest.approx(12 / 19, abs=2 / n**0.5)


def test_a_roll_follows_the_probabilities():
    rng = np.random.default_rng(0)
    firsts = [Position(DEALT).roll(rng).moves for _ in range(2000)]
    assert np.bincount(np.ravel(firsts)) / 2000 == pytest.approx([0.25, 0.5, 0.25], abs=0.04)
    with pytest.raises(ValueError, match=r"chance moves, and its outcomes are \[0, 2\]"):
        Position.after(THREE, [1, 0, 0, 1, 1])


def test_solutions_that_are_worked_by_hand():
    solution = Solution(THREE)
    assert solution.values(Position(THREE)) == pytest.approx(THREE_VALUES)
    assert solution.best_actions(Position.after(THREE, [1, 0, 0])) == [1]
    assert Solution(DEALT).values(Position(DEALT)) == pytest.approx([0.3, -0.3])
    # In Pig to 2, the first to roll anything but a 1 wins, so each seat's chance is a sixth of the one before.
    for game in (Pig(2, 2), PlainPig(3, 2), Pig(5, 2)):
        shares = 6.0 ** -np.arange(game.n_players)
        assert Solution(game).values(Position(game)) == pytest.approx(2 * shares / shares.sum() - 1)
    with pytest.raises(ValueError, match="too many for perfect play"):
        Solution(Pig(), max_positions=1000)
    with pytest.raises(ValueError, match=r"Chance moves after the moves \[1\]"):
        solution.best_actions(Position.after(THREE, [1]))


@pytest.mark.parametrize(("n_players", "max_moves"), [(2, 9), (3, 12), pytest.param(2, 150, marks=pytest.mark.wide)])
def test_the_solver_is_expectimax_up_to_the_move_limit(n_players, max_moves, monkeypatch):
    game = Pig(n_players, 5)
    game.max_moves = max_moves
    if max_moves > 100:  # too far to matter, so the way of large games, which knows no limit, must agree
        monkeypatch.setattr(value_iteration, "_MAX_TABLE", 0)

    @cache
    def expectimax(state, n_left):
        if game.outcome(state) or not n_left:
            return np.array(game.outcome(state) or [0] * n_players)
        moves = range(6) if state.is_rolling else game.legal_actions(state)
        values = np.array([expectimax(game.next_state(state, move), n_left - 1) for move in moves])
        own = values[:, state.player]
        return values[state.is_rolling | (own > own.max() - 1e-9)].mean(axis=0)

    solution = Solution(game)
    for position in turns_of(game, 10):
        n_left = max_moves - len(position.moves)
        assert solution.values(position) == pytest.approx(expectimax(position.state, n_left), abs=1e-8)
        for action in solution.best_actions(position):
            value = expectimax(position.play(action).state, n_left - 1)[position.player]
            assert value == pytest.approx(solution.values(position)[position.player], abs=1e-8)


def test_values_that_do_not_settle_are_refused(monkeypatch):
    monkeypatch.setattr(value_iteration, "_MAX_SWEEPS", 2)
    with pytest.raises(ValueError, match="do not settle"):
        Solution(Pig(2, 20))


@pytest.mark.long
def test_the_first_player_wins_pig_as_neller_and_presser_found():
    assert (Solution(Pig()).values(Position(Pig()))[0] + 1) / 2 == pytest.approx(0.5306, abs=5e-5)


@pytest.mark.parametrize("rule", RULES)
def test_search_finds_the_expectation_for_three_players(rule):
    result = search(*Positions.of([Position(THREE)]), know_nothing, rule, 2000)
    assert (result.actions[0], result.values[0]) == (1, pytest.approx(THREE_VALUES, abs=0.04))


@pytest.mark.parametrize("rule", [Puct(gamma=0.5), Gumbel(gamma=0.5)])
def test_outcomes_weigh_as_their_probabilities_and_chance_is_not_discounted(rule):
    def evaluate(positions, slots):
        return know_nothing(positions, slots)[0], np.tile([0.4, -0.4], (len(slots), 1))

    # A visit to each outcome would give 0.5 * 1 + 0.5 * 0.5 * 0.4, and seven cannot be split as 0.6 to 0.4.
    game = Tree((0, [((0.6, 0.4), [((1.0,), [WIN]), (1, [[0.4, -0.4]])])]))
    store, slots = Positions.of([Position(game)] * 20)
    values = search(store, slots, evaluate, rule, 7, chance_seeds=slots).values
    assert values == pytest.approx(np.tile([0.68, -0.68], (20, 1)))


@pytest.mark.parametrize(("n_outcomes", "n_simulations"), [(6, 1), (6, 4), (256, 3), (256, 200)])
def test_no_outcome_is_favoured_by_a_search_that_cannot_see_all(n_outcomes, n_simulations):
    game = Tree((0, [(np.full(n_outcomes, 1 / n_outcomes), [LOSS, WIN] * (n_outcomes // 2))]))
    n_trees = 3000 // n_simulations
    store, _ = Positions.of([Position(game)])
    result = search(store, np.zeros(n_trees, int), know_nothing, Gumbel(), n_simulations, np.random.default_rng(0))
    assert abs(result.values[:, 0].mean()) < 0.08
    assert abs(result.values[:, 0]).mean() < 2 / n_simulations**0.5


def test_mcts_weighs_a_proven_expectation_against_an_estimate():
    def deep(outcome):
        node = outcome
        for _ in range(12):
            node = (1, [node, node])
        return node

    bet = ((0.75, 0.25), [WIN, LOSS])
    games = [Tree((0, [bet, deep([value, -value])])) for value in (0.45, 0.55)]
    games += [Tree((0, [((0.25, 0.75), [WIN, LOSS]), deep([-0.55, 0.55])])), THREE]
    assert [MctsPlayer(200).act([Position(game)], np.random.default_rng(0))[0] for game in games] == [0, 1, 0, 1]


@pytest.mark.parametrize("rule", RULES)
def test_compiled_and_plain_pig_get_the_same_search_in_any_batches(rule, monkeypatch):
    def run(cls):
        store, slots = Positions.of(turns_of(cls(3, 10), 1)[:9])
        return search(store, slots, judge_all, rule, 30, chance_seeds=slots)

    whole, plain = run(Pig), run(PlainPig)
    monkeypatch.setattr(mcts, "_MAX_EDGES", 2500)
    for other in (plain, run(Pig)):
        assert all(map(np.array_equal, whole, other))


def test_a_tree_grows_to_hold_long_runs_of_chance():
    node = ((0.5, 0.5), [WIN, [0, 0]])
    for _ in range(8):
        node = ((0.05,) * 20, [node] * 20)
    result = search(*Positions.of([Position(Tree((0, [[-0.1, 0.1], node])))] * 3), know_nothing, Puct(), 100)
    assert result.values[:, 0] == pytest.approx([0.5] * 3, abs=0.2)


class Guess(Tree):
    """Call a coin before it is tossed, three times over. Whoever could see it would always be right."""

    def __init__(self):
        def call(n_left, n_right):
            if not n_left:
                return WIN if n_right > 1 else LOSS
            return 0, [((0.5, 0.5), [call(n_left - 1, n_right + (said == coin)) for coin in (0, 1)]) for said in (0, 1)]

        super().__init__(call(3, 0))


@pytest.mark.parametrize("searcher", ["mcts", "alphazero"])
def test_search_never_sees_a_roll_before_it_is_made(searcher):
    game = Guess()
    player = MctsPlayer(6) if searcher == "mcts" else tiny(game).as_player(6)
    games = Match(game, player, player, 400, opening_moves=0).play().games[::2]
    calls, coins = np.reshape([played.end.moves for played in games], (-1, 2)).T
    assert np.mean(calls == coins) == pytest.approx(0.5, abs=0.07)


def test_self_play_never_sees_a_roll_before_it_is_made():
    model = tiny(Guess(), n_games=300, exploration_eps=0, opening_moves=0).learn(600)
    calls, coins = np.reshape(model.replay_buffer.open_moves(), (-1, 2)).T
    assert np.mean(calls == coins) == pytest.approx(0.5, abs=0.07)
    assert model.analyze(n_simulations=400).values == pytest.approx([0, 0], abs=0.1)


class HoldAt(Player):
    def __init__(self, total):
        self.total = total

    def act(self, positions, rng):
        rng.random(self.total)  # which must not disturb the dice
        return [position.legal[-(position.state.turn_total >= self.total)] for position in positions]


def rolls(end):
    return [end.moves[len(position.moves)] for position in end.history() if position.chance is not None]


def test_seats_are_compared_on_the_same_dice():
    game = Pig(3, 20)
    mirror = Match(game, HoldAt(8), HoldAt(8), 30).play()
    courses = [played.end.moves for played in mirror.games]
    assert (courses[::3], len({*courses}), mirror.total().wins) == (courses[1::3], 10, 10)
    for played, other in zip(mirror.games, Match(game, HoldAt(4), RandomPlayer(), 30).play().games, strict=True):
        ours, theirs = rolls(played.end), rolls(other.end)
        assert ours[: len(theirs)] == theirs[: len(ours)]
    assert [played.end.moves for played in Match(game, HoldAt(8), HoldAt(8), 30, seed=1).play().games] != courses


@pytest.mark.parametrize("opening_moves", [0, 2])
def test_a_match_gives_the_exact_value_even_if_chance_ends_it_at_once(opening_moves):
    perfect = PerfectPlayer(DEALT)
    result = Match(DEALT, perfect, perfect, 2000, opening_moves=opening_moves).play()
    assert result.by_seat()[0].score == pytest.approx(0.65, abs=0.045)


def test_the_environment_rolls_the_dice_from_its_seed():
    def episode(seed):
        env, steps = gym.make("Pig-v0", goal=20, n_players=3, opponent="mcts:2"), []
        env.reset(seed=seed)
        while not (steps and steps[-1][2]):
            assert env.unwrapped.position.player == env.unwrapped.seat
            steps.append(env.step(env.unwrapped.position.legal[0]))
        return env.unwrapped.position.moves

    assert episode(0) == episode(0) != episode(1)
    check_env(gym.make("Pig-v0").unwrapped, skip_render_check=True)
    env = GameEnv(Guess(), seat=0, max_moves=3)  # the limit falls before the second toss
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("probabilities", "phrase"),
    [
        ((0.5, 0.4), "must sum to 1, but they sum to 0.9,"),
        ((1, 1), "sum to 2,"),
        ((), "sum to 0,"),
        ((1.5, -0.5), "outcome 1 has -0.5"),
        ((np.nan, 1), "outcome 0 has nan"),
        ({0: 0.5, 1: 0.5}, "the probability of each outcome"),
        (((0, 0.5), (1, 0.5)), "the probability of each outcome"),
    ],
)
def test_bad_probabilities_are_reported_with_their_moves(probabilities, phrase):
    game = Tree((0, [(1, [LOSS, (probabilities, [WIN, LOSS])])]))
    uses = [GameEnv, Solution, lambda game: search(*Positions.of([Position(game)]), know_nothing, Puct(), 20)]
    for use in uses:
        with pytest.raises(GameError, match=rf"{phrase}.* after the moves \[0, 1\]"):
            use(game)
    assert phrase in check_game(game, 10)[0]


@pytest.mark.parametrize("third", [Fraction(1, 3), np.float32(1 / 3)])
def test_probabilities_as_people_write_them(third):
    assert Position(Tree(([third] * 3, [WIN] * 3))).chance == pytest.approx([1 / 3] * 3, abs=1e-12)


def test_sound_games_with_chance_pass_the_checks():
    assert [check_game(game, 10) for game in (Pig(3, 12), THREE, DEALT, Walk())] == [[]] * 4
    assert fingerprint(Pig(2, 20)) == fingerprint(PlainPig(2, 20)) != fingerprint(Pig(2, 21))
    assert len({fingerprint(Tree((0, [((p, 1 - p), [WIN, LOSS])]))) for p in (0.5, 0.6)}) == 2


class Walk(Game):
    """Step left or right on a line, between gusts of wind, until you fall off an end."""

    n_players, n_actions = 1, 2

    def __init__(self, gusts=(0.25, 0.5, 0.25)):
        self.gusts = gusts

    def initial_state(self):
        return 0, True

    def player(self, state):
        return 0

    def legal_actions(self, state):
        return [0, 1]

    def chance(self, state):
        return self.gusts if state[1] else None

    def next_state(self, state, action):
        return state[0] + (action - 1 if state[1] else 2 * action - 1), not state[1]

    def outcome(self, state):
        return [1] if abs(state[0]) == 3 else None

    def observe(self, state):
        return np.arange(-3, 4) == state[0]

    def symmetries(self, observation, policy):
        return [(observation[::-1], policy[::-1])]


def test_symmetries_are_checked_through_chance():
    assert any("symmetries gives an image" in fault for fault in check_game(Walk((0, 0.5, 0.5)), 20))


def slips(draw):
    """Nim in which a move, once in a million, takes a stone more."""
    return {"next_state": lambda self, state, action: Nim.next_state(self, state, action + (draw(self) < 1e-6))}


def roll_held_die(self, state, action):
    die = deepcopy(state[2])
    return max(state[0] - die.integers(1, 3), 0), 1 - state[1], die


def read_rolled_die(self, state, action):
    return max(state[0] - action - state[2][0], 0), 1 - state[1], state[2][1:]


def rolled(seed):
    return {
        "initial_state": lambda self: (30, 0, (*np.random.default_rng(seed).integers(1, 4, 30),)),
        "next_state": read_rolled_die,
    }


@pytest.mark.parametrize(
    ("methods", "phrase"),
    [
        (slips(lambda self: random.random()), "next_state draws"),
        (slips(lambda self: np.random.rand()), "next_state draws"),
        (slips(lambda self: self.rng.random()) | {"rng": np.random.default_rng(0)}, "next_state draws"),
        ({"initial_state": lambda self: (30, 0, random.random())}, "initial_state draws"),
        ({"initial_state": lambda self: (30, 0, np.random.default_rng(0)), "next_state": roll_held_die}, "foresee"),
        (rolled(None), "different results in another game"),
    ],
)
def test_a_game_with_its_own_dice_is_told_about_chance(methods, phrase):
    with pytest.raises(GameError, match=rf"{phrase}.*Game\.chance"):
        GameEnv(type("Own", (Nim,), methods)(30))


def test_dice_that_are_always_the_same_are_noticed_where_a_position_recurs():
    game = type("Own", (Nim,), rolled(0))(30)
    assert any("rolled in advance" in fault and "Game.chance" in fault for fault in check_game(game, 20))
    with pytest.warns(UserWarning, match="rolled in advance"):
        GameEnv(game)


def test_a_game_in_which_nobody_ever_moves_is_refused():
    with pytest.raises(GameError, match="before any player has moved"):
        GameEnv(Tree(((0.5, 0.5), [WIN, LOSS])))


def test_analyze_takes_outcomes_among_the_moves():
    model = tiny(Pig(3, 6))
    assert model.analyze([0, 5]).values == pytest.approx([1, -1, -1])
    assert all(map(np.array_equal, model.analyze([0, 1], 20), model.analyze([0, 1], 20)))
    with pytest.raises(ValueError, match="Chance moves next"):
        model.analyze([0])


def test_value_targets_skip_chance_and_stay_in_their_own_game():
    game = Tree(((0.5, 0.5), [LOSS, (0, [((1.0,), [((1.0,), [(1, [((1.0,), [WIN])])])])])]))
    model = tiny(game, value_lambda=1, gamma=0.5, opening_moves=0, exploration_eps=0).learn(8 * 4)
    assert model.replay_buffer.values[:4, :, 0].T.tolist() == [[0.5, 1, 0.5, 1]] * 8
    assert [game["l"] for game in model.ep_info_buffer] == [2] * 16


@pytest.mark.parametrize("game", [Pig(3, 10), Walk()], ids=str)
def test_a_checkpoint_goes_on_with_the_same_dice(game, tmp_path):
    checkpoints, model = Checkpoints(tmp_path), tiny(game)
    checkpoints.save(model.learn(80))
    loaded = checkpoints.load().learn(160, reset_num_timesteps=False)
    model.learn(160, reset_num_timesteps=False)
    assert same(loaded.policy.state_dict(), model.policy.state_dict())
    assert loaded.replay_buffer.open_games == model.replay_buffer.open_games


def test_the_defaults_follow_the_game_and_are_saved(tmp_path):
    tiny(Pig(), c_scale=0).save(tmp_path / "model")
    models = tiny(), AlphaZero.load(tmp_path / "model")
    assert [(model.value_lambda, model.c_scale) for model in models] == [(0.8, 0.1), (0.95, 0)]


@pytest.mark.wide
def test_the_bare_network_learns_a_bet_for_three_players():
    arguments = {"n_games": 32, "n_simulations": 16, "batch_size": 64, "gradient_steps": 4, "buffer_size": 1000}
    model = tiny(THREE, learning_rate=linear(1e-2), **arguments).learn(2000)
    first, last = (model.analyze(moves, n_simulations=0) for moves in ([], [1, 0, 0]))
    assert (first.action, last.action) == (1, 1)
    assert first.values == pytest.approx(THREE_VALUES, abs=0.15)


@pytest.mark.wide
@pytest.mark.slow
def test_it_learns_when_to_hold_in_pig():
    game = Pig(2, 60)
    perfect = PerfectPlayer(game)

    def win_rate(player):
        """Against the optimum: a half, less what its moves throw away by the exact values. The dice add no noise."""
        lost = [
            (perfect.solution.values(before) - perfect.solution.values(after))[seat] / 2
            for seat, end in Match(game, player, perfect, 100, opening_moves=0).play().games
            for before, after in pairwise(end.history())
            if before.player == seat
        ]
        return 0.5 - sum(lost) / 100

    arguments = {"n_simulations": 14, "gradient_steps": 2, "policy_kwargs": {"net_arch": [64, 64]}}
    model = AlphaZero("MlpPolicy", game, seed=0, **arguments).learn(100_000)
    # It gets 0.46. Never holding gets 0.36, and holding at 20 gets 0.47.
    assert win_rate(model.as_player(0)) > 0.43 > win_rate(HoldAt(60))
