"""Simulations a second in self-play at Connect Four, against OpenSpiel's Python search with the same network."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyspiel
import torch as th
from open_spiel.python.algorithms import mcts

from benchmarks.tasks.connect_four import CompiledConnectFour, ConnectFour
from benchmarks.timing import in_turns, parser_with_device
from sb3_ext import AlphaZero
from sb3_ext.alphazero.workers import SelfPlayGames

Way = tuple[Callable[[], object], int]
"""A call, and the simulations that it makes."""
PEERS_MOVES = 200


class NetworkEvaluator(mcts.Evaluator):
    """One call of the network for each position, whose answer serves both of the search's questions."""

    def __init__(self, network: th.nn.Module) -> None:
        self.network, self.device = network, next(network.parameters()).device
        self.answers: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def answer(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        if (key := tuple(state.history())) not in self.answers:
            planes = np.array(state.observation_tensor(), np.float32).reshape(1, 3, 6, 7)[:, :2]
            logits, values = self.network(th.from_numpy(planes).to(self.device))
            self.answers[key] = logits.cpu().numpy()[0], values.cpu().numpy()[0]
        return self.answers[key]

    def evaluate(self, state: Any) -> np.ndarray:
        return self.answer(state)[1][:: -1 if state.current_player() else 1]

    def prior(self, state: Any) -> list[tuple[int, float]]:
        weights = np.exp(self.answer(state)[0][legal := state.legal_actions()])
        return list(zip(legal, (weights / weights.sum()).tolist(), strict=True))


class WithoutUpdates(AlphaZero):
    """OpenSpiel's side only plays, so this one does too."""

    def train(self, gradient_steps: int, batch_size: int) -> None:
        pass

    def self_play(self, stack: ExitStack, n_rollouts: int, n_cores: int = 1) -> Way:
        """Keep one call of ``learn`` open, so that its workers have started before the clock does."""
        self.learn(12 * self.n_games)  # so that the games are at all stages
        self._total_timesteps = 10**12
        th.set_num_threads(n_cores)
        games = stack.enter_context(SelfPlayGames(self.game, self._open_moves, self.device.type == "cpu"))
        deadline = time.monotonic() + 60
        while games.n_processes < n_cores and self.device.type == "cpu":
            self._rollout(games)
            if time.monotonic() > deadline:
                sys.exit("The second process did not start.")
        return lambda: [self._rollout(games) for _ in range(n_rollouts)], n_rollouts * self.n_games * self.n_simulations


def open_spiel_self_play(network: th.nn.Module, n_simulations: int) -> Way:
    game, evaluator, rng = pyspiel.load_game("connect_four"), NetworkEvaluator(network), np.random.RandomState(0)
    puct = {"child_selection_fn": mcts.SearchNode.puct_value, "dirichlet_noise": (0.25, 1.0)}
    bot = mcts.MCTSBot(game, 1.0, n_simulations, evaluator, solve=False, random_state=rng, **puct)

    @th.inference_mode()
    def play() -> None:
        nonlocal state
        for _ in range(PEERS_MOVES):
            state = game.new_initial_state() if state.is_terminal() else state
            evaluator.answers.clear()  # neither side keeps anything from one move to the next
            children = bot.mcts_search(state).children
            visits = np.array([child.explore_count for child in children])
            state.apply_action(children[rng.choice(len(children), p=visits / visits.sum())].action)

    state = game.new_initial_state()
    return play, PEERS_MOVES * n_simulations


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--policy", default="MlpPolicy", help="the default is 256 by 256")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    n_rollouts, size = (1, {}) if args.policy in ("ResNetPolicy", "CnnPolicy") else (20, {"net_arch": [256, 256]})

    def make(game: Any = "ConnectFour-v0", **more: Any) -> WithoutUpdates:
        return WithoutUpdates(
            args.policy, game, n_simulations=32, policy_kwargs=size, seed=0, device=args.device, **more
        )

    with ExitStack() as stack:
        ways = {
            "OpenSpiel's Python search": open_spiel_self_play(make().policy.network, 32),
            "self-play": make().self_play(stack, n_rollouts),
            "on two cores": make().self_play(stack, n_rollouts, n_cores=2),
            "with PUCT": make(search="puct").self_play(stack, n_rollouts),
            "a user's CompiledGame": make(CompiledConnectFour()).self_play(stack, n_rollouts),
            "the same in plain Python": make(ConnectFour()).self_play(stack, max(n_rollouts // 10, 1)),
        }
        seconds = in_turns({name: call for name, (call, _) in ways.items()}, args.rounds)
    peer, own, *_ = rates = [simulations / seconds[name] for name, (_, simulations) in ways.items()]
    print("Simulations a second, with 32 a move")
    for name, rate in zip(ways, rates, strict=True):
        print(f"  {name:26} {rate:9,.0f}  {rate / peer:5.1f} × OpenSpiel  {rate / own:5.2f} × self-play")


if __name__ == "__main__":
    main()
