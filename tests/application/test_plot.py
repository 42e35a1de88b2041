"""The command `plot`, and the values of a user's own `info`."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tests.results import AWKWARD, write
from tests.stored import stop_halfway
from zoo.report import figure
from zoo.runs.resume_callback import ResumeCallback


@pytest.fixture
def plot(zoo, monkeypatch):
    """Runs the command, and returns the panels of its figure."""
    drawn, draw = [], figure.draw
    monkeypatch.setattr(figure, "draw", lambda *args: drawn.append(draw(*args)) or drawn[-1])

    def run(flags=""):
        outcome = zoo(f"plot {flags}")
        assert Path(outcome.folder).stat().st_size > 0
        return drawn[-1].axes

    return run


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_finished_and_unfinished_runs_are_drawn_as_far_as_they_went(zoo, plot, monkeypatch):
    curve = zoo.train("ppo", flags="--eval-freq 32").result["curve"]
    with monkeypatch.context() as patch:
        patch.setattr(ResumeCallback, "_on_step", stop_halfway)
        assert zoo.train("ppo", flags="--eval-freq 32 --seed 2").status == 130
    (axes,) = plot()
    whole, stopped, mean = (line.get_xydata() for line in axes.lines)
    np.testing.assert_allclose(whole, [(point["steps"], point["mean"]) for point in curve], rtol=1e-6)
    assert stopped[:, 0].tolist() == [32, 64]
    np.testing.assert_allclose(mean, (whole[:2] + stopped) / 2)
    assert legend(axes) == ["ppo, 2 runs, 1 unfinished"]

    assert "train/value_loss" in zoo("plot --list").out.splitlines()
    panels = plot("-y train/value_loss score -x seconds -o out/loss.svg")
    assert [axes.get_ylabel() for axes in panels] == ["train/value_loss", "score"]
    assert zoo("plot -y value_loss").is_refusal("Did you mean train/value_loss?")
    assert zoo("plot --algos dqn").is_refusal("no run of dqn")
    assert zoo("plot -o curves.txt").is_refusal(".png, .svg or .pdf")


def test_results_alone_and_rl_zoos_runs_are_drawn_and_text_stays_text(zoo, plot):
    curve = [{"steps": 50, "seconds": 1, "mean": 0}, {"steps": 100, "seconds": 2, "mean": 5}]
    write(1, "_a", env=r"$\frac$", curve=curve, config={"env_wrapper": AWKWARD[:20]})
    write(2).write_text("{")
    (run := Path("logs/dqn/Toy-v0_1")).mkdir(parents=True)
    (run / "0.monitor.csv").write_text('#{"t_start": 1}\nr,l,t\n4,10,1.0\n8,20,5.0\n9,')
    np.savez(run / "evaluations.npz", timesteps=[10, 20], results=[[50, 70], [10, 30]])
    ours, theirs = plot()
    assert (ours.get_title(), legend(ours)) == (r"$\frac$", [f"_a (wrapper {AWKWARD[:20]}), 1 run"])
    assert theirs.lines[0].get_xydata().tolist() == [[10, 60], [20, 20]]
    assert plot("-y rollout/ep_rew_mean")[0].lines[0].get_xydata().tolist() == [[10, 4], [30, 6]]
    assert "Not drawn: logs/ppo/Toy-v0_2" in zoo("plot").err


class Reporting(gym.Wrapper):
    def reset(self, **kwargs):
        self.steps = 0
        return super().reset(**kwargs)

    def step(self, action):
        *others, info = super().step(action)
        self.steps += 1
        return *others, info | {"fill rate": np.float32(self.steps / 2), "seeds": True, "depot": "north"}


def test_a_tuned_line_is_labelled_by_its_trials(plot):
    curve = [{"steps": 50, "seconds": 1, "mean": 0}, {"steps": 100, "seconds": 2, "mean": 5}]
    write(1, "ppo", curve=curve, config={"gamma": 0.99})
    write(2, "ppo", curve=curve, config={"gamma": 0.9, "tuning_trials": 12})
    assert legend(plot()[0]) == ["ppo, 1 run", "ppo (tuned in 12 trials), 1 run"]


def test_info_values_are_recorded_and_become_columns(zoo):
    wrapper = f"{__name__}.Reporting"
    run = zoo.train("a2c", flags="--info-keywords 'fill rate' seeds", env_wrapper=wrapper)
    half = run.result["mean"] / 2  # CartPole pays 1 a step
    assert run.result["info"] == {"fill rate": pytest.approx(half), "seeds": 1}
    assert f"fill rate {half:.6g}" in run.out
    assert zoo.train("ppo", env_wrapper=wrapper).result["info"] == {}
    assert zoo("leaderboard").out.splitlines()[1].split()[-4:] == ["fill", "rate", "info", "seeds"]
    lines = {line["algo"]: line for line in csv.DictReader(zoo("leaderboard --csv").out.splitlines())}
    assert (float(lines["a2c"]["info/fill rate"]), lines["ppo"]["info/fill rate"]) == (pytest.approx(half), "")
    assert "eval/info/fill rate" in zoo("plot --list").out.splitlines()
    with pytest.warns(UserWarning, match="no finite number (depot|fill_rate)") as caught:
        assert zoo(f"evaluate {run.folder} --episodes 1 --info-keywords depot fill_rate --json").json["info"] == {}
    assert "Did you mean fill rate?" in str(caught[-1].message)
