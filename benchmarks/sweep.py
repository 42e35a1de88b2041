"""A sweep of 20 short runs on two cores, against the same runs one by one through RL Zoo.

Needs the `benchmark` extra and an idle machine. Both sides evaluate once, on five episodes, and the sweep also makes
its usual final score.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

SWEEP = str(Path(__file__).resolve().parents[1] / "zoo" / "sweep.py")
ALGOS, ENVS, SEEDS = ("a2c", "ppo"), ("CartPole-v1", "Pendulum-v1"), 5
ENTRY = "{{policy: MlpPolicy, n_envs: 8, n_steps: 32, n_timesteps: {}}}"


def timed(commands: list[list[str]], folder: str) -> float:
    began = time.perf_counter()
    for command in commands:
        outcome = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
        if outcome.returncode:
            sys.exit(f"{command} failed:\n{outcome.stderr[-2000:]}")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8192)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conf.yml").write_text("".join(f"{env}: {ENTRY.format(steps)}\n" for env in ENVS))
        shared = ["-conf", "conf.yml", "--eval-freq", str(steps), "--eval-episodes", "5", "--device", "cpu"]
        ours = timed([[SWEEP, "--algos", *ALGOS, "--envs", *ENVS, "--seeds", str(SEEDS), "-j", "2", *shared]], folder)
        train = ["-m", "rl_zoo3.train", "--num-threads", "1", "-f", "theirs", *shared]
        runs = product(ALGOS, ENVS, map(str, range(SEEDS)))
        theirs = timed([[*train, "--algo", algo, "--env", env, "--seed", seed] for algo, env, seed in runs], folder)
    print(f"sweep {ours:.1f} s, RL Zoo {theirs:.1f} s: {theirs / ours:.1f} × as fast")


if __name__ == "__main__":
    main()
