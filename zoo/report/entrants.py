"""Matches an algorithm's rows across tasks, although each task has its own hyperparameters."""

import json
from collections import Counter, defaultdict

from zoo.report.board import Row

_Settings = frozenset[tuple[str, str]]


def find_entrants(algo: str, rows_by_task: dict[int, list[Row]]) -> dict[str, dict[int, Row]]:
    """Group one algorithm's equally tuned rows into entrants, the variants that can be compared across tasks.

    A setting's value names a variant if the setting varies on at least two tasks, and the value was tried on all of
    those. A number of demonstrations names one wherever it varies, and a lack of actions or a number of trials
    always does. If several rows of a task have the same name, the one whose settings are most like those on the other
    tasks stands for it.

    :return: each entrant's row on each task, by the entrant's name, which is ``[algo, variant]`` as JSON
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
    naming |= {pair for pair in tasks_trying if pair[0] == "n_demos"} | {("no_actions", "true")}
    naming |= {pair for pair in tasks_with if pair[0] == "tuning_trials"}

    entrants: dict[str, dict[int, Row]] = defaultdict(dict)
    for task, rows in rows_by_task.items():
        rivals: dict[_Settings, list[tuple[int, Row]]] = defaultdict(list)
        for row, pairs in zip(rows, settings[task], strict=True):
            rivals[pairs & naming].append((sum(tasks_with[pair] for pair in pairs), row))
        for pairs, candidates in rivals.items():
            most = max(similarity for similarity, _ in candidates)
            closest = [row for similarity, row in candidates if similarity == most]
            if len(closest) == 1:  # breaking a tie by score would bias the comparison
                variant = {key: json.loads(value) for key, value in sorted(pairs)}
                entrants[json.dumps([algo, variant])][task] = closest[0]
    return entrants


def _pairs(row: Row, keys: set[str]) -> _Settings:
    return frozenset((key, json.dumps(row.settings.get(key), sort_keys=True)) for key in keys)
