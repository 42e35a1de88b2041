import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from sb3_ext import QEP
from sb3_ext.common.checks import ArgumentError
from sb3_ext.common.losses import double_q_target
from sb3_ext.qep import losses
from sb3_ext.qep.branches import Branches
from sb3_ext.qep.exploration import LONG, SHORT, Explorer, add_return, leading_horizon
from sb3_ext.qep.popart import PopArt
from tests.driver import TINY, same
from tests.toys import Aim, Counter, Match, Shapes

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


def test_the_critics_errors_and_loss_by_hand():
    values, best, targets = th.tensor([[3.0], [1]]), th.tensor([[3.0], [5]]), th.tensor([[2.0], [6]])
    errors = losses.td_errors(values, best, targets, advantage_learning=0.5)
    assert errors.tolist() == [[1], [-3]]
    assert losses.critic_loss(errors, None) == 5
    assert losses.critic_loss(errors, th.tensor([[1.0], [0.5]])) == 2.75


def test_each_fitness_by_hand():
    logits = th.tensor([[[1.0, 3]], [[1.0, 1]]]).log()  # π = (¼, ¾) and (½, ½)
    critic = losses.read_critic(Branches(spaces.Discrete(2), False), th.tensor([[0.0, 8]]), None, normalize=False)

    def of(fitness, draws=None):
        return losses.member_losses(logits, critic, fitness, 0.1, draws)[:, 0].tolist()

    assert of("expected") == pytest.approx([0.1 * 0.5 - 0.9 * 6, -0.9 * 4])
    assert of("sampled", th.full((2, 1, 1), 0.3)) == pytest.approx([0.1 * 0.5 - 0.9 * 8, 0])
    # The best is 4 above the mean, and the weight is the root of that.
    assert of("greedy") == pytest.approx([0.1 * 0.5 - 0.9 * 2 * np.log(3 / 4), -0.9 * 2 * np.log(1 / 2)])


def test_a_factored_critic_by_hand():
    branches, outputs = Branches(spaces.MultiDiscrete([2, 3]), dueling=True), th.tensor([[1.0, 3, 9, 0, 3, 10]])
    assert (branches.basis(th.tensor([[1.0, 2]])) * outputs).sum().item() == pytest.approx(10 + (3 - 2) + (3 - 4))
    assert [part.tolist() for part in branches.greedy(outputs)] == [[[1, 0]], [[1, 5]]]
    masked = branches.greedy(outputs, th.tensor([[True, True, False, True, True]]))
    assert [part.tolist() for part in masked] == [[[1, 2]], [[1, 1.5]]]


def test_the_best_of_a_polynomial_by_hand():
    outputs = th.zeros(1, Branches(spaces.Box(0, 1, (1,)), True).n_critic_outputs)
    outputs[0, :2] = th.tensor([1.0, -1])  # a - (2a² - 1) / 2 is highest at a = ½
    assert Branches(spaces.Box(0, 1, (1,)), True).greedy(outputs)[0].item() == 0.5


def test_popart_takes_the_targets_units_and_keeps_the_values():
    popart, head, x = PopArt(1), th.nn.Linear(2, 3), th.randn(5, 2)
    popart.update(th.tensor([[-1.0], [7]]), [head], th.ones(3))
    assert popart.statistics.tolist() == [[1, 3, 5]]  # √(4² + 3²)
    before = popart.denormalize(head(x))
    popart.update(th.tensor([[1003.0], [1003]]), [head], th.ones(3))
    assert popart.statistics[0, 1].item() == pytest.approx(6)
    th.testing.assert_close(popart.denormalize(head(x)), before)


@pytest.mark.parametrize(
    ("short_returns", "leader", "after"),
    [
        ([9, 11] * 3, LONG, SHORT),
        ([0, 3] * 3, LONG, LONG),
        ([0, 3] * 3, SHORT, SHORT),
        ([0, 1] * 3, SHORT, LONG),
        ([99], LONG, LONG),
    ],
)
def test_the_short_horizon_needs_a_clear_lead_to_take_over(short_returns, leader, after):
    long, short = [0.0] * 5, [0.0] * 5
    for tally, returns in ((long, [0, 2] * 3), (short, short_returns)):
        for value in returns:
            add_return(tally, value, step=100)
    assert long[2:4] == pytest.approx([1, 1])
    assert leading_horizon(long, short, leader) == after


