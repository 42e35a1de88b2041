"""Games in the zoo: matches, ratings, the leaderboard, and playing."""

import io
import os
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from PIL import Image

from sb3_ext.alphazero import AlphaZero, Checkpoints
from tests.application.test_resume import INTERRUPT, stopped
from tests.driver import Zoo, same, weights
from tests.stored import stop_halfway
from zoo.agents.loading import load_agent
from zoo.agents.players import as_player
from zoo.config.yaml_file import Located
from zoo.runs.resume_callback import ResumeCallback
from zoo.scoring.episodes import Scorer

TOYS = "--gym-packages tests.toy_games"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    before = Path.cwd()
    os.chdir(tmp_path_factory.mktemp("runs"))
    try:
        quick = {"eval_opponent": "mcts:4"}
        made = {
            "two": Zoo().train("alphazero", "TicTacToe-v0"),
            "three": Zoo().train("alphazero", "Connect3x3-v0", "--save-freq 100", eval_simulations=8, **quick),
            "ppo": Zoo().train(
                "ppo_mask", "Connect3x3-v0", "-n 32 --env-kwargs opponent:mcts:2", normalize=True, **quick
            ),
            "cart": Zoo().train("ppo", "CartPole-v1", "-n 32"),
        }
        return {name: outcome.folder.resolve() for name, outcome in made.items()}
    finally:
        os.chdir(before)


def test_a_game_is_scored_by_a_match_with_results_by_seat(zoo, runs):
    result = zoo(f"evaluate {runs['three']} --opponent MCTS:3 --simulations 0 --json").json
    match, scores = result["match"], result["scores"]
    assert (result["metric"], result["budget_unit"], len(scores)) == ("match_score", "self-play moves", 240)
    assert (match["opponent"], match["simulations"], result["given"]["environment_steps"]) == ("mcts:3", 0, 0)
    assert [seat["wins"] for seat in match["seats"]] == [scores[seat::3].count(1) for seat in range(3)]
    assert sum(tally["wins"] for tally in (match["total"], *match["opponents"])) + match["total"]["draws"] == 240
    assert match["total"]["low"] < result["mean"] < match["total"]["high"]
    searching = zoo(f"evaluate {runs['three']} --opponent mcts:3 --simulations 100 --json").json
    assert searching["mean"] > match["total"]["high"]


def test_evaluate_repeats_the_final_score_against_the_games_own_reference(zoo, runs):
    outcome = zoo(f"evaluate {runs['two']} --episodes 3 --json").json
    assert outcome["match"]["opponent"] == "perfect"
    assert f'"scores": {outcome["scores"]}' in (runs["two"] / "result.json").read_text()
    assert "in seat 2" in zoo(f"evaluate {runs['two']} --episodes 4").out


def test_runs_play_each_other(zoo, runs):
    mirror = f"--opponent {runs['three']} --simulations 4 --opponent-simulations 4 --episodes 30 --json"
    match = zoo(f"evaluate {runs['three']} {mirror}").json["match"]
    assert match["opponents"] == [match["total"]] * 2
    for first, second in (("three", "ppo"), ("ppo", "three")):
        match = zoo(f"evaluate {runs[first]} --opponent {runs[second]} --episodes 6 --json").json["match"]
        assert match["opponent"].startswith(str(runs[second]))
        assert match["forfeits"] == 0


def test_games_that_end_by_an_illegal_move_are_counted_on_both_sides(zoo, runs):
    blind = zoo.train("dqn", "TicTacToe-v0", "-n 8").folder
    assert zoo(f"evaluate {blind} --episodes 20 --json").json["match"]["forfeits"] > 5
    outcome = zoo(f"evaluate {runs['two']} --env-kwargs rows:3 --opponent {blind} --episodes 20")
    assert "of the wins were by an opponent's illegal move" in outcome.out


def test_both_kinds_of_agent_have_the_same_task(zoo, runs):
    tables = zoo(f"leaderboard {runs['three']} {runs['ppo']} --json").json["tables"]
    assert tables[0]["match"] == tables[1]["match"] == {"opponent": "mcts:4", "opening_moves": 2}
    assert tables[0]["env_kwargs"] == tables[1]["env_kwargs"]
    variants = {table["given"]: table["rows"][0]["variant"] for table in tables}
    assert variants == {"self-play": {"simulations": 8}, "reward": {"opponent": "mcts:2"}}
    assert "Connect3x3-v0, against mcts:4" in zoo(f"leaderboard {runs['ppo']}").out


