import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.common import buffers
from sb3_ext.compiled.sum_tree import SumTree

BOX, ACTIONS = spaces.Box(-1e6, 1e6, (1,)), spaces.Discrete(2)


def fill(buffer, rewards, ends):
    """``rewards`` and ``ends`` are [steps, envs]; an end is 1 for termination and 2 for a time-out."""
    for step, (reward, end) in enumerate(zip(np.array(rewards, float), np.array(ends), strict=True)):
        now = (step * 10.0 + np.arange(len(reward)))[:, None]
        observations = [{"x": x} if isinstance(buffer.observations, dict) else x for x in (now, now + 0.5)]
        infos = [{"TimeLimit.truncated": e == 2} for e in end]
        buffer.add(*observations, np.zeros(len(reward)), reward, end > 0, infos)
    return buffer


def make(cls=buffers.MultiStepReplayBuffer, rows=8, n_envs=1, space=BOX, **kwargs):
    return cls(rows * n_envs, space, ACTIONS, "cpu", n_envs, rng=np.random.default_rng(0), **kwargs)


def test_returns_by_hand():
    buffer = fill(make(n_steps=3, gamma=0.5), [[1], [2], [4], [8], [16], [32]], [[0], [0], [0], [1], [2], [0]])
    batch = buffer.gather(np.arange(6))
    assert batch.rewards.ravel().tolist() == [3, 6, 8, 8, 16, 32]
    assert batch.discounts.ravel().tolist() == [0.125, 0.125, 0.25, 0.5, 0.5, 0.5]
    assert batch.dones.ravel().tolist() == [0, 1, 1, 1, 0, 0]
    assert batch.next_observations.ravel().tolist() == [20.5, 30.5, 30.5, 30.5, 40.5, 50.5]


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 20), st.booleans(), st.integers(0, 99))
def test_returns_agree_with_a_walk_along_each_environment(n_envs, n_steps, steps, is_dict, seed):
    rng = np.random.default_rng(seed)
    rewards, ends = rng.normal(size=(steps, n_envs)), rng.choice([0, 0, 0, 1, 2], size=(steps, n_envs))
    kind = (
        (buffers.DictMultiStepReplayBuffer, spaces.Dict({"x": BOX}))
        if is_dict
        else (buffers.MultiStepReplayBuffer, BOX)
    )
    batch = fill(make(kind[0], 8, n_envs, kind[1], n_steps=n_steps, gamma=0.9), rewards, ends).sample(20)
    first, last = (o["x"] if is_dict else o for o in (batch.observations, batch.next_observations))
    for i in range(20):
        start, env = divmod(int(first[i]), 10)
        stop = start
        while stop - start + 1 < n_steps and stop + 1 < steps and not ends[stop, env]:
            stop += 1
        assert start >= steps - 8
        assert float(last[i]) == stop * 10 + env + 0.5
        expected = sum(0.9**k * rewards[start + k, env] for k in range(stop - start + 1))
        assert float(batch.rewards[i]) == pytest.approx(expected, abs=1e-5)
        assert float(batch.discounts[i]) == pytest.approx(0.9 ** (stop - start + 1))
        assert float(batch.dones[i]) == (ends[stop, env] == 1)


def test_a_return_does_not_run_on_into_a_restarted_environment():
    buffer = fill(make(n_envs=2, n_steps=3, gamma=1.0), [[1, 1]], [[0, 1]])
    buffers.cut_open_episodes(buffer)
    batch = fill(buffer, [[100, 100]], [[0, 0]]).gather(np.array([0, 1]))
    assert batch.rewards.ravel().tolist() == [1, 1]
    assert batch.dones.ravel().tolist() == [0, 1]


def test_priorities_belong_to_a_position_and_an_environment():
    buffer = fill(
        make(buffers.PrioritizedReplayBuffer, n_envs=2, alpha=0.5, beta=1.0), np.zeros((2, 2)), np.zeros((2, 2))
    )
    buffer.update_priorities(np.arange(4), np.array([1.0, -4.0, 9.0, 16.0]))
    batch = buffer.sample(1000)
    seen = batch.observations.ravel().numpy()
    for observation, count, weight in [(0, 100, 1), (1, 200, 1 / 2), (10, 300, 1 / 3), (11, 400, 1 / 4)]:
        assert (seen == observation).sum() == pytest.approx(count, abs=1)
        assert batch.weights[seen == observation].numpy() == pytest.approx(weight, rel=1e-4)


def test_a_new_transition_gets_the_highest_priority():
    buffer = fill(make(buffers.PrioritizedReplayBuffer, alpha=1.0), [[0]], [[0]])
    buffer.update_priorities(np.array([0]), np.array([7.0]))
    assert fill(buffer, [[0]], [[0]]).tree[np.array([1])] == pytest.approx(7)


def test_bad_use_is_refused():
    buffer = make(buffers.PrioritizedReplayBuffer)
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    with pytest.raises(FloatingPointError):
        buffer.update_priorities(np.array([0]), np.array([np.nan]))
    with pytest.raises(IndexError):
        buffer.update_priorities(np.array([8]), np.array([1.0]))


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40).filter(any))
def test_sum_tree_agrees_with_a_running_sum(values):
    tree = SumTree(len(values))
    tree[np.arange(len(values))] = np.array(values)
    masses = np.arange(0, sum(values), 0.5)
    assert tree.total == sum(values)
    assert tree.find(masses).tolist() == np.searchsorted(np.cumsum(values), masses, side="right").tolist()
    assert values[tree.find(np.array([tree.total + 1e-9]))[0]] > 0
