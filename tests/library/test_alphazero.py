"""AlphaZero's mathematics, networks, files and learning."""

import math
import zipfile
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3.common.callbacks import CheckpointCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_ext import AlphaZero
from sb3_ext.alphazero import Checkpoints, history, losses
from sb3_ext.alphazero.patterns import LinePatterns
from sb3_ext.alphazero.replay import PositionBuffer
from sb3_ext.common.checks import ArgumentError
from sb3_ext.games import LineGame, Match, OpenSpielGame, PerfectPlayer, Position, Positions, RandomPlayer, Solution
from sb3_ext.games.search import SearchResult
from sb3_ext.games.symmetry import symmetry_tables
from tests.driver import same
from tests.toy_games import Again, Endless, Nim, game_of


def tiny(env="TicTacToe-v0", policy="MlpPolicy", **kwargs):
    arguments = {"n_games": 8, "n_simulations": 4, "batch_size": 16, "gradient_steps": 1, "learning_rate": 1e-3}
    return AlphaZero(policy, env, seed=0, **arguments | {"policy_kwargs": {"net_arch": [16]}} | kwargs)


def test_the_losses_by_hand():
    logits, legal = th.tensor([[1.0, 3.0, 4.0]]).log().requires_grad_(), th.tensor([[True, True, False]])
    policy_loss, illegal_loss = losses.policy_losses(logits, legal, th.tensor([[0.5, 0.5, 0.0]]))
    assert policy_loss.item() == pytest.approx(-(math.log(1 / 4) + math.log(3 / 4)) / 2)
    assert illegal_loss.item() == pytest.approx(math.log(2))
    assert th.autograd.grad(policy_loss, logits)[0].tolist() == [pytest.approx([-0.25, 0.25, 0])]
    assert losses.value_loss(th.tensor([[0.5, 0.0, -1.0]]), th.tensor([[1.0, -1.0, -1.0]])).item() == pytest.approx(
        1.25 / 3
    )
    assert losses.from_seat(np.array([[10, 11, 12]] * 2), np.array([1, -1])).tolist() == [[11, 12, 10], [12, 10, 11]]


def filled(game, actions, followed, buffer_size=100):
    """A buffer of one game, in which the search gave move i the values [i, -i, 0, ...] / 10."""
    buffer = PositionBuffer(
        buffer_size, 1, spaces.Box(0, 1, Position(game).observe().shape), game.n_actions, game.n_players
    )
    store, slots = Positions.of([Position(game)])
    for i, (action, follows) in enumerate(zip(actions, followed, strict=True)):
        values = np.array([[i, -i, 0][: game.n_players]]) / 10
        result = SearchResult(None, np.eye(game.n_actions)[[action]], values, None)
        buffer.add(store, result, np.array([action]), np.array([follows]))
        store.advance(slots, np.array([action]), slots)
    return buffer, store


@pytest.mark.parametrize(
    ("value_lambda", "gamma", "followed", "first_players"),
    [
        (1, 1, [1, 1, 1], [-1, -1, -1]),
        (0.5, 1, [1, 1, 1], [-0.075, -0.15, -0.4]),
        (1, 1, [1, 0, 1], [0.1, 0.1, -1]),
        (1, 0.5, [1, 1, 1], [-0.25, -0.5, -1]),
    ],
)
def test_value_targets_by_hand(value_lambda, gamma, followed, first_players):
    buffer, store = filled(Nim(3, 3), [0, 0, 0], followed)
    assert buffer.end_games(np.array([0]), store.outcome, value_lambda, gamma) == [3]
    assert buffer.values[:3, 0, 0] == pytest.approx(first_players)
    assert buffer.open_games == [[]]


def test_a_blunder_counts_for_all_players_but_the_one_who_made_it():
    buffer, store = filled(Nim(3, 3), [0, 0, 0], [True, False, True])
    buffer.blundered[1] = True
    buffer.end_games(np.array([0]), store.outcome, 1, 1)
    assert buffer.values[:3, 0] == pytest.approx(np.array([[-1, -0.1, 1], [-1, -0.1, 1], [-1, 0, 1]]))


