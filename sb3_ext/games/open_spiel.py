"""OpenSpiel's games (Lanctot et al., 2019) behind the ``Game`` interface."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from sb3_ext.common.extras import require
from sb3_ext.common.spelling import suggest
from sb3_ext.games.chance import CHANCE, distribution
from sb3_ext.games.game import Game, GameError, Positions, overrides_rules
from sb3_ext.games.python_rules import PythonPositions

_TERMINAL = -4  # who moves at the end, to OpenSpiel. Its number for chance is ours.
_Batched = Callable[[Any, Any], np.ndarray]


class OpenSpielGame(Game):
    """One of OpenSpiel's games, which needs the ``open-spiel`` extra.

    Outcomes are OpenSpiel's returns divided by the largest possible one. Not all of its observation tensors say who
    moves, so a plane or an entry for each player is appended, with ones for the player to move. Chance's outcomes have
    OpenSpiel's numbers. A game with hidden information or simultaneous moves raises ``GameError``.

    :param game: OpenSpiel's name, such as ``"breakthrough"`` or ``"quoridor(players=3)"``
    :param parameters: more of the game's parameters, which override those in the name
    """

    def __init__(self, game: str, **parameters: Any) -> None:
        self.name = game
        self._game = _load(game, parameters)
        self.n_players, self.n_actions = self._game.num_players(), self._game.num_distinct_actions()
        self.max_moves = min(self._game.max_game_length(), Game.max_moves)
        if self.has_chance:  # OpenSpiel's length leaves out chance's moves
            self.max_moves += min(self._game.max_chance_nodes_in_history(), 2 * Game.max_moves)
        self._scale = max(abs(self._game.min_utility()), abs(self._game.max_utility())) or 1.0
        shape = self._game.observation_tensor_shape()
        self._shape = (-1, *shape[1:]) if len(shape) == 3 else (-1,)
        self._movers = np.eye(self.n_players, dtype=np.float32).repeat(np.prod(self._shape[1:], dtype=int), axis=1)
        self._is_quoridor = self._game.get_type().short_name == "quoridor"
        self._may_pass = self._is_quoridor and self.n_players > 2
        self._observer = require("open_spiel.python.observation", "open-spiel", game).make_observation(self._game)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), *self.arguments), {"max_moves": self.max_moves}

    def __str__(self) -> str:
        return f"OpenSpiel's {self.name}"

    def initial_state(self) -> Any:
        return self._game.new_initial_state()

    def player(self, state: Any) -> int:
        return state.current_player()

    def legal_actions(self, state: Any) -> list[int]:
        return list(dict.fromkeys(state.legal_actions()))  # quoridor lists some twice

    @property
    def has_chance(self) -> bool:
        return self._game.max_chance_outcomes() > 0

    def chance(self, state: Any) -> np.ndarray | None:
        return _probabilities(*state.chance_outcomes()) if state.is_chance_node() else None

    def next_state(self, state: Any, action: int) -> Any:
        return state.child(self._mend_pass(state, action) if self._may_pass else action)

    def _mend_pass(self, state: Any, action: int) -> int:
        """Return the action to send to OpenSpiel's quoridor, which differs if a boxed-in pawn must pass.

        OpenSpiel 2.0 numbers a pawn's steps from the cell (2, 2), but such a pass by the pawn's own cell. It then takes
        the pass for a step, through a wall or off the board, and crashes or hangs.
        """
        self._observer.set_from(state, 0)
        pawns = self._observer.tensor.reshape(self._shape)[: self.n_players]
        if not pawns[state.current_player()].flat[action] or len(state.legal_actions()) > 1:
            return action
        width = self._shape[-1]
        # In two cells, the pass has the number of a step that may be real. Only the text always shows the walls.
        row, column = divmod(action, width)
        is_step = (
            (row, column) in ((2, 4), (4, 2))
            and width > 6
            and not pawns[:, 2 * row - 2, 2 * column - 2].any()
            and str(state).splitlines()[1 + row + row // 2][1 + 3 * column] == " "
        )
        return action if is_step else 2 * width + 2  # a step of no length

    def outcome(self, state: Any) -> list[float] | None:
        return [value / self._scale for value in state.returns()] if state.is_terminal() else None

    def observe(self, state: Any) -> np.ndarray:
        return self._observe_all([state], np.array([max(state.current_player(), 0)]))[0]  # nobody moves at the end

    def _observe_all(self, states: Any, players: np.ndarray) -> np.ndarray:
        observer, tensors = self._observer, []
        for state, player in zip(states, players.tolist(), strict=True):
            observer.set_from(state, player)
            tensors.append(observer.tensor.tobytes())
        batch = np.frombuffer(b"".join(tensors), np.float32).reshape(len(players), len(observer.tensor))
        return np.concatenate([batch, self._movers[players]], axis=1).reshape(len(players), *self._shape)

    def _play_out(self, states: Any, rng: np.random.Generator) -> np.ndarray:
        pyspiel, seeds = _import_pyspiel(), rng.integers(2**31, size=self.n_players + len(states)).tolist()
        bots = [pyspiel.make_uniform_random_bot(player, seeds.pop()) for player in range(self.n_players)]
        returns = [pyspiel.evaluate_bots(state.clone(), bots, seeds.pop()) for state in states]
        return np.array(returns, np.float32) / self._scale

    def key(self, state: Any) -> Hashable:
        return str(state), self.observe(state).tobytes()

    def action_name(self, state: Any, action: int) -> str:
        return state.action_to_string(action)

    def chance_name(self, state: Any, outcome: int) -> str:
        return state.action_to_string(outcome)

    def positions(self, capacity: int) -> Positions:
        if overrides_rules(self, OpenSpielGame):
            return super().positions(capacity)
        # OpenSpiel's own rollouts know neither the move limit nor what the adapter mends.
        longest = self._game.max_game_length() + self._game.max_chance_nodes_in_history()
        play_out = None if self._is_quoridor or self.max_moves < longest else self._play_out
        return _OpenSpielPositions(self, capacity, self._observe_all, play_out)


class _OpenSpielPositions(PythonPositions):
    """Asks OpenSpiel as little as it can, since the calls take most of the time."""

    def __init__(self, game: Game, capacity: int, observe_all: _Batched, play_out: _Batched | None) -> None:
        super().__init__(game, capacity)
        self._observe_all, self._play_all_out = observe_all, play_out

    def _ask(self, slots: np.ndarray) -> None:
        self.player[slots] = players = np.array([state.current_player() for state in self.states[slots]], int)
        self.over[slots] = is_over = (players == _TERMINAL) | (self.n_moves[slots] >= self.game.max_moves)
        self.legal[slots] = False
        for slot in slots[is_over].tolist():
            self.outcome[slot] = self.game.outcome(self.states[slot]) or 0
        for slot in slots[~is_over & (players == CHANCE)].tolist():
            self.chances[slot] = _probabilities(*self.states[slot].chance_outcomes())
        slots = slots[~is_over & (players != CHANCE)]
        legal = [state.legal_actions() for state in self.states[slots]]
        counts = [*map(len, legal)]
        if 0 in counts:
            raise ValueError("no legal move")
        self.legal[slots.repeat(counts), np.fromiter(chain.from_iterable(legal), np.intp, sum(counts))] = True

    def observe(self, slots: np.ndarray) -> np.ndarray:
        return self._observe_all(self.states[slots], np.where(self.over[slots], 0, self.player[slots]))

    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._play_all_out(self.states[slots], rng) if self._play_all_out else super().play_out(slots, rng)


@lru_cache(maxsize=256)
def _probabilities(*chances: tuple[int, float]) -> np.ndarray:
    outcomes, probabilities = zip(*chances, strict=True)
    return distribution(np.bincount(outcomes, probabilities))[0]


def _import_pyspiel() -> Any:
    return require("pyspiel", "open-spiel", "A game of OpenSpiel")


def _rebuild(cls: type[Game], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Game:
    return cls(*args, **kwargs)


def _load(text: str, parameters: dict[str, Any]) -> Any:
    """Load a game from OpenSpiel, and refuse it if search cannot play it."""
    pyspiel = _import_pyspiel()
    name = str(text).partition("(")[0].strip()
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in kinds:
        raise GameError(f"OpenSpiel has no game {name!r}.{suggest(name, kinds)}")
    try:
        given = pyspiel.game_parameters_from_string(text.replace(" ", "")) | parameters
        given.pop("name", None)
        known = kinds[name].parameter_specification
        if unknown := given.keys() - known.keys():  # OpenSpiel would print its own complaint too
            raise GameError(
                f"OpenSpiel's {name} has no parameter {min(unknown)}. It has: {', '.join(known) or 'none'}."
            )
        game = pyspiel.load_game(name, given)
    except pyspiel.SpielError as error:
        raise GameError(f"OpenSpiel cannot load {text}: {error}") from error
    kind, kind_of = game.get_type(), pyspiel.GameType
    features = {
        "hidden information": kind.information == kind_of.Information.IMPERFECT_INFORMATION,
        "simultaneous moves": kind.dynamics != kind_of.Dynamics.SEQUENTIAL,
    }
    if unsupported := [feature for feature, present in features.items() if present]:
        raise GameError(f"OpenSpiel's {name} has {' and '.join(unsupported)}, which search cannot handle.")
    if kind.chance_mode == kind_of.ChanceMode.SAMPLED_STOCHASTIC:
        raise GameError(f"OpenSpiel's {name} draws its own random numbers, and search needs chance's probabilities.")
    if not kind.provides_observation_tensor:
        raise GameError(f"OpenSpiel's {name} has no observation tensor, so a network cannot see it.")
    return game
