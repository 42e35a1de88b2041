import codecs
import pickle
from dataclasses import FrozenInstanceError
from itertools import product
from pathlib import Path

import gymnasium as gym
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO, TD3

from benchmarks.entries import digests, read_record
from tests.driver import same, weights
from tests.installed import ALGORITHMS
from zoo.config.request import configure_run
from zoo.config.run_config import check
from zoo.config.sources import parse_pairs
from zoo.config.values import parse_expression
from zoo.config.yaml_file import dump_yaml, parse_yaml, read_yaml
from zoo.envs.normalization import sparing_flags
from zoo.errors import InputError
from zoo.registry import find_algorithm


def resolve(text=None, params=(), algo="ppo", env="CartPole-v1"):
    if text is not None:
        Path("h.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
    overrides = parse_pairs([f"algo:{algo}", f"env:{env}", "seed:0", *params], "-params")
    return configure_run(overrides, Path("h.yml") if text else None)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(zoo):
    pass


@pytest.mark.parametrize("budget", ["1e5", "100_000", "!!float 1e5", "'1e5'", "100000.0", "1E+5"])
def test_numbers_and_booleans_are_read_as_meant(budget):
    config = resolve(f"CartPole-v1:\n  n_timesteps: {budget}\n  learning_rate: 1e-3\n  normalize:true\n")
    assert (config.n_timesteps, type(config.n_timesteps)) == (100_000, int)
    assert config.model_kwargs == {"learning_rate": 0.001}
    assert config.normalize == {}


@pytest.mark.parametrize(
    ("word", "meant"), [("true", {}), ("True", {}), ("false", None), ("False", None), ("no", None)]
)
def test_booleans_on_the_command_line(word, meant):
    assert resolve(params=[f"normalize:{word}"]).normalize == meant


CLEAN = "# réglé\ndefault:\n  n_timesteps: 10\n  gamma: 0.9\n"


def test_no_break_spaces_in_an_expression():
    assert parse_expression("dict(a=[1,\xa02],\xa0b='x\xa0y')") == {"a": [1, 2], "b": "x\xa0y"}


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("  ", "\xa0\xa0").encode(),
        f"---\n{CLEAN.rstrip()}".encode(),
        CLEAN.replace(": ", ":").encode(),
        CLEAN.replace(": ", ":\t").replace("\n", "\t# why\n\t\n").encode(),
        CLEAN.replace(" ", "\xa0").replace("\n", "\xa0\r").encode("cp1252"),
        CLEAN.replace("réglé", "学習率、割引").encode("shift_jis"),
    ],
)
def test_a_file_as_editors_save_it(saved):
    assert resolve(saved).settings == resolve(CLEAN).settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["é", "données.npz", "£5 µ", "it’s…", "größe"])
def test_the_text_of_a_short_file_is_not_guessed_at(text, encoding):
    Path("h.yml").write_bytes(f"a: {text}".encode(encoding))
    assert read_yaml(Path("h.yml")) == {"a": text}


def test_what_is_forgiven_in_a_key_is_not_changed_in_a_value():
    text = 'a: "first\n  b:c\xa0d"\ne: [\n  toys:Shapes-v0,\n]\nf: |\n  g:h\ti\n'
    assert parse_yaml(text, "h.yml") == {"a": "first b:c\xa0d", "e": ["toys:Shapes-v0"], "f": "g:h\ti\n"}


