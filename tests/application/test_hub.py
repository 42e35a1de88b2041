"""Pushing runs to the Hugging Face Hub and naming them there, with the real client and a stand-in for the server."""

import html
import json
import pickle
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants, file_download
from markdown_it import MarkdownIt
from stable_baselines3 import PPO

from tests import hub as stand_in
from tests.driver import same, weights
from tests.results import AWKWARD, write
from zoo.report.model_card import model_card
from zoo.scoring.result import read_result
from zoo.trained import load_run


@pytest.fixture
def hub(zoo, monkeypatch, tmp_path):
    with stand_in.serving() as server:
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        own = {"ENDPOINT": server.address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (own | {"HF_HUB_CACHE": str(tmp_path / "hf"), "HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)  # 0.x has a copy
        monkeypatch.setenv("HF_TOKEN", stand_in.TOKEN)
        yield server


def test_a_pushed_run_is_taken_wherever_a_run_is(zoo, hub):
    run = zoo.train("a2c", normalize=True)
    pushed, name = zoo("push --algo a2c --env CartPole-v1"), "hf://someone/a2c-CartPole-v1"
    assert pushed.out == f"{name}\n", pushed.err
    files = hub.repos["someone/a2c-CartPole-v1"]
    assert {Path(file).name for file in files} == {
        *("CartPole-v1.zip", "README.md", "result.json", "config.yml", "vecnormalize.pkl", "evaluations.npz")
    }
    (score,) = ModelCard(files["README.md"].decode()).data.eval_results
    assert (score.dataset_name, score.metric_value) == ("CartPole-v1", pytest.approx(run.result["mean"], abs=1e-4))

    for place in (name, f"{name}@main/CartPole-v1.zip", "https://huggingface.co/someone/a2c-CartPole-v1"):
        assert zoo(f"evaluate {place} --episodes 3 --json").json["scores"] == run.result["scores"]
    assert same(load_run(name)[0].policy.state_dict(), weights(run.folder))
    assert zoo(f"leaderboard {name} --json").json["tables"][0]["rows"][0]["mean"] == run.result["mean"]
    assert zoo(f"train -i {name} -n 16 --final-episodes 1").result["given"]["trained_agent"]
    assert zoo.train("advil", flags=f"-n 4 --expert {name} --n-demos 1").result["given"]["demonstrations"] == 1


def test_a_new_push_replaces_what_was_downloaded(zoo, hub):
    for seed in (1, 2):
        assert zoo(f"push {zoo.train('a2c', flags=f'--seed {seed} -n 16').folder} -orga team -name best").status == 0
        assert zoo("evaluate hf://team/best --episodes 1 --json").json["seed"] == seed


def test_a_download_serves_without_a_network(zoo, hub, monkeypatch):
    assert zoo(f"push {zoo.train('a2c', flags='-n 16').folder} -name kept").status == 0
    online = zoo("evaluate hf://someone/kept --episodes 1 --json").json
    hub.repos.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert zoo("evaluate hf://someone/kept --episodes 1 --json").json["scores"] == online["scores"]


def publish_as_rl_zoo(hub, **more):
    PPO("MlpPolicy", "CartPole-v1", seed=0).save("model")
    hub.repos["sb3/ppo-CartPole-v1"] = {
        "ppo-CartPole-v1.zip": Path("model.zip").read_bytes(),
        "train_eval_metrics.zip": b"",
        "config.yml": b"policy: MlpPolicy\nn_timesteps: 1000\n" + more.pop("config", b""),
        "args.yml": b"algo: ppo\nenv: CartPole-v1\nseed: 7\n",
        "results.json": b"{}",
    } | more


def test_rl_zoos_repositories_need_no_prefix(zoo, hub):
    publish_as_rl_zoo(hub)
    expected = zoo("evaluate model.zip --env CartPole-v1 --episodes 2 --json").json["scores"]
    assert zoo("evaluate sb3/ppo-CartPole-v1 --episodes 2 --json").json["scores"] == expected
    Path("sb3").mkdir()
    assert zoo("evaluate sb3/ppo-CartPole-v1").is_refusal("does not exist")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_download_runs_no_code(zoo, hub):
    code = {"vec_normalize.pkl": pickle.dumps(Touch()), "wrappers.py": b""}
    publish_as_rl_zoo(hub, config=b"normalize: true\n", **code)
    outcome = zoo("evaluate hf://sb3/ppo-CartPole-v1")
    assert (outcome.status, "vec_normalize.pkl" in outcome.err) == (2, True)
    assert not Path("ran").exists()
    assert not any(Path().rglob("*.py"))


def test_refusals(zoo, hub, monkeypatch):
    run = zoo.train("a2c", flags="-n 16").folder
    assert zoo("evaluate hf://nobody/nothing").is_refusal("hf://nobody/nothing cannot be downloaded", "Check its name")
    assert zoo("evaluate hf://nobody").is_refusal("hf://OWNER/NAME")
    assert zoo("evaluate hf://a/b/../../c").is_refusal("hf://OWNER/NAME")
    assert "library_name" in zoo(f"push {run} --dry-run").out
    assert hub.repos == {}
    hub.repos["someone/open"] = {}
    assert zoo(f"push {run} -name open --private").is_refusal("is public")
    assert zoo(f"push {run} -name closed --private").status == 0
    assert (hub.repos["someone/open"], hub.private) == ({}, {"someone/closed"})
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert zoo(f"push {run}").is_refusal("hf auth login")
    (run / "result.json").unlink()
    assert zoo(f"push {run}").is_refusal("has no result.json")


@pytest.mark.usefixtures("zoo")
def test_users_text_stays_text_in_the_card():
    name = f"{AWKWARD}\n---\n```"
    card = ModelCard(model_card(read_result(write(1, env=name, config={"note": name})), "a/b"))
    assert card.data.tags[0] == name
    page = MarkdownIt().render(card.text)
    assert f"<h1>ppo on {html.escape(AWKWARD)}" in page
    assert html.escape(json.dumps(name)) in page
    assert ("<b>" not in page, page.count("<pre>")) == (True, 4)
