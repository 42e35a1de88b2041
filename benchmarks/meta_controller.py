"""The paper's image network: its macro accuracy on frames that it has not seen, and the memory of a full history."""

import argparse
import resource
import sys

import gymnasium as gym
import numpy as np
import torch as th

from sb3_ext import MetaController
from sb3_ext.common.schedules import linear
from sb3_ext.envs.rooms import TEST_SEEDS
from sb3_ext.envs.scripted_expert import record_expert

TASKS = {"RoomsPixels-v0": (2000, 300, 2000), "MontezumaRoom-v0": (20, 10, 1500)}
"""Episodes to learn from, episodes to test on, and updates."""


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def history() -> None:
    model = MetaController("CnnPolicy", train_freq=10**9)
    frames, before = model.observation_space.sample(), peak_mib()
    for index in range(model.history_size + 100):
        model.collect(frames, index % 4)
    grown, as_floats = peak_mib() - before, model.history_size * frames.size * 4 / 2**20
    print(f"a full history: {grown:.0f} MiB, {grown / as_floats:.2f} of the same frames as float32")


def accuracy(name: str, seeds: list[int], losses: list[str], device: str) -> None:
    env, (episodes, test_episodes, updates) = gym.make(name), TASKS[name]
    test = record_expert(env, test_episodes, TEST_SEEDS[0], "subgoals")
    for seed in seeds:
        demos = record_expert(env, episodes, seed * episodes, "subgoals")
        seen = {hash(frame.tobytes()) for frame in demos.observations}
        new = np.array([hash(frame.tobytes()) not in seen for frame in test.observations])
        for loss in losses:
            model = MetaController(
                "CnnPolicy", env, demos, learning_rate=linear(5e-4), loss=loss, seed=seed, device=device
            ).learn(updates)
            score = model.macro_accuracy(test.observations[new], test.actions[new])
            print(
                f"{name}, seed {seed}, {loss}: {score:.3f} on {new.sum():,} new frames, from {demos.n_steps:,} labels",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--losses", nargs="+", default=["cross_entropy", "squared_error"])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    th.set_num_threads(1)
    history()  # first, as it reads the peak
    for name in args.envs:
        accuracy(name, args.seeds, args.losses, args.device)


if __name__ == "__main__":
    main()
