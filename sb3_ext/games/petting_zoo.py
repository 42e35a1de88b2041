"""PettingZoo's turn-based environments (Terry et al., 2021) behind the ``Game`` interface."""

import pkgutil
import re
import sys
import warnings
from copy import deepcopy
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_ext.common.checks import check_positive
from sb3_ext.common.extras import require
from sb3_ext.common.spelling import suggest
from sb3_ext.common.storage.names import find_class
from sb3_ext.games.game import Game, GameError

# PettingZoo does not say which of its games these are.
_HIDDEN = ("hanabi", "leduc_holdem", "texas_holdem", "texas_holdem_no_limit", "gin_rummy")
_SIMULTANEOUS = ("rps",)
_CHECKING_WRAPPERS = ("OrderEnforcing", "AssertOutOfBounds", "TerminateIllegal", "CaptureStdout")


class PettingZooState(NamedTuple):
    """A copy of the environment that is never stepped, the rewards so far, and what it shows the player to move."""

    env: Any
    returns: tuple[float, ...]
    player: int | None
    observation: np.ndarray
    legal: list[int]


class PettingZooGame(Game):
    """A turn-based (AEC) environment of PettingZoo, which needs the ``pettingzoo`` extra.

    Each move is made in a copy of the environment, so all of its state must be in attributes that can be copied, and
    it must draw no random numbers. Outcomes are the sums of the rewards, divided by ``max_return``. An observation of
    ``[rows, columns, planes]`` gets its planes first, and a plane or an entry for each player says who moves. A game
    that is known to have hidden information or simultaneous moves raises ``GameError``.

    :param game: the name of a classic game, such as ``"connect_four_v3"``; the class of another as ``"module:Class"``,
        or a module whose ``raw_env`` is that class; or an environment, from which a model file cannot rebuild the game
    :param max_return: the largest size that a player's sum of rewards can have
    :param parameters: the arguments of the environment's class
    """

    def __init__(self, game: Any, max_return: float = 1.0, **parameters: Any) -> None:
        check_positive(max_return=max_return)
        if parameters and not isinstance(game, str):
            raise GameError(f"The environment is made already, so it takes no {min(parameters)}.")
        env = _load(game, parameters) if isinstance(game, str) else game
        self.name = _check_kind(env)
        while type(env).__name__.removesuffix("Wrapper") in _CHECKING_WRAPPERS:  # a Position checks the same
            env = env.env
        self.max_return, self._agents, self._env = max_return, list(env.possible_agents), _copy(env)
        self._env.unwrapped.render_mode = None
        actions = [env.action_space(agent) for agent in self._agents]
        if not all(isinstance(space, spaces.Discrete) and space.start == 0 for space in actions):
            raise GameError(f"{self} has the actions {actions[0]}, but search needs Discrete ones that start at 0.")
        self.n_players, self.n_actions = len(self._agents), max(int(space.n) for space in actions)

    def __str__(self) -> str:
        return f"PettingZoo's {self.name}"

    def initial_state(self) -> PettingZooState:
        self._env.reset()
        return self._state(_copy(self._env), (0.0,) * self.n_players)

    def player(self, state: PettingZooState) -> int:
        return state.player or 0

    def legal_actions(self, state: PettingZooState) -> list[int]:
        return state.legal

    def next_state(self, state: PettingZooState, action: int) -> PettingZooState:
        env = _copy(state.env)
        env.step(action)
        rewards = (float(env.rewards.get(agent, 0)) for agent in self._agents)
        return self._state(env, tuple(total + reward for total, reward in zip(state.returns, rewards, strict=True)))

    def _state(self, env: Any, returns: tuple[float, ...]) -> PettingZooState:
        def is_out(agent: Any) -> bool:
            return env.terminations[agent] or env.truncations[agent]

        while not all(map(is_out, env.agents)) and is_out(env.agent_selection):
            env.step(None)  # the others play on
        agent, is_over = env.agent_selection, all(map(is_out, env.agents))
        player, seen, space = self._agents.index(agent), env.observe(agent), env.observation_space(agent)
        mask = env.infos.get(agent, {}).get("action_mask")
        if isinstance(space, spaces.Dict) and "action_mask" in space.spaces:
            mask, keys = seen["action_mask"], [key for key in space.spaces if key != "action_mask"]
            space = space[keys[0]] if len(keys) == 1 else spaces.Dict({key: space[key] for key in keys})
            seen = seen[keys[0]] if len(keys) == 1 else seen
        legal = list(range(env.action_space(agent).n)) if mask is None else np.flatnonzero(mask).tolist()
        return PettingZooState(env, returns, None if is_over else player, self._encode(space, seen, player), legal)

    def _encode(self, space: spaces.Space, seen: Any, player: int) -> np.ndarray:
        has_planes = isinstance(space, spaces.Box) and len(space.shape) == 3
        array = np.moveaxis(seen, -1, 0) if has_planes else np.asarray(spaces.flatten(space, seen))
        movers = np.zeros((self.n_players, *array.shape[1:]), bool)
        movers[player] = True
        return np.concatenate([array, movers], dtype=bool if array.dtype == bool else np.float32)

    def outcome(self, state: PettingZooState) -> list[float] | None:
        if state.player is not None:
            return None
        if (largest := max(map(abs, state.returns))) > self.max_return:
            raise ValueError(f"a player's rewards sum to ±{largest:g}, so max_return must be at least that")
        return [total / self.max_return for total in state.returns]

    def observe(self, state: PettingZooState) -> np.ndarray:
        return state.observation

    def key(self, state: PettingZooState) -> tuple[Any, ...]:
        return state.returns, state.player, state.observation.tobytes()

    def board(self, state: PettingZooState) -> np.ndarray | None:
        # A game has one if it shows its first player a plane for each player's pieces, as Connect Four does.
        if state.observation.shape[:-2] != (2 * self.n_players,) or self._agents[0] not in state.env.agents:
            return None
        seen = state.env.observe(self._agents[0])
        planes = np.asarray(seen.get("observation", ()) if isinstance(seen, dict) else seen)
        if planes.ndim != 3 or not np.isin(planes, (0, 1)).all() or planes.sum(axis=-1).max() > 1:
            return None
        return np.where(planes.any(axis=-1), planes.argmax(axis=-1), -1)

    def render(self, state: PettingZooState) -> str:
        if "ansi" not in state.env.metadata.get("render_modes", ()):
            return str(state.observation[: -self.n_players][:2].astype(float))
        env = _copy(state.env)
        env.unwrapped.render_mode = "ansi"
        return str(env.render())


