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


register_game("TicTacToe-v0", _LINES, "perfect")
register_game("TicTacMo-v0", _LINES, "mcts:200", columns=5, n_players=3)
register_game("ConnectFour-v0", _LINES, "mcts:1000", in_a_row=4, **_CONNECT)
register_game("Connect3x3-v0", _LINES, "mcts:1000", n_players=3, **_CONNECT)
gym.register("Game-v0", f"{_MODULE}:make_game_env")
gym.register("OpenSpiel-v0", f"{_MODULE}:make_open_spiel_env")
gym.register("Recall-v0", "sb3_ext.envs.recall:RecallEnv")
gym.register("CartPoleNoVel-v1", "sb3_ext.envs.no_velocity:CartPoleNoVelEnv", 475.0, max_episode_steps=500)
gym.register("Rooms-v0", "sb3_ext.envs.rooms:RoomsEnv", max_episode_steps=100)
gym.register("RoomsPixels-v0", "sb3_ext.envs.rooms:RoomsPixelsEnv", max_episode_steps=100)
gym.register("MontezumaRoom-v0", "sb3_ext.envs.montezuma:MontezumaRoomEnv", max_episode_steps=600)
