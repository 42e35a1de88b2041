"""Formats a leaderboard as titled grids of text, which the terminal, Markdown and the page all show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zoo.errors import printable
from zoo.learning_source import CONTROLLER
from zoo.report import verdicts
from zoo.report.board import Leaderboard, LogRow, LogTable, Overall, Row, Standing, Table
from zoo.report.labels import listed, row_labels, task_name
from zoo.report.rows import telling_apart
from zoo.report.statistics import Interval


class Cell(NamedTuple):
    text: str = ""
    value: float | None = None  # to sort by


@dataclass
class Sheet:
    """One table as text. Its first two columns are the row's number, which in a ranking is its rank, and its name."""

    source: Table | Overall | LogTable
    title: str
    verdict: str
    headings: list[str]
    rows: list[list[Cell]]
    notes: list[str]

    @property
    def labels(self) -> list[str]:
        """The name of each row."""
        return [row[1].text for row in self.rows]


def make_sheets(board: Leaderboard) -> list[Sheet]:
    """Format each task's table, each comparison across tasks, and then each log's table."""
    comparisons, titles = [_of_overall(overall, board.tables) for overall in board.overall], Counter[str]()
    for sheet in comparisons:
        titles[sheet.title] += 1
        sheet.title += f" ({titles[sheet.title]})" * (titles[sheet.title] > 1)
    return [*map(_of_table, board.tables), *comparisons, *(_of_log(table, board.logs) for table in board.logs)]


def _of_table(table: Table) -> Sheet:
    rows = table.rows
    digits = _digits([row.mean for row in rows])
    trials = {row.tuning_trials for row in rows if not row.is_controller}
    columns = {
        table.metric.replace("_", " "): [_number(row.mean, f".{digits}f", _footnote_marks(row)) for row in rows],
        "95% interval": [_interval(row.interval, digits) for row in rows],
        "worst": [_number(min(row.seed_means) if row.interval else None, f".{digits}f") for row in rows],
        "seeds": [_number(len(row.seeds) or None, "d") for row in rows],
        "trials": [_number(row.tuning_trials if any(trials) and not row.is_controller else None, ",d") for row in rows],
        "steps": [_number(row.steps, ",.0f", f" {row.budget_unit}".removesuffix(" environment steps")) for row in rows],
        "labels": [_number(row.expert_labels or None, ",.0f") for row in rows],
        "time": [_number(row.train_seconds, ",.1f", " s" + "‡" * _in_torch(row)) for row in rows],
    }
    for name in dict.fromkeys(name for row in rows for name in row.info):
        heading = f"info {name}" if name in (*columns, "#", "algorithm") else name
        columns[printable(heading)] = [_number(row.info.get(name), ",.6g") for row in rows]
    notes = verdicts.other_ties(table)
    if len(trials) > 1:
        notes.append("The rows had unequal numbers of trials by `tune`. Only those with as many had the same effort.")
    if any(row.is_controller for row in rows):
        notes.append("§ Your own controller, as the baseline to beat. It is not trained, so it has no seeds or steps.")
    if any(row.capped_episodes for row in rows):
        notes.append(f"* Some episodes were stopped at the cap of {'max_moves' if table.match else 'eval_max_steps'}.")
    if others := dict.fromkeys(row.scored_by for row in rows if row.scored_by):
        notes.append(f"† Scored differently: by {' or '.join(others)}. `evaluate` gives a comparable score.")
    if any(map(_in_torch, rows)):
        notes.append("‡ Trained in torch, without the algorithm's compiled kernels.")
    if any(row.compiled == "partly" for row in rows):
        notes.append("Runs that trained partly in compiled kernels and partly in torch have no time that compares.")
    kind = "controllers alone" if table.given == CONTROLLER else f"given {table.given}"
    return _sheet(table, f"{task_name(table)}, {kind}", verdicts.of_table(table), columns, notes)