def test_a_point_before_three_zeros_is_a_decimal_point_in_a_fraction():
    with pytest.warns(UserWarning, match="h.yml:3: size is 5.000, whose point may separate thousands"):
        config = resolve("n_timesteps: 1\ngamma: 1.000\nenv_kwargs: {g: 9.810, size: 5.000}")
    values = [config.model_kwargs["gamma"], *config.env_kwargs.values()]
    assert [(type(value), value) for value in values] == [(float, 1), (float, 9.81), (float, 5)]
    assert parse_yaml(dump_yaml(parse_yaml("n: 100.000", "a")), "b")["n"].doubt().startswith("100.000")


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("n_timesteps: 5", ["given twice", "line 2"]),
        ("gamma: 99", ["between 0 and 1", "Did you mean 0.99?"]),
        ("gae_lambda: 950", ["between 0 and 1", "Did you mean 0.95?"]),
        ("seed: 4294967296", ["between 0 and 4294967295"]),
        ("gamma: .nan", ["finite"]),
        ("gamma:", ["empty", "a number"]),
        ("batch_size: 0", ["at least 1"]),
        ("batch_size: 2.5", ["a whole number"]),
        ("batch_size: 100.000", ["may separate thousands", "100 or 100_000"]),
        ("batch_size: 1.000.000", ["Did you mean 1_000_000?"]),
        ("batch_size: 10 000", ["Did you mean 10_000?"]),
        ("policy_kwargs: {net_arch: [1.000]}", ["may separate thousands"]),
        ("env_kwargs: {max_episode_steps: 1.000}", ["may separate thousands"]),
        ("env_wrapper: {gymnasium.wrappers.TimeLimit: {max_episode_steps: 1.000}}", ["may separate thousands"]),
        ("batch_size: true", ["a whole number"]),
        ("learning_rate: cos_0.001", ["lin_0.001"]),
        ("learning_rate: lin_-1", ["above 0"]),
        ("learning_rate: 0,001", ["Did you mean 0.001?"]),
        ("lerning_rate: 0.1", ["Did you mean learning_rate?"]),
        ("policy: MlpPolcy", ["Did you mean MlpPolicy?"]),
        ('policy_kwargs: "dict(net_ach=[8])"', ["Did you mean net_arch?"]),
        ('policy_kwargs: "dict(activation_fn=nn.Relu)"', ["Did you mean nn.ReLU?"]),
        ('normalize: "dict(norm_ob=True)"', ["Did you mean norm_obs?"]),
        ("env_wrapper: no.such.Wrapper", ["cannot be imported"]),
        ("policy_kwargs: {net_arch: {pi: [8], qf: [8]}}", ["net_arch has no setting qf"]),
        ("env: Acrobot-v1", ["--env"]),
        ("noise_type: normal", ["takes no action noise"]),
        ("\tgamma: 0.9", ["tabs"]),
        ("policy_kwargs: \"dict(net_arch=open('ran', 'w'))\"", ["would run code"]),
        ("normalize: \"__import__('os').mkdir('ran')\"", ["would run code"]),
        ("gamma: !!python/object/apply:os.mkdir [ran]", ["could run code"]),
        ("callback: {os.mkdir: {path: ran}}", ["not a subclass of BaseCallback"]),
        ("env_wrapper: subprocess.Popen", ["not a subclass of Wrapper"]),
    ],
)
def test_a_bad_line_is_refused_by_file_and_line(zoo, line, phrases):
    Path("h.yml").write_text(f"CartPole-v1:\n  n_timesteps: 10\n  {line}\n")
    assert zoo("train -conf h.yml").is_refusal("h.yml:3:", *phrases)
    assert [path.name for path in Path().iterdir()] == ["h.yml"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--algo qepp", "Did you mean qep?"),
        ("--env CartPol-v1", "Did you mean CartPole-v1?"),
        ("--env nowhere:Thing-v0", "nowhere cannot be imported"),
        ("--algo dqn --env Pendulum-v1", "ddpg, ppo, sac"),
        ("--env tests.toys:Shapes-v0 --env-kwargs observations:text", "Text observations"),
        ("--env tests.toys:Shapes-v0 --env-kwargs actions:Tuple", "No algorithm can"),
        ("--env-kwargs gravty:1", "gravty"),
        ("--algo qep -params population_size:7", "even"),
        ("-params gamma:0.9 -params gamma:0.8", "given twice"),
        ("-params gamma=0.9", "key:value"),
        ("-params learning_rate:print(1)", "would run code"),
        ("--env Pendulum-v1 --env-kwargs g:9,81", "cannot take a step"),
        ("-params policy_kwargs:dict(activation_fn=nn.GLU)", "cannot take a step"),
        ("--device meta", "--device cpu"),
        ("-params trained_agent:123", "123 cannot be read"),
        ("-n 0", "at least 1"),
        ("-n 1,000", "whole number"),
        ("-n 100.000", "100.000"),
        ("-params n_steps:2.000", "may separate thousands"),
        ("-conf hyperparams.python.example", "never runs code"),
        ("--seed 2000000005", "kept for evaluation"),
        ("--sed 1", "Did you mean --seed?"),
        ("--device abacus", "--device cpu"),
        ("-conf absent.yml", "absent.yml cannot be read"),
        ("-i absent.zip", "does not exist"),
        ("--resume absent", "does not exist"),
        ("--n-trials 3", "Add -optimize"),
    ],
)
def test_bad_flags_are_refused_before_a_folder_is_made(zoo, flags, phrase):
    assert zoo(f"train {flags}").is_refusal(phrase)
    assert not list(Path().iterdir())


