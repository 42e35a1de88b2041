"""What makes self-play fast and fits it to a game: the compiled evaluator, the workers, and the sizing."""

import os
import pickle
import sys
import threading
import time

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from torch import nn

from sb3_ext import AlphaZero
from sb3_ext.alphazero import Checkpoints, inference, opponents, sizing, workers
from sb3_ext.alphazero.networks import CellNetwork
from sb3_ext.alphazero.thermometer import Thermometer, find_knots
from sb3_ext.games import GameError, LineGame, OpenSpielGame, Pig, Position, Positions
from tests.driver import same
from tests.library.test_alphazero import OwnNetwork, tiny
from tests.toy_games import Endless, Nim, PlainPig, Tree, random_game


class Counted(Nim):
    """Nim as a stranger might observe it: one raw number."""

    unit = 1000

    def observe(self, state):
        return np.array([self.unit * state[0]])


def turns(game, n_games=3):
    rng = np.random.default_rng(0)
    return Positions.of([at for _ in range(n_games) for at in random_game(game, rng)[:-1] if at.chance is None])


@pytest.mark.parametrize(
    ("game", "policy", "arguments"),
    [
        (LineGame(6, 7, 3, 3, True), "MlpPolicy", {"net_arch": [70, 130, 5]}),
        (LineGame(6, 7, 3, 3, True), "LinePolicy", {"line_length": 3}),
        (LineGame(3, 5, 3), "LinePolicy", {"line_length": 4, "n_features": 19, "net_arch": [8]}),
        (Pig(3, 20), "MlpPolicy", {}),
        (Counted(30), "MlpPolicy", {}),
        (OpenSpielGame("clobber"), "MlpPolicy", {}),
    ],
    ids=str,
)
def test_the_compiled_evaluator_is_torchs_whatever_its_batch_and_its_cache(game, policy, arguments, monkeypatch):
    policy, (positions, slots) = tiny(game, policy, policy_kwargs=arguments).policy, turns(game)
    evaluator, (logits, values) = inference.make_evaluator(policy, 1.5), policy.evaluate(positions, slots, 1.5)
    found = evaluator(positions, slots)
    assert isinstance(evaluator, inference.CompiledEvaluator)
    assert found[0] == pytest.approx(logits * positions.legal, abs=1e-5)
    assert found[1] == pytest.approx(values, abs=1e-5)
    monkeypatch.setattr(inference, "CACHE_ENTRIES", 3)
    for other in (evaluator, pickle.loads(pickle.dumps(evaluator))):
        assert all(map(np.array_equal, (part[::-1] for part in other(positions, slots[::-1].copy())), found))


@pytest.mark.parametrize("other", [LineGame(4, 3), LineGame(1, 9), LineGame(gravity=True), Nim()])
def test_the_compiled_evaluator_refuses_a_game_of_another_size(other):
    with pytest.raises(ValueError, match=r"network is for .* \(\(2, 3, 3\), 9, 2\), but"):
        tiny().as_player(2).search([Position(other)])


def test_the_cache_tells_apart_positions_that_differ_only_in_their_legal_moves():
    class Blind(Nim):
        def observe(self, state):
            return np.zeros(1)

    policy, (positions, slots) = tiny(Blind(2)).policy, Positions.of([Position(Blind(1)), Position(Blind(2))])
    logits = inference.make_evaluator(policy)(positions, slots)[0]
    assert logits == pytest.approx(policy.evaluate(positions, slots)[0] * [[1, 0], [1, 1]], abs=1e-6)


@pytest.mark.parametrize("arguments", [{"activation_fn": nn.Tanh}, {"net_arch": []}, {"network_class": OwnNetwork}, {}])
def test_other_networks_and_those_with_hooks_run_in_torch(arguments):
    policy = tiny(policy_kwargs=arguments).policy
    if not arguments:
        policy.network.register_forward_hook(lambda module, inputs, outputs: (outputs[0] + 1, outputs[1]))
    batch = turns(LineGame())
    assert all(map(np.array_equal, inference.make_evaluator(policy)(*batch), policy.evaluate(*batch)))


