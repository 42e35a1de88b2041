"""The whole CartPole command, from start to exit, against RL Zoo's DQN and PPO with their own hyperparameters.

Needs the `benchmark` extra, Linux or macOS, and an idle machine.
"""

import os
import tempfile
from statistics import median

from benchmarks.timing import ROOT, Command, parser_with_device, run_python

COMMANDS = {
    "QEP": [ROOT / "zoo" / "train.py", "--algo", "qep"],
    "RL Zoo's DQN": ["-m", "rl_zoo3.train", "--algo", "dqn"],
    "RL Zoo's PPO": ["-m", "rl_zoo3.train", "--algo", "ppo"],
}


def run_once(command: list[object], seed: int, device: str) -> Command:
    with tempfile.TemporaryDirectory() as folder:
        return run_python(
            *command, "--env", "CartPole-v1", "--seed", seed, "--num-threads", 1, "--device", device, cwd=folder
        )


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    runs: dict[str, list[Command]] = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache  # an empty one, which the first run fills
        cold = run_once(COMMANDS["QEP"], 0, args.device)
        for seed in range(args.seeds):
            for name, command in COMMANDS.items():
                runs[name].append(run_once(command, seed, args.device))
    ours = median(run.seconds for run in runs["QEP"])
    for name, measured in runs.items():
        times, memories, _ = zip(*measured, strict=True)
        print(
            f"{name:14} {median(times):5.1f} s ({min(times):.1f} to {max(times):.1f}), "
            f"{median(times) / ours:5.2f} × QEP's time, peak memory {max(memories):.0f} MiB"
        )
    print(f"QEP with a cold cache: {cold.seconds - ours:.1f} s more, peak memory {cold.peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