def test_a_sample_has_the_movers_value_first_even_if_the_game_outlasted_the_buffer():
    game = Nim(4, 3)
    buffer, store = filled(game, [0] * 4, [True] * 4, buffer_size=3)
    buffer.end_games(np.array([0]), store.outcome, 1, 1)
    batch = buffer.sample(50, symmetry_tables(game), np.random.default_rng(0))
    by_stones = dict(zip(batch.observations.argmax(axis=1).tolist(), batch.values.tolist(), strict=True))
    assert by_stones == {3: [-1, 0, 1], 2: [0, 1, -1], 1: [1, -1, 0]}


def test_symmetries_turn_the_board_the_mask_and_the_policy_alike():
    game = LineGame()
    batch = filled(game, [0, 1], [True] * 2)[0].sample(400, symmetry_tables(game), np.random.default_rng(0))
    assert np.array_equal(batch.legal, batch.observations.sum(axis=1).reshape(-1, 9) == 0)
    later = ~batch.legal.all(axis=1)
    pairs = set(
        zip(batch.legal[later].argmin(axis=1).tolist(), batch.policies[later].argmax(axis=1).tolist(), strict=True)
    )
    assert pairs == {(0, 1), (0, 3), (2, 1), (2, 5), (6, 3), (6, 7), (8, 5), (8, 7)}


def test_the_loss_history_stays_bounded_and_keeps_its_means():
    entries = []
    for step in range(1, 5004):
        history.extend_history(entries, step, float(step), 1.0)
    assert 500 < len(entries) <= 1000
    assert entries[0] == {"steps": 8, "rollouts": 8, "policy_loss": 4.5, "value_loss": 1}
    assert entries[-1] == {"steps": 5003, "rollouts": 3, "policy_loss": 5002, "value_loss": 1}


@pytest.mark.parametrize(("shape", "length", "n_lines"), [((2, 6, 7), 4, 69), ((3, 3, 5), 3, 20)])
def test_the_compiled_patterns_are_torchs(shape, length, n_lines):
    layer = LinePatterns(shape, length, 8)
    boards = nn.functional.one_hot(th.randint(shape[0] + 1, (20, *shape[1:]))).permute(0, 3, 1, 2)[:, 1:].float()
    fast, plain = layer(boards), layer.in_torch(boards.flatten(2))
    weights = th.randn_like(fast)
    assert len(layer.lines) == n_lines
    th.testing.assert_close(fast, plain)
    th.testing.assert_close(*(th.autograd.grad(features, layer.table, weights) for features in (fast, plain)))


class OwnNetwork(nn.Module):
    def __init__(self, shape, n_actions, n_players, extra=0):
        super().__init__()
        self.policy, self.value = nn.Linear(math.prod(shape), n_actions), nn.Linear(math.prod(shape), n_players + extra)

    def forward(self, observations):
        return self.policy(observations.flatten(1)), self.value(observations.flatten(1)).tanh()


@pytest.mark.parametrize(
    ("policy", "arguments"),
    [
        ("MlpPolicy", {"net_arch": [8], "activation_fn": nn.Tanh}),
        ("MlpPolicy", {"network_class": OwnNetwork}),
        ("LinePolicy", {"line_length": 3, "net_arch": [8]}),
        ("ResNetPolicy", {"n_blocks": 1, "n_channels": 8}),
        ("CnnPolicy", {"n_blocks": 2, "n_channels": 4, "squeeze_excitation": True}),
    ],
)
def test_every_network_trains_and_is_saved_whole(policy, arguments, tmp_path):
    model = tiny("Connect3x3-v0", policy, policy_kwargs=arguments)
    before = deepcopy(dict(model.policy.named_parameters()))
    model.learn(80).save(tmp_path / "model")
    assert not any(th.equal(before[name], parameter) for name, parameter in model.policy.named_parameters())
    assert b":serialized:" not in zipfile.ZipFile(tmp_path / "model.zip").read("data")
    analysis, loaded = model.analyze([3, 3], 20), AlphaZero.load(tmp_path / "model").analyze([3, 3], 20)
    assert (analysis.policy.shape, analysis.values.shape) == ((7,), (3,))
    assert all(map(np.array_equal, analysis, loaded))
    model.policy.save(tmp_path / "policy")
    twin = type(model.policy)(**model.policy._get_constructor_parameters())
    assert twin.state_dict().keys() == model.policy.state_dict().keys()


