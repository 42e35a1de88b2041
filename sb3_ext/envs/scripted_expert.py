"""Lets the scripted expert of a task with subgoals act, and records its episodes."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common import nests
from sb3_ext.common.checks import check_choice
from sb3_ext.common.compat import first_values
from sb3_ext.demos import Demonstrations, Episode
from sb3_ext.envs.subgoals import INTERFACE, as_label, check_situation, find_subgoals, situations


class ScriptedExpert:
    """The expert of a task with ``Subgoals``, as a function that ``DAgger`` takes for its ``expert``.

    It ignores the observations that it is called with, and reads the present situation from ``env``.

    :param env: the very environment in which the learner acts
    """

    def __init__(self, env: gym.Env | VecEnv) -> None:
        self.env, self.subgoals = env, find_subgoals(env)
        if not self.subgoals.knows_actions:
            raise ValueError(f"{type(self.subgoals).__name__} has no expert_action: see {INTERFACE}.")

    def __call__(self, observations: Any = None, state: Any = None, starts: Any = None) -> tuple[np.ndarray, None]:
        check_situation(self.env)
        return np.array([self.action(now, self.subgoal(now)) for now in situations(self.env)]), None

    def subgoal(self, situation: Any) -> int:
        """Ask the expert for a subgoal, and check the answer.

        :param situation: a value of the environment's ``situation``
        :return: the subgoal's index
        """
        return as_label(self.subgoals.expert_subgoal(situation), len(self.subgoals.names), "The expert's subgoal")

    def action(self, situation: Any, subgoal: int) -> int:
        """Ask the expert for an action, and check the answer.

        :param situation: a value of the environment's ``situation``
        :param subgoal: the index of the subgoal to act toward
        :return: the action as the environment takes it, with the action space's ``start`` added
        """
        space, answer = self.env.action_space, self.subgoals.expert_action(situation, subgoal)
        return as_label(answer, spaces.flatdim(space), "The expert's action") + int(first_values(space))


def record_expert(
    env: gym.Env, episodes: int, seed: int = 0, labels: Literal["actions", "subgoals"] = "actions"
) -> Demonstrations:
    """Record episodes of the scripted expert of a task with ``Subgoals``.

    :param env: the environment, which is not vectorized
    :param episodes: the number of episodes
    :param seed: the first episode's seed. Episode i is reset with ``seed + i``.
    :param labels: what the demonstrations hold as each step's action: the ``"actions"``, or the ``"subgoals"``
    :return: the demonstrations, with rewards and final observations. With ``"actions"``, they also name the subgoals.
    """
    check_choice(("actions", "subgoals"), labels=labels)
    expert = ScriptedExpert(env)
    subgoals: list[int] = []
    demos = Demonstrations.from_episodes(
        (_play(env, expert, seed + episode, labels, subgoals) for episode in range(episodes)),
        env_id=env.unwrapped.spec.id if env.unwrapped.spec else None,
        observation_space=env.observation_space,
        action_space=env.action_space if labels == "actions" else spaces.Discrete(len(expert.subgoals.names)),
        metadata={"algo": "scripted expert", "seed": seed, "labels": labels},
        source="The scripted expert's episodes",
    )
    if labels == "subgoals":
        return demos
    return replace(demos, subgoals=np.array(subgoals), subgoal_names=tuple(expert.subgoals.names))


def _play(env: gym.Env, expert: ScriptedExpert, seed: int, labels: str, subgoals: list[int]) -> Episode:
    """Play an episode in which the expert keeps to each subgoal until it is reached or missed. Add to ``subgoals``."""
    observations, answers, rewards = [deepcopy(env.reset(seed=seed)[0])], [], []
    check_situation(env)
    task, subgoal, start, terminated, truncated = expert.subgoals, -1, None, False, False
    while not (terminated or truncated):
        (now,) = situations(env)
        if subgoal < 0 or task.is_reached(subgoal, start, now) or task.is_missed(subgoal, start, now):
            subgoal, start = expert.subgoal(now), now
        action = expert.action(now, subgoal)
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(deepcopy(observation))
        answers.append(action if labels == "actions" else subgoal)
        rewards.append(float(reward))
        subgoals.append(subgoal)
    return Episode(nests.stack(observations), np.array(answers), np.array(rewards), bool(terminated))
