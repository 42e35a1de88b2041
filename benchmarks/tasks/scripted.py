"""Scripted experts for Gymnasium's Taxi and for MiniGrid, which name a subgoal at each step.

An expert is a generator that yields a subgoal and an action, and finds the environment stepped when it goes on.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import minigrid  # noqa: F401 (registers its tasks)
from minigrid.core.actions import Actions
from minigrid.core.constants import DIR_TO_VEC
from minigrid.utils.baby_ai_bot import BabyAIBot, DropSubgoal, OpenSubgoal, PickupSubgoal

from sb3_ext.demos import Demonstrations, Recorder
from sb3_ext.envs import SymbolObservation

Steps = Iterator[tuple[str, int]]
TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))


def make(env_id: str) -> gym.Env:
    return gym.make(env_id) if env_id == TAXI else SymbolObservation(gym.make(env_id))


def record(env_id: str, n_episodes: int, seed: int) -> Demonstrations:
    """Record the task's expert, from the seeds ``seed`` and up."""
    env, subgoals = Recorder(make(env_id)), []
    expert = _taxi if env_id == TAXI else _door_key if "DoorKey" in env_id else _memory if "Memory" in env_id else _bot
    for episode in range(n_episodes):
        env.reset(seed=seed + episode)
        for subgoal, action in expert(env.unwrapped):
            subgoals.append(subgoal)
            if any(env.step(action)[2:4]):
                break
    return env.demonstrations().with_subgoals(subgoals)


def _shortest(start: Hashable, moves: Callable[[Any], Iterable[tuple[int, Any]]], is_goal: Callable) -> list[int]:
    paths, queue = {start: []}, deque([start])
    while not is_goal(state := queue.popleft()):
        for action, after in moves(state):
            if after not in paths:
                paths[after] = [*paths[state], action]
                queue.append(after)
    return paths[state]


def _taxi(env: Any) -> Steps:
    """Drive to the passenger's stand and pick up, and then to the destination's and drop off."""
    *_, passenger, destination = env.decode(env.s)
    for stand, last in ((passenger, 4), (destination, 5)):
        path = _shortest(
            env.s,
            lambda state: ((action, env.P[state][action][0][1]) for action in range(4)),
            lambda state, stand=stand: tuple(env.decode(state))[:2] == env.locs[stand],
        )
        yield from ((f"go to {'RGYB'[stand]}", action) for action in (*path, last))


def _face(env: Any, cell: tuple[int, int]) -> list[int]:
    """Return the fewest actions after which the agent faces a cell. They know the whole grid, as the agent does not."""

    def ahead(state: tuple[int, int, int]) -> tuple[int, int]:
        return state[0] + DIR_TO_VEC[state[2]][0], state[1] + DIR_TO_VEC[state[2]][1]

    def moves(state: tuple[int, int, int]) -> Iterator[tuple[int, tuple[int, int, int]]]:
        if (thing := env.grid.get(*ahead(state))) is None or thing.can_overlap():
            yield Actions.forward, (*ahead(state), state[2])
        yield Actions.left, (*state[:2], (state[2] - 1) % 4)
        yield Actions.right, (*state[:2], (state[2] + 1) % 4)

    return _shortest((*env.agent_pos, env.agent_dir), moves, lambda state: ahead(state) == tuple(cell))


def _find(env: Any, kind: str) -> tuple[int, int]:
    index = next(index for index, thing in enumerate(env.grid.grid) if thing and thing.type == kind)
    return index % env.width, index // env.width


def _door_key(env: Any) -> Steps:
    for subgoal, kind, last in (
        ("get the key", "key", Actions.pickup),
        ("open the door", "door", Actions.toggle),
        ("go to the goal", "goal", Actions.forward),
    ):
        yield from ((subgoal, action) for action in (*_face(env, _find(env, kind)), last))


def _memory(env: Any) -> Steps:
    """Walk back until the cue is in sight, and then to the object that matches it."""
    cue = 1, env.height // 2 - 1
    for action in (Actions.left, Actions.left, *[Actions.forward] * env.width):
        if env.agent_sees(*cue):
            break
        yield "look at the cue", action
    subgoal = f"go to the {env.grid.get(*cue).type}"
    yield from ((subgoal, action) for action in (*_face(env, env.success_pos), Actions.forward))


def _bot(env: Any) -> Steps:
    """Follow MiniGrid's own bot. Its subgoal is the next thing that it plans to do to an object."""
    bot, deeds = BabyAIBot(env), {PickupSubgoal: "pickup", OpenSubgoal: "toggle", DropSubgoal: "drop"}
    while True:
        action = Actions(bot.replan())
        planned = (deeds[type(task)] for task in reversed(bot.stack) if type(task) in deeds)
        yield action.name if action > Actions.forward else next(planned, "go"), action