# For an algorithm and a policy, arguments that the zoo or the algorithm checks, with values just outside their range.
UNIT, POSITIVE, NOT_NEGATIVE = [-0.1, 1.1], [0], [-1]
RANGES = {
    ("qep", None): {
        "uniformity_weight priority_alpha priority_beta short_gamma advantage_learning actor_share": UNIT,
        "actor_learning_rate max_grad_value sigma es_interval max_action_repeat population_size": POSITIVE,
        "action_sigma": NOT_NEGATIVE,
    },
    ("dqn", None): {"tau exploration_fraction": UNIT + POSITIVE},
    ("qep", "TreePolicy"): {"max_leaves": POSITIVE},
    ("advil", None): {
        "clip_after": UNIT,
        "critic_learning_rate": POSITIVE,
        "bc_coef orthogonal_coef penalty_coef penalty_target": NOT_NEGATIVE,
    },
    ("adril", None): {"exploration_eps": UNIT, "round_steps": POSITIVE},
    ("alphazero", None): {
        "exploration_eps value_lambda noise_fraction blunder_rate playing_blunder_rate": UNIT,
        "dirichlet_alpha prior_temperature n_simulations n_games max_considered": POSITIVE,
        "opening_moves illegal_coef c_scale playing_c_scale c_visit c_puct": NOT_NEGATIVE,
    },
    ("alphazero", "ResNetPolicy"): {"n_channels": POSITIVE, "n_blocks": NOT_NEGATIVE},
    ("alphazero", "LinePolicy"): {"line_length n_features": POSITIVE},
    ("dnc_ppo", None): {"sequence_length": POSITIVE},
    ("dnc_ppo", "MlpPolicy"): {"embedding_size": POSITIVE},
    ("hg_dagger", None): {
        "max_labels history_size meta_gradient_steps": POSITIVE,
        "warm_episodes exploration_steps": NOT_NEGATIVE,
    },
    ("hg_dagger", "MlpPolicy"): {"max_subgoal_steps": POSITIVE},
    ("meta_controller", None): {"history_size": POSITIVE},
    ("bc", None): {"ent_weight l2_weight": NOT_NEGATIVE},
    ("dagger", None): {"ent_weight l2_weight": NOT_NEGATIVE, "round_steps rampdown_rounds": POSITIVE},
    **{
        (algo, None): {
            "disc_learning_rate demo_batch_size n_disc_updates_per_round": POSITIVE,
            "reward_net_arch": [[8, 0]],
        }
        for algo in ("gail", "airl")
    },
    ("ppo", None): {
        "n_timesteps n_envs frame_stack eval_max_steps n_demos": POSITIVE,
        "seed noise_std eval_opening_moves eval_simulations": NOT_NEGATIVE,
    },
}


