"""Gymnasium environments and the ``Subgoals`` interface. Importing the package registers them, and loads none."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym

from sb3_ext.common.lazy import lazy_exports

if TYPE_CHECKING:
    from sb3_ext.envs.recall import RecallEnv
    from sb3_ext.envs.rooms import RoomsEnv, RoomsPixelsEnv
    from sb3_ext.envs.scripted_expert import ScriptedExpert, record_expert
    from sb3_ext.envs.subgoals import Subgoals
    from sb3_ext.envs.symbols import SymbolObservation, encode_text
    from sb3_ext.games import Game

__all__ = [
    "RecallEnv",
    "RoomsEnv",
    "RoomsPixelsEnv",
    "ScriptedExpert",
    "Subgoals",
    "SymbolObservation",
    "encode_text",
    "record_expert",
    "register_game",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    recall=["RecallEnv"],
    rooms=["RoomsEnv", "RoomsPixelsEnv"],
    scripted_expert=["ScriptedExpert", "record_expert"],
    subgoals=["Subgoals"],
    symbols=["SymbolObservation", "encode_text"],
)

_MODULE = "sb3_ext.envs.game_env"
_LINES = "sb3_ext.games:LineGame"
_CONNECT: dict[str, Any] = {"rows": 6, "columns": 7, "gravity": True}


def register_game(env_id: str, game: "type[Game] | str", reference: str = "random", **kwargs: Any) -> None:
    """Register a game as a Gymnasium environment, so that the zoo can train and score agents on it.

    :param env_id: the environment's id, such as ``"Race-v0"``
    :param game: the ``Game`` subclass, or its name as ``"module:Class"``
    :param reference: the player that agents are scored against unless another is named
    :param kwargs: arguments of the game or of ``GameEnv``
    """
    gym.register(env_id, f"{_MODULE}:make_game_env", kwargs={"game": game, "reference": reference} | kwargs)


def _register_without_velocities(name: str, *velocities: int) -> None:
    """Register the latest version of a Gymnasium task with the observations at these indices hidden."""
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
register_game("Pig-v0", "sb3_ext.games:Pig", "mcts:200")
gym.register("Game-v0", f"{_MODULE}:make_game_env")
gym.register("OpenSpiel-v0", f"{_MODULE}:make_open_spiel_env")
gym.register("PettingZoo-v0", f"{_MODULE}:make_petting_zoo_env")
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
