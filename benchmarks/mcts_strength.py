"""The reference player mcts:N against OpenSpiel's C++ search with the same N, at Connect Four."""

import argparse
from collections.abc import Sequence

import numpy as np
import pyspiel

from sb3_ext.games import LineGame, Match, MctsPlayer, Player, Position


class OpenSpielMcts(Player):
    """With one rollout a leaf and its solver on, for a game whose actions are numbered as OpenSpiel's."""

    def __init__(self, name: str, n_rollouts: int, c: float = 2.0) -> None:
        self.game = pyspiel.load_game(name)
        rollouts = pyspiel.RandomRolloutEvaluator(n_rollouts=1, seed=1)
        self.bot = pyspiel.MCTSBot(self.game, rollouts, c, n_rollouts, 1000, solve=True, seed=2, verbose=False)

    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> list[int]:
        actions = []
        for position in positions:
            state = self.game.new_initial_state()
            for action in position.moves:
                state.apply_action(action)
            actions.append(self.bot.step(state))
        return actions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=400)
    parser.add_argument("--rollouts", type=int, nargs="+", default=[200, 1000])
    parser.add_argument("--c", type=float, nargs="+", default=[2.0, 1.0], help="OpenSpiel's; its examples use 2")
    args = parser.parse_args()
    game = LineGame(6, 7, 4, gravity=True)
    for n in args.rollouts:
        for c in args.c:
            tally = Match(game, MctsPlayer(n), OpenSpielMcts("connect_four", n, c), args.games).play().total()
            print(f"mcts:{n} against OpenSpiel's with c = {c}: {tally.score:.3f} ({tally.low:.3f} to {tally.high:.3f})")


if __name__ == "__main__":
    main()
