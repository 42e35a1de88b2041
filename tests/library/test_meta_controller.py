import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor

from sb3_ext import HgDAgger, MetaController
from sb3_ext.envs.scripted_expert import record_expert
from sb3_ext.hierarchy.buffers import LabelBuffer
from sb3_ext.hierarchy.losses import choose, macro_accuracy, squared_error
from tests.driver import same
from tests.toys import Match, Shapes, WithSubgoals, accuracy, scripted

VECTORS = {"observation_space": spaces.Box(-1, 1, (2,)), "action_space": spaces.Discrete(3), "seed": 0}


def weights(model):
    return {name: weight.detach().clone() for name, weight in model.policy.named_parameters()}


def collect(model, count):
    for index in range(count):
        model.collect(np.array([index % 3 - 1, 0.5]), index % 3)
    return model


def test_the_squared_error_by_hand():
    logits = th.tensor([[0.5, 0.25, 0.25]]).log()
    assert squared_error(logits, th.tensor([1])).item() == pytest.approx((0.25 + 0.5625 + 0.0625) / 3)


def test_macro_accuracy_weighs_subgoals_alike():
    assert macro_accuracy(np.array([0, 0, 0, 0, 2]), np.array([0, 0, 0, 2, 2])) == 0.75


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.75), (0.5, 0.9), (1e-40, 1), (0, 1)])
def test_samples_follow_the_tempered_probabilities(temperature, share):
    counts = choose(th.tensor([0.25, 0.0, 0.75]).log().repeat(20_000, 1), temperature).bincount() / 20_000
    assert counts.tolist() == pytest.approx([1 - share, 0, share], abs=0.01)
    assert counts[1] == 0


def test_the_default_is_the_papers_network():
    model = MetaController("CnnPolicy")
    shapes = [tuple(weight.shape) for weight in model.policy.parameters() if weight.ndim > 1]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136), (4, 512)]
    assert [layer.p for layer in model.policy.modules() if isinstance(layer, th.nn.Dropout)] == [0.5] * 4
    assert [model.policy.optimizer.defaults[key] for key in ("lr", "alpha", "eps")] == [2.5e-4, 0.95, 1e-8]
    assert model.history.observations.nbytes == 10_000 * 4 * 84 * 84


def test_dropout_is_off_in_a_prediction():
    model = MetaController("CnnPolicy")
    frame = model.observation_space.sample()
    model.collect(frame, 1)
    model.train_epoch()
    first = model.probabilities(frame)
    model.policy.train()
    assert np.array_equal(model.probabilities(frame), first)
    assert first.sum() == pytest.approx(1)


def test_collect_trains_an_epoch_after_every_32_labels():
    model = MetaController("MlpPolicy", **VECTORS, history_size=70)
    assert [collect(model, count).num_timesteps for count in (31, 1, 31, 1, 32)] == [0, 1, 1, 1 + 2, 1 + 2 + 3]


def test_an_epoch_takes_each_label_once_in_a_new_order(monkeypatch):
    model, seen = collect(MetaController("MlpPolicy", **VECTORS, train_freq=99), 40), []
    labelled = model._get_samples
    monkeypatch.setattr(model, "_get_samples", lambda shown, rows: seen.extend(rows) or labelled(shown, rows))
    model.train_epoch()
    model.train_epoch()
    assert sorted(seen[:40]) == sorted(seen[40:]) == list(range(40))
    assert seen[:40] != seen[40:]


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
def test_it_learns_label_by_label_and_logs(loss, tmp_path):
    model = MetaController("MlpPolicy", **VECTORS, learning_rate=3e-3, loss=loss)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    collect(model, 192).logger.close()
    last = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True, deletechars="")[-1]
    assert [last[f"share/{subgoal}"] for subgoal in range(3)] == pytest.approx([1 / 3] * 3)
    assert last["train/macro_accuracy"] == 1
    assert model.macro_accuracy([[-1, 0.5], [0, 0.5], [1, 0.5], [1, 0.5]], [0, 1, 2, 1]) == pytest.approx(2.5 / 3)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("policy", "kind"),
    [("MlpPolicy", "box"), ("MlpPolicy", "offset"), ("CnnPolicy", "image"), ("MultiInputPolicy", "dict")],
)
def test_it_clones_actions_from_each_kind_of_observation(policy, kind):
    env = Match(kind, start=4)
    demos = scripted(env, lambda _: env.cue + 4, 30)
    assert accuracy(MetaController(policy, env, demos, learning_rate=1e-3, seed=0).learn(80), env) == 1
    model = MetaController(policy, env, learning_rate=1e-3, train_freq=2, seed=0)
    for seed in range(90):
        model.collect(env.reset(seed=seed)[0], env.cue + 4)
    assert accuracy(model, env) == 1


