"""Prints the tables of the published imitation results, and draws their plot. Needs matplotlib for --plot."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import gymnasium as gym

from zoo.config.options import FINAL_SEED
from zoo.config.yaml_file import Located
from zoo.report.board import Row
from zoo.report.collect import collect
from zoo.report.ranking import rank

FOLDER = Path(__file__).resolve().with_name("imitation")
REFERENCES = FOLDER / "references.json"
EXPERTS = {"CartPole-v1": "ppo", "Acrobot-v1": "ppo", "Pendulum-v1": "sac", "Hopper-v5": "ppo"}
OFFLINE, COUNTS = {"advil": "AdVIL", "bc": "BC"}, (1, 3, 10)


def measure_references(env_id: str, seed: int = FINAL_SEED, episodes: int = 100) -> dict[str, float]:
    """The mean returns of random actions and of the pretrained expert, by default on a final score's episodes."""
    from zoo.agents.loading import load_agent
    from zoo.runs.folder import PRETRAINED_FOLDER
    from zoo.scoring.episodes import Scorer

    env, total = gym.make(env_id), 0.0
    env.action_space.seed(0)
    for episode in range(episodes):
        env.reset(seed=seed + episode)
        ends = [False]
        while not any(ends):
            _, reward, *ends, _ = env.step(env.action_space.sample())
            total += float(reward)
    expert, _ = load_agent(PRETRAINED_FOLDER / EXPERTS[env_id] / f"{env_id}_1/{env_id}.zip", Located())
    return {"random": total / episodes, "expert": Scorer(expert.config).score(expert, episodes, seed).mean}


class Results:
    def __init__(self) -> None:
        self.references = json.loads(REFERENCES.read_text())
        self.rows: dict[str, list[Row]] = defaultdict(list)
        for table in rank(*collect([FOLDER])).tables:
            self.rows[table.env] += table.rows

    def scores(self, env: str, row: Row) -> list[float]:
        low, high = self.references[env]["random"], self.references[env]["expert"]
        return [(mean - low) / (high - low) for mean in row.seed_means]

    def offline(self, env: str, algo: str, count: int, from_file: bool = False) -> Row:
        wanted = (algo, count, from_file)
        (row,) = (r for r in self.rows[env] if (r.algo, r.variant.get("n_demos"), "demos" in r.variant) == wanted)
        return row

    def lines(self) -> Iterator[list[str]]:
        """The rows of four tables, with an empty one after each."""
        for env, reference in self.references.items():
            yield [env, EXPERTS[env], f"{reference['random']:.1f}", f"{reference['expert']:.1f}"]
        yield []
        for env in EXPERTS:
            for count in COUNTS:
                ours, theirs = (self.scores(env, self.offline(env, algo, count)) for algo in OFFLINE)
                means = [f"{fmean(ours):.2f}", f"{fmean(theirs):.2f}", f"{fmean(ours) - fmean(theirs):+.2f}"]
                yield [env, str(count), *means, listed(ours), listed(theirs)]
        yield []
        for count in (1, 3):
            rows = [self.offline("CartPole-v1", algo, count, from_file=True) for algo in OFFLINE]
            yield [str(count), *(f"{row.mean:.1f}" for row in rows), *(listed(row.seed_means, 0) for row in rows)]
        yield []
        for env in EXPERTS:
            for row in self.rows[env]:
                if row.algo not in OFFLINE:
                    scores = self.scores(env, row)
                    yield [env, row.algo, f"{row.steps:,.0f}", f"{fmean(scores):.2f}", listed(scores)]

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(11, 3.2), layout="constrained")
        panels = figure.subplots(1, len(EXPERTS), sharey=True)
        for axes, env in zip(panels, EXPERTS, strict=True):
            for (algo, name), style, shift in zip(OFFLINE.items(), ("o-", "s--"), (-0.05, 0.05), strict=True):
                scores = [self.scores(env, self.offline(env, algo, count)) for count in COUNTS]
                places = [index + shift for index in range(len(COUNTS))]
                (line,) = axes.plot(places, list(map(fmean, scores)), style, label=name)
                axes.plot(places, scores, ".", color=line.get_color(), alpha=0.35)
            axes.axhline(1, color="grey", linewidth=0.6, zorder=0)
            axes.set(title=env, xlabel="demonstrations (episodes)", xticks=range(len(COUNTS)), xticklabels=COUNTS)
        panels[0].set_ylabel("score (random 0, expert 1)")
        panels[0].legend(title="mean; dots are seeds", loc="lower right")
        figure.savefig(path, dpi=110)


def listed(numbers: list[float], digits: int = 2) -> str:
    return ", ".join(f"{number:.{digits}f}" for number in numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--references", action="store_true", help="measure random actions and the experts anew")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    args = parser.parse_args()
    if args.references:
        REFERENCES.write_text(json.dumps({env: measure_references(env) for env in EXPERTS}, indent=2) + "\n")
    results = Results()
    for cells in results.lines():
        print(f"| {' | '.join(cells)} |" if cells else "")
    if args.plot:
        results.plot(args.plot)


if __name__ == "__main__":
    main()