def test_the_thermometer_by_hand():
    knots = find_knots(np.array([[0, 0, 7], [1, 10, 7], [1, 40, 7]]))
    assert knots == [[], [0, 10, 40], [7]]
    features = Thermometer(3, knots)(th.tensor([[1.0, 25, 7], [0, 80, 14], [0, -4, 0]]))
    th.testing.assert_close(features, th.tensor([[1, 0.625, 1, 1, 0.5], [0, 2, 2, 1, 1], [0, -0.1, 0, 0, 0]]))
    assert find_knots(np.eye(3)) == []
    assert find_knots(np.arange(161)[:, None]) == [list(range(0, 161, 10))]
    for bad in ([[0, 1]], [[], [], [2, 2]]):
        with pytest.raises(ValueError, match="rising values for each of 3"):
            Thermometer(3, bad)


@pytest.mark.parametrize("arguments", [{}, {"knots": None, "net_arch": [256, 256]}, {"knots": np.array([[0, 9000]])}])
def test_a_sized_network_takes_the_parameters_of_any_other_and_keeps_them(arguments, tmp_path):
    source, model = tiny(Counted(5), policy_kwargs=arguments).learn(8), tiny(Counted(12), policy_kwargs={})
    source.save(tmp_path / "source")
    model.set_parameters(tmp_path / "source")
    model.save(tmp_path / "model")
    assert same(AlphaZero.load(tmp_path / "model").policy.state_dict(), source.policy.state_dict())


def test_sizing_ends_even_if_the_game_does_not():
    game = Endless()
    game.n_actions, game.max_moves = np.int16(2), sys.maxsize
    assert len(sizing.sample_game(game).observations) == 3000
    assert AlphaZero("MlpPolicy", game).buffer_size == 50_000


@pytest.mark.wide
def test_the_default_learns_a_game_whose_observation_is_a_raw_count():
    model = AlphaZero("MlpPolicy", Counted(11), n_games=32, batch_size=64, seed=0).learn(4000)
    for stones in (11, 10, 8, 7, 5, 4):  # the winning move leaves a multiple of three
        assert model.analyze([0] * (11 - stones), n_simulations=0).action == stones % 3 - 1


def test_sizes_follow_the_game_unless_they_are_given_and_are_saved(tmp_path):
    games = Nim(), LineGame(9, 9, 5), OpenSpielGame("shogi"), LineGame(6, 7, 3, 3, True), Pig(3)
    nim, gomoku, shogi, connect, pig = (AlphaZero("MlpPolicy", game) for game in games)
    assert nim.n_simulations < gomoku.n_simulations
    assert nim.blunder_rate == gomoku.blunder_rate == 0 < pig.blunder_rate < connect.blunder_rate
    assert 300e6 < shogi.buffer_size * (5 * 13_689 + 4 * 47 * 81) <= 400e6
    pig.save(tmp_path / "model")
    loaded = AlphaZero.load(tmp_path / "model")
    assert (loaded.blunder_rate, loaded.mlp_defaults) == (pig.blunder_rate, pig.mlp_defaults)
    given = AlphaZero(
        "MlpPolicy", Pig(3), n_simulations=3, blunder_rate=0, policy_kwargs={"knots": None, "net_arch": [5]}
    )
    assert (given.n_simulations, given.blunder_rate, given.policy.network.layers[0].weight.shape) == (3, 0, (5, 50))


