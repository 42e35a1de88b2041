"""What a DncPolicy keeps beside its core, and what DncPPO reads from rewards."""

import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_ext.dnc import LSTM, DncPolicy
from sb3_ext.dnc.compiled.lags import ReadByLag
from sb3_ext.dnc.history import History, Past, read_by_lag
from sb3_ext.dnc.seen import SeenFlags
from sb3_ext.dnc.signals import novelty_advantages, reward_noise, settings_for


def blank(history):
    return Past(*(th.zeros(1, *shape) for shape in history.shapes))


def starts_at(*steps, length):
    return th.tensor([[step in steps] for step in range(length)])


@th.no_grad()
def test_a_head_reads_the_step_at_its_lag_but_no_earlier_episode():
    history = History(action_size=1, input_size=1, output_size=1, window=3, outcome_size=0, n_features=0)
    history.summary.weight.fill_(1)
    history.lag_logits[0, 1] = 9  # the oldest comes first, so this is two steps ago
    history.recalled.weight[0, 0] = 100
    x = th.arange(1.0, 8).view(7, 1, 1)
    recalled, _ = history.recall(x, x, blank(history), starts_at(4, length=7), th.zeros(7, 1, 1))
    assert recalled.flatten().tolist() == pytest.approx([1, 2, 103, 204, 5, 6, 507])


@th.no_grad()
def test_an_option_is_scored_by_what_followed_it_last():
    history = History(action_size=2, input_size=1, output_size=1, window=0, outcome_size=1, n_features=0)
    history.outcome.weight.fill_(1)
    history.outcome.bias.zero_()
    history.query.bias.fill_(1)
    outputs, taken = th.arange(1.0, 6).view(5, 1, 1), th.eye(2)[[0, 1, 0, 0, 1]][:, None]
    _, steps = history.recall(outputs, outputs, blank(history), starts_at(4, length=5), taken)
    assert history.score(outputs, steps)[0][:, 0].tolist() == [[0, 0], [2, 0], [2, 3], [4, 3], [0, 0]]


def test_only_features_that_come_and_go_are_kept_and_only_for_an_episode():
    flags, starts = SeenFlags(4, 2), starts_at(3, length=4)
    features = th.tensor([[1, 0, 0, 0.5], [1, 0, 1, 0.5], [1, 0, 0, 0.5], [1, 0, 0, 1]])[:, None]
    flags.observe(features, th.zeros(1, 4), starts)
    assert flags.slots.tolist() == [2, 3, -1, -1]
    seen = [flags(features[:n], th.zeros(1, 4), starts[:n])[1][0, :2].tolist() for n in (1, 2, 3, 4)]
    assert seen == [[0, 0], [1, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([2, 3], start=[1, -4]), spaces.Box(-2, 6, (2,))])
@th.no_grad()
def test_a_sequence_at_once_is_its_steps_one_by_one(actions):
    th.manual_seed(0)
    options = {"core_class": LSTM, "history": True, "unit_free": True, "window": 4, "keep_seen": True}
    policy = DncPolicy(spaces.MultiBinary(5), actions, lambda _: 0.0, **options)
    for parameter in policy.history_net.parameters():
        parameter.normal_(0, 0.3)
    actions.seed(0)
    obs, starts = (th.rand(12, 3, 5) < 0.2).float(), th.rand(12, 3) < 0.15
    taken = th.as_tensor(np.array([[actions.sample() for _ in range(3)] for _ in range(12)]))
    state, expected = policy.pack(None, 3), []
    policy.observe(obs.flatten(0, 1), state, starts)
    for t in range(12):
        params, _, state = policy.step(obs[t], state, starts[t].numpy())
        policy.remember(state, taken[t])
        expected.append(params)
    last = policy.pack(None, 3)
    for part in (slice(7), slice(7, 12)):
        params, _, last = policy(obs[part].flatten(0, 1), last, starts[part], None, taken[part].flatten(0, 1))
        th.testing.assert_close(params, th.cat(expected[part]), atol=1e-4, rtol=1e-5)
    th.testing.assert_close(last, state, atol=1e-4, rtol=1e-5)


def test_a_state_can_be_pickled():
    policy = DncPolicy(spaces.Discrete(3), spaces.Discrete(2), lambda _: 0.0, core_class=LSTM, history=True)
    state = policy.predict(np.array(1))[1]
    assert pickle.loads(pickle.dumps(state))._fields == ("hidden", "cell", "history")


@pytest.mark.parametrize(
    ("rewards", "noise"),
    [
        ([3] * 10, 0),
        ([0] * 9 + [1], 0),  # paid at the end
        ([0, 1] * 5, 1),
        ([0, 0, 0, 0, 1, 0, 0, 0, 0, 0], 1 / 4),  # 2 of 8 steps jump
        (range(10), 1 / 10.5),  # jumps of 1, against twice the variance of 8 whole numbers
    ],
)
def test_reward_noise(rewards, noise):
    rewards = np.array(rewards, float)[:, None]
    for scaled in (rewards, 5 - 1e-6 * rewards):
        assert reward_noise(scaled, np.zeros((10, 1))) == pytest.approx(noise, abs=1e-6)


def test_the_horizon_is_short_only_where_rewards_are_noisy():
    assert settings_for(0, 1) == pytest.approx((0.99, 0.95, 0.01))
    assert settings_for(1e9, 1) == pytest.approx((1 - 1 / 1.2, 0, 0.08))
    assert settings_for(1e9, 0) == pytest.approx((1 - 120**-0.5, 0, 0))


def test_the_steps_before_an_unusual_observation_get_the_advantage():
    features = th.tensor([[0.0], [0], [0], [4]])  # whose squared distances from the mean are 1/3 and 3 variances
    gain = np.log(4) - np.log(4 / 3)
    assert novelty_advantages(features, np.zeros((4, 1)))[:, 0] == pytest.approx([0.9025 * gain, 0.95 * gain, gain, 0])
    assert not novelty_advantages(features, np.array([[0], [0], [0], [1]])).any()


@pytest.mark.parametrize(("n_steps", "window"), [(1, 5), (12, 5), (7, 20)])
def test_the_compiled_reading_by_lag_has_its_twins_values_and_gradients(n_steps, window):
    generator = th.Generator().manual_seed(0)
    weights, summaries, probe = (
        th.randn(shape, generator=generator, dtype=th.float64, requires_grad=True)
        for shape in ((4, window), (3, window + n_steps, 8), (n_steps, 3, 32))
    )
    ages = th.randint(2 * window, (n_steps, 3), generator=generator).double()
    results = []
    for read in (ReadByLag.apply, read_by_lag):
        reads = read(weights, summaries, ages)
        results.append([reads, *th.autograd.grad((reads * probe).sum(), (weights, summaries))])
    th.testing.assert_close(*results)


@th.no_grad()
def test_the_clock_is_blank_past_the_longest_episode_of_training():
    history = History(action_size=1, input_size=1, output_size=1, window=0, outcome_size=0, n_features=0)
    history.context.weight[0, 1] = 1  # the wave that tells odd steps from even ones
    x = th.zeros(5, 1, 1)

    def clock():
        return history.recall(x, x, blank(history), starts_at(length=5), x)[0].flatten().tolist()

    assert clock() == [1, -1, 1, -1, 1]
    history.observe(blank(history), starts_at(3, length=5))
    history.observe(blank(history), starts_at(2, 4, length=5))
    assert clock() == [1, -1, 1, 0, 0]
