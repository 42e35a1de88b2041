"""What QEP's choices are worth: trains variants, and scores each by its actor and by its critic's argmax.

Finished runs in the folder are not repeated.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks.timing import run_zoo
from zoo.agents.loading import load_agent
from zoo.config.options import FINAL_SEED
from zoo.config.yaml_file import Located
from zoo.scoring.episodes import Scorer
from zoo.scoring.result import read_result

HERE = Path(__file__).resolve().parent
VARIANTS = {
    "tuned": [],
    "sampled": ["-params", "fitness:sampled"],
    "defaults": ["-conf", str(HERE / "qep_defaults.yml")],
    "original": ["-conf", str(HERE / "qep_original.yml")],
}


def train(logs: Path, env: str, seed: int, flags: list[str]) -> Path:
    """The folder of the run with that seed."""
    for path in logs.glob(f"qep/{env}_*/result.json"):
        if read_result(path).seed == seed:
            return path.parent
    run = run_zoo("train", "--algo", "qep", "--env", env, *flags, "--seed", seed, "-f", logs, "--verbose", 0)
    return Path(run.output.splitlines()[-1])


def critic_score(run: Path, env: str) -> float:
    agent, _ = load_agent(run / f"{env}.zip", Located())
    agent.model.policy.actor = agent.model.policy.q_net
    return Scorer(agent.config).score(agent, 100, FINAL_SEED).mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("logs/ablation"))
    args = parser.parse_args()
    for variant in args.variants:
        with ThreadPoolExecutor(args.jobs) as pool:
            jobs = [
                pool.submit(train, args.folder / variant, args.env, seed, VARIANTS[variant])
                for seed in range(args.seeds)
            ]
        runs = [job.result() for job in jobs]
        actor = [read_result(run / "result.json").mean for run in runs]
        for name, means in (("actor", actor), ("critic", [critic_score(run, args.env) for run in runs])):
            print(f"{args.env} {variant:8} {name:6} {fmean(means):7.1f}   seeds:", *(f"{mean:.0f}" for mean in means))


if __name__ == "__main__":
    main()