@pytest.mark.wide
@pytest.mark.parametrize(("algo", "policy"), RANGES)
def test_a_value_out_of_range_is_refused_by_file_and_line(zoo, algo, policy):
    """The imitators have nothing to learn from, so their values are refused before an expert would be trained."""
    if algo not in ALGORITHMS:
        pytest.skip("its extra is not installed")
    env = {"alphazero": "TicTacToe-v0", "hg_dagger": "Rooms-v0"}.get(algo, "CartPole-v1")
    start = f"default:\n  policy: {policy}\n  policy_kwargs:\n    " if policy else "#\n#\ndefault:\n  "
    for names, values in RANGES[algo, policy].items():
        for name, value in product(names.split(), values):
            Path("h.yml").write_text(f"{start}{name}: {value}\n")
            outcome = zoo(f"train --algo {algo} --env {env} -conf h.yml {'' if name == 'n_timesteps' else '-n 8'}")
            assert outcome.is_refusal(f"h.yml:4: {name} "), (name, value)
    assert [path.name for path in Path().iterdir()] == ["h.yml"]


def test_a_configuration_is_frozen_and_derives_others():
    given = parse_pairs(["algo:ppo", "env:CartPole-v1", "env_kwargs:dict(sizes=[1])", "n_envs:2"], "-params")
    config = check(given)
    with pytest.raises(FrozenInstanceError):
        config.n_envs = 3
    with pytest.raises(TypeError):
        config.settings["n_envs"] = 3
    given["env_kwargs"]["sizes"].append(2)
    config.select()["env_kwargs"]["sizes"].append(3)
    config.settings["env_kwargs"]["sizes"].append(4)
    config.env_kwargs["sizes"].append(5)
    config.model_kwargs["gamma"] = 0.5
    config.gym_packages.append("other")
    assert (config.model_kwargs, config.gym_packages) == ({}, [])
    other = config.replace("a test", n_envs=3, frame_stack=4)
    assert (config.n_envs, config.frame_stack, config.env_kwargs) == (2, 1, {"sizes": [1]})
    assert (other.n_envs, other.frame_stack, other.env_kwargs) == (3, 4, {"sizes": [1]})
    assert (config.origin("n_envs"), other.origin("n_envs"), other.origin("env")) == ("-params", "a test", "-params")
    assert pickle.loads(pickle.dumps(other)) == other
    with pytest.raises(InputError, match="a test: n_envs is 0"):
        config.replace("a test", n_envs=0)


def test_an_entry_is_found_by_id_then_default():
    text = "default: &base {n_timesteps: 1, gamma: 0.5}\nCartPole-v1:\n  <<: *base\n  n_timesteps: 2\n"
    assert (resolve(text).n_timesteps, resolve(text).model_kwargs) == (2, {"gamma": 0.5})
    assert resolve(text, env="Acrobot-v1").n_timesteps == 1
    with pytest.raises(InputError, match="no entry for Acrobot-v1"):
        resolve("CartPole-v1: {n_timesteps: 1}", env="Acrobot-v1")


@pytest.mark.parametrize(
    ("key", "env", "is_used"),
    [
        ("CartPole", "CartPole-v1", True),
        ("MountainCarContinuous", "MountainCarContinuous-v0", True),
        ("gymnasium:CartPole-v1", "CartPole-v1", True),
        ("Lift-v1", "Lab/Lift-v1", True),
        ("MountainCar", "MountainCarContinuous-v0", False),
        ("CartPole", "phys2d/CartPole-v1", False),
    ],
)
def test_an_entry_may_leave_out_the_version_or_the_namespace(key, env, is_used, monkeypatch):
    monkeypatch.setitem(gym.registry, "Lab/Lift-v1", gym.envs.registration.EnvSpec("Lab/Lift-v1", "lab:Lift"))
    text = f"default: {{n_timesteps: 1}}\n{key}: {{n_timesteps: 2}}\n"
    assert resolve(text, env=env).n_timesteps == (2 if is_used else 1)
    assert resolve(f"{text}{env}: {{n_timesteps: 3}}", env=env).n_timesteps == 3


@pytest.mark.parametrize("slip", ["CartPol-v1", "cartpole-v1", "CartPole_v1", "cartpole"])
def test_a_misspelt_entry_is_not_passed_over_for_the_default(slip):
    with pytest.raises(InputError, match=r"h\.yml:2: .*Did you mean CartPole-v1"):
        resolve(f"default: {{n_timesteps: 1}}\n{slip}: {{n_timesteps: 2}}")
    with pytest.warns(UserWarning, match="an entry for CartPole-v9 but none for CartPole-v1"):
        assert resolve("default: {n_timesteps: 1}\nCartPole-v9: {n_timesteps: 2}").n_timesteps == 1


