"""Prints the table of docs/games-results.md from the result files in leaderboard/games."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from zoo.scoring.result import Result, read_result

FOLDER = Path(__file__).with_name("games")
GAMES = ("TicTacToe-v0", "TicTacMo-v0", "Connect3x3-v0", "ConnectFour-v0", "OpenSpiel-v0")


def lines() -> list[str]:
    """A row for each agent and kind of match, summed over its seeds."""
    groups: dict[tuple, list[Result]] = defaultdict(list)
    for result in sorted(map(read_result, FOLDER.rglob("result.json")), key=lambda result: result.seed):
        match = result.match
        kind = (-match.opening_moves, len(match.opponent), match.opponent, result.algo, -match.simulations)
        groups[GAMES.index(result.env), *kind].append(result)
    return [f"| {' | '.join(_cells(results))} |" for _, results in sorted(groups.items())]


def _cells(results: list[Result]) -> list[str]:
    first, matches = results[0], [result.match for result in results]
    counts = [sum(getattr(match.total, name) for match in matches) for name in ("wins", "draws", "losses")]
    rivals = [sum(tally.wins for tally in seat) for seat in zip(*(match.opponents for match in matches), strict=True)]
    return [
        first.env_kwargs.get("game", first.env),
        f"`{first.match.opponent}`" + ", no opening" * (first.match.opening_moves == 0),
        first.algo + ", bare" * (first.algo == "alphazero" and not first.match.simulations),
        f"{fmean(result.mean for result in results):.3f}",
        ", ".join(f"{result.mean:.2f}" for result in results),
        " / ".join(map(str, counts)),
        ", ".join(map(str, rivals)),
        f"{first.steps:,}",
        f"{max(result.train_seconds for result in results):,.0f} s",
    ]


if __name__ == "__main__":
    print("\n".join(lines()))