def test_opponents_are_judged_by_their_own_latest_moves():
    def likes_one_stone(positions, slots):
        return np.tile(np.log([0.9, 0.1]), (len(slots), 1)), np.zeros((len(slots), 3))

    assert opponents.log_odds(np.array([0.9, 0.1]), 2) == pytest.approx(np.log([0.62 / 0.82, 0.38 / 0.18]))
    verdicts = {
        (): False,
        (1, 1): False,  # the opening
        (0, 0, 1): True,
        (0, 0, 1, 0): False,  # a good move makes up for some of an odd one
        (0, 0, 1, 0, 0): False,  # the odd move was the player's own
        (0, 0, 1, 0, 1, 0): True,
        (*[1] * 20, *[0] * 24): False,
    }
    positions = [Position.after(Nim(99, 3), moves) for moves in verdicts]
    assert opponents.seem_weak(positions, likes_one_stone).tolist() == list(verdicts.values())


def test_a_player_counts_on_a_block_only_from_opponents_that_seem_strong(monkeypatch):
    game = Tree((0, [(1, [[0.5, 0, 0], [-1, -1, 1]]), (0, [[0.2, 0, 0], [-1, 0, 0]])]), 3)
    monkeypatch.setattr(opponents, "seem_weak", lambda *_: np.array([False, True, False]))
    for rate, actions in ((None, [0, 1, 0]), (0, [0, 0, 0])):
        player = tiny(game, playing_blunder_rate=rate).as_player()
        assert player.act([Position(game)] * 3, np.random.default_rng(0)) == actions


@pytest.mark.parametrize(
    ("n_workers", "lead", "shares"),
    [(0, 9, [4]), (1, 0, [2, 2]), (1, 1.7, [1, 3]), (1, 5, [0, 4]), (3, 0, [1, 1, 1, 1]), (2, 2, [0, 2, 2])],
)
def test_the_parts_are_shared_out_so_that_all_end_soonest(n_workers, lead, shares):
    found = workers._share_out(list("abcd"), n_workers, lead)
    assert [*map(len, found)] == shares
    assert [part for share in found for part in share] == list("abcd")


class WithWorker(BaseCallback):
    """Waits for the worker to start or to fail, notes the number of processes, and can kill it."""

    def __init__(self, kill_at=None):
        super().__init__()
        self.kill_at, self.counts = kill_at, []

    def _on_rollout_end(self):
        self.games = games = self.locals["games"]
        for worker in games._workers:
            for _ in range(1200):
                time.sleep(0 if worker.is_ready or worker._is_closed else 0.1)
            if len(self.counts) == self.kill_at:
                worker._process.kill()
        self.counts.append(games.n_processes)

    def _on_step(self):
        return True


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "MIN_SECONDS", -1)
    monkeypatch.setattr(workers, "_share_out", lambda parts, n, lead: [parts[:1], parts[1:]] if n else [parts])
    th.set_num_threads(2)


def trained_alone(*args, **kwargs):
    th.set_num_threads(1)
    return tiny(*args, **kwargs).learn(1536).policy.state_dict()


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.usefixtures("two_cores")
@pytest.mark.parametrize(
    ("game", "arguments"),
    [(Pig(3, 6), {}), (PlainPig(2, 6), {"policy_kwargs": {"network_class": OwnNetwork}})],
    ids=str,
)
def test_a_worker_changes_nothing_even_if_it_dies_or_the_run_is_resumed(game, arguments, tmp_path, caplog):
    callback, checkpoints = WithWorker(kill_at=6), Checkpoints(tmp_path)
    checkpoints.save(tiny(game, n_games=128, **arguments).learn(1024, callback))
    assert callback.counts == [2] * 7 + [1]
    assert "goes on without one of its processes" in caplog.text
    assert th.get_num_threads() == 2
    resumed = checkpoints.load().learn(512, callback := WithWorker(), reset_num_timesteps=False)
    assert callback.counts == [2] * 4
    assert callback.games._workers[0]._process.returncode is not None
    assert same(resumed.policy.state_dict(), trained_alone(game, n_games=128, **arguments))


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.usefixtures("two_cores")
def test_a_game_that_another_process_cannot_play_is_played_here(caplog, monkeypatch):
    class Homesick(Nim):
        home = os.getpid()

        def legal_actions(self, state):
            print("a game may print")
            return super().legal_actions(state) if os.getpid() == self.home else [0]

    monkeypatch.setattr(Counted, "unit", 5)
    locked = Nim()
    locked.lock = threading.Lock()
    for game, reason in ((Homesick(), "in a new process"), (Counted(), "in a new process"), (locked, "cannot pickle")):
        assert tiny(game, n_games=64).learn(128, callback := WithWorker()).num_timesteps == 128
        assert callback.counts == [1, 1]
        assert reason in caplog.text
        caplog.clear()


