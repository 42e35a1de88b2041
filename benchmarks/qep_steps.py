"""QEP's steps and updates a second, against those of its first release, which trains in torch.

Both get the same settings and take turns. Needs git, with that commit in the clone's history.
"""

import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO

import numpy as np

from benchmarks.timing import ROOT, parser_with_device

FIRST_RELEASE = "7465d49"
# That release's defaults for the class and for the zoo. What they leave out is what it had then.
SETTINGS = {
    "one environment": (1, {}),
    "16 environments": (
        16,
        {
            "train_freq": 2,
            "gradient_steps": 8,
            "n_steps": 2,
            "buffer_size": 50_000,
            "tau": 0.1,
            "es_interval": 2,
            "normalize_advantage": False,
            "policy_kwargs": {"net_arch": {"pi": [64]}, "actor_optimizer_kwargs": {"weight_decay": 0.1}},
        },
    ),
}
PROGRAM = """
import time
import torch
from stable_baselines3.common.env_util import make_vec_env
from sb3_ext import QEP

torch.set_num_threads(1)
settings = dict(gradient_steps=4, learning_starts=0) | {settings}
if hasattr(QEP, "former_defaults"):
    settings |= QEP.former_defaults(1, settings)
model = QEP("MlpPolicy", make_vec_env("CartPole-v1", {n_envs}), seed=0, device={device!r}, **settings).learn(1000)
began = time.perf_counter()
print(model.learn({steps}).num_timesteps / (time.perf_counter() - began))
began = time.perf_counter()
for _ in range(100):
    model.train(model.gradient_steps, model.batch_size)
print(100 * model.gradient_steps / (time.perf_counter() - began))
"""


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "sb3_ext"], cwd=ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(old, filter="data")
        for name, (n_envs, settings) in SETTINGS.items():
            program = PROGRAM.format(settings=settings, n_envs=n_envs, device=args.device, steps=args.steps)
            command = [sys.executable, "-c", program]  # which imports the package in its folder
            rounds = [
                [subprocess.check_output(command, cwd=at).split() for at in (old, ROOT)] for _ in range(args.rounds)
            ]
            for unit, before, now in zip(
                ("steps", "updates"), *np.median(np.array(rounds, float), axis=0), strict=True
            ):
                print(f"{name:16} {now:7,.0f} {unit} a second, against {before:6,.0f}: {now / before:.1f}×")


if __name__ == "__main__":
    main()