def test_predict_obeys_masks_for_one_observation_or_many():
    model = tiny()
    observations, masks = np.zeros((9, 2, 3, 3), np.int8), np.eye(9, dtype=bool)
    for deterministic in (True, False):
        assert model.predict(observations, deterministic=deterministic, action_masks=masks)[0].tolist() == [*range(9)]
    assert model.predict(observations[0], action_masks=masks[5].astype(int).tolist())[0] == 5
    with pytest.raises(ValueError, match="allows no action"):
        model.predict(observations[0], action_masks=np.zeros(9))
    with pytest.raises(ValueError, match=r"must be \(9,\)"):
        model.predict(observations[0], action_masks=np.ones(7))


def test_analyze_sees_a_win_for_any_seat():
    model = tiny("Connect3x3-v0")
    analysis = model.analyze([0, 6, 3, 0, 6, 3, 1, 5], n_simulations=100)
    assert (analysis.action, analysis.policy.argmax()) == (3, 3)
    assert analysis.values == pytest.approx([-1, -1, 1], abs=0.01)
    assert model.analyze(np.array([3]), n_simulations=0).policy.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match=r"7 cannot be played after the moves \[3\]"):
        model.analyze([3, 7])
    with pytest.raises(ValueError, match="game is over"):
        model.analyze([0, 6, 3, 0, 6, 3, 1, 5, 3])


@pytest.mark.parametrize("search", ["gumbel", "puct"])
def test_a_checkpoint_goes_on_as_the_model_would_have(search, tmp_path):
    checkpoints, model = Checkpoints(tmp_path), tiny(search=search, buffer_size=120)
    for _ in range(2):
        checkpoints.save(model.learn(80, reset_num_timesteps=False))
    assert checkpoints.numbers() == [80, 160]
    loaded = checkpoints.load(80)
    assert (loaded.replay_buffer.size(), loaded.loss_history) == (80, model.loss_history[:10])
    loaded.learn(80, reset_num_timesteps=False)
    assert same(loaded.policy.state_dict(), checkpoints.load().policy.state_dict())
    assert loaded.loss_history == model.loss_history
    with pytest.raises(FileNotFoundError, match=r"no checkpoint 5\. It has: 80, 160"):
        checkpoints.load(5)


def test_sb3s_checkpoint_callback_and_tensorboard(tmp_path):
    model = tiny(make_vec_env("TicTacToe-v0", 4), tensorboard_log=str(tmp_path))
    model.learn(80, CheckpointCallback(40 // 4, str(tmp_path), save_replay_buffer=True))
    assert Checkpoints(tmp_path).numbers() == [40, 80]
    loaded = Checkpoints(tmp_path).load(80)
    loaded.load_replay_buffer(tmp_path / "rl_model_replay_buffer_80_steps.pkl")
    assert np.array_equal(loaded.replay_buffer.values, model.replay_buffer.values)
    assert 20 <= tiny().learn(1000, StopTrainingOnMaxEpisodes(20))._episode_num < 28
    assert b"train/value_loss" in next(tmp_path.glob("AlphaZero_1/events*")).read_bytes()


def test_a_game_that_cannot_be_made_again_is_asked_for(tmp_path):
    class Local(Nim):
        pass

    tiny(Local(5)).save(tmp_path / "model")
    loaded = AlphaZero.load(tmp_path / "model")
    assert loaded.predict(np.zeros(6), action_masks=[0, 1])[0] == 1
    with pytest.raises(ValueError, match="Pass the game to load"):
        loaded.analyze()
    assert AlphaZero.load(tmp_path / "model", Local(5)).analyze([1, 0]).action == 1


def test_games_are_told_apart_by_their_rules(tmp_path):
    checkpoints, changed = Checkpoints(tmp_path), LineGame()
    changed.in_a_row = 2
    checkpoints.save(tiny(changed).learn(8))
    with pytest.raises(ValueError, match="other rules now"):
        checkpoints.load().analyze()
    assert checkpoints.load(env=LineGame(3, 3, 2)).replay_buffer.size() == 8
    with pytest.warns(UserWarning, match="The game has changed"):
        assert checkpoints.load(env=LineGame()).replay_buffer is None


def test_open_spiel_and_endless_games_train(tmp_path):
    tiny(OpenSpielGame("quoridor", players=4, board_size=3)).learn(80).save(tmp_path / "model")
    assert AlphaZero.load(tmp_path / "model").analyze(n_simulations=8).values.shape == (4,)
    model = tiny(Endless()).learn(200)
    assert [(game["l"], game["r"]) for game in model.ep_info_buffer] == [(12, 0)] * 16


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"env": "CartPole-v1"}, "needs a Game"),
        ({"env": VecNormalize(make_vec_env("TicTacToe-v0"))}, "no wrapper may change"),
        ({"env": gym.wrappers.FlattenObservation(gym.make("TicTacToe-v0"))}, "no wrapper may change"),
        ({"env": Nim}, r"Nim\(\)"),
        ({"search": "uct"}, "'gumbel' or 'puct'"),
        ({"n_simulations": 0}, "n_simulations is 0"),
        ({"policy_kwargs": {"network_class": OwnNetwork, "network_kwargs": {"extra": 1}}}, r"values of \[2, 2\]"),
        ({"env": Nim(), "policy": "ResNetPolicy", "policy_kwargs": {}}, "planes, rows, columns"),
        ({"policy": "LinePolicy"}, "line_length is 4"),
    ],
)
def test_bad_arguments_are_refused(arguments, phrase):
    with pytest.raises(ValueError, match=phrase):
        tiny(**arguments)