def test_reset_restores_the_first_weights_even_after_loading(tmp_path):
    model = MetaController("MlpPolicy", **VECTORS | {"seed": None})
    first = weights(model)
    collect(model, 32).save(tmp_path / "model")
    for one in (model, MetaController.load(tmp_path / "model")):
        assert not same(weights(one), first)
        one.reset()
        assert same(weights(one), first)
        assert not one.policy.optimizer.state
    assert model.history.size() == 32


def test_the_history_keeps_the_newest():
    buffer = LabelBuffer(4, spaces.Discrete(99), 1)
    for batch in ([1, 2, 3], [4, 5], range(6, 12), [12]):
        buffer.add(np.array(batch), np.array(batch)[:, None])
        newest = list(range(max(batch) + 1))[1:][-4:]
        assert sorted(buffer.observations[: buffer.size()]) == sorted(buffer.labels[: buffer.size(), 0]) == newest


def test_labels_go_through_a_file_oldest_first(tmp_path):
    collect(MetaController("MlpPolicy", **VECTORS, history_size=4), 6).save_labels(tmp_path / "labels.npz")
    model = MetaController("MlpPolicy", **VECTORS)
    model.load_labels(tmp_path / "labels.npz")
    assert model.history.labels[:4, 0].tolist() == [2, 0, 1, 2]
    assert model.history.observations[:4, 0].tolist() == [1, -1, 0, 1]
    for change, reason in (
        ({"action_space": spaces.Discrete(2)}, "more subgoals"),
        ({"observation_space": spaces.Discrete(2)}, "other obs"),
    ):
        with pytest.raises(ValueError, match=reason):
            MetaController("MlpPolicy", **VECTORS | change).load_labels(tmp_path / "labels.npz")


FRAME = np.zeros((4, 84, 84), np.uint8)


@pytest.mark.parametrize(
    ("observation", "subgoal"),
    [
        (FRAME, 4),
        (FRAME, -1),
        (FRAME, 1.5),
        (FRAME, "key"),
        (FRAME, [0, 1]),
        (FRAME[0], 0),
        (FRAME[None], 0),
        (FRAME + 0.5, 0),
        (FRAME * np.nan, 0),
        ({"a": FRAME}, 0),
        (None, 0),
    ],
)
def test_a_bad_label_or_observation_is_refused_and_not_kept(observation, subgoal):
    model = MetaController("CnnPolicy")
    with pytest.raises(ValueError, match=r"sb3_ext\.envs\.subgoals\.Subgoals"):
        model.collect(observation, subgoal)
    assert model.history.size() == 0


def test_a_discrete_observation_out_of_range_is_refused():
    with pytest.raises(ValueError, match="out of range"):
        MetaController("MlpPolicy", observation_space=spaces.MultiDiscrete([10, 2])).collect([10, 0], 0)


class Always:
    def __init__(self, action):
        self.action = action

    def predict(self, observation, deterministic):
        return np.full(observation.shape[:-1], self.action), None


def test_it_drives_an_agent_for_each_subgoal(tmp_path):
    env = WithSubgoals(Shapes())
    model = MetaController(
        "MlpPolicy", env, record_expert(env, 3, labels="subgoals"), [Always(2), Always(0)], seed=0
    ).learn(20)
    batch = np.random.default_rng(0).uniform(-1, 1, (30, 3))
    actions, state = model.predict(batch, deterministic=True)
    assert set(actions) == {0, 2}
    assert actions.tolist() == (2 - 2 * state.subgoal).tolist() == (2 - 2 * model.best_subgoal(batch)).tolist()
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="needs `controllers`"):
        MetaController.load(tmp_path / "model").predict(batch)
    loaded = MetaController.load(tmp_path / "model", controllers=model.controllers)
    assert loaded.predict(batch[0], deterministic=True)[0] == actions[0]


def test_its_file_holds_the_low_level_that_it_was_given(tmp_path):
    env = Monitor(gym.make("Rooms-v0", n_rooms=2))
    HgDAgger("MlpPolicy", env, seed=0).learn(64).save(tmp_path / "low")
    model = MetaController("MlpPolicy", env, record_expert(env, 2, labels="subgoals"), tmp_path / "low.zip").learn(5)
    model.save(tmp_path / "model")
    loaded = MetaController.load(tmp_path / "model")
    assert same(loaded.controllers.state_dict(), HgDAgger.load(tmp_path / "low").policy.low.state_dict())
    assert np.isfinite(evaluate_policy(loaded, env, 2)[0])


@pytest.mark.parametrize(
    ("env", "reason"), [(Shapes(), "environment with subgoals"), (WithSubgoals(Shapes()), "for each of")]
)
def test_controllers_that_do_not_fit_are_refused(env, reason):
    with pytest.raises(ValueError, match=reason):
        MetaController("MlpPolicy", env, controllers=[Always(0)])
