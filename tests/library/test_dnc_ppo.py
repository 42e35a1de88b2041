from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from sb3_ext import DncPPO
from sb3_ext.common.checks import ArgumentError
from sb3_ext.common.optim import FusedAdam
from sb3_ext.common.soap import Soap
from sb3_ext.dnc import LSTM, DncPolicy
from sb3_ext.dnc.actions import Choices, Gaussian
from sb3_ext.dnc.stepping import _ArrayStep, make_step
from tests.toys import ACTIONS, Aim, Counter, Masked, Shapes

CORE = {"hidden_size": 8, "n_cells": 6, "cell_size": 4, "n_read_heads": 2}


def make(env="Shapes-v0", policy="MlpPolicy", n_envs=3, policy_kwargs=None, **kwargs):
    env = make_vec_env(env, n_envs, seed=0) if isinstance(env, str) else env
    settings = {"n_steps": 20, "sequence_length": 6, "batch_size": 18, "n_epochs": 2, "seed": 0, "device": "cpu"}
    return DncPPO(policy, env, policy_kwargs={"core_kwargs": CORE} | (policy_kwargs or {}), **settings | kwargs)


def collect(model):
    """One more rollout, with no update."""
    callback = model._setup_learn(1, reset_num_timesteps=False)[1]
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    return model.rollout_buffer


@pytest.mark.parametrize("compiled", [True, False])
def test_every_parameter_gets_a_gradient_and_moves(compiled):
    core = CORE | {"n_layers": 2, "masked_lookup": True, "sharpen_links": True, "compiled": compiled}
    model = make(Shapes(actions="Box"), policy_kwargs={"core_kwargs": core, "window": 4}, learning_rate=0.01)
    before = deepcopy(dict(model.policy.named_parameters()))
    model.learn(40)
    for name, parameter in model.policy.named_parameters():
        assert parameter.grad.any(), name
        assert (parameter != before[name]).all(), name


@pytest.mark.parametrize(
    "env",
    [Masked, lambda: Shapes("dict", "Box", length=5), lambda: Shapes("multi", "MultiDiscrete", length=30)],
    ids=["masked", "short episodes", "long episodes"],
)
def test_replayed_log_probabilities_are_the_collected_ones(env):
    model = make(DummyVecEnv([env] * 3)).learn(120)
    seen = 0
    for batch in collect(model).sequences(18, np.random.default_rng(0)):
        params = model.policy(batch.observations, batch.state, batch.episode_starts, batch.action_masks, batch.actions)[
            0
        ]
        th.testing.assert_close(model.policy.distribution.log_prob(params, batch.actions), batch.old_log_prob)
        seen += len(batch.actions)
    assert seen == 3 * 4 * 6  # the last sequence of 6 overlaps the one before


def test_collection_forgets_at_an_episodes_end():
    model = make(n_envs=1, policy_kwargs={"standardize": False}).learn(140)
    buffer = collect(model)
    assert np.flatnonzero(buffer.episode_starts).tolist() == [0, 7, 14]
    alone, actions = (th.as_tensor(part[7:14, 0]) for part in (buffer.observations, buffer.actions))
    values = model.policy(alone, model.policy.pack(None, 1), th.zeros(7, 1, dtype=th.bool), None, actions)[1]
    th.testing.assert_close(model.policy.return_scale.restore(values), th.as_tensor(buffer.values[7:14, 0]))


def test_a_time_limit_bootstraps_with_that_episodes_memory():
    model = make("Counter-v0", n_envs=1, gamma=0.5, policy_kwargs={"unit_free": False})
    buffer = collect(model)
    episode = th.cat([th.as_tensor(buffer.observations[:10, 0]), th.full((1, 2), 0.5)])
    values = model.policy(episode, model.policy.core.pack(None, 1), th.zeros(11, 1, dtype=th.bool))[1]
    last = model.policy.return_scale.restore(values)[-1].item()
    assert buffer.rewards[:10, 0] == pytest.approx([1] * 9 + [1 + 0.5 * last], abs=1e-5)


def test_a_rollout_keeps_one_state_for_each_sequence():
    buffer = collect(DncPPO("MlpPolicy", make_vec_env("CartPole-v1", 2), n_steps=128, sequence_length=64))
    assert [state.untyped_storage().nbytes() for state in buffer.states] == [buffer.states[0].nbytes] * 2


@pytest.mark.parametrize("actions", sorted(set(ACTIONS) - {"Tuple"}))
def test_it_takes_each_kind_of_action(actions):
    env = Shapes(actions=actions)
    action = make(env).learn(40).predict(env.reset()[0])[0]
    assert env.action_space.contains(action)


