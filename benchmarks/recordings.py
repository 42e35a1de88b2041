"""Success against the number of recorded episodes, for both levels of a hierarchy and for flat cloning."""

import argparse
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import torch as th

from benchmarks.tasks.scripted import TAXI, make, record
from sb3_ext import MetaController
from sb3_ext.common import nests
from sb3_ext.common.schedules import linear
from sb3_ext.demos import Demonstrations
from sb3_ext.hierarchy import DigitsExtractor

EPISODES = {
    TAXI: (10, 20, 40, 80, 300),
    "MiniGrid-DoorKey-8x8-v0": (2, 5, 10, 300),
    "BabyAI-UnlockPickup-v0": (10, 20, 40, 80),
    "MiniGrid-MemoryS11-v0": (10, 20, 40, 80),
}
LEARNERS = ("named subgoals", "found subgoals", "flat")
TARGET, TEST_SEED = 0.8, 10**8


def train(env_id: str, demos: Demonstrations, learner: str, seed: int) -> MetaController | None:
    """Train with the same network, optimizer and budget. Without subgoals, ``MetaController`` is plain cloning."""
    policy_kwargs: dict = {}
    if learner == "flat":
        policy_kwargs = {"net_arch": [256], "temperature": 1.0}
        policy_kwargs |= {"features_extractor_class": DigitsExtractor} if env_id == TAXI else {}
    model = MetaController(
        "MlpPolicy" if env_id == TAXI else "MultiInputPolicy",
        make(env_id),
        demos if learner == "named subgoals" else demos.without_subgoals(),
        learning_rate=linear(3e-3),
        batch_size=64,
        policy_kwargs=policy_kwargs,
        seed=seed,
        find_subgoals=learner == "found subgoals",
    )
    return model.learn(1000) if model.learns_low_level or learner == "flat" else None


def success(model: MetaController, env_id: str, n_episodes: int) -> float:
    """Play from new seeds. As in the zoo, MiniGrid's actions are sampled."""
    envs = [make(env_id) for _ in range(n_episodes)]
    observations = [env.reset(seed=TEST_SEED + episode)[0] for episode, env in enumerate(envs)]
    state, n_successes = None, 0
    while envs:
        actions, state = model.predict(nests.stack(observations), state, deterministic=env_id == TAXI)
        steps = [env.step(int(action)) for env, action in zip(envs, actions, strict=True)]
        n_successes += sum(terminated and reward > 0 for _, reward, terminated, _, _ in steps)
        going = [index for index, step in enumerate(steps) if not any(step[2:4])]
        envs, observations = [envs[index] for index in going], [steps[index][0] for index in going]
        state = state and tuple(part[going] for part in state)
    return n_successes / n_episodes


def episodes_needed(counts: tuple[int, ...], means: np.ndarray) -> str:
    """Interpolate, in the logarithm of the episodes, where the mean success first reaches the target."""
    if not (means >= TARGET).any():
        return "not reached"
    if not (after := int((means >= TARGET).argmax())):
        return f"at most {counts[0]}"
    around = slice(after - 1, after + 1)
    return f"{np.exp(np.interp(TARGET, means[around], np.log(counts[around]))):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(EPISODES), choices=list(EPISODES))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--test-episodes", type=int, default=100)
    args = parser.parse_args()
    th.set_num_threads(1)
    for env_id in args.envs:
        counts = EPISODES[env_id]
        scores = np.full((len(LEARNERS), len(counts), len(args.seeds)), np.nan)
        with redirect_stdout(StringIO()):  # BabyAI reports each layout that it rejects
            for column, seed in enumerate(args.seeds):
                demos = record(env_id, counts[-1], 1000 * seed)
                for row, size in np.ndindex(scores.shape[:2]):
                    if model := train(env_id, demos[: counts[size]], LEARNERS[row], seed):
                        scores[row, size, column] = success(model, env_id, args.test_episodes)
        print(f"{env_id}: mean success (lowest to highest seed) from {', '.join(map(str, counts))} episodes")
        for learner, own in zip(LEARNERS, scores, strict=True):
            # A seed that finds no subgoals clones the actions.
            filled = np.where(np.isnan(own), scores[-1], own)
            cells = "  ".join(f"{part.mean():.2f} ({part.min():.2f} to {part.max():.2f})" for part in filled)
            needed = episodes_needed(counts, filled.mean(axis=1))
            none = f"; none found in {np.isnan(own).sum()} of {own.size} runs" * bool(np.isnan(own).any())
            print(f"  {learner:15} {cells}  episodes for {TARGET:.0%}: {needed}{none}", flush=True)


if __name__ == "__main__":
    main()
