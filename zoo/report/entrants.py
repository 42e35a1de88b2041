"""Matches an algorithm's rows across tasks, though each task has its own tuning."""

import json
from collections import Counter, defaultdict

from zoo.report.board import Row

_Settings = frozenset[tuple[str, str]]


def find_entrants(algo: str, rows_by_task: dict[int, list[Row]]) -> dict[str, dict[int, Row]]:
    """Each entrant's row on each task, by its name, which is ``[algo, variant]`` as JSON.

    A value is part of a name if it is among the alternatives on all of the two or more tasks where its setting varies,
    or is a number of demonstrations among others. Of a task's rows with one name, the most like those on the other
    tasks stands for it.
    """
    keys = {key for rows in rows_by_task.values() for row in rows for key in row.settings}
    settings = {task: [_pairs(row, keys) for row in rows] for task, rows in rows_by_task.items()}
    tasks_with, tasks_varying, tasks_trying = Counter[tuple[str, str]](), Counter[str](), Counter[tuple[str, str]]()
    for own in settings.values():
        seen = frozenset().union(*own)
        alternatives = seen - seen.intersection(*own)
        tasks_with.update(seen)
        tasks_trying.update(alternatives)
        tasks_varying.update({key for key, _ in alternatives})
    naming = {pair for pair, count in tasks_trying.items() if count == tasks_varying[pair[0]] > 1}
    naming |= {pair for pair in tasks_trying if pair[0] == "n_demos"}

    entrants: dict[str, dict[int, Row]] = defaultdict(dict)
    for task, rows in rows_by_task.items():
        rivals: dict[_Settings, list[tuple[int, Row]]] = defaultdict(list)
        for row, pairs in zip(rows, settings[task], strict=True):
            rivals[pairs & naming].append((sum(tasks_with[pair] for pair in pairs), row))
        for pairs, candidates in rivals.items():
            most = max(likeness for likeness, _ in candidates)
            likest = [row for likeness, row in candidates if likeness == most]
            if len(likest) == 1:  # to choose by score would flatter it
                variant = {key: json.loads(value) for key, value in sorted(pairs)}
                entrants[json.dumps([algo, variant])][task] = likest[0]
    return entrants


def _pairs(row: Row, keys: set[str]) -> _Settings:
    return frozenset((key, json.dumps(row.settings.get(key), sort_keys=True)) for key in keys)
