"""Prints the tables of docs/memory-results.md from the result files in leaderboard/memory."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

from zoo.scoring.result import Result, read_result

FOLDER = Path(__file__).with_name("memory")
AGENTS = ("dnc", "lstm-core", "ppo_lstm", "ppo")
POPGYM = ("RepeatPreviousEasy", "AutoencodeEasy", "CountRecallEasy", "ConcentrationEasy", "RepeatPreviousMedium")
TASKS = ("CartPoleNoVel-v1", "Recall-v0", *(f"popgym-{name}-v0" for name in POPGYM))
_T = 4.303  # Student's, for 95% of three seeds


def lines() -> list[str]:
    """A row for each task, an empty line, and Recall's intervals for each number of pairs."""
    runs: dict[tuple, list[Result]] = defaultdict(list)
    for path in sorted(FOLDER.rglob("result.json"), key=lambda path: read_result(path).seed):
        result = read_result(path)
        runs[result.env, result.env_kwargs.get("n_pairs", 8), path.parents[1].name].append(result)
    rows = [
        [env, f"{runs[env, 8, 'dnc'][0].steps:,}", *(_seeds(runs[env, 8, agent]) for agent in AGENTS)] for env in TASKS
    ]
    rows += [
        [],
        *([str(pairs), *(_interval(runs["Recall-v0", pairs, agent]) for agent in AGENTS)] for pairs in (8, 16)),
    ]
    return [f"| {' | '.join(row)} |".replace(" -", " −").replace("(-", "(−") if row else "" for row in rows]


def _seeds(results: list[Result]) -> str:
    means = [result.mean for result in results]
    digits = 0 if means and max(means) > 10 else 2
    return f"{fmean(means):.{digits}f} ({', '.join(f'{mean:.{digits}f}' for mean in means)})" if means else "not run"


def _interval(results: list[Result]) -> str:
    assert len(results) == 3
    means = [result.mean for result in results]
    return f"{fmean(means):.3f} ± {_T * stdev(means) / 3**0.5:.3f}"


if __name__ == "__main__":
    print("\n".join(lines()))
