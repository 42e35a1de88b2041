"""Reads the file of ``--demos``, for a run or for judging an agent."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from sb3_ext.common.extras import MissingExtraError
from sb3_ext.common.spelling import folded
from sb3_ext.demos import (
    Columns,
    DemonstrationError,
    Demonstrations,
    fit_demonstrations,
    load_demonstrations,
    with_spaces,
)
from sb3_ext.demos.categories import index_in, listed
from sb3_ext.demos.columns import COMPONENT, MissingColumnError
from sb3_ext.demos.columns_file import all_names
from sb3_ext.demos.tasks import split_at_time_limit
from zoo.config.env_ids import is_log
from zoo.config.log_schema import LogSchema
from zoo.config.run_config import RunConfig
from zoo.config.trust import trusts_pickle
from zoo.errors import InputError
from zoo.runs.folder import RunFolder


def read_demonstrations(
    source: str, task: gym.Env | None, columns: Columns | None = None, labels: spaces.Space | None = None
) -> Demonstrations:
    """Read demonstrations, and report what is wrong with them as bad input.

    :param task: gives the time limit and the spaces that columns are read into. With None, the data give the spaces.
    :param labels: the space of the actions, if it is not the task's and no column of its own has the subgoals
    """
    try:
        if task is None:
            return with_spaces(load_demonstrations(source, trusts_pickle(), columns))
        names_subgoals = columns and columns.subgoal and columns.subgoal not in columns.actions
        actions = task.action_space if labels is None or names_subgoals else labels
        demos = load_demonstrations(
            source, trusts_pickle(), *((columns, task.observation_space, actions) if columns else ())
        )
        return split_at_time_limit(demos, task.spec)
    except (DemonstrationError, MissingExtraError) as error:
        is_run = Path(source).is_dir() and RunFolder.find(Path(source))
        raise InputError(f"{source} is a run. Pass it as --expert." if is_run else str(error)) from error


def fit_to(task: gym.Env, demos: Demonstrations, labels: spaces.Space | None = None) -> Demonstrations:
    """Do as ``fit_demonstrations`` for a task. ``labels`` is the space of the actions, if it is not the task's."""
    try:
        return fit_demonstrations(
            demos, task.observation_space, task.action_space if labels is None else labels, task.spec
        )
    except DemonstrationError as error:
        raise InputError(str(error)) from error


def require_actions(demos: Demonstrations, user: str) -> None:
    """Report demonstrations that have only states as bad input. ``user`` is what needs their actions."""
    try:
        demos.require_actions(user)
    except DemonstrationError as error:
        raise InputError(str(error)) from error


def read_lone_log(config: RunConfig) -> tuple[RunConfig, Demonstrations | None]:
    """Read the log of a new run that has no environment and no spaces yet.

    :return: the configuration with the log's spaces, and the log. Any other run is returned as it is, without a log.
    """
    if not is_log(config.env) or config.schema:
        return config, None
    log = read_demonstrations(str(config.demos), None, _columns(config.columns, None))
    require_actions(log, config.spec.name)
    return config.replace(log_schema=LogSchema.of(log, is_from_data=log.env_id is None).to_json()), log


def read_log(
    source: str, task: gym.Env, file: str | None, schema: LogSchema | None, labels: spaces.Space | None = None
) -> Demonstrations:
    """Do as ``read_demonstrations`` for an agent that may know the columns of an earlier log.

    :param file: a columns file, or None for the columns that the agent learned from
    :param schema: the agent's. Its categories and ranges go to the file's columns in the same places.
    """
    try:
        return read_demonstrations(source, task, _columns(file, schema), labels)
    except InputError as error:
        if not (isinstance(lack := error.__cause__, MissingColumnError) and schema and schema.columns):
            raise
        if file is None and lack.name and lack.name == schema.columns.reward:
            log = read_log(source, task, None, replace(schema, columns=replace(schema.columns, reward=None)), labels)
            warnings.warn(f"{source} has no column {lack.name}, so it is read without rewards.", stacklevel=1)
            return log
        if not schema.is_from_data:  # an environment's spaces, which demonstrations of any format may fit
            with suppress(InputError):
                return read_demonstrations(source, task, None, labels)
        if file is None:
            remedy = "If they have other names, pass --columns FILE." if lack.name else "The agent learned from one."
            raise InputError(f"{error} {remedy}") from error
        raise


def _columns(file: str | None, schema: LogSchema | None) -> Columns | None:
    known = schema.columns if schema else None
    if file is None:
        return known and replace(known, origins=dict.fromkeys(known.origins, "The agent's columns"))
    try:
        given = Columns.read(file)
    except DemonstrationError as error:
        raise InputError(str(error)) from error
    if known is None:
        return given
    names: dict[str, str] = {}
    for what in ("observations", "actions") if known.actions and given.actions else ("observations",):
        old, new = (_in_order(getattr(side, what)) for side in (known, given))
        names |= _match(old, new, f"{file} has the {what}")
    new_actions = () if known.actions else given.actions  # an agent that learned from states has no names for them
    learned: dict[str, Any] = {
        key: {name: value for name, value in getattr(given, key).items() if name in new_actions}
        | {names[name]: value for name, value in getattr(known, key).items() if name in names}
        for key in ("values", "bounds", "ranges")
    }
    for name, values in given.values.items():
        if (own := learned["values"].get(name)) and index_in(own, values).tolist() != [*range(len(own))]:
            warnings.warn(f"{file}: the agent keeps its own values of {name}: {listed(own)}.", stacklevel=1)

    def renamed(columns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names[name] for name in columns if name in names)

    seen = known.observations
    return replace(
        given,
        observations={key: renamed(part) for key, part in seen.items()} if isinstance(seen, dict) else renamed(seen),
        actions=renamed(known.actions) + new_actions,
        integers=renamed(known.integers),
        **learned,
    )


def _match(known: tuple[str, ...], given: tuple[str, ...], has: str) -> dict[str, str]:
    """Return the name in a file of each of an agent's columns: the same name, or else that in the same place."""
    components: dict[str, list[str]] = {}  # the agent knows a column of lists by these
    for name in known:
        if part := COMPONENT.fullmatch(name):
            components.setdefault(folded(part[1]), []).append(name)
    new = [part for name in given for part in components.get(folded(name), [name])]
    if sorted(known) == sorted(new):
        return {name: name for name in known}
    taken = set(map(folded, new))
    if len(known) != len(new) or any(
        folded(name) in taken - {folded(other)} for name, other in zip(known, new, strict=True)
    ):
        raise InputError(f"{has} {', '.join(given)}, but the agent's are {', '.join(known)}, in that order.")
    return dict(zip(known, new, strict=True))


def _in_order(names: tuple[str, ...] | dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    return all_names(dict(sorted(names.items())) if isinstance(names, dict) else names)
