"""The path from an expert to demonstrations, to an imitator, and on to a learner from reward."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from sb3_ext.demos import load_demonstrations
from tests.driver import ROOT, same, weights
from tests.toys import Shapes, scripted
from zoo.config.run_config import check
from zoo.config.sources import parse_pairs
from zoo.envs.pipeline import preprocess_demonstrations

PRETRAINED = ROOT / "zoo" / "pretrained"
CARTPOLE = PRETRAINED / "ppo/CartPole-v1_1/CartPole-v1.zip"
PENDULUM = PRETRAINED / "sac/Pendulum-v1_1/Pendulum-v1.zip"
RESCALED = {"gymnasium.wrappers.RescaleAction": {"min_action": -1, "max_action": 1}}


def matching(path="demos.npz", **kwargs):
    """Write a scripted expert's demonstrations of Match."""
    env = gym.make("Match-v0", **kwargs)
    scripted(env, lambda _: env.unwrapped.cue + env.action_space.start, episodes=20).save(path)
    return path


def test_a_recording_replays_in_the_bare_environment(zoo):
    run = zoo.train("ppo", "CartPole-v1", normalize=True, frame_stack=2, env_kwargs={"max_episode_steps": 10}).folder
    assert zoo(f"record {run} --episodes 30 --seed 5 -o new/demos.npz --stochastic").folder == Path("new/demos.npz")
    demos, env = load_demonstrations("new/demos.npz"), gym.make("CartPole-v1", max_episode_steps=10)
    assert (len(demos), demos.env_id, {*demos.terminated}) == (30, "CartPole-v1", {False, True})
    for index, episode in enumerate(demos.episodes()):
        start = env.reset(seed=5 + index)[0]
        observations, rewards, terminated, _, _ = zip(*map(env.step, episode.actions), strict=True)
        assert np.array_equal(episode.observations, [start, *observations])
        assert (episode.rewards.tolist(), episode.terminated) == (list(rewards), terminated[-1])


@pytest.mark.wide
def test_a_recording_is_under_the_wrappers_unless_asked(zoo):
    run = zoo.train("ppo", "Pendulum-v1", "-n 32", env_wrapper=RESCALED).folder
    bare, wrapped = (
        load_demonstrations(zoo(f"record {run} --episodes 1 {f}").folder) for f in ("-o a", "-o b --wrapped")
    )
    np.testing.assert_allclose(bare.actions, 2 * wrapped.actions, atol=1e-6)
    assert zoo.train("bc", "Pendulum-v1", "--demos a", env_wrapper=RESCALED).is_refusal("made with the actions")
    assert "made with the env_kwargs None" in zoo.train("bc", "Pendulum-v1", "--demos a --env-kwargs g:5").err
    assert zoo.train("advil", "Pendulum-v1", "--demos b", env_wrapper=RESCALED).status == 0
    assert zoo.train("dagger", "Pendulum-v1", f"--expert {run}").is_refusal("env_wrapper", "RescaleAction")


def test_episodes_are_counted_after_they_are_split_at_the_time_limit(zoo):
    np.savez("flat.npz", observations=np.zeros((1000, 3)), actions=np.zeros(1000), terminals=np.zeros(1000))
    given = zoo.train("advil", "Pendulum-v1", "--demos flat.npz --n-demos 3").result["given"]
    assert (given["demonstrations"], given["expert_labels"]) == (3, 600)


def test_a_wrapper_that_only_the_demonstrations_had_is_named(zoo):
    replace(scripted(gym.make("Pendulum-v1")), metadata={"env_wrapper": [{"ClipReward": {}}]}).save("demos.npz")
    assert "made with the env_wrapper [{'ClipReward'" in zoo.train("advil", "Pendulum-v1", "--demos demos.npz").err


@pytest.mark.wide
@pytest.mark.parametrize("kind", ["npz", "imitation", "minari"])
def test_a_recording_trains_as_the_expert_itself_does(kind, zoo):
    assert zoo(f"record {CARTPOLE} --episodes 2 --seed 1000001000 --format {kind} -o demos").status == 0
    from_file, direct = (
        zoo.train("advil", flags=f"{f} --n-demos 1") for f in ("--demos demos", f"--expert {CARTPOLE}")
    )
    assert same(weights(from_file.folder), weights(direct.folder))
    assert from_file.result["given"] == direct.result["given"]


def test_record_loses_nothing_and_keeps_off_the_evaluation_seeds(zoo):
    Path("demos.npz").write_text("mine")
    assert zoo(f"record {CARTPOLE} -o demos.npz").is_refusal("exists", "--force")
    assert zoo(f"record {CARTPOLE} -o demos.npz --format minari --force").is_refusal("exists")
    assert zoo(f"record {CARTPOLE} -o other.npz --seed 1999999999").is_refusal("kept for evaluation")
    assert Path("demos.npz").read_text() == "mine"