BAD_VALUES = {
    0: "n_simulations n_games max_considered buffer_size batch_size gradient_steps dirichlet_alpha prior_temperature",
    -1: "opening_moves vf_coef illegal_coef c_scale playing_c_scale c_visit c_puct",
    1.5: "gamma value_lambda exploration_eps noise_fraction blunder_rate playing_blunder_rate",
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, bad) for bad, names in BAD_VALUES.items() for name in names.split()]
)
def test_an_argument_out_of_range_is_named(name, value):
    with pytest.raises(ArgumentError, match=f"{name} is {value}") as error:
        AlphaZero("MlpPolicy", None, _init_setup_model=False, **{name: value})
    assert error.value.name == name


@pytest.mark.parametrize(
    ("policy", "name", "value"),
    [
        ("ResNetPolicy", "n_blocks", -1),
        ("ResNetPolicy", "n_channels", 0),
        ("LinePolicy", "n_features", 0),
        ("LinePolicy", "line_length", 0),
        ("LinePolicy", "line_length", 8),
    ],
)
def test_a_network_size_out_of_range_is_named(policy, name, value):
    with pytest.raises(ArgumentError, match=f"{name} is {value}") as error:
        tiny("ConnectFour-v0", policy, policy_kwargs={name: value})
    assert error.value.name == name


@pytest.mark.parametrize("search", ["gumbel", "puct"])
@pytest.mark.parametrize("game", [Nim(8, 3), Again(8)], ids=str)
def test_the_bare_network_learns_the_solution(game, search):
    arguments = {"n_games": 32, "n_simulations": 16, "batch_size": 64, "gradient_steps": 4, "buffer_size": 500}
    model = tiny(game, search=search, learning_rate=1e-2, exploration_eps=0.3, **arguments).learn(3000)
    solution = Solution(game)
    for n_moves in range(game.stones):
        position, analysis = Position.after(game, [0] * n_moves), model.analyze([0] * n_moves, n_simulations=0)
        assert analysis.action in solution.best_actions(position)
        assert analysis.values == pytest.approx(solution.values(position), abs=0.5)


@pytest.mark.wide
@pytest.mark.slow
def test_it_learns_tic_tac_toe_and_needs_no_masks_afterwards():
    arguments = {"n_simulations": 16, "exploration_eps": 0.2, "policy_kwargs": {"net_arch": [128, 128]}}
    model = AlphaZero("MlpPolicy", "TicTacToe-v0", seed=0, **arguments)
    game = game_of("TicTacToe-v0")
    assert Match(game, model.as_player(0), RandomPlayer(), 200).play().total().score < 0.7
    model.learn(100_000)
    assert Match(game, model.as_player(), PerfectPlayer(game), 200).play().total().losses == 0
    for evaluate in (evaluate_policy, evaluate_with_masks):
        assert evaluate(model, make_vec_env("TicTacToe-v0", seed=0), 100)[0] > 0.6
