"""Score an agent on fixed seeds, or judge it on a log."""

import argparse
import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

from zoo.cli.agent_choice import add_agent_arguments, chosen_run, is_deterministic, open_agent
from zoo.cli.judging import add_log_arguments, judge
from zoo.cli.opponents import add_match_arguments, load_player, need_game, seat_opponent
from zoo.cli.parsing import EPISODES, INFO, SEED, Parser, whole
from zoo.config.options import FINAL_SEED, N_EVAL_ENVS
from zoo.errors import InputError, blame_run
from zoo.runs.controller_results import keep_result
from zoo.scoring.result import Result, read_result

if TYPE_CHECKING:
    from zoo.agents.agent_file import Agent
    from zoo.scoring.episodes import Scorer

ELO_FORMAT = 1
ELO_GAMES = 12
ELO_SIMULATIONS = 32


def add_arguments(parser: Parser) -> None:
    add_agent_arguments(parser)
    add_match_arguments(parser)
    add_log_arguments(parser)
    add = parser.add_argument
    add("--episodes", "--games", **EPISODES, help="episodes to play (default: as many as in a run's final score)")
    add("--seed", **SEED, default=FINAL_SEED, help="the seed of the first episode (default: that of a final score)")
    add("--n-eval-envs", type=whole(1), default=N_EVAL_ENVS, metavar="N", help="the most episodes played at once")
    add("--info-keywords", **INFO)
    add("--elo", action="store_true", help="rate the models that a run of a game saved, by a round robin")
    add("--json", action="store_true", help="print one result object, and nothing else")


def run(args: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr), _native_output_to_stderr() if args.json else nullcontext():
        report = judge(args) if args.demos or args.columns else _play(args)
    print(report)


def _play(args: argparse.Namespace) -> str:
    agent, scorer = open_agent(args, args.n_eval_envs)
    with closing(scorer):
        return _rate(args, agent, scorer) if args.elo else _score(args, agent, scorer)


@contextmanager
def _native_output_to_stderr() -> Iterator[None]:
    """Redirect what compiled code such as PyBullet prints, which bypasses ``sys.stdout`` and is buffered by C."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


def _score(args: argparse.Namespace, agent: "Agent", scorer: "Scorer") -> str:
    from zoo.scoring.provenance import make_result

    seat_opponent(args, scorer)
    scorer.info_keywords += args.info_keywords or []
    with blame_run("The evaluation failed"):
        scores = scorer.score(agent, args.episodes or scorer.final_episodes, args.seed, is_deterministic(args, agent))
    result = make_result(agent, scores)
    if result.is_controller:
        print(_keep(result, args), file=sys.stderr)
    return result.to_json().rstrip() if args.json else result.summary()


def _keep(result: Result, args: argparse.Namespace) -> str:
    """Put a controller's result among the runs, as it has no run of its own. Return a sentence that says so."""
    if args.seed != FINAL_SEED:
        return "The result is not kept for the leaderboard, as --seed plays other episodes than the runs' scores."
    try:
        folder = keep_result(result, args.folder)
    except OSError as error:
        return f"The result cannot be kept in {args.folder}: {error.strerror}. Choose another folder with -f."
    return f"The result is kept in {folder}, so `leaderboard {args.folder}` ranks it beside the trained agents."


def _rate(args: argparse.Namespace, agent: "Agent", scorer: "Scorer") -> str:
    """Rate the models that a run saved by a round robin, and return the Elo ratings as a table or as JSON."""
    from sb3_ext.games import rate

    table, folder = need_game(scorer, "--elo"), chosen_run(args)
    if args.eval_opponent is not None or args.opponent_simulations is not None or args.stochastic:
        raise InputError(
            "--elo lets a run's models play their best against one another: drop --opponent or --stochastic."
        )
    paths = {steps: folder.model_at(steps) for steps in folder.saved_steps()}
    if folder.model.exists():
        last = max(agent.config.n_timesteps, agent.model.num_timesteps)
        if folder.result.exists():  # a callback may have ended the run short of its budget
            last = read_result(folder.result).steps
        paths = {steps: path for steps, path in paths.items() if steps < min(last, agent.config.n_timesteps)}
        paths[last] = folder.model
    if len(paths) < 2 or table.game.n_players < 2:
        raise InputError("--elo needs a game of two players or more, and a run that kept models with --save-freq.")
    simulations = agent.config.spec.source.simulations(args.eval_simulations, ELO_SIMULATIONS, "--simulations")
    players = [load_player(path, table, args, simulations)[0] for path in paths.values()]
    games = args.episodes or ELO_GAMES
    with blame_run("The evaluation failed"):
        ratings, errors = rate(table.game, players, games, args.seed, table.opening_moves)
    rows = [
        {"steps": steps, "elo": round(rating), "margin": round(1.96 * error)}
        for steps, rating, error in zip(paths, ratings.tolist(), errors.tolist(), strict=True)
    ]
    if args.json:
        report = {"format": ELO_FORMAT, "games_a_pair": 2 * games, "simulations": simulations, "ratings": rows}
        return json.dumps(report, indent=2)
    lines = [f"{row['steps']:>12,} {row['elo']:>6} ± {row['margin']}" for row in rows]
    method = f"Each pair played {2 * games} games, with {simulations} simulations a move. ± is a 95% interval."
    return "\n".join([f"{'steps':>12} {'Elo':>6}", *lines, method])
