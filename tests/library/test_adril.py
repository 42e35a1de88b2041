"""AdRIL's rewards, its clone, and its learning from states alone."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.logger import configure
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn import functional as F

from sb3_ext import AdRIL
from sb3_ext.advil import AdRILPolicy, losses
from sb3_ext.advil.adril_learner import Learner, Rollout
from sb3_ext.advil.adril_policies import Ensemble
from sb3_ext.advil.discriminator import discriminator_inputs, logit_rewards, mix_up, train_discriminator
from sb3_ext.advil.inverse_dynamics import InverseModel
from sb3_ext.common.checks import ArgumentError
from sb3_ext.demos import DemonstrationError, Episode
from tests.driver import TINY
from tests.toys import Match, Shapes, accuracy, scripted

SMALL = {"batch_size": 32, "learning_starts": 100, "policy_kwargs": {"net_arch": [32]}}


class Slider(gym.Env):
    """A point that the action moves along a line, and that falls off below -1, or else arrives above 1."""

    def __init__(self, actions="Box", falls=False):
        self.observation_space, self.falls = spaces.Box(-9, 9, (1,)), falls
        self.action_space = spaces.Box(-1, 1, (1,)) if actions == "Box" else spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-0.3, 0.3), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.time = self.place + 0.1 * np.sum(action), self.time + 1
        is_over = self.place > 1 or (self.falls and self.place < -0.3)
        return np.float32([self.place]), 0.0, is_over, self.time == 30 and not is_over, {}


class Recording:
    """Stands in for a network: it gives fixed outputs, and keeps its inputs and their gradient."""

    def __init__(self, outputs):
        self.outputs = outputs

    def __call__(self, inputs):
        self.inputs = inputs
        return self.outputs.detach().numpy()

    def step(self, d_outputs):
        self.gradient = d_outputs


def test_the_papers_rewards_by_hand():
    expert, learner = losses.adril_rewards(np.array([False, True]), expert_episodes=4, learner_episodes=8)
    assert (expert, learner.tolist()) == (0.25, [-0.125, 0])


def test_the_learned_rewards_and_mixup_by_hand():
    assert logit_rewards(np.array([-9.0, -2, 0, 4, 9])).tolist() == [0, 0.25, 0.5, 1, 1]
    expert, learner = np.array([[0.0, 10], [0, 20]]), np.array([[0.0, 2], [3, 4]])  # the last is terminal
    mixed, labels = mix_up(expert, learner, np.array([0.25, 0.5, 0.125, 0.5]))
    assert (mixed.tolist(), labels.tolist()) == ([[0, 8], [0, 20], [0, 3], [3, 4]], [0.75, 1, 0.125, 0])


def test_the_cloning_losses_by_hand():
    mean = th.tensor([[0.5, 0.0]]).atanh()
    assert losses.continuous_cloning_loss(mean, th.tensor([[1.0, -1]])).item() == pytest.approx((0.25 + 1) / 2)
    values = th.tensor([[7.0, 7 + 0.1 * np.log(3)]])  # so the first action has a probability of a quarter
    assert losses.discrete_cloning_loss(values, th.zeros(1, 1)).item() == pytest.approx(0.01 * np.log(4), rel=1e-4)


def test_the_discriminator_descends_a_cross_entropy_in_which_both_sides_weigh_the_same():
    zeros, net = np.zeros((5, 1)), Recording(th.randn(4, 1, requires_grad=True))
    inputs = discriminator_inputs(zeros, zeros, zeros, np.array([True, False, False, True, False]))
    loss = train_discriminator(net, inputs, np.array([9.0, 1, 2, 6, 99]), 2, np.random.default_rng(0))
    weights = th.tensor([[0.9], [0.1], [0.25], [0.75]])
    twin = F.binary_cross_entropy_with_logits(
        net.outputs, th.tensor([[1.0], [1], [0], [0]]), weights / 2, reduction="sum"
    )
    assert loss == pytest.approx(twin.item())
    np.testing.assert_allclose(net.gradient, th.autograd.grad(twin, net.outputs)[0], rtol=1e-5)
    assert net.inputs[:, 0].tolist() == [3, 0, 0, 3]


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (3,)), spaces.Discrete(3)])
def test_the_inverse_model_descends_its_loss(space):
    net, features = Recording(th.randn(4, 3, requires_grad=True)), th.randn(2, 4, 2).numpy()
    actions = th.rand(4, 3) if isinstance(space, spaces.Box) else th.tensor([[2], [0], [1], [2]])
    twin = F.mse_loss(net.outputs, actions) if actions.shape[1] > 1 else F.cross_entropy(net.outputs, actions[:, 0])
    assert InverseModel(2, space).update(net, *features, actions.float().numpy()) == pytest.approx(
        twin.item(), rel=1e-5
    )
    np.testing.assert_allclose(net.gradient, th.autograd.grad(twin, net.outputs)[0], atol=1e-6)


def test_the_squashed_density_is_torchs():
    mean, log_std, noise = th.randn(3, 5, 2).double() / 2
    actions, log_density = losses.squashed_sample(mean, log_std, noise)
    twin = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    th.testing.assert_close(log_density[:, 0], twin.log_prob(actions).sum(dim=1))


def test_a_member_of_an_ensemble_is_torchs_mlp():
    ensemble, x = Ensemble(2, [3, 4, 1], nn.ReLU, layer_norm=True), th.randn(5, 3)
    for parameter in ensemble.parameters():
        nn.init.normal_(parameter)
    (weight, bias, gain, shift), (last, last_bias) = ([part[1] for part in layer] for layer in ensemble.layers())
    hidden = F.layer_norm(x @ weight + bias, (4,), gain[0], shift[0]).relu()
    th.testing.assert_close(ensemble(x)[1], hidden @ last + last_bias)


def group_of(model, size, goal_bonus=0):
    """Return one batch as an update gets it, and which of the 20 expert's and then the learner's steps it holds."""
    counts = model._round_size, model._learner_episodes
    learner, rollout = Learner(model), Rollout(model._replay, *counts, 0, goal_bonus, model._rng, None)
    ((_, indices),) = learner._draws(1, size, rollout)
    return learner._gather(1, indices, rollout), np.concatenate([indices[0], indices[1] + 20])


def filled(**settings):
    # Episodes have 5 steps. After 27, the rounds of 10 have closed twice.
    settings |= {"round_steps": 10, "learning_starts": 99, "train_freq": 1, "n_steps": 1, "gamma": 0.5, "seed": 9}
    return AdRIL("MlpPolicy", Shapes(length=5), scripted(Shapes(length=5), episodes=4), **settings).learn(27)


@pytest.mark.parametrize(("absorbing", "last_step"), [(False, 1), (True, 2)])
def test_the_papers_batches_are_relabelled_by_round(absorbing, last_step):
    batch, rows = group_of(filled(absorbing=absorbing, reward_type="paper", bc_coef=2), 2000)
    assert (rows < 20).tolist() == [True] * 500 + [False] * 1500
    worth = np.select([rows < 20, rows < 40], [1 / 4, -1 / 5], 0)
    np.testing.assert_allclose(batch.rewards[:, 0], worth * np.where(rows % 5 == 4, last_step, 1), rtol=1e-6)
    assert batch.discounts[:, 0].tolist() == np.where(rows % 5 == 4, 0, 0.5).tolist()
    np.testing.assert_allclose(batch.bc_weights[:, 0], np.where(rows < 20, 2 / 500, 0))


def test_an_absorbing_state_earns_the_discriminators_reward_and_the_bonus_for_ever():
    model = filled()
    nn.init.zeros_(model.discriminator.net[-1].weight)
    nn.init.constant_(model.discriminator.net[-1].bias, 2)
    batch, rows = group_of(model, 200, goal_bonus=3)
    np.testing.assert_allclose(batch.rewards[:, 0], np.where(rows % 5 == 4, (0.75 + 3) / (1 - 0.5), 0.75))


@pytest.mark.parametrize(
    ("make", "terminated", "bonus"),
    [
        (Slider, [True, True], 5),
        (Slider, [True, False], 0),
        (lambda: Slider(falls=True), [True, True], 0),
        (lambda: Shapes("box", "Box", length=12), [True, True], 0),  # a fixed horizon
    ],
)
def test_ending_is_the_goal_if_the_expert_always_ends_and_that_has_to_be_earned(make, terminated, bonus):
    shapes = (13, *make().observation_space.shape), (12, *make().action_space.shape)
    demos = [Episode(*map(np.ones, shapes), terminated=each) for each in terminated]
    model = AdRIL("MlpPolicy", make(), demos, seed=0, **TINY["adril"] | {"learning_starts": 290})
    model.set_logger(configure(None, []))
    assert model.learn(300, log_interval=None).logger.name_to_value["train/goal_bonus"] == bonus


@pytest.mark.parametrize(("lengths", "bonus"), [([30, 4], 5), ([30, 2], 0), ([4, 30], 0)])
def test_a_trained_learner_may_be_quicker_than_random_actions_before_the_end_counts_as_too_easy(lengths, bonus):
    class Scripted(Slider):
        episode = -1

        def reset(self, **kwargs):
            self.episode, self.age = self.episode + 1, 0
            return super().reset(**kwargs)

        def step(self, action):
            self.age += 1
            return super().step(action)[0], 0, self.age == [*lengths, 99][self.episode], False, {}

    shapes = (13, *Slider().observation_space.shape), (12, *Slider().action_space.shape)
    demos = [Episode(*map(np.ones, shapes), terminated=True)]
    model = AdRIL("MlpPolicy", Scripted(), demos, seed=0, **TINY["adril"] | {"learning_starts": 20})
    model.set_logger(configure(None, []))
    assert model.learn(48, log_interval=None).logger.name_to_value["train/goal_bonus"] == bonus


def test_copied_parameters_are_not_cloned_over():
    trained, other = (AdRIL("MlpPolicy", Shapes(), scripted(Shapes()), **TINY["adril"]) for _ in range(2))
    other.set_parameters(trained.learn(48).get_parameters())
    assert other.learn(48).policy.critic.biases[-1].mean().item() == pytest.approx(0.5 / (1 - 0.98), abs=0.5)


@pytest.mark.parametrize("observations", ["box", "dict", pytest.param("image", marks=pytest.mark.wide)])
def test_it_is_a_clone_from_its_first_update(observations):
    env, policy = Match(observations), {"box": "MlpPolicy", "dict": "MultiInputPolicy", "image": "CnnPolicy"}
    demos = scripted(env, lambda _: (env.cue + 1) % 3, episodes=20)
    settings = {"learning_starts": 0, "batch_size": 16, "bc_steps": 40, "learning_rate": 1e-4, "seed": 0}
    assert accuracy(AdRIL(policy[observations], Match(observations), demos, **settings).learn(8), env, shift=1) == 1


def final_places(model, env):
    places = []
    for seed in range(5):
        observation, ends = env.reset(seed=seed)[0], [False]
        while not any(ends):
            observation, _, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
        places.append(observation[0])
    return np.array(places)


@pytest.mark.wide
@pytest.mark.parametrize("actions", ["Box", "Discrete"])
@pytest.mark.parametrize("bc_steps", [0, 200])
def test_it_learns_from_states_alone_to_stay_where_the_expert_does(actions, bc_steps):
    def go_to_the_place(_):
        step = np.clip((-0.8 - env.place) * 10, -1, 1)
        return np.float32([step]) if actions == "Box" else round(step)

    env = Slider(actions)
    demos = scripted(env, go_to_the_place, episodes=3).without_actions()
    settings = SMALL | {"bc_steps": bc_steps, "bc_coef": 3 * bool(bc_steps), "gamma": 0.9, "learning_rate": 3e-3}
    misses = []
    for seed in range(3):
        model = AdRIL("MlpPolicy", Slider(actions), demos, seed=seed, **settings).learn(300 if bc_steps else 3000)
        misses.append(np.abs(final_places(model, env) + 0.8).mean())
    assert np.median(misses) < 0.2


def test_the_papers_reward_needs_actions():
    with pytest.raises(DemonstrationError, match="no actions, which reward_type 'paper' needs"):
        AdRIL("MlpPolicy", Shapes(), scripted(Shapes()).without_actions(), reward_type="paper")


@pytest.mark.parametrize(
    "argument",
    [{"reward_type": "gail"}, {"bc_steps": -1}, {"bc_coef": -1}, {"expert_fraction": 25}, {"goal_bonus": -1}],
)
def test_an_argument_out_of_range_is_named(argument):
    with pytest.raises(ArgumentError) as caught:
        AdRIL("MlpPolicy", None, _init_setup_model=False, **argument)
    assert [caught.value.name] == list(argument)


class Narrow(AdRILPolicy):
    def __init__(self, observation_space, action_space, lr_schedule):
        super().__init__(observation_space, action_space, lr_schedule, net_arch=[5])


@pytest.mark.parametrize(
    ("policy", "given", "widths", "layer_norm"),
    [
        ("MlpPolicy", None, [128, 128], True),
        ("MlpPolicy", {"net_arch": {"pi": []}}, [128, 128], True),
        (Narrow, {}, [5], False),
    ],
)
def test_a_subclass_with_its_own_constructor_gets_no_arguments_that_it_was_not_given(policy, given, widths, layer_norm):
    built = AdRIL(policy, Shapes(), policy_kwargs=given).policy
    assert (built.net_arch["qf"], built.layer_norm) == (widths, layer_norm)
    assert AdRIL.former_defaults(1, {"policy_class": Narrow})["policy_kwargs"] == {}