@pytest.mark.parametrize("observations", ["multi", "binary", "tuple", "dict", "nested", "image"])
def test_it_takes_each_kind_of_observation_without_the_zoo(observations, tmp_path):
    env = Shapes(observations)
    if observations == "nested":  # SB3's CNN cannot take the toy's icon
        env.observation_space["x.y"]["map"] = spaces.Box(0, 1, (2, 2))
    model = make(env, "CnnPolicy" if observations == "image" else "MlpPolicy").learn(40)
    model.save(tmp_path / "model")
    loaded, observation = DncPPO.load(tmp_path / "model", env), env.reset()[0]
    np.testing.assert_equal(*(agent.predict(observation, deterministic=True) for agent in (model, loaded)))
    assert np.isfinite(evaluate_policy(loaded.learn(20), loaded.get_env(), 2, warn=False)[0])


def test_it_takes_tuples_from_a_vectorized_environment_with_a_time_limit():
    env = DummyVecEnv([lambda: gym.wrappers.TimeLimit(Shapes("tuple"), 3)] * 2)
    assert np.isfinite(evaluate_policy(make(env, "MultiInputPolicy").learn(40), env, 2, warn=False)[0])


@pytest.mark.parametrize(
    ("space", "masks", "probabilities"),
    [
        (spaces.Discrete(3, start=-1), [1, 0, 1], {(-1,): 1 / 4, (1,): 3 / 4}),
        (spaces.MultiDiscrete([1, 2]), None, {(0, 0): 2 / 5, (0, 1): 3 / 5}),
        (spaces.MultiBinary(2), [1, 1, 0, 1], {(0, 1): 1 / 3, (1, 1): 2 / 3}),
    ],
)
def test_choices_follow_their_logits_and_masks(space, masks, probabilities):
    choices = Choices(space)
    logits = th.arange(1.0, choices.n_outputs + 1).log().expand(4000, -1)
    logs = choices(logits, masks and th.tensor([masks]).bool())
    actions, counts = choices.sample(logs, None).unique(dim=0, return_counts=True)
    expected = th.tensor(list(probabilities.values()))
    assert list(map(tuple, actions.tolist())) == list(probabilities)
    th.testing.assert_close(counts / 4000, expected, atol=0.025, rtol=0)
    th.testing.assert_close(choices.log_prob(logs[:2], actions).exp(), expected)
    th.testing.assert_close(choices.entropy(logs)[0], -(expected * expected.log()).sum())


def test_the_gaussian_is_torchs():
    ours, means, actions = Gaussian(spaces.Box(-1, 1, (3,)), -0.7), th.randn(4000, 3), th.randn(4000, 3)
    theirs = th.distributions.Normal(means, np.exp(-0.7))
    th.testing.assert_close(ours.log_prob(means, actions), theirs.log_prob(actions).sum(dim=1))
    th.testing.assert_close(ours.entropy(means), theirs.entropy().sum(dim=1))
    assert (ours.sample(means, None) - means).std().item() == pytest.approx(np.exp(-0.7), rel=0.03)


def test_predict_obeys_masks_and_forgets_only_where_told():
    model, batch = make(), np.ones((2, 3), np.float32)
    masks = np.array([[0, 0, 1], [1, 0, 0]])
    actions, first = model.predict(batch, action_masks=masks)
    assert actions.tolist() == [2, 0]
    second = model.predict(batch, first, np.array([True, False]))[1]
    assert [np.array_equal(*rows) for rows in zip(first.memory, second.memory, strict=True)] == [True, False]