def test_others_arguments_as_people_type_them():
    wrapper = "env_wrapper: {gymnasium.wrappers.TimeLimit: {max_episode_steps: 1e1}}"
    config = resolve(f"n_timesteps: 1\nenv_kwargs: {{a:1, b: 1e1}}\n{wrapper}")
    assert repr([config.env_kwargs, config.env_wrappers[0].kwargs]) == repr(
        [{"a": 1, "b": 10.0}, {"max_episode_steps": 10}]
    )


def test_environment_arguments_from_all_three_places_add_up(zoo):
    flags = "-n 32 -params env_kwargs:dict(bonus=2) --env-kwargs label:x"
    assert zoo.train("ppo", "Shapes-v0", flags, env_kwargs={"length": 3}).result["env_kwargs"] == {
        "length": 3,
        "bonus": 2,
        "label": "x",
    }


def test_normalize_leaves_an_image_an_image(zoo):
    run = zoo.train("ppo", "Shapes-v0", "-n 32", env_kwargs={"observations": "image"}, normalize=True)
    assert run.result["config"]["policy"] == "CnnPolicy"


FLAGS, LEVELS = gym.spaces.Box(0, 1, (2, 2), bool), gym.spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("normalize", "space", "wanted"),
    [
        ({"clip_reward": 5}, FLAGS, {"clip_reward": 5, "norm_obs": False}),
        ({}, gym.spaces.Box(0, 1, (3,), "uint8"), {"norm_obs": False}),
        ({}, gym.spaces.Dict(flags=FLAGS, levels=LEVELS), {"norm_obs_keys": ["levels"]}),
        ({"norm_obs": True}, FLAGS, None),
        (None, FLAGS, None),
        ({}, LEVELS, None),
        ({}, gym.spaces.Box(0, 9, (3,), int), None),
    ],
)
def test_flags_are_normalized_only_on_request(normalize, space, wanted):
    assert sparing_flags(normalize, space) == wanted


class Signs(gym.ObservationWrapper):
    observation_space = gym.spaces.Box(0, 1, (4,), bool)

    def observation(self, observation):
        return observation > 0


def test_a_run_on_flags_records_that_they_are_not_normalized(zoo):
    run = zoo.train("ppo", "CartPole-v1", "-n 32", env_wrapper=f"{__name__}.Signs", normalize=True)
    assert run.result["config"]["normalize"] == {"norm_obs": False}
    assert zoo(f"evaluate {run.folder} --json --episodes 3").json["scores"] == run.result["scores"]


def test_an_atari_game_gets_the_atari_entry(monkeypatch):
    monkeypatch.setitem(gym.registry, "Game-v5", gym.envs.registration.EnvSpec("Game-v5", "ale_py.env:AtariEnv"))
    assert resolve("default: {n_timesteps: 1}\natari: {n_timesteps: 2}", env="Game-v5").n_timesteps == 2
    with pytest.raises(InputError, match="Did you mean atari"):
        resolve("default: {n_timesteps: 1}\nAtari: {n_timesteps: 2}", env="Game-v5")


def test_rl_zoos_forms_reach_the_model(zoo):
    settings = {
        "policy_kwargs": "dict(net_arch=[8, 4], activation_fn=nn.ELU)",
        "learning_rate": "lin_0.01",
        "train_freq": [4, "step"],
        "normalize": "{'norm_obs': True, 'norm_reward': False}",
        "frame_stack": 2,
        "noise_type": "ornstein-uhlenbeck",
        "noise_std": 0.25,
        "vec_env_wrapper": "stable_baselines3.common.vec_env.VecCheckNan",
    }
    model = TD3.load(zoo.train("td3", "Pendulum-v1", **settings).folder / "Pendulum-v1.zip")
    assert model.policy_kwargs == {"net_arch": [8, 4], "activation_fn": th.nn.ELU}
    assert [model.lr_schedule(progress) for progress in (1, 0.5, -0.1)] == pytest.approx([0.01, 0.005, 0])
    assert model.train_freq.frequency == 4
    assert model.observation_space.shape == (6,)
    assert model.action_noise.base_noise._sigma == [0.25]


