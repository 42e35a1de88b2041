"""Simulations a second in self-play at Connect Four, against OpenSpiel's Python search with the same network."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyspiel
import torch as th
from open_spiel.python.algorithms import mcts

from benchmarks.timing import in_turns, parser_with_device
from sb3_ext import AlphaZero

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


def own_self_play(model: AlphaZero, n_rollouts: int) -> Way:
    model.learn(12 * model.n_games)  # so that the games are at all stages
    n_moves = n_rollouts * model.n_games
    return partial(model.learn, n_moves, reset_num_timesteps=False), n_moves * model.n_simulations


def network_alone(model: AlphaZero, n_calls: int) -> Way:
    batch = th.rand(model.n_games, 2, 6, 7, device=model.device).round()

    @th.inference_mode()
    def run() -> None:
        for _ in range(n_calls):
            model.policy.network(batch)

    return run, n_calls * len(batch)


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--policy", default="MlpPolicy", help="the default is 256 by 256")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    gumbel, puct = (
        WithoutUpdates(args.policy, "ConnectFour-v0", search=rule, seed=0, device=args.device)
        for rule in ("gumbel", "puct")
    )
    n_rollouts = 1 if "ResNet" in type(gumbel.policy).__name__ else 20
    ways = {
        "OpenSpiel's Python search": open_spiel_self_play(gumbel.policy.network, gumbel.n_simulations),
        "self-play, Gumbel (default)": own_self_play(gumbel, n_rollouts),
        "self-play, PUCT": own_self_play(puct, n_rollouts),
        "the network alone, batched": network_alone(gumbel, n_rollouts * gumbel.n_simulations),
    }
    seconds = in_turns({name: call for name, (call, _) in ways.items()}, args.rounds)
    peer, *_, limit = rates = [simulations / seconds[name] for name, (_, simulations) in ways.items()]
    print(f"{gumbel.n_games} games side by side, {gumbel.n_simulations} simulations a move, one thread")
    for name, rate in zip(ways, rates, strict=True):
        print(f"  {name:30} {rate:9,.0f} a second  {rate / peer:5.1f} × OpenSpiel  {rate / limit:4.0%} of the network")


if __name__ == "__main__":
    main()
