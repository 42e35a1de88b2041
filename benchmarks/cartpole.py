"""The whole CartPole command, from start to exit, against RL Zoo's DQN and PPO with their own hyperparameters.

Needs the `benchmark` extra, Linux or macOS, and an idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

TRAIN = str(Path(__file__).resolve().parents[1] / "zoo" / "train.py")
COMMANDS = {
    "QEP": [TRAIN, "--algo", "qep"],
    "RL Zoo's DQN": ["-m", "rl_zoo3.train", "--algo", "dqn"],
    "RL Zoo's PPO": ["-m", "rl_zoo3.train", "--algo", "ppo"],
}


def measure(command: list[str], seed: int) -> tuple[float, float]:
    """Seconds, and peak resident memory in MiB. Every side gets one thread."""
    with tempfile.TemporaryDirectory() as logs, tempfile.TemporaryFile("w+") as output:
        flags = ["--env", "CartPole-v1", "--seed", str(seed), "--num-threads", "1", "--device", "cpu", "-f", logs]
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command, *flags], stdout=output, stderr=output, cwd=logs)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()[-2000:]}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in COMMANDS}
    for seed in range(parser.parse_args().seeds):
        for name, command in COMMANDS.items():
            runs[name].append(measure(command, seed))
    ours = median(seconds for seconds, _ in runs["QEP"])
    for name, measured in runs.items():
        times, memories = zip(*measured, strict=True)
        print(
            f"{name:14} {median(times):5.1f} s ({min(times):.1f} to {max(times):.1f}), "
            f"{median(times) / ours:5.2f} × QEP's time, peak memory {max(memories):.0f} MiB"
        )


if __name__ == "__main__":
    main()
