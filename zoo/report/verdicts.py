"""Says in words who leads, and whether that is certain."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from zoo.report.board import Leaderboard, LogRow, Overall, Row, Standing, Table
from zoo.report.labels import listed

_FEW_SEEDS = 5


class Summary(NamedTuple):
    """Who is best among the agents that were ``given`` one kind of input."""

    given: str
    text: str
    overall: Overall | None  # the comparison that the text quotes


def short_names(rows: Sequence[Row | Standing | LogRow], place: str = "rank") -> list[str]:
    """Name each row for a sentence: by its algorithm, and by its number too if the algorithm has several rows."""
    counts = Counter(row.algo for row in rows)
    return [row.algo if counts[row.algo] == 1 else f"{row.algo} ({place} {n})" for n, row in enumerate(rows, 1)]


def of_table(table: Table) -> str:
    """Say who leads on a task, and warn if its seeds are too few."""
    rows, leader = table.rows, short_names(table.rows)[0]
    rivals = [rank for rank, row in enumerate(rows, 1) if 1 in row.too_close_to]
    level = [rank for rank, row in enumerate(rows, 1) if row.mean == rows[0].mean]
    if len(rows) == 1:
        text = f"{leader} is the only entry."
    elif not rivals:
        text = f"{leader} leads, and its lead is significant."
    elif len(level) > 1:
        text = f"{_named(rows, level, 'and')} share the highest mean."
        others = [rank for rank in rivals if rank not in level]
        text += f" Their lead over {_named(rows, others, 'or')} is not significant." if others else ""
    else:
        text = f"{leader} has the highest mean, but its lead over {_named(rows, rivals, 'or')} is not significant."
    fewest = min((len(row.seeds) for row in rows if not row.is_controller), default=_FEW_SEEDS)
    if fewest == 1:
        return f"{text} A row with one seed has no interval and never differs significantly: run more seeds."
    return text + f" {fewest} seeds are too few to trust an interval if runs sometimes fail." * (fewest < _FEW_SEEDS)


def other_ties(table: Table) -> list[str]:
    """Name groups of rows below the first in which no lead is significant, so that each such pair is in one."""
    ties = {(other, rank) for rank, row in enumerate(table.rows, 1) for other in row.too_close_to if other > 1}
    groups, named = [], set[tuple[int, int]]()
    for pair in sorted(ties):
        if pair not in named:
            group = [*pair]
            for rank in range(2, len(table.rows) + 1):
                group += [rank] * all((min(rank, other), max(rank, other)) in ties for other in group)
            named.update(combinations(sorted(group), 2))
            groups.append(_named(table.rows, sorted(group), "and"))
    return [f"Below the first row, too close to call: {'; '.join(groups)}."] if groups else []


def _named(rows: Sequence[Row], ranks: list[int], last: str) -> str:
    """Name some rows by their algorithms, as in "qep (ranks 2 to 4, 7) or ppo"."""
    counts, names = Counter(row.algo for row in rows), []
    for algo in dict.fromkeys(rows[rank - 1].algo for rank in ranks):
        own = [rank for rank in ranks if rows[rank - 1].algo == algo]
        runs = [[rank for _, rank in run] for _, run in groupby(enumerate(own), lambda pair: pair[1] - pair[0])]
        numbers = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
        names.append(algo if counts[algo] == 1 else f"{algo} (rank{'s' * (len(own) > 1)} {numbers})")
    return listed(names, last, most=12)


def of_overall(overall: Overall, names: Sequence[str]) -> str:
    """Say who leads over several tasks, and which leads are not significant."""
    close = [
        f"of {better} over {worse}"
        for (better, worse), row in zip(pairwise(names), overall.rows, strict=False)
        if not _beats_next(row)
    ]
    text = f"{names[0]} leads, and its lead over {names[1]} is significant."
    text = text if _beats_next(overall.rows[0]) else f"{names[0]} has the highest IQM."
    if close:
        text += ", nor is that ".join([f" The lead {close[0]} is not significant", *close[1:]]) + "."
    return text


def summarize(board: Leaderboard) -> list[Summary]:
    """For each kind of input on which algorithms met in two tables or more, count who leads where."""
    contests: dict[str, list[Table]] = {}
    for table in board.tables:
        if len({row.algo for row in table.rows}) > 1:
            contests.setdefault(table.given, []).append(table)
    ranked = sorted(contests.items(), key=lambda pair: -len(pair[1]))
    return [_summary(given, tables, board) for given, tables in ranked if len(tables) > 1]


def _summary(given: str, tables: list[Table], board: Leaderboard) -> Summary:
    entered = Counter(algo for table in tables for algo in {row.algo for row in table.rows})
    won = Counter(table.rows[0].algo for table in tables if _leads_other_algorithms(table))
    wins = [f"{algo} on {count} of its {entered[algo]}" for algo, count in won.most_common()]
    text = f"Of {len(tables)} tasks on which algorithms met, {won.total() or 'none'} "
    text += f"{'has' if won.total() < 2 else 'have'} a significant leader{': ' * bool(wins)}{listed(wins)}."
    mixed = [one for one in board.overall if one.given == given and len(_algorithms(one)) > 1]
    widest = max(mixed, key=lambda one: len(_algorithms(one)) * len(one.tables), default=None)
    if widest:
        first, second = widest.rows[:2]
        text += f" Over {len(widest.tables)} tasks that {listed(_algorithms(widest))} share, {first.algo} is first"
        if first.algo != second.algo:
            text += f", and its lead over {second.algo} is {'' if _beats_next(first) else 'not '}significant"
        text += "."
    return Summary(given, text, widest)


def _algorithms(overall: Overall) -> list[str]:
    return [*dict.fromkeys(row.algo for row in overall.rows)]


def _leads_other_algorithms(table: Table) -> bool:
    return not any(1 in row.too_close_to for row in table.rows if row.algo != table.rows[0].algo)


def _beats_next(row: Standing) -> bool:
    return row.beats_next_interval is not None and row.beats_next_interval.low > 0.5
