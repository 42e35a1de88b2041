"""Score an agent on fixed seeds."""

import argparse
import sys
from contextlib import closing, redirect_stdout

from zoo.cli.agent_choice import add_agent_arguments, open_agent
from zoo.cli.parsing import whole
from zoo.config.options import EVAL_WIDTH, FINAL_SEED, MAX_EPISODES
from zoo.errors import blame_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    add = parser.add_argument
    add("--episodes", type=whole(1, MAX_EPISODES), default=100, metavar="N", help="default: 100")
    add("--seed", type=whole(0, 2**32 - 1), default=FINAL_SEED, help="of the first episode (default: as a final score)")
    add("--n-eval-envs", type=whole(1), default=EVAL_WIDTH, metavar="N", help="episodes played at once")
    add("--json", action="store_true", help="print one result object, and nothing else")


def run(args: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr):
        agent, scorer = open_agent(args, args.n_eval_envs)
        from zoo.scoring.provenance import make_result

        with closing(scorer), blame_run("The evaluation failed"):
            result = make_result(agent, scorer.score(agent, args.episodes, args.seed, not args.stochastic))
    print(result.to_json().rstrip() if args.json else result.summary())
