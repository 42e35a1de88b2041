"""Self-play."""

from leaderboard.tables.common import Table, grouped, listed, means, published, score, select, slowest
from zoo.scoring.result import Result

GAMES = ("TicTacToe-v0", "TicTacMo-v0", "Connect3x3-v0", "ConnectFour-v0", "Pig-v0")
OPEN_SPIEL = ("pentago", "y", "clobber", "einstein_wurfelt_nicht", "pig", "quoridor")
_HEAD = "game | opponents | agent | score | by seed | wins / draws / losses | each opponent's wins | steps | training"


def tables() -> list[Table]:
    groups = [results for _, results in sorted(grouped(published("games/*"), _place).items())]
    built_in, untuned = (
        [_cells(each) for each in groups if (each[0].env in GAMES) == is_own] for is_own in (True, False)
    )
    headlines = []
    for game in GAMES[:4]:
        ours, theirs = select("games/alphazero", game), select("games/ppo_mask", game)
        opponents = f"{len(ours[0].match.opponents)} × `{ours[0].match.opponent}`"
        headlines.append([game, opponents, f"{score(ours):.2f}", slowest(ours), f"{score(theirs):.2f}"])
    return [
        Table("docs/games-results.md", _HEAD, built_in),
        Table("docs/games-results.md", f"OpenSpiel's {_HEAD}", untuned),
        Table("README.md", "game | opponents | AlphaZero | its training | MaskablePPO", headlines),
    ]


def _place(result: Result) -> tuple:
    """A row is an agent in one kind of match."""
    match = result.match
    opponent = (len(match.opponent), match.opponent)
    game = (GAMES + OPEN_SPIEL).index(result.env_kwargs.get("game", result.env)), len(match.opponents)
    return game, -match.opening_moves, opponent, result.algo, -match.simulations


def _cells(results: list[Result]) -> list[str]:
    first, matches = results[0], [result.match for result in results]
    counts = [sum(getattr(match.total, name) for match in matches) for name in ("wins", "draws", "losses")]
    rivals = [sum(tally.wins for tally in seat) for seat in zip(*(match.opponents for match in matches), strict=True)]
    return [
        first.env_kwargs.get("game", first.env),
        f"{len(first.match.opponents)} × `{first.match.opponent}`" + ", no opening" * (first.match.opening_moves == 0),
        first.algo + ", bare" * (first.algo == "alphazero" and not first.match.simulations),
        f"{score(results):.3f}",
        listed(means(results)),
        " / ".join(map(str, counts)),
        listed(rivals, "d"),
        f"{first.steps:,}",
        slowest(results),
    ]
