"""Subgoals in demonstrations: reading them, finding them, and learning both levels from them."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_ext import HgDAgger, MetaController
from sb3_ext.demos import (
    DemonstrationError,
    Demonstrations,
    Episode,
    export_minari,
    fit_demonstrations,
    load_demonstrations,
)
from sb3_ext.envs import record_expert
from sb3_ext.hierarchy import DigitsExtractor, discover_subgoals
from sb3_ext.hierarchy.recordings import Recordings
from tests.driver import same
from tests.toy_errands import Fork, record_fork

LABELS = ["key", "key", "door", "door", "key"]
TABLE = pd.DataFrame({"episode": [7, 7, 7, 9, 9], "obs": [0, 1, 2, 3, 4], "action": [0, 1, 0, 1, 1], "subgoal": LABELS})
COLUMNS = {"episode": "episode", "observations": ["obs"], "actions": ["action"], "subgoal": "subgoal"}


def named(demos):
    return [demos.subgoal_names[index] if index >= 0 else None for index in demos.subgoals]


def read(table, how, folder):
    table.to_csv(folder / "log.csv", index=False)
    if how == "arrays":
        labels = table.subgoal.fillna("").to_numpy(str)
        np.savez(folder / "log.npz", obs=table.obs, actions=table.action, episode=table.episode, subgoals=labels)
    if how == "own":
        load_demonstrations(table).save(folder / "log.npz")
    source = table if how == "frame" else folder / ("log.npz" if how in ("arrays", "own") else "log.csv")
    return load_demonstrations(source, columns=COLUMNS if how == "columns" else None)


FORMATS = pytest.mark.parametrize("how", ["csv", "columns", "frame", "arrays", "own"])


@FORMATS
def test_each_format_gives_the_subgoals(how, tmp_path):
    demos = read(TABLE.assign(subgoal=["key", " key", "door", "door ", "key"]), how, tmp_path)
    assert (named(demos), demos.subgoal_names, len(demos.option_starts)) == (LABELS, ("door", "key"), 4)
    assert named(demos[1:]) == named(demos.select(np.array([False, True]))) == ["door", "key"]
    assert named(demos.completed()) == ["key", "key", "door"]


@FORMATS
def test_a_missing_subgoal_is_refused_with_its_place_by_those_that_need_it(how, tmp_path):
    demos = read(TABLE.assign(subgoal=[*LABELS[:4], None]), how, tmp_path)
    with pytest.raises(DemonstrationError, match=r"episode [19], step 1 has no subgoal \(1 of 5"):
        MetaController("MlpPolicy", demonstrations=demos)


def test_spellings_of_a_subgoal_are_one():
    demos = load_demonstrations(TABLE).with_subgoals(["2.0", 2, 10, "Key", "key"])
    assert (demos.subgoals.tolist(), demos.subgoal_names[:2]) == ([0, 0, 1, 2, 2], ("2", "10"))
    assert named(demos.with_subgoals([1, 0, np.nan, "B", 1.0], ["a", "b"])) == ["b", "a", None, "b", "b"]
    with pytest.raises(DemonstrationError, match="episode 9, step 1 has no subgoal"):
        demos.with_subgoals(LABELS[:4])


def test_a_columns_file_may_list_the_subgoals():
    demos = load_demonstrations(TABLE, columns=COLUMNS | {"values": {"subgoal": ["key", "door", "goal"]}})
    assert (demos.subgoals.tolist(), demos.subgoal_names) == ([0, 0, 1, 1, 0], ("key", "door", "goal"))
    with pytest.raises(DemonstrationError, match="episode 7, step 2: the subgoal is 'door', which is none of key, dor"):
        load_demonstrations(TABLE, columns=COLUMNS | {"values": {"subgoal": ["key", "dor"]}})


def test_subgoals_follow_rows_that_are_sorted_or_final():
    table = pd.concat([TABLE, pd.DataFrame({"episode": [7, 9], "obs": [5, 6]})]).assign(step=[0, 1, 2, 0, 1, 3, 2])
    mingled = table.iloc[[0, 3, 1, 4, 2, 6, 5]]
    assert named(load_demonstrations(mingled)) == LABELS
    with pytest.warns(UserWarning, match="sorted"):
        assert named(load_demonstrations(table[::-1], columns=COLUMNS | {"step": "step"})) == LABELS


def test_options_by_hand():
    demos = fit_demonstrations(load_demonstrations(TABLE), spaces.Discrete(5), spaces.Discrete(2))
    shown = Recordings(demos, "It", ["key", "door"])
    assert (shown.starts.tolist(), shown.reached.tolist(), shown.going_on.tolist()) == ([0, 2, 3, 4], [2, 4], [1])
    ending = shown.low_level_terms(np.arange(40) % 5, np.random.default_rng(0))["ending_loss"]
    assert {*zip(ending.observations, ending.subgoals, ending.labels, strict=True)} == {(2, 0, 1), (4, 1, 1), (1, 0, 0)}
    assert ending.labels.mean() == 0.5
    # An episode's last option has no final observation here.
    assert [(o.subgoal, o.observations, o.actions) for o in shown.options()] == [
        (0, [0, 1, 2], [0, 1]),
        (1, [3, 4], [1]),
    ]


def test_the_digits_of_a_packed_number():
    features = DigitsExtractor(spaces.Discrete(6))(th.eye(6))
    # 5 is 1 of 2, 2 of 3 and 5 of 6; 5 // 2 is 2 of 3; 5 // 3 is 1 of 2.
    assert features[5].tolist() == [0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1]
    assert th.equal(DigitsExtractor(spaces.Discrete(37))(th.eye(37)), th.eye(37))
    for n in (1, 74, 500):
        assert len(DigitsExtractor(spaces.Discrete(n))(th.eye(n)).unique(dim=0)) == n


def errands(count, **changes):
    """Episodes of noise in which action 5 comes once, and some steps later a flag goes up."""
    rng = np.random.default_rng(0)
    for index in range(count):
        first, second, third = rng.integers(3, 9, 3)
        actions, observations = rng.integers(3, size=first + second + third), rng.random((first + second + third, 2))
        actions[first - 1], observations[:, 1] = 5 * (index not in changes.get("skipped", ())), 0
        observations[first + second :, 1] = 1
        yield Episode(observations, actions), np.repeat([0, 1, 2], [first, second, third])


def test_milestones_are_found_among_actions_and_observations():
    episodes, stages = zip(*errands(20), strict=True)
    found = discover_subgoals(Demonstrations.from_episodes(episodes))
    assert found.subgoal_names == ("until action 5", "until change of observation[1]", "until the end")
    assert np.array_equal(found.subgoals, np.concatenate(stages))


def test_an_episode_may_skip_a_milestone_but_not_many():
    episodes, stages = zip(*errands(20, skipped=[0]), strict=True)
    found = discover_subgoals(Demonstrations.from_episodes(episodes))
    assert np.array_equal(found[:1].subgoals, np.maximum(stages[0], 1))
    episodes, _ = zip(*errands(20, skipped=[0, 1, 2]), strict=True)
    assert len(discover_subgoals(Demonstrations.from_episodes(episodes)).subgoal_names) == 2


def test_a_tables_actions_are_milestones_too():
    demos = Demonstrations.from_episodes(episode._replace(actions=episode.actions * 1.0) for episode, _ in errands(9))
    assert discover_subgoals(demos).subgoal_names[0] == "until action 5"


def test_measurements_are_no_subgoals():
    demos = record_fork(8).with_subgoals(np.linspace(0, 1, 48))
    with pytest.warns(UserWarning, match="48 different subgoals in 48 steps"):
        assert not MetaController("MlpPolicy", Fork(), demos).learns_low_level


def test_minari_keeps_the_subgoals(tmp_path):
    export_minari(demos := record_fork(2), tmp_path / "fork-v0")
    assert named(load_demonstrations(tmp_path / "fork-v0")) == named(demos)


def test_noise_has_no_milestones_and_is_cloned_flat():
    rng = np.random.default_rng(0)
    demos = Demonstrations.from_episodes(Episode(rng.random((9, 2)), rng.integers(3, size=9)) for _ in range(20))
    model = MetaController("MlpPolicy", demonstrations=demos, find_subgoals=True)
    assert (model.subgoal_names, model.n_subgoals, model.learning_rate) == ([], 3, 2.5e-4)


def success(model):
    return evaluate_policy(model, Monitor(Fork()), 30)[0]


@pytest.mark.parametrize("compiled", [True, pytest.param(False, marks=pytest.mark.wide)])
def test_both_levels_are_learned_and_the_subgoal_is_kept_when_its_reason_is_out_of_sight(compiled, tmp_path):
    model = MetaController("MlpPolicy", Fork(), record_fork(10), seed=0, compiled=compiled).learn(150)
    assert (model.subgoal_names, model.uncompiled_reason is None) == (["go home", "turn 0", "turn 1"], compiled)
    assert success(model) == 1
    model.save(tmp_path / "model")
    loaded = MetaController.load(tmp_path / "model")
    assert success(loaded) == 1
    for each in (model, loaded):
        each.set_demonstrations(record_fork(3))
        each.learn(5)
    assert same(loaded.low_level.state_dict(), model.low_level.state_dict())
    with pytest.raises(DemonstrationError, match="episode 0, step 0: the subgoal is 'rest', which is none of go home"):
        model.set_demonstrations(record_fork(1).with_subgoals(["rest"] * record_fork(1).n_steps))


def test_reset_restores_both_levels():
    model, fresh = (MetaController("MlpPolicy", Fork(), record_fork(2), seed=0) for _ in range(2))
    assert not same(model.learn(3).low_level.state_dict(), fresh.low_level.state_dict())
    model.reset()
    assert same(model.low_level.state_dict(), fresh.low_level.state_dict())


def test_given_controllers_leave_only_the_choice_to_learn():
    env = gym.make("Rooms-v0", n_rooms=2)
    controllers = HgDAgger("MlpPolicy", env)
    named, alone = (
        MetaController("MlpPolicy", env, record_expert(env, 2, labels=labels), controllers, seed=0).learn(3)
        for labels in ("actions", "subgoals")
    )
    assert not named.learns_low_level
    assert same(named.policy.state_dict(), alone.policy.state_dict())


@pytest.mark.parametrize("low_level", ["imitation", "q"])
def test_hg_dagger_starts_from_the_labels_that_the_expert_would_have_led_it_to(low_level):
    env = gym.make("Rooms-v0", n_rooms=2)
    demos = record_expert(env, 3)
    model = HgDAgger("MlpPolicy", env, low_level=low_level, warm_episodes=5, demonstrations=demos, gradient_steps=2)
    sizes = {name: history.size() for name, history in model.histories.items()}
    assert sizes == {"subgoals": len(demos.option_starts), "actions": demos.n_steps, "endings": demos.n_steps - 3}
    assert model.histories["endings"].labels[:, 1].sum() == len(demos.option_starts) - 3
    assert low_level == "imitation" or model.q_learner.counts.sum() == demos.n_steps
    model.learn(1)
    assert model._n_updates > 10
    assert not any(trajectory.guided for trajectory in model._trajectories.values())


@pytest.mark.parametrize(("saved_from", "times"), [(slice(2), 1), (slice(1, 2), 0)])
def test_saved_labels_that_began_with_the_same_recordings_do_not_repeat_them(tmp_path, saved_from, times):
    env = gym.make("Rooms-v0", n_rooms=2)
    demos = record_expert(env, 2)
    first, second = (HgDAgger("MlpPolicy", env, demonstrations=own) for own in (demos[saved_from], demos))
    first.save_labels(tmp_path / "labels.npz")
    second.load_labels(tmp_path / "labels.npz")
    assert second.histories["actions"].size() == first.histories["actions"].size() + (1 - times) * demos.n_steps


def test_hg_dagger_refuses_recordings_without_its_subgoals():
    env = gym.make("Rooms-v0", n_rooms=2)
    demos = record_expert(env, 1)
    with pytest.raises(DemonstrationError, match="no subgoals, and HgDAgger needs"):
        HgDAgger("MlpPolicy", env, demonstrations=replace(demos, subgoals=None))
    with pytest.raises(DemonstrationError, match="episode 0, step 0: the subgoal is '9'"):
        HgDAgger("MlpPolicy", env, demonstrations=demos.with_subgoals([9] * demos.n_steps))