def test_the_default_expert_is_pretrained_and_an_offline_run_chooses_no_model(zoo):
    outcome = zoo("train --algo advil --env CartPole-v1 --seed 0 -n 300 --n-demos 2 --final-episodes 5")
    given = outcome.result["given"]
    assert outcome.result["mean"] > 450
    assert [given[key] for key in ("environment_steps", "demonstrations", "expert_labels")] == [0, 2, 1000]
    assert not Path("cache").exists()
    assert not list(outcome.folder.rglob("demonstrations.npz"))
    assert zoo(f"evaluate {outcome.folder} --load-best").is_refusal("offline")
    assert "advil (expert ppo, demonstrations 2)" in zoo("leaderboard").out
    assert "300 updates" in zoo("leaderboard").out


@pytest.mark.wide
def test_another_expert_is_trained_once(zoo, monkeypatch):
    Path("a2c.yml").write_text("default: {n_timesteps: 40}")
    monkeypatch.setattr("zoo.registry.HYPERPARAMS_FOLDER", Path())
    first, second = (zoo.train("advil", "Shapes-v0", "--expert a2c") for _ in range(2))
    assert ["is trained first" in outcome.err for outcome in (first, second)] == [True, False]
    assert same(weights(first.folder), weights(second.folder))
    assert "is trained first" in zoo.train("advil", "Shapes-v0", "--expert a2c --env-kwargs length:3").err


@pytest.mark.wide
def test_dagger_asks_through_the_experts_own_normalization(zoo):
    settings = {"gradient_steps": 200, "round_steps": 500, "n_timesteps": 1500, "policy_kwargs": {}, "frame_stack": 2}
    result = zoo.train("dagger", "Acrobot-v1", "--expert ppo --eval-freq -1", **settings).result
    assert result["mean"] > -150  # random actions get -500
    assert result["given"]["expert_labels"] == result["given"]["environment_steps"] == 1500


@pytest.mark.wide
def test_a_plain_sb3_zip_is_an_expert(zoo):
    PPO("MlpPolicy", "CartPole-v1", seed=0).save("plain")
    assert zoo.train("bc", flags="--expert plain --n-demos 3").result["given"]["demonstrations"] == 3


def test_demonstrations_are_stacked_as_the_learner_sees_frames():
    config = check(parse_pairs(["algo:advil", "env:Shapes-v0", "frame_stack:2"], "-params"))
    task = Shapes(actions="offset", length=2)
    demos = scripted(task, episodes=2)
    seen, (a, b, c, d), zero = preprocess_demonstrations(demos, config, task), demos.observations.tolist(), [0, 0, 0]
    assert seen.observations.tolist() == [zero + a, a + b, zero + c, c + d]
    assert seen.final_observations[1].tolist() == d + demos.final_observations[1].tolist()
    assert seen.actions.tolist() == (demos.actions + 9).tolist()


@pytest.mark.wide
@pytest.mark.parametrize(("algo", "observations"), [("advil", "offset"), ("advil", "image"), ("bc", "dict")])
def test_it_learns_in_spaces_that_the_zoo_converts(algo, observations, zoo):
    kwargs = {"observations": observations, "start": -2}
    flags = f"--demos {matching(**kwargs)} -n 100 --final-episodes 20"
    assert (
        zoo.train(algo, "Match-v0", flags, env_kwargs=kwargs, policy_kwargs={}, learning_rate=1e-3).result["mean"] == 1
    )


@pytest.mark.wide
@pytest.mark.parametrize(("algo", "flag"), [("advil", "--demos given"), ("dagger", "--expert given")])
def test_a_resume_needs_none_of_the_files_that_it_was_given(algo, flag, zoo):
    zoo(f"record {CARTPOLE} --episodes 1 -o given") if algo == "advil" else shutil.copy(CARTPOLE, "given")
    command = zoo.tiny(algo, flags=flag, callback="tests.toys.Interrupt")
    unbroken = zoo(command)
    Path("interrupt").write_text("70 SIGINT")
    assert zoo(command).status == 130
    Path("given").unlink()
    assert same(weights(zoo(f"train --resume logs/{algo}/CartPole-v1_2").folder), weights(unbroken.folder))


