"""Gymnasium environments. Importing the package registers them, and imports none of their code."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym

if TYPE_CHECKING:
    from sb3_ext.games import Game

__all__ = ["register_game"]

_MODULE = "sb3_ext.envs.game_env"
_LINES = "sb3_ext.games:LineGame"
_CONNECT: dict[str, Any] = {"rows": 6, "columns": 7, "gravity": True}


def register_game(env_id: str, game: "type[Game] | str", reference: str = "random", **kwargs: Any) -> None:
    """Make a game an environment, and so something that the zoo trains on.

    :param game: its class, or the name of that as ``"module:Class"``
    :param reference: the player that agents are scored against unless another is named
    :param kwargs: arguments of the game or of ``GameEnv``
    """
    gym.register(env_id, f"{_MODULE}:make_game_env", kwargs={"game": game, "reference": reference} | kwargs)


def _register_without_velocities(name: str, *velocities: int) -> None:
    task = max((spec for spec in gym.registry.values() if spec.name == name), key=lambda spec: spec.version or 0)
    gym.register(
        f"{name}NoVel-v{task.version}",
        "sb3_ext.envs.no_velocity:make_no_velocity_env",
        task.reward_threshold,
        max_episode_steps=task.max_episode_steps,
        kwargs={"task": task.id, "velocities": velocities},
    )


register_game("TicTacToe-v0", _LINES, "perfect")
register_game("TicTacMo-v0", _LINES, "mcts:200", columns=5, n_players=3)
register_game("ConnectFour-v0", _LINES, "mcts:1000", in_a_row=4, **_CONNECT)
register_game("Connect3x3-v0", _LINES, "mcts:1000", n_players=3, **_CONNECT)
gym.register("Game-v0", f"{_MODULE}:make_game_env")
gym.register("OpenSpiel-v0", f"{_MODULE}:make_open_spiel_env")
gym.register("Recall-v0", "sb3_ext.envs.recall:RecallEnv")
_register_without_velocities("CartPole", 1, 3)
_register_without_velocities("MountainCar", 1)
_register_without_velocities("MountainCarContinuous", 1)
_register_without_velocities("Pendulum", 2)
_register_without_velocities("LunarLander", 2, 3, 5)
_register_without_velocities("LunarLanderContinuous", 2, 3, 5)
gym.register("Rooms-v0", "sb3_ext.envs.rooms:RoomsEnv", max_episode_steps=100)
gym.register("RoomsPixels-v0", "sb3_ext.envs.rooms:RoomsPixelsEnv", max_episode_steps=100)
gym.register("MontezumaRoom-v0", "sb3_ext.envs.montezuma:MontezumaRoomEnv", max_episode_steps=600)