def is_petting_zoo(env: Any) -> bool:
    """Tell whether something is one of PettingZoo's environments, without importing that."""
    return (module := sys.modules.get("pettingzoo")) is not None and isinstance(env, module.AECEnv | module.ParallelEnv)


def _load(text: str, parameters: dict[str, Any]) -> Any:
    pettingzoo = require("pettingzoo", "pettingzoo", "A game of PettingZoo")
    modules = [module.name for module in pkgutil.iter_modules(import_module("pettingzoo.classic").__path__)]
    classics = {_without_version(name): name for name in sorted(modules) if _without_version(name) != name}
    typed = re.sub(r"^(pettingzoo\.)?classic[./]", "", text.strip()).replace("-v", "_v")
    _refuse_by_name(typed)
    name = classics.get(typed, typed)
    if name in classics.values():
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # older versions have only this
                cls = import_module(f"pettingzoo.classic.{name}").raw_env
        except ImportError as error:
            raise GameError(f"PettingZoo's {name} needs the package {error.name}, which is not installed.") from error
        return cls(**parameters)
    is_class = ":" in name or name.rpartition(".")[2][:1].isupper()
    try:
        cls = find_class(name if is_class else f"{name}:raw_env", (pettingzoo.AECEnv, pettingzoo.ParallelEnv))
    except LookupError as error:
        hint = suggest(typed, classics.values()) or f" As a game of your own, {error}."
        raise GameError(f"PettingZoo has no classic game {text!r}.{hint}") from error
    return cls(**parameters)


def _without_version(name: str) -> str:
    return re.sub(r"_v\d+$", "", name)


def _refuse_by_name(name: str) -> None:
    for feature, names in (("hidden information", _HIDDEN), ("simultaneous moves", _SIMULTANEOUS)):
        if _without_version(name) in names:
            raise GameError(f"PettingZoo's {name} has {feature}, which search cannot handle.")


def _check_kind(env: Any) -> str:
    """Refuse an environment that search cannot play, and return the name of any other."""
    if not is_petting_zoo(env):
        raise GameError(f"game must be an environment of PettingZoo or its name, not {env!r}.")
    metadata = getattr(env, "metadata", {})
    name = metadata.get("name", type(env.unwrapped).__name__)
    _refuse_by_name(name)
    if not hasattr(env, "last") or metadata.get("is_parallelizable"):
        raise GameError(
            f"PettingZoo's {name} has simultaneous moves, which search cannot handle: it is a ParallelEnv, or its "
            "metadata says is_parallelizable."
        )
    return name


def _copy(env: Any) -> Any:
    """Copy an environment by its attributes, as ``deepcopy`` would call the constructor of most, and so reset them."""
    layers = [env]
    while is_petting_zoo(inner := vars(layers[-1]).get("env")):
        layers.append(inner)
    memo = {id(layer): object.__new__(type(layer)) for layer in layers}
    for layer in layers:
        for name, value in vars(layer).items():
            try:
                vars(memo[id(layer)])[name] = value if _is_constant(value) else deepcopy(value, memo)
            except Exception as error:
                raise GameError(f"Search must copy the environment, but its {name} cannot be: {error}") from error
    return memo[id(env)]


def _is_constant(value: Any) -> bool:
    """Tell whether copies may share an attribute: spaces, which are slow to copy, and what pygame draws with."""
    parts = value.values() if type(value) is dict and value else [value]
    return all(isinstance(part, spaces.Space) or type(part).__module__.startswith("pygame") for part in parts)