def test_flags_as_people_type_them(zoo):
    flags = "--algo PPO --env CartPole -n 1e2 -params gamma:0.5 -params n_envs:1 n_steps:50 batch_size:50"
    outcome = zoo(f"train {flags} --final-episodes 1 --eval-freq -1")
    assert outcome.folder == Path("logs/ppo/CartPole-v1_1")
    model = PPO.load(outcome.folder / "CartPole-v1.zip")
    assert (model.gamma, model.n_steps, model.num_timesteps) == (0.5, 50, 100)
    assert find_algorithm("ppo-lstm").name == "ppo_lstm"


def test_a_runs_own_config_repeats_it(zoo):
    settings = {"env_kwargs": {"label": "1e3", "length": 5}, "policy_kwargs": "dict(activation_fn=nn.ELU)"}
    first = zoo.train("qep", "Shapes-v0", "--seed 42", learning_rate="lin_1e-3", **settings)
    second = zoo(f"train -conf {first.folder}/Shapes-v0/config.yml")
    assert same(weights(first.folder), weights(second.folder))
    assert second.result["config"] == first.result["config"]
    assert second.result["env_kwargs"]["label"] == "1e3"


def test_arguments_and_wrappers_apply_everywhere(zoo):
    settings = {"env_kwargs": {"bonus": 1000}, "env_wrapper": [{"tests.toys.EndEarly": {"after": 3}}]}
    run = zoo.train("ppo", "Shapes-v0", **settings)
    episode = (run.folder / "0.monitor.csv").read_text().splitlines()[2]
    played = zoo(f"enjoy {run.folder} --no-render --episodes 1").out.split()[-1]
    later = zoo(f"evaluate {run.folder}/Shapes-v0.zip --json --episodes 1").json["mean"]
    for score in (episode.split(",")[0], run.result["curve"][0]["mean"], run.result["mean"], later, played):
        assert 3000 <= float(score) <= 3006


@pytest.mark.wide
@pytest.mark.parametrize("observations", ["tuple", "multi", "grid", "binary", "scalar", "icon", "dict"])
@pytest.mark.parametrize("algo", ["qep", "dqn", "ppo"])
def test_awkward_spaces_work(zoo, algo, observations):
    kwargs = {"observations": observations, "actions": "offset"}
    run = zoo.train(algo, "Shapes-v0", "-n 64", env_kwargs=kwargs, policy="MlpPolicy", normalize=algo == "ppo")
    assert zoo(f"evaluate {run.folder} --json --episodes 3").json["scores"] == run.result["scores"]


def test_conf_default_passes_over_the_tasks_own_entry():
    task = parse_pairs(["algo:ppo", "env:CartPole-v1"], "flags")
    assert configure_run(task).n_timesteps == 49_152
    assert configure_run(task, Path("default")).n_timesteps == 300_000


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_shipped_entry_is_valid(algo):
    spec = find_algorithm(algo)
    entries = read_yaml(spec.hyperparams_file)
    assert "default" in entries
    for entry in entries.values():
        config = resolve(dump_yaml({"default": entry}), algo=algo)
        config.policy_class_and_kwargs(entry.get("policy", spec.policies["vector"]))


def test_every_shipped_entry_has_been_run_as_it_stands_and_learns():
    record = read_record()
    assert {key: row.digest for key, row in record.items()} == digests(), "python -m benchmarks.entries"
    assert [row for row in record.values() if row.score < row.floor] == []


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
scalars |= st.sampled_from(["1e3", "no", "null", "0x10", "a: b", "#", "2020-01-01", "a:b", "[1]"])
keys = st.from_regex(r"[a-z_]{1,5}", fullmatch=True)


@pytest.mark.wide
@given(
    st.dictionaries(
        keys, st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner)), min_size=1
    )
)
def test_what_is_written_is_read_back(mapping):
    assert parse_yaml(dump_yaml(mapping), "config.yml") == mapping