def test_elo_rates_the_kept_models_and_the_final_one(zoo, runs):
    ratings = zoo(f"evaluate {runs['three']} --elo --simulations 2 --json").json["ratings"]
    assert [row["steps"] for row in ratings] == [100, 200, 256]
    assert (ratings[0]["elo"], ratings[1]["margin"] > 0) == (0, True)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {}),
        ("ppo_mask", {"normalize": True, "frame_stack": 2}),
        ("ppo_lstm", {"env_wrapper": "gymnasium.wrappers.FlattenObservation"}),
    ],
)
def test_an_ordinary_agent_plays_a_match_as_it_plays_its_environment(zoo, algo, settings):
    folder = zoo.train(algo, "ConnectFour-v0", "-n 64", eval_opponent="random", **settings).folder
    agent = load_agent(folder / "ConnectFour-v0.zip", Located())
    for parameter in agent.model.policy.parameters():  # so that the actions depend on all that it has seen
        th.nn.init.normal_(parameter, std=0.5)
    turns = []

    class Note(gym.Wrapper):
        def step(self, action):
            turns.append((self.unwrapped.position, int(action)))
            return super().step(action)

    with closing(Scorer(agent.config, inner_wrapper=Note)) as scorer:
        scorer.score(agent, 6, seed=0)
    positions, actions = zip(*turns, strict=True)
    assert as_player(agent).act(positions, np.random.default_rng(0)) == list(actions)
    assert len({*actions}) > 1


@pytest.mark.wide
def test_kept_models_hold_their_positions_on_request_and_a_new_run_goes_on_with_them(zoo):
    first = zoo.train("alphazero", "TicTacToe-v0", "-n 40 --save-freq 20 --save-replay-buffer").folder
    assert Checkpoints(first).load(20).replay_buffer.size() == 20
    second = zoo.train("alphazero", "TicTacToe-v0", f"-n 40 -i {first} --save-replay-buffer").folder
    assert AlphaZero.load(second / "TicTacToe-v0.zip").replay_buffer.size() == 80
    assert "positions are dropped" in zoo.train("alphazero", "TicTacToe-v0", f"-n 8 -i {first}", n_games=2).err


def test_a_game_of_ones_own_needs_only_its_class(zoo):
    run = zoo.train("alphazero", "Game-v0", "--env-kwargs game:tests.toy_games.Nim stones:5 n_players:3")
    assert len(run.result["match"]["seats"]) == 3
    assert zoo(f"evaluate {run.folder} --opponent perfect --episodes 6 --opening-moves 0 --json").json["mean"] > 0
    endless = zoo.train("alphazero", "Loop-v0", TOYS)
    assert "3 of them were stopped at the cap of 12 moves" in endless.out


@pytest.mark.wide
@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("train --algo alphazero --env CartPole-v1", ["needs a game", "ConnectFour-v0"]),
        ("train --algo alphazero --env OpenSpiel-v0 --env-kwargs game:hearts", ["hearts has hidden information"]),
        ("train --algo alphazero --env PettingZoo-v0 --env-kwargs game:hanabi_v5", ["has hidden information"]),
        ("train --algo alphazero --env OpenSpiel-v0", ["game:breakthrough"]),
        ("train --algo ppo_mask --env Game-v0 --env-kwargs game:tests.toy_games.Dice stones:30", ["chance"]),
        ("train --algo alphazero --env Game-v0 --env-kwargs game:tests.toy_games.Stuck", ["at fault", "the moves ["]),
        ("train --algo alphazero --env TicTacToe-v0 --env-kwargs in_a_row:4", ["in_a_row is 4"]),
        ("train --algo alphazero --env TicTacToe-v0 -params normalize:true", ["takes no normalize"]),
        ("train --algo alphazero --env TicTacToe-v0 -params n_envs:8", ["n_games"]),
        ("train --algo alphazero --env TicTacToe-v0 -params eval_opponent:mcts", ["mcts:1000"]),
        ("evaluate {three} --opponent perfect", ["too many for perfect play"]),
        ("evaluate {three} --opponent randon", ["randon does not exist", "mcts:N"]),
        ("evaluate {three} --opponent {two}", ["plays TicTacToe-v0"]),
        ("evaluate {three} --opponent {cart}", ["plays CartPole-v1"]),
        ("evaluate {three} --max-steps 5", ["max_moves"]),
        ("evaluate {two} --env-kwargs opponent:mcts:5", ["Pass --opponent"]),
        ("train --algo alphazero --env TicTacToe-v0 --env-kwargs seat:1", ["takes no seat"]),
        ("evaluate {ppo} --simulations 5", ["does not search"]),
        ("evaluate {ppo} --elo", ["--save-freq"]),
        ("evaluate {cart} --opponent random", ["--opponent", "not a game"]),
        ("play {cart}", ["play needs a game"]),
        ("play {three} --seats human agent", ["3 seats"]),
        ("play {two} --human 3", ["1 to 2"]),
    ],
)
def test_bad_input_is_refused(zoo, runs, line, phrases):
    assert zoo(line.format(**runs)).is_refusal(*phrases)
    assert not Path("logs").exists()


