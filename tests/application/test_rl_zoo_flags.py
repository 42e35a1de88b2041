"""Every flag of RL Zoo's ``train`` and ``enjoy`` works, or its refusal names what replaces it."""

import argparse
import ast
import shlex
import uuid
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.driver import ROOT, same, weights
from zoo.cli import enjoy, train
from zoo.cli.parsing import Parser
from zoo.errors import InputError

REPLACED = {"--sampler auto": "--sampler tpe"}
PEER = find_spec("rl_zoo3")


def peers_parser(command):
    """Built by the lines of its script that build it. To import it would replace Gymnasium's TimeLimit."""
    folder = Path(PEER.origin).parent
    script, utils = (ast.parse((folder / f"{name}.py").read_text(encoding="utf-8")) for name in (command, "utils"))
    table = next(node for node in utils.body if ast.unparse(node).startswith("ALGOS"))
    algos = dict.fromkeys(key.value for key in table.value.keys)
    names = {"parser": argparse.ArgumentParser(), "ALGOS": algos, "StoreDict": "extend", "EnvironmentName": str}
    for node in ast.walk(script):
        if isinstance(node, ast.Expr) and (code := ast.unparse(node)).startswith("parser.add_argument("):
            exec(code, names)
    return names["parser"]


def uses(action):
    """Each spelling of a flag, with each of its choices, or with its default and another value."""
    if action.nargs == 0:
        values = [[]]
    elif action.nargs == "+":
        values = [["a:1", "b:2"]]
    else:
        given = action.choices or [action.default, {int: 3, bool: False}.get(action.type, "name")]
        values = [[str(value)] for value in given if value is not None]
    return [[flag, *value] for flag in action.option_strings for value in values]


@pytest.mark.skipif(PEER is None, reason="rl-zoo3 needs the current SB3")
@pytest.mark.parametrize(("command", "module", "least"), [("train", train, 40), ("enjoy", enjoy, 20)])
def test_each_flag_is_taken_or_its_replacement_is_named(command, module, least):
    theirs, ours = peers_parser(command), Parser(prog=command)
    module.add_arguments(ours)
    actions = [action for action in theirs._actions if action.dest != "help"]
    assert len(actions) >= least
    refusals = {}
    for words in (words for action in actions for words in uses(action)):
        theirs.parse_args(words)
        try:
            ours.parse_args(words)
        except InputError as error:
            refusals[words[0] if words[0] in REPLACED else shlex.join(words)] = str(error)
    assert refusals.keys() == (REPLACED.keys() if command == "train" else set())
    page = (ROOT / "docs/rl-zoo.md").read_text(encoding="utf-8")
    for flag, message in refusals.items():
        assert f"RL Zoo's {flag} is not offered" in message
        assert REPLACED[flag] in message
        assert flag in page


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--track neptune", "invalid choice"),
        ("--conf my.yml", "Did you mean --conf-file?"),
        ("--optimize", "Did you mean --optimize-hyperparameters?"),
        ("--truncate-last-trajectory maybe", "neither true nor false"),
        ("--optimization-log-path trials", "Add -optimize"),
        ("--storage study.log", "Add -optimize or --trial-id"),
        ("--trial-id 1", "needs --storage"),
        ("--trial-id 1 --storage study.log -optimize", "either it or -optimize"),
        ("--trial-id 1 --storage study.log", "study.log does not exist"),
        ("--eval-env-kwargs wind:1", "--eval-env-kwargs: "),
        ("--env FrozenLake-v1 --env-kwargs map_name:8x8 --eval-env-kwargs is_slippery:false", "replace env_kwargs"),
    ],
)
def test_refusals(zoo, flags, phrase):
    assert zoo(f"train {flags}").is_refusal(phrase)
    assert list(Path().iterdir()) == []


def test_eval_env_kwargs_change_the_evaluations_in_training_and_nothing_else(zoo):
    task = "--env-kwargs max_episode_steps:7"
    plain = zoo.train("a2c", "Pendulum-v1", task)
    changed = zoo.train("a2c", "Pendulum-v1", f"{task} --eval-env-kwargs max_episode_steps:3")
    replaced = zoo.train("a2c", "Pendulum-v1", f"{task} --eval-env-kwargs g:2.0")
    lengths = [set(np.load(run.folder / "evaluations.npz")["ep_lengths"].flat) for run in (plain, changed, replaced)]
    assert lengths == [{7}, {3}, {200}]
    assert same(weights(plain.folder), weights(changed.folder))
    assert changed.result["scores"] == plain.result["scores"]
    again = zoo(f"train -conf {changed.folder}/Pendulum-v1/config.yml --eval-episodes 2 --final-episodes 1")
    assert set(np.load(again.folder / "evaluations.npz")["ep_lengths"].flat) == {3}


def test_uuid_ends_the_folders_name(zoo):
    folder = zoo.train("a2c", flags="-n 32 -uuid").folder
    name, _, end = folder.name.rpartition("_")
    assert (name, uuid.UUID(end).version) == ("CartPole-v1_1", 4)
    assert zoo(f"evaluate {folder} --episodes 1").status == 0


def test_a_log_interval_of_minus_two_logs_no_rollouts(zoo):
    logged = [zoo.train("ppo", flags=f"-n 64 --verbose 2 --log-interval {interval}") for interval in (-1, -2)]
    assert [(outcome.status, "iterations" in outcome.err) for outcome in logged] == [(0, True), (0, False)]
