"""Measures the returns of random actions and of the pretrained experts, between which imitation is scaled."""

import json
from pathlib import Path

import gymnasium as gym

from zoo.agents.loading import load_agent
from zoo.config.options import FINAL_SEED
from zoo.config.yaml_file import Located
from zoo.runs.folder import PRETRAINED_FOLDER
from zoo.scoring.episodes import Scorer

REFERENCES = Path(__file__).resolve().with_name("imitation") / "references.json"
EXPERTS = {"CartPole-v1": "ppo", "Acrobot-v1": "ppo", "Pendulum-v1": "sac", "Hopper-v5": "ppo"}


def measure_references(env_id: str, seed: int = FINAL_SEED, episodes: int = 100) -> dict[str, float]:
    """By default on a final score's episodes."""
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


if __name__ == "__main__":
    REFERENCES.write_text(json.dumps({env: measure_references(env) for env in EXPERTS}, indent=2) + "\n")