def test_a_person_is_asked_again_and_may_take_a_move_back(zoo, runs, monkeypatch):
    typed = ["9", "[red]x", "", "undo", " 4 ", "4", "undo", "0", "3", "1", "4", "HINT", "2"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    outcome = zoo(f"play {runs['two']} --human 1 2")
    for complaint in ("'9' is not", "'[red]x' is not", "'4' is not", "There is no move to take back"):
        assert outcome.out.count(complaint) == 1
    assert "search network\n     2   100%" in outcome.out
    assert "seat 1 (X) +1.00, seat 2 (O) -1.00" in outcome.out
    assert outcome.out.endswith("  X  X  X\n  O  O  5\n  6  7  8\nGame over: seat 1 (X) won.\n")


def test_the_agent_replies_and_the_end_of_input_leaves(zoo, runs, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("3\n"))
    outcome = zoo(f"play {runs['three']} --seats agent,human mcts:5 --hints")
    assert (outcome.status, outcome.out.count(" plays "), outcome.out.count("Prospects")) == (0, 3, 5)
    assert "Left after the moves [" in outcome.out


@pytest.mark.wide
def test_a_game_with_dice_is_trained_scored_played_and_filmed(zoo, monkeypatch):
    run = zoo.train("alphazero", "Pig-v0", "--env-kwargs goal:8 n_players:3", eval_opponent="mcts:4").folder
    match = zoo(f"evaluate {run} --opponent {run} --simulations 4 --opponent-simulations 4 --episodes 30 --json")
    assert match.json["match"]["opponents"] == [match.json["match"]["total"]] * 2  # the same games, from each side
    other = zoo.train("ppo_mask", "Pig-v0", "-n 32 --env-kwargs goal:8 n_players:3", frame_stack=2).folder
    assert zoo(f"evaluate {other} --opponent perfect --episodes 6 --json").json["match"]["forfeits"] == 0
    shown = []
    for _ in range(2):
        monkeypatch.setattr("sys.stdin", io.StringIO("roll\nundo\nhint\n" + "roll\nhold\n" * 50))
        shown.append(zoo(f"play {run} --seats human agent perfect --seed 3 --video game.gif").out)
    assert shown[0] == shown[1]
    assert all(phrase in shown[0] for phrase in ("Chance gives a ", "Prospects", "Game over: seat"))
    assert "Chance gives a " in zoo(f"enjoy {run} --simulations 2").out


@pytest.mark.wide
@pytest.mark.parametrize(
    ("algo", "env_id", "arguments"),
    [
        ("alphazero", "Pig-v0", "goal:8"),
        ("ppo_mask", "Pig-v0", "goal:8"),
        ("ppo_mask", "PettingZoo-v0", "game:tictactoe_v3"),
    ],
)
def test_a_resume_is_exact(zoo, algo, env_id, arguments):
    if env_id == "PettingZoo-v0" and version("gymnasium").startswith("0."):
        pytest.xfail("a known limit with the oldest libraries, which docs/files.md names")
    line = zoo.tiny(algo, env_id, f"--env-kwargs {arguments}", eval_opponent="random", **INTERRUPT)
    whole, resumed = zoo(line), zoo(f"train --resume {stopped(zoo, line)}")
    assert same(weights(whole.folder), weights(resumed.folder))
    assert (resumed.result["scores"], resumed.result["restarts"]) == (whole.result["scores"], [])


@pytest.mark.wide
@pytest.mark.parametrize(
    ("env_id", "name", "shown"), [("PettingZoo-v0", "tictactoe_v3", "  .  .  ."), ("OpenSpiel-v0", "catch", "Chance")]
)
def test_other_peoples_games_are_trained_and_played(zoo, env_id, name, shown):
    run = zoo.train("alphazero", env_id, f"-n 64 --env-kwargs game:{name}", eval_simulations=2)
    seats = " agent" * len(run.result["match"]["seats"])
    outcome = zoo(f"play {run.folder} --seats {seats}")
    assert (shown in outcome.out, "Game over" in outcome.out) == (True, True)


def test_games_are_filmed(zoo, runs):
    outcome = zoo(f"play {runs['two']} --seats perfect perfect --video one.gif")
    assert "Game over: a draw" in outcome.out
    assert Image.open("one.gif").n_frames == 10
    outcome = zoo(f"enjoy {runs['two']} --opponent random --episodes 2 --video two.gif")
    lengths = [int(line.split(" moves")[0].split()[-1]) for line in outcome.out.splitlines()[:2]]
    assert Image.open("two.gif").n_frames == sum(lengths) + 2
    assert "seat 3 (Y) to move" in zoo(f"enjoy {runs['ppo']}").out


def test_a_run_keeps_the_network_that_was_sized_for_a_variant_of_its_game(zoo, monkeypatch):
    first = zoo.train("alphazero", "Pig-v0", "-n 8 --env-kwargs goal:8", eval_opponent="random").folder
    line = (
        f"train -i {first} -conf {first}/Pig-v0/config.yml --env-kwargs goal:30 -n 64 --eval-freq -1 --final-episodes 2"
    )
    with monkeypatch.context() as patch:
        patch.setattr(ResumeCallback, "_on_step", stop_halfway)
        assert zoo(f"{line} -f second").status == 130
    assert zoo("train --resume second/alphazero/Pig-v0_1").status == 0
    before, after = (AlphaZero.load(f"{run}/Pig-v0.zip") for run in (first, "second/alphazero/Pig-v0_1"))
    ramps = [len(model.policy.network.encoder.lows) for model in (before, after, AlphaZero("MlpPolicy", after.game))]
    assert ramps[0] == ramps[1] != ramps[2]