def test_predict_refuses_what_does_not_fit():
    model, batch = make(), np.ones((2, 3), np.float32)
    state = model.predict(batch)[1]
    for call, message in [
        (lambda: model.predict(batch[0], state), "for a batch of 2, but this batch has 1"),
        (lambda: make(policy_kwargs={"core_kwargs": {}}).predict(batch, state), "from another model"),
        (lambda: model.predict(batch, state, np.ones(3)), "episode_start has 3 flags"),
        (lambda: model.predict(batch, action_masks=np.ones(3)), "need 3 flags each"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("steps", [1000, pytest.param(10_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("value", [0, 3e38])
def test_zero_or_huge_observations_leave_training_finite(value, steps):
    class Stuck(Counter):
        def step(self, action):
            return np.array([value, value * (-1) ** self.steps], np.float32), *super().step(action)[1:]

    model = make(DummyVecEnv([Stuck]), n_steps=steps // 4, sequence_length=25, batch_size=steps // 10).learn(steps)
    assert model._last_state.isfinite().all()
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


def test_a_preprocessor_and_a_core_can_be_replaced_and_are_never_shared(tmp_path):
    own = {"preprocessor_class": nn.Linear, "preprocessor_kwargs": {"in_features": 64, "out_features": 5}}
    own |= {"core_class": LSTM, "core_kwargs": {"hidden_size": 7}}
    for kwargs in ({}, own):
        first, second = make(policy_kwargs=kwargs).learn(60), make(policy_kwargs=kwargs)
        assert not set(first.policy.modules()) & set(second.policy.modules())
    first.save(tmp_path / "model")
    core = DncPPO.load(tmp_path / "model").policy.core
    assert (type(core), core.input_size, core.output_size) == (LSTM, 5, 7)


@pytest.mark.parametrize(
    ("policy_kwargs", "message"),
    [
        ({"preprocessor_class": nn.Linear, "preprocessor_kwargs": {"in_features": 9, "out_features": 5}}, "width 64"),
        ({"preprocessor_class": nn.Linear(64, 64)}, "shared between models"),
        ({"core_class": nn.GRU}, "subclass of sb3_ext.dnc.Core"),
        ({"core_kwargs": {"n_read_heads": 0}}, "n_read_heads is 0"),
        ({"embedding_size": 0}, "embedding_size is 0"),
        ({"net_arch": {"pi": [8]}}, "give a list"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(policy_kwargs, message):
    with pytest.raises(ValueError, match=message):
        make(policy_kwargs=policy_kwargs)


@pytest.mark.parametrize("name", ["n_steps", "sequence_length", "batch_size", "n_epochs", "max_grad_norm", "target_kl"])
def test_an_argument_out_of_range_is_named(name):
    with pytest.raises(ArgumentError, match=f"{name} is 0") as error:
        DncPPO("MlpPolicy", None, _init_setup_model=False, **{name: 0})
    assert error.value.name == name


def test_it_learns_on_after_its_memory_is_enlarged():
    model = make().learn(60)
    model.policy.core.resize(11)
    assert model.learn(60, reset_num_timesteps=False).predict(np.ones(3))[1].usage.shape == (1, 1, 11)


@pytest.mark.long
def test_the_defaults_learn_with_one_environment():
    model = DncPPO("MlpPolicy", "CartPoleNoVel-v1", seed=0).learn(25_000)
    assert evaluate_policy(model, make_vec_env("CartPoleNoVel-v1", 10, seed=1))[0] > 100  # without memory, about 45


def test_a_resized_memory_is_saved_so(tmp_path):
    model = DncPPO("MlpPolicy", "CartPole-v1")
    model.policy.core.resize(5)
    model.save(tmp_path / "model")
    assert DncPPO.load(tmp_path / "model").predict(np.zeros(4))[1].usage.shape == (1, 1, 5)


@pytest.mark.parametrize(
    ("env", "policy_kwargs"),
    [
        (Masked, {}),
        (Masked, {"history": False, "unit_free": False}),
        (lambda: Shapes("binary"), {"keep_seen": True, "window": 3}),
        (lambda: Shapes("dict", "Box", length=5), {"core_kwargs": CORE | {"n_layers": 2}, "activation_fn": nn.ReLU}),
        (lambda: Shapes("multi", "MultiDiscrete"), {"core_class": LSTM, "core_kwargs": {}, "net_arch": []}),
    ],
)
def test_a_rollout_on_arrays_is_that_in_torch(env, policy_kwargs):
    fast, slow = (
        make(DummyVecEnv([env] * 3), policy_kwargs=policy_kwargs, learning_rate=0.05).learn(120) for _ in range(2)
    )
    slow.policy.embedding.register_forward_hook(lambda *_: None)
    assert [isinstance(make_step(model.policy, 3), _ArrayStep) for model in (fast, slow)] == [True, False]
    first, second = collect(fast), collect(slow)
    for name in ("actions", "log_probs", "values", "returns"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=1e-3)
    th.testing.assert_close(fast._last_state, slow._last_state, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("n_envs", "n_steps"), [(1, 1024), (3, 320), (16, 64), (64, 64)])
def test_a_rollout_is_whole_sequences_by_default(n_envs, n_steps):
    assert DncPPO("MlpPolicy", make_vec_env("CartPole-v1", n_envs)).n_steps == n_steps


def test_policy_kwargs_change_only_what_they_name():
    policy = make(policy_kwargs={"core_kwargs": {"n_cells": 5}, "optimizer_kwargs": {"eps": 1e-3}}).policy
    sizes, group = policy.core.layers[0].sizes, policy.optimizer.param_groups[0]
    assert (sizes.n_cells, sizes.n_read_heads, sizes.sharpen_links) == (5, 2, True)
    assert (type(policy.optimizer), group["eps"], group["weight_decay"]) == (Soap, 1e-3, 0)


def test_a_subclass_with_a_forward_of_its_own_gets_no_history():
    class Own(DncPolicy):
        def forward(self, obs, state, episode_starts, action_masks=None):
            return super().forward(obs, state, episode_starts, action_masks)

    policy = make(policy=Own).learn(60).policy
    assert (policy.history, policy.unit_free, type(policy.optimizer)) == (False, False, FusedAdam)


@pytest.mark.parametrize("actions", ["Box", "MultiDiscrete"])
def test_the_defaults_do_not_care_about_units(actions):
    models = [make(DummyVecEnv([lambda unit=unit: Aim(actions, unit)] * 3)).learn(180) for unit in (2.0**-20, 2.0**20)]
    first, second = (model.rollout_buffer for model in models)
    np.testing.assert_allclose(first.actions, second.actions, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(first.advantages, second.advantages, atol=1e-3)


def test_it_seeks_novelty_only_until_the_task_has_told_it_something():
    silent, telling = (make(env, n_envs=2).learn(200) for env in ("MountainCar-v0", "Shapes-v0"))
    assert (silent._n_clues, telling._n_clues) == (0, pytest.approx(10, abs=1))