@pytest.mark.parametrize("repeat", [1, 100])
def test_epsilon_is_the_share_of_random_steps_however_long_they_are_held(repeat):
    explorer, rng = Explorer(200, 1), np.random.default_rng(0)
    given = np.zeros((1, 200, 1), np.float32), np.zeros((200, 1), np.float32), np.ones((200, 6), bool)
    actions = np.array(
        [explorer.choose((0.3, repeat, 0.0, np.array([0, 6]), True), LONG, *given, rng) for _ in range(600)]
    )
    random = actions[200:] != 0
    assert random.mean() == pytest.approx(0.3, abs=0.02)
    assert (random & (actions[200:] == actions[199:-1])).any() == (repeat > 1)


def test_unit_advantages_by_hand():
    scaled = losses.unit_advantages(th.tensor([[101.0, 101, 104], [5, 5, 5]]))
    th.testing.assert_close(scaled, th.tensor([[-0.75, -0.75, 1.5], [0, 0, 0]]))


@pytest.mark.wide
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prioritized_replay": True},
        {"tau": 1.0, "target_update_interval": 10},
        {"use_target_network": False},
        {"fitness_shaping": "rank", "normalize_advantage": True},
        {"compiled": False},
        {"fitness": "expected", "es_noise": "rank_one"},
        {"policy_kwargs": {"dueling": False, "popart": False, "short_horizon": False}},
        {"fitness": "sampled", "mirrored": False, "es_noise": "full", "max_grad_value": 1.0},
        {"policy_kwargs": {"activation_fn": th.nn.Tanh, "optimizer_class": th.optim.Adam, "actor_layer_norm": True}},
    ],
    ids=lambda options: "-".join(options),
)
def test_it_learns_with_each_option(options):
    assert score(QEP("MlpPolicy", Match(), seed=0, **QUICK | options).learn(500), Match()) == 1


@pytest.mark.wide
@pytest.mark.parametrize(("policy", "kind"), [("Mlp", "offset"), ("MultiInput", "dict"), ("Cnn", "image")])
def test_it_learns_from_each_kind_of_observation(policy, kind):
    model = QEP(f"{policy}Policy", Match(kind, start=-1), seed=0, buffer_size=500, **QUICK).learn(400)
    assert score(model, Match(kind, start=-1)) == 1


@pytest.mark.parametrize(("reset_num_timesteps", "set_env", "steps"), [(True, 0, 32), (False, 1, 32), (False, 0, 64)])
def test_exploration_starts_anew_when_the_environment_is_reset(reset_num_timesteps, set_env, steps):
    env = VecFrameStack(DummyVecEnv([lambda: gym.make("CartPole-v1")]), 2)  # its reset reuses the last step's array
    model = QEP("MlpPolicy", env, seed=0).learn(32)
    if set_env:
        model.set_env(env)
    assert model.learn(32, reset_num_timesteps=reset_num_timesteps)._explorer.steps == steps


