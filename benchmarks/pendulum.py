"""AdVIL's whole Pendulum command, against the time that imitation's GAIL needs to reach the same score.

Both get the same ten episodes. GAIL is scored often, off the clock, and its first score that is high enough counts,
whether or not it lasts. Its time is its training so far plus its start-up and final score, as AdVIL's is.
Needs the `imitation` extra and an idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
EPISODES = 100


def zoo(command: str, *flags: object) -> tuple[float, str]:
    """The seconds from start to exit, and the output."""
    line = [sys.executable, ROOT / "zoo" / f"{command}.py", *map(str, flags)]
    began = time.perf_counter()
    output = subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - began, output


def train(*flags: object) -> tuple[float, Path, dict[str, Any]]:
    seconds, output = zoo("train", "--env", "Pendulum-v1", "--verbose", 0, *flags)
    folder = Path(output.splitlines()[-1])
    return seconds, folder, json.loads((folder / "result.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--gail-steps", type=int, default=150_000)
    args = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    from leaderboard.imitation import measure_references
    from zoo.config.options import DEMO_SEED, SELECTION_SEED

    low, high = measure_references("Pendulum-v1", SELECTION_SEED, EPISODES).values()  # the episodes of GAIL's curve
    for seed in range(args.seeds):
        with tempfile.TemporaryDirectory() as logs:
            demos = Path(logs, "demos.npz")
            zoo(
                "record",
                ROOT / "zoo/pretrained/sac/Pendulum-v1_1/Pendulum-v1.zip",
                "--seed",
                DEMO_SEED + 1000 * seed,
                "-o",
                demos,
            )
            common = ("--demos", demos, "--seed", seed, "-f", logs)
            ours, folder, _ = train("--algo", "advil", *common, "--eval-freq", -1)
            scored = zoo("evaluate", folder, "--seed", SELECTION_SEED, "--episodes", EPISODES, "--json")[1]
            own_score = (json.loads(scored)["mean"] - low) / (high - low)
            seconds, _, shortest = train("--algo", "gail", *common, "--eval-freq", -1, "-n", 1)
            often = ("--eval-freq", 10_000, "--eval-episodes", EPISODES)
            curve = train("--algo", "gail", *common, *often, "-n", args.gail_steps)[2]["curve"]
        scores = [(point["mean"] - low) / (high - low) for point in curve]
        print(f"seed {seed}: AdVIL scores {own_score:.3f} in {ours:.1f} s. GAIL's best is {max(scores):.3f}.")
        for target in (0.9, 0.95, own_score):
            reached = [point for point, score in zip(curve, scores, strict=True) if score >= target]
            point = reached[0] if reached else curve[-1]
            theirs = seconds - shortest["train_seconds"] + point["seconds"]
            print(
                f"  GAIL {'reaches' if reached else 'has not reached'} {target:.3f} after {point['steps']:,} steps and "
                f"{theirs:.1f} s, {theirs / ours:.1f} × AdVIL's time"
            )


if __name__ == "__main__":
    main()
