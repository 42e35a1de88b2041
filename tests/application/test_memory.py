"""The tasks that need memory, through the zoo."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

from sb3_ext.envs.recall import RecallEnv

POPGYM = ["Autoencode", "Battleship", "Concentration", "CountRecall", "HigherLower", "MineSweeper", "MultiarmedBandit"]
POPGYM += ["NoisyPositionOnlyCartPole", "NoisyPositionOnlyPendulum", "PositionOnlyCartPole", "PositionOnlyPendulum"]
POPGYM += ["RepeatFirst", "RepeatPrevious", "VelocityOnlyCartpole"]


@pytest.mark.parametrize("n_pairs", [1, 8, 256])
def test_recall_pays_the_share_of_right_answers(n_pairs):
    env = RecallEnv(n_pairs)
    check_env(env, skip_render_check=True)
    for error, expected in ((0, 1), (1, 0)):
        observation, seen, rewards, done = env.reset(seed=3)[0], {}, [], False
        while not done:
            key, value, is_question = tuple(observation[:8]), observation[8:-1], observation[-1]
            assert value.sum() == 1 - is_question
            action = seen.pop(key) if is_question else seen.setdefault(key, value.argmax())
            observation, reward, done, _, _ = env.step((action + error) % 8)
            rewards.append(reward)
        assert (len(rewards), sum(rewards), seen) == (2 * n_pairs, pytest.approx(expected), {})


@pytest.mark.parametrize(("n_pairs", "phrase"), [(0, "n_pairs is 0"), (257, "only 256 different keys")])
def test_recall_refuses_a_number_of_pairs_that_it_cannot_show(zoo, n_pairs, phrase):
    assert zoo.train("dnc_ppo", "Recall-v0", f"--env-kwargs n_pairs:{n_pairs}").is_refusal(phrase)


def test_cartpole_without_velocities_is_cartpole_otherwise():
    hidden, whole = gym.make("CartPoleNoVel-v1"), gym.make("CartPole-v1")
    assert hidden.spec.max_episode_steps == 500
    np.testing.assert_equal(hidden.reset(seed=0)[0], whole.reset(seed=0)[0] * [1, 0, 1, 0])
    for _ in range(8):
        ours, theirs = hidden.step(1), whole.step(1)
        np.testing.assert_equal(ours, (theirs[0] * [1, 0, 1, 0], *theirs[1:]))


@pytest.mark.long
@pytest.mark.parametrize("task", POPGYM)
def test_each_easy_task_of_popgym_trains_saves_and_loads(zoo, task):
    run = zoo.train("dnc_ppo", f"popgym-{task}Easy-v0", "-n 64 --eval-freq -1")
    assert zoo(f"evaluate {run.folder} --episodes 3 --json").json["scores"] == run.result["scores"]


@pytest.mark.wide
@pytest.mark.parametrize("flags", ["", pytest.param("--vec-env subproc", marks=pytest.mark.slow)])
def test_masks_are_obeyed_in_training_and_evaluation(zoo, flags):
    assert len(zoo.train("dnc_ppo", "Masked-v0", flags).result["scores"]) == 3  # the toy refuses a masked action


def test_it_plays_a_game(zoo):
    assert zoo.train("dnc_ppo", "TicTacToe-v0").result["metric"] == "match_score"


def test_zero_cells_are_refused_before_a_folder_is_made(zoo):
    assert zoo.train("dnc_ppo", policy_kwargs={"core_kwargs": {"n_cells": 0}}).is_refusal("n_cells is 0")
    assert not Path("logs").exists()


@pytest.mark.wide
def test_enjoy_draws_the_memory_of_each_layer(zoo):
    sizes = []
    for n_layers in (1, 2):
        run = zoo.train("dnc_ppo", "Recall-v0", policy_kwargs={"core_kwargs": {"n_layers": n_layers}}).folder
        assert zoo(f"enjoy {run} --memory memory.png").out.splitlines()[-1] == "memory.png"
        with Image.open("memory.png") as picture:
            sizes.append(picture.size)
    assert sizes[1][0] > 1.5 * sizes[0][0]
    assert zoo(f"enjoy {run} --memory memory.txt").is_refusal(".png")
    assert zoo(f"enjoy {run} --memory nowhere/memory.png").is_refusal("folder that exists")
    assert zoo(f"enjoy {zoo.train('ppo_lstm').folder} --memory other.png").is_refusal("no external memory")
    assert not Path("other.png").exists()


@pytest.mark.long
def test_recall_is_learned_and_carries_over_to_more_pairs(zoo):
    run = zoo("train --algo dnc_ppo --env Recall-v0 --seed 0 -n 100000")
    assert run.result["mean"] > 0.9  # chance is 0.125
    assert zoo(f"evaluate {run.folder} --env-kwargs n_pairs:16 --json").json["mean"] > 0.8