@pytest.mark.usefixtures("two_cores")
def test_a_fault_that_a_worker_meets_is_raised_here(monkeypatch):
    class Failed:
        is_ready, changes = True, None
        send = receive = close = lambda *_: None

    def share_out(parts, n_workers, lead):
        return [[], parts]

    model = tiny(Nim(), n_games=64)
    monkeypatch.setattr(workers, "_Worker", lambda *_: Failed())
    monkeypatch.setattr(workers, "_share_out", share_out)
    monkeypatch.setattr(Nim, "legal_actions", lambda self, state: [0, 1] if state[0] == 7 else [])
    with pytest.raises(GameError, match=r"no legal move.*after the moves \[[01]\]"):
        model.learn(64)


@pytest.mark.parametrize(
    ("game", "is_cells"),
    [
        ("hex(board_size=5)", True),
        ("othello", True),  # with a pass after the cells
        ("breakthrough(rows=6,columns=4)", True),  # with 12 actions for each cell
        ("connect_four", False),
        ("pentago", False),  # whose moves turn the stone away
        ("pig", False),
    ],
)
def test_convolutions_are_chosen_where_actions_belong_to_cells(game, is_cells):
    model = AlphaZero("AutoPolicy", OpenSpielGame(game))
    assert (isinstance(model.policy.network, CellNetwork), model.batch_size) == (is_cells, 512 if is_cells else 1024)


def test_actions_in_another_order_than_the_cells_do_not_belong_to_them():
    boards = [np.zeros((1, 3, 4))]
    for action in range(12):
        boards.append(boards[-1].copy())
        boards[-1].flat[action] = 1
    assert sizing._acts_on_cells(boards, [(index, index) for index in range(12)], 12)
    assert not sizing._acts_on_cells(boards, [(index, index % 4 * 3 + index // 4) for index in range(12)], 12)


def test_a_cells_logits_are_its_own_actions():
    network = CellNetwork((1, 3, 4), 25, 2, n_channels=1, n_layers=1)
    for parameter in network.parameters():
        nn.init.zeros_(parameter)
    network.kernels[0].weight.data[0, 5] = 1  # the neighbour to the right
    network.cell_head.weight.data[:, 0] = th.tensor([1.0, 2.0])
    board = th.zeros(1, 1, 3, 4)
    board[0, 0, 1, 2] = 1
    assert network(board)[0][0].tolist() == [0] * 10 + [1, 2] + [0] * 13


def test_the_choice_of_network_is_saved_and_can_be_made_by_the_user(tmp_path):
    game = OpenSpielGame("hex(board_size=5)")
    model = AlphaZero("AutoPolicy", game, n_games=8, n_simulations=2, seed=0).learn(16)
    model.save(tmp_path / "model")
    assert same(AlphaZero.load(tmp_path / "model").policy.state_dict(), model.policy.state_dict())
    assert len(pickle.dumps(inference.make_evaluator(model.policy))) < 150_000  # without the optimizer's megabyte
    assert model.policy.optimizer.state
    for policy, arguments in (("MlpPolicy", None), ("AutoPolicy", {"net_arch": [8]})):
        assert not isinstance(AlphaZero(policy, game, policy_kwargs=arguments).policy.network, CellNetwork)