@pytest.mark.long
@pytest.mark.parametrize("calls", [1, 10])
def test_the_defaults_learn_cartpole_in_one_call_or_a_loop_of_them(calls):
    scores = []
    for seed in (1000, 1100, 1200):  # rounding differs between processors, so on each a seed is a fresh draw
        model = QEP("MlpPolicy", "CartPole-v1", seed=seed)
        for _ in range(calls):
            model.learn(50_000 // calls, reset_num_timesteps=False)
        scores.append(score(model, gym.make("CartPole-v1"), 10))
    assert np.median(scores) >= 475


@pytest.mark.wide
@pytest.mark.parametrize("actions", ["Box", "MultiDiscrete", "MultiBinary"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_defaults_learn_each_kind_of_action_in_any_unit(actions, unit):
    model = QEP("MlpPolicy", Aim(actions, unit), seed=0).learn(4000)
    assert score(model, Aim(actions, unit), 200) > -0.15 * unit  # random actions get -0.5 or less
    assert model.predict(model.observation_space.sample())[0] in model.action_space


def test_six_choices_of_ten_cost_sixty_outputs():
    env = Shapes()
    env.action_space = spaces.MultiDiscrete([10] * 6)
    policy = QEP("MlpPolicy", env).policy
    assert (policy.actor[-1].out_features, policy.q_net[-1].out_features) == (60, 2 * 61)


@pytest.mark.parametrize(("inputs", "asked", "members"), [(128, None, 4), (129, None, 32), (129, 8, 8)])
def test_an_actor_with_many_inputs_gets_a_larger_population(inputs, asked, members):
    env = gym.Env()
    env.observation_space, env.action_space = spaces.MultiBinary(inputs), spaces.Discrete(2)
    assert QEP("MlpPolicy", env, population_size=asked)._learner.strategy.population_size == members


class Forbidden(gym.Env):
    """Action 1 pays 10 but is allowed only in the first step. In the second, the last, action 0 pays 1."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def action_masks(self):
        return [True, True, self.time == 0]

    def step(self, action):
        assert self.action_masks()[action + 1]
        self.time += 1
        return np.ones(1, np.float32), float([0, 1, 10][action + 1]), self.time == 2, False, {}


@pytest.mark.parametrize("compiled", [True, False])
def test_masks_hold_in_collection_in_targets_and_in_predict(compiled):
    model = QEP("MlpPolicy", Forbidden(), seed=0, gamma=0.5, n_steps=1, compiled=compiled, **QUICK).learn(800)
    assert model.policy.q_values(th.zeros(1, 1))[0, 2].item() == pytest.approx(10 + 0.5 * 1, abs=0.2)
    first = np.zeros((50, 1), np.float32)
    assert model.predict(first[0], deterministic=True)[0] == 1
    assert set(model.predict(first, action_masks=np.tile([True, False, False], (50, 1)))[0]) == {-1}
    with pytest.raises(ValueError, match="needs 3 flags"):
        model.predict(first[0], action_masks=np.ones(2, bool))


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", r"At step 70, the observation of environment 0 is nan at index \[1\]"),
        ("reward", "At step 70, the reward of environment 0 is inf"),
        ("loss", r"At step \d+, train/critic_loss is inf"),
    ],
)
def test_a_number_that_is_not_finite_stops_the_run_before_the_weights_get_it(fault, message, compiled):
    model = QEP("MlpPolicy", Counter(fault, at=70), seed=0, compiled=compiled, policy_kwargs={"popart": False}, **QUICK)
    with pytest.raises(FloatingPointError, match=message):
        model.learn(500)
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


def test_the_critic_bootstraps_through_a_time_out():
    env = gym.wrappers.TimeLimit(Counter(), 2)
    model = QEP("MlpPolicy", env, gamma=0.5, learning_rate=0.005, seed=0, **QUICK).learn(600)
    assert model.policy.q_values(th.full((1, 2), 0.5)).max().item() == pytest.approx(1 / (1 - 0.5), abs=0.1)


@pytest.mark.parametrize(("interval", "copied"), [(4, True), (3, False)])
def test_a_hard_target_is_copied_at_its_interval(interval, copied):
    model = QEP("MlpPolicy", Shapes(), learning_rate=0.01, tau=1.0, target_update_interval=interval, **TINY["qep"])
    assert model.learn(48)._n_updates == 4
    assert same(model.policy.q_net.state_dict(), model.policy.q_net_target.state_dict()) == copied


def test_predict_follows_the_actor_and_not_the_critic():
    model = QEP("MlpPolicy", Shapes(), seed=0)
    for net, bias in (
        (model.policy.actor, th.tensor([1.0, 2, 7]).log()),
        (model.policy.q_net, th.tensor([9.0, 0, 0, 0] * 2)),
    ):
        net[-1].weight.data.zero_()
        net[-1].bias.data.copy_(bias)
    observations = np.zeros((5000, 3), np.float32)
    assert set(model.predict(observations, deterministic=True)[0]) == {2}
    assert np.bincount(model.predict(observations)[0]) / 5000 == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Shapes(actions="Tuple"), {}, "MultiBinary or Box actions"),
        ("CartPole-v1", {"es_noise": "pink"}, "'node' or"),
        ("CartPole-v1", {"gamma": 99}, "between 0 and 1"),
        ("CartPole-v1", {"batch_size": 0}, "at least 1"),
        ("CartPole-v1", {"fitness": "best"}, "'expected' or 'sampled'"),
        ("CartPole-v1", {"policy_kwargs": {"net_arch": {"vf": [8]}}}, "'pi'"),
    ],
)
def test_bad_arguments(env, options, message):
    with pytest.raises(ValueError, match=message):
        QEP("MlpPolicy", env, **options)


@pytest.mark.parametrize(
    "argument",
    [
        {"population_size": 3},
        {"sigma": 0},
        {"fitness_shaping": "best"},
        {"actor_learning_rate": -1},
        {"priority_alpha": -1},
        {"priority_beta": -1},
        {"actor_share": 2},
        {"max_action_repeat": 0},
    ],
    ids=str,
)
def test_an_argument_out_of_range_is_named_before_anything_is_built(argument):
    with pytest.raises(ArgumentError) as caught:
        QEP("MlpPolicy", None, _init_setup_model=False, **argument)
    assert [caught.value.name] == list(argument)
