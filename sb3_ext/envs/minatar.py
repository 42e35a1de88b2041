"""Registers MinAtar's games, which its own package does only for older versions of Gymnasium.

The ids that end in ``-v1`` have each game's own actions, and those in ``-v0`` all six.
"""

import gymnasium as gym

for _game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders"):
    for _version in (0, 1):
        if (_id := f"MinAtar/{_game.title().replace('_', '')}-v{_version}") not in gym.registry:
            gym.register(_id, "minatar.gym:BaseEnv", kwargs={"game": _game, "use_minimal_action_set": bool(_version)})
