import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext import QEP
from sb3_ext.common.losses import double_q_target
from sb3_ext.common.mlp import DirectMlp
from sb3_ext.qep import losses
from tests.driver import TINY, same
from tests.toys import Counter, Match, Shapes

QUICK = {"learning_starts": 64, "train_freq": 4, "gradient_steps": 2, "es_interval": 1, "batch_size": 32, "tau": 0.2}


def score(model, env, episodes=30):
    env = DummyVecEnv([lambda: Monitor(env)])
    env.seed(99)
    return evaluate_policy(model, env, episodes)[0]


def test_double_q_target_by_hand():
    online, target = th.tensor([[1.0, 2], [5, 0]]), th.tensor([[100.0, 10], [7, 9]])
    assert double_q_target(th.tensor([[1.0], [2]]), th.tensor([[0.5], [0]]), online, target).tolist() == [
        [6],
        [2],
    ]


def test_critic_loss_and_its_gradient_by_hand():
    errors, weights = th.tensor([[1.0], [-3]]), th.tensor([[1.0], [0.5]])
    assert losses.critic_loss(errors, None) == 5
    assert losses.critic_loss(errors, weights) == 2.75
    assert losses.critic_loss_gradient(errors, weights, th.tensor([[1], [0]]), 2).tolist() == [[0, 1], [-1.5, 0]]


def test_actor_loss_by_hand():
    logits, q = th.tensor([[[1.0, 3]], [[1.0, 1]]]).log(), th.tensor([[4.0, 8]])  # π = (¼, ¾) and (½, ½)
    assert losses.actor_loss(logits, q, 0.1).tolist() == pytest.approx([0.1 * 0.5 - 0.9 * 7, -0.9 * 6])
    sampled = losses.actor_loss(logits, q, 0.1, draws=th.tensor([[0.3], [0.3]]))
    assert sampled.tolist() == pytest.approx([0.1 * 0.5 - 0.9 * 8, -0.9 * 4])


def test_unit_advantages_by_hand():
    scaled = losses.unit_advantages(th.tensor([[101.0, 101, 104], [5, 5, 5]]))
    th.testing.assert_close(scaled, th.tensor([[-0.75, -0.75, 1.5], [0, 0, 0]]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prioritized_replay": True},
        {"tau": 1.0, "target_update_interval": 10},
        {"use_target_network": False},
        {"fitness_shaping": "rank", "normalize_advantage": False},
        {"fitness": "sampled", "mirrored": False, "es_noise": "full", "max_grad_value": 1.0},
        {"policy_kwargs": {"activation_fn": th.nn.Tanh, "optimizer_class": th.optim.Adam, "actor_layer_norm": True}},
    ],
    ids=lambda options: "-".join(options),
)
def test_it_learns_with_each_option(options):
    assert score(QEP("MlpPolicy", Match(), seed=0, **QUICK | options).learn(500), Match()) == 1


@pytest.mark.parametrize(("policy", "kind"), [("Mlp", "offset"), ("MultiInput", "dict"), ("Cnn", "image")])
def test_it_learns_from_each_kind_of_observation(policy, kind):
    model = QEP(f"{policy}Policy", Match(kind, start=-1), seed=0, buffer_size=500, **QUICK).learn(400)
    assert score(model, Match(kind, start=-1)) == 1


@pytest.mark.long
def test_the_defaults_learn_cartpole():
    # At this budget the defaults solve it on about six seeds in ten, and which ones depends on the processor.
    models = (QEP("MlpPolicy", "CartPole-v1", seed=seed).learn(30_000) for seed in range(1000, 1600, 100))
    assert any(score(model, gym.make("CartPole-v1"), 10) >= 475 for model in models)


def test_the_critic_bootstraps_through_a_time_out():
    env = gym.wrappers.TimeLimit(Counter(), 2)
    model = QEP("MlpPolicy", env, gamma=0.5, learning_rate=0.005, seed=0, **QUICK).learn(600)
    assert model.policy.q_values(th.full((1, 2), 0.5)).max().item() == pytest.approx(1 / (1 - 0.5), abs=0.1)


@pytest.mark.parametrize("prioritized", [False, True])
def test_the_direct_critic_update_agrees_with_autograd(prioritized, monkeypatch):
    def trained():
        options = TINY["qep"] | {"prioritized_replay": prioritized, "max_grad_value": 0.1}
        return QEP("MlpPolicy", Shapes(), seed=0, policy_kwargs={"optimizer_class": th.optim.SGD}, **options).learn(64)

    direct = trained()
    monkeypatch.setattr(DirectMlp, "supports", lambda net: False)
    plain = trained()
    assert type(direct._q) is not type(plain._q)
    th.testing.assert_close(direct.policy.q_net.state_dict(), plain.policy.q_net.state_dict())


@pytest.mark.parametrize(("interval", "copied"), [(4, True), (3, False)])
def test_a_hard_target_is_copied_at_its_interval(interval, copied):
    model = QEP("MlpPolicy", Shapes(), learning_rate=0.01, tau=1.0, target_update_interval=interval, **TINY["qep"])
    assert model.learn(48)._n_updates == 4
    assert same(model.policy.q_net.state_dict(), model.policy.q_net_target.state_dict()) == copied


def test_predict_follows_the_actor_and_not_the_critic():
    model = QEP("MlpPolicy", Shapes(), seed=0)
    for net, bias in ((model.policy.actor, th.tensor([1.0, 2, 7]).log()), (model.policy.q_net, th.tensor([9.0, 0, 0]))):
        net[-1].weight.data.zero_()
        net[-1].bias.data.copy_(bias)
    observations = np.zeros((5000, 3), np.float32)
    assert set(model.predict(observations, deterministic=True)[0]) == {2}
    assert np.bincount(model.predict(observations)[0]) / 5000 == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "Discrete actions"),
        ("CartPole-v1", {"gamma": 99}, "between 0 and 1"),
        ("CartPole-v1", {"batch_size": 0}, "at least 1"),
        ("CartPole-v1", {"fitness": "best"}, "'expected' or 'sampled'"),
        ("CartPole-v1", {"policy_kwargs": {"net_arch": {"vf": [8]}}}, "'pi'"),
    ],
)
def test_bad_arguments(env, options, message):
    with pytest.raises(ValueError, match=message):
        QEP("MlpPolicy", env, **options)