@pytest.mark.parametrize(
    ("algo", "env", "flags", "phrases"),
    [
        ("advil", "CartPole-v1", "--demos demos.npz", ["demos.npz", "of Match-v0, not of CartPole-v1"]),
        ("advil", "Match-v0", "--demos demos.npz --n-demos 21", ["--n-demos", "has 20 episodes"]),
        ("advil", "Match-v0", "--demos missing.npz", ["missing.npz does not exist"]),
        ("advil", "Match-v0", "--demos ''", ["--demos: it is empty"]),
        ("advil", "Match-v0", "--demos demos.npz --expert ppo", ["not both"]),
        ("advil", "Match-v0", "--demos demos.npz -params normalize:true", ["standardizes observations itself"]),
        ("advil", "Match-v0", "--n-demos 2", ["nothing to learn from"]),
        ("advil", "CartPole-v1", f"--demos {CARTPOLE}", ["is a model"]),
        ("advil", "Acrobot-v1", f"--expert {CARTPOLE}", ["trained on CartPole-v1"]),
        ("advil", "CartPole-v1", "--expert gail", ["needs an expert itself"]),
        ("dagger", "Match-v0", "--demos demos.npz", ["Pass --expert"]),
        ("ppo", "Match-v0", "--demos demos.npz", ["learns from reward", "advil"]),
    ],
)
def test_bad_training_data_is_refused_before_a_folder_is_made(algo, env, flags, phrases, zoo):
    matching()
    assert zoo.train(algo, env, flags).is_refusal(*phrases)
    assert not Path("logs").exists()


def test_a_missing_extra_is_one_line(zoo, monkeypatch):
    monkeypatch.delitem(sys.modules, "sb3_ext.baselines", raising=False)
    monkeypatch.setitem(sys.modules, "imitation", None)
    assert zoo("train --algo gail").is_refusal('pip install ".[imitation]"')


@pytest.mark.long
@pytest.mark.parametrize(
    ("algo", "env", "least"), [("ppo", "CartPole-v1", 400), ("ppo", "Pendulum-v1", -400), ("sac", "Pendulum-v1", -400)]
)
def test_fine_tuning_starts_from_the_imitators_skill(algo, env, least, zoo):
    imitator = zoo(f"train --algo advil --env {env} --seed 0 --final-episodes 1 --eval-freq -1").folder
    settings = {"normalize": algo == "ppo", "policy_kwargs": {}, "learning_rate": 1e-6, "n_timesteps": 8000}
    rarely = {"n_steps": 500, "batch_size": 500} if algo == "ppo" else {"train_freq": 500}
    result = zoo.train(algo, env, f"-i {imitator} --eval-freq -1 --final-episodes 10", **settings, **rarely).result
    assert result["mean"] > least  # random actions get 22 and -1200
    assert result["given"]["environment_steps"] == 16_000


@pytest.mark.wide
def test_fine_tuning_holds_the_actor_at_first_and_resumes_exactly(zoo):
    imitator = zoo.train("advil", "Pendulum-v1", f"--expert {PENDULUM} --n-demos 1").folder
    command = zoo.tiny("ppo", "Pendulum-v1", f"-i {imitator} -n 640 --save-freq 32", callback="tests.toys.Interrupt")
    unbroken = zoo(command).folder
    first, held, free = (weights(unbroken / f"rl_model_{step}_steps.zip") for step in (32, 160, 192))
    assert [first["action_net.bias"].equal(later["action_net.bias"]) for later in (held, free)] == [True, False]
    assert not first["value_net.bias"].equal(held["value_net.bias"])
    Path("interrupt").write_text("50 SIGINT")
    assert zoo(command).status == 130
    assert same(weights(zoo("train --resume logs/ppo/Pendulum-v1_2").folder), weights(unbroken))
    assert zoo.train("td3", "Pendulum-v1", f"-i {imitator}").is_refusal("td3 cannot start from an agent of advil")


@pytest.mark.wide
@pytest.mark.parametrize("algo", ["dqn", "qep"])
def test_a_critic_that_starts_from_an_imitator_resumes_exactly(zoo, algo):
    imitator = zoo.train("advil", flags=f"--expert {CARTPOLE} --n-demos 1 -n 2").folder
    flags = f"-i {imitator} -n 640 --env-kwargs max_episode_steps:10"  # so a DQN is frozen for 200 steps
    command = zoo.tiny(algo, flags=flags, callback="tests.toys.Interrupt", learning_rate=0.05)
    unbroken = zoo(command)
    assert unbroken.result["given"]["environment_steps"] == 1280
    for number, step in ((2, 50), (3, 250)):
        Path("interrupt").write_text(f"{step} SIGINT")
        assert zoo(command).status == 130
        assert same(weights(zoo(f"train --resume logs/{algo}/CartPole-v1_{number}").folder), weights(unbroken.folder))


def test_training_on_keeps_the_demonstrations_unless_others_are_given(zoo):
    zoo(f"record {CARTPOLE} --episodes 2 -o demos.npz")
    first = zoo("train --algo advil --demos demos.npz -n 2 --final-episodes 1")
    on, other = (zoo(f"train -i {first.folder} -n 2 --final-episodes 1 {flags}") for flags in ("", "--expert ppo"))
    assert on.result["given"] == first.result["given"] | {"trained_agent": True}
    assert other.result["given"]["demonstrations"] == 10