def _of_log(table: LogTable, tables: list[LogTable]) -> Sheet:
    rows = table.rows
    digits = _digits([value for row in rows for value in (row.estimate, row.log_return) if value is not None])
    columns = {
        "agreement": [_number(row.agreement, ".3f") for row in rows],
        "baseline": [_number(row.baseline, ".3f") for row in rows],
        "estimate": [_number(row.estimate, f".{digits}f", "!" * bool(row.uncovered)) for row in rows],
        "interval": [_interval(row.interval, digits) for row in rows],
        "log's return": [_number(row.log_return, f".{digits}f") for row in rows],
        "covered": [Cell(_covered(row)) for row in rows],
        "held out": [_number(row.held_out, ",d", f" of {table.episodes:,}") for row in rows],
        "seeds": [_number(len(row.seeds), "d") for row in rows],
    }
    verdict = "The rows are not ranked, as an agent that agrees more with the log may still earn less."
    notes = [
        "Agreement is with the held-out episodes' actions, and the baseline is that of the commonest or mean action."
    ]
    if not all(row.held_out for row in rows):
        notes.append("With no episode held out, agreement is measured on those that the agent trained on.")
    if has_estimate := any(row.estimate is not None for row in rows):
        notes.append("The estimate is of the return, by fitted Q evaluation. The interval spans those of all seeds.")
    if leaving := [name for name, row in zip(verdicts.short_names(rows, "row"), rows, strict=True) if row.uncovered]:
        what = "the estimate cannot be trusted" if has_estimate else "the log cannot say how well it acts"
        notes.append(
            f"{'! ' * has_estimate}The policy of {' and of '.join(leaving)} leaves what the log covers, so {what}."
        )
    is_unique = [other.log for other in tables].count(table.log) == 1
    name = table.log if is_unique else f"{table.log} (fingerprint {table.fingerprint})"
    return _sheet(table, f"{name}, judged on the log without a simulator", verdict, columns, notes)


def _covered(row: LogRow) -> str:
    covered = len(row.seeds) - row.uncovered
    return "yes" if not row.uncovered else f"{covered} of {len(row.seeds)}" if covered else "no"


def _digits(scores: list[float]) -> int:
    return 1 if min(map(abs, scores), default=0) >= 10 else 3


def _in_torch(row: Row) -> bool:
    return row.compiled is False and row.train_seconds is not None


def _footnote_marks(row: Row) -> str:
    return "*" * bool(row.capped_episodes) + "†" * bool(row.scored_by) + "§" * row.is_controller


def _of_overall(overall: Overall, tables: list[Table]) -> Sheet:
    rows = overall.rows
    columns = {
        "IQM": [_number(row.iqm, ".3f") for row in rows],
        "95% interval": [_interval(row.interval, 3) for row in rows],
        "chance to beat the next": [_number(row.beats_next, ".2f") for row in rows],
        "its 95% interval": [_interval(row.beats_next_interval, 2) for row in rows],
    }
    tasks = "; ".join(task_name(tables[index]) for index in overall.tables)
    notes = [f"IQM is the interquartile mean of the scores, scaled from 0 to 1, on: {tasks}."]
    algos = listed(sorted({row.algo for row in rows}))
    envs = listed([*dict.fromkeys(tables[index].env for index in overall.tables)], most=3)
    title = f"Over {len(overall.tables)} tasks, given {overall.given}: {algos} on {envs}"
    return _sheet(overall, title, verdicts.of_overall(overall, verdicts.short_names(rows)), columns, notes)


def _sheet(
    source: Table | Overall | LogTable, title: str, verdict: str, columns: dict[str, list[Cell]], notes: list[str]
) -> Sheet:
    """Put the rank and the name before ``columns``, and leave out the columns that are empty."""
    rows: Sequence[Row | Standing | LogRow] = source.rows
    labels = row_labels([row.algo for row in rows], _variants(rows))
    columns = {
        "row" if isinstance(source, LogTable) else "#": [_number(rank, "d") for rank in range(1, len(rows) + 1)],
        "algorithm": [Cell(printable(label)) for label in labels],
    } | {heading: cells for heading, cells in columns.items() if any(cell.text for cell in cells)}
    grid = [list(row) for row in zip(*columns.values(), strict=True)]
    return Sheet(source, printable(title), printable(verdict), list(columns), grid, list(map(printable, notes)))


def _variants(rows: Sequence[Row | Standing | LogRow]) -> list[dict[str, Any]]:
    """Return the settings that label each row, without those that a reader does not need."""
    variants = [row.variant for row in rows]
    for algo in {row.algo for row in rows}:
        own = [index for index, row in enumerate(rows) if row.algo == algo]
        if isinstance(rows[0], Standing):  # which has all that was compared on any task
            given = [{key: value for key, value in variants[index].items() if value is not None} for index in own]
            for index, variant in zip(own, telling_apart(given), strict=True):
                variants[index] = variant
        if any(variants[index].get("simulations") for index in own):
            for index in own:
                variants[index] = variants[index] | {"simulations": variants[index].get("simulations")}
    return variants


def _number(value: float | None, form: str, suffix: str = "") -> Cell:
    return Cell() if value is None else Cell(format(value, form) + printable(suffix), value)


def _interval(interval: Interval | None, digits: int) -> Cell:
    return Cell(f"{interval.low:.{digits}f} to {interval.high:.{digits}f}", interval.low) if interval else Cell()
