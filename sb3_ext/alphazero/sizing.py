"""The defaults that depend on the game, which are read off a few random games."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sb3_ext.alphazero.networks import CellNetwork
from sb3_ext.alphazero.thermometer import find_knots, knots_of
from sb3_ext.common.soap import Soap
from sb3_ext.envs.game_env import game_spaces
from sb3_ext.games import Game, Position
from sb3_ext.games.game import first_turn
from sb3_ext.games.players import pick

_MOVES, _GAMES = 1000, 40  # the sample ends with the game in which it reaches either, unless that runs on and on
_BUFFER_POSITIONS, _BUFFER_BYTES = 50_000, 400_000_000


class Sample(NamedTuple):
    """What random play shows of a game."""

    observations: np.ndarray  # [B, inputs]
    length: float  # the mean number of the players' moves in a game
    branching: float  # the mean number of legal moves
    acts_on_cells: bool  # whether the observation is a board, and the actions go through its cells in order

    @property
    def is_short(self) -> bool:
        return self.length < 15


def sample_game(game: Game) -> Sample:
    """Play the same random games at every call."""
    rng, turn = np.random.default_rng(0), first_turn(game)
    observations, counts, n_games = [turn.observe()], [len(turn.legal)], 0
    moves: list[tuple[int, int]] = []  # the index of an observation that the next one follows, and the action between
    while n_games < _GAMES and len(counts) < _MOVES:
        position, n_games, action = Position(game), n_games + 1, None
        while (position := position.roll(rng)).outcome is None and len(counts) < 3 * _MOVES:
            moves += [] if action is None else [(len(observations) - 1, action)]
            observations.append(position.observe(observations[0].shape))
            counts.append(len(position.legal))
            position = position.play(action := pick(position.legal, rng))
    length, acts_on_cells = max(len(counts) - 1, 1) / n_games, _acts_on_cells(observations, moves, int(game.n_actions))
    return Sample(np.reshape(observations, (len(counts), -1)), length, np.mean(counts).item(), acts_on_cells)


def _acts_on_cells(observations: list[np.ndarray], moves: list[tuple[int, int]], n_actions: int) -> bool:
    """Whether each action changes the cell that its number points to, as placing or lifting a piece does.

    The planes of all cells may change with the player to move. So it is asked whether that cell ever holds afterwards
    what such a cell ever held before.
    """
    shape = observations[0].shape
    if len(shape) != 3 or min(shape[1:]) < 3 or not (per_cell := n_actions // (shape[1] * shape[2])):
        return False
    boards = np.reshape(observations, (len(observations), shape[0], -1))
    cells = [(index, action // per_cell) for index, action in moves if action // per_cell < boards.shape[2]]
    before, after = ({boards[index + later, :, cell].tobytes() for index, cell in cells} for later in (0, 1))
    return 2 * len(cells) > len(moves) and before.isdisjoint(after) and bool(np.isin(boards, (0, 1)).all())


def default_arguments(game: Game, sample: Sample) -> dict[str, Any]:
    """Return what None stands for among AlphaZero's arguments."""
    position_bytes = (
        5 * int(game.n_actions) + np.dtype(game_spaces(game)[0].dtype).itemsize * sample.observations.shape[1]
    )
    return {
        # With fewer simulations than the moves that are worth a look, self-play never finds the defences.
        "n_simulations": 8 if sample.branching <= 5 else 16 if sample.branching <= 40 else 32,
        "buffer_size": min(_BUFFER_POSITIONS, _BUFFER_BYTES // position_bytes),
        "value_lambda": 0.95 if game.has_chance else 0.8 if sample.is_short else 0.9,
        "prior_temperature": 1.25 if sample.branching < 10 else 1.5,
        "c_scale": 1.0 if game.has_chance else 0.1 if sample.is_short else 0.5,
        "blunder_rate": round(min(game.n_players / sample.length, 0.1), 3) if game.n_players > 2 else 0.0,
        "playing_blunder_rate": 0.8 if game.n_players > 2 else 0.0,
    }


def default_network(game: Game, sample: Sample) -> dict[str, Any]:
    """Return the default ``policy_kwargs`` of ``AutoPolicy``."""
    if sample.acts_on_cells and not sample.is_short:
        return {"network_class": CellNetwork, "optimizer_class": Soap}
    return default_mlp(game, sample)


def default_mlp(game: Game, sample: Sample) -> dict[str, Any]:
    """Return the default ``policy_kwargs`` of an MLP."""
    width = 128 if sample.observations.shape[1] + int(game.n_actions) < 400 else 256
    # A short game is learned within a few hundred updates, where many cheap ones do more than a few good ones.
    optimizer = {} if sample.is_short else {"optimizer_class": Soap}
    return {"net_arch": [width, width], "knots": find_knots(sample.observations)} | optimizer


def mlp_in(state_dict: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the ``policy_kwargs`` of the MLP that a policy's ``state_dict`` is for, or None for another network."""
    widths = [len(tensor) for name, tensor in state_dict.items() if re.fullmatch(r"network\.layers\.\d+\.bias", name)]
    encoder = {
        name.removeprefix("network.encoder."): tensor for name, tensor in state_dict.items() if ".encoder." in name
    }
    return {"net_arch": widths[:-1], "knots": knots_of(**encoder) if encoder else []} if widths else None
