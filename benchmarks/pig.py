"""Bare networks at Pig: against perfect play with two players, and against players who hold at 20 with more."""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch as th

from sb3_ext import AlphaZero
from sb3_ext.games import Match, PerfectPlayer, Pig, Player, Position
from sb3_ext.games.pig import HOLD, ROLL


class HoldAtTwenty(Player):
    """A scripted player that rolls until its turn's total is 20, or wins the game."""

    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> list[int]:
        return [ROLL if ROLL in at.legal and at.state.turn_total < 20 else HOLD for at in positions]


@cache
def opponent(n_players: int, goal: int) -> Player:
    return PerfectPlayer(Pig(n_players, goal)) if n_players == 2 else HoldAtTwenty()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="folders of alphazero on Pig-v0")
    parser.add_argument("--games", type=int, default=20_000)
    args = parser.parse_args()
    th.set_num_threads(1)
    for run in args.runs:
        model = AlphaZero.load(run / "Pig-v0.zip")
        game, other = model.game, opponent(model.game.n_players, model.game.goal)
        n_games = args.games + -args.games % game.n_players
        tally = Match(game, model.as_player(0), other, n_games, model.seed or 0, opening_moves=0).play().total()
        print(
            f"{game.n_players} players, seed {model.seed}, against {type(other).__name__}: "
            f"{tally.score:.3f} ({tally.low:.3f} to {tally.high:.3f}) in {n_games:,} games",
            flush=True,
        )


if __name__ == "__main__":
    main()
