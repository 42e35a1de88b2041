"""What ``DncPPO`` reads from a task's rewards in place of settings. Arrays are ``[steps, n_envs]``."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

_LARGEST_LAMBDA = 0.95
_LONGEST_HORIZON, _SHORTEST_HORIZON = 100, 1.2  # in steps: 1 / (1 - γ)
_CALM_ENTROPY, _NOISY_ENTROPY = 0.01, 0.08
_HALVING_NOISE = 0.06


def reward_noise(rewards: np.ndarray, episode_starts: np.ndarray) -> float:
    """Estimate the share of steps at which the reward jumps as if by chance, from 0 to 1.

    It is 0 for rewards that are constant or come only at an episode's end, and near 0 for those that are rare or
    vary smoothly. It does not depend on their scale or offset.
    """
    inside = (episode_starts[1:-1] == 0) & (episode_starts[2:] == 0)  # neither an episode's first step nor its last
    now, before = rewards[1:-1][inside].astype(float), rewards[:-2][inside].astype(float)
    jumps = np.abs(now - before)
    if not jumps.any():
        return 0.0
    square = np.mean(jumps**2)
    roughness = square / max(now.var() + before.var(), square)  # 1 less the autocorrelation
    return float(roughness * jumps.mean() ** 2 / square)


class Settings(NamedTuple):
    """The arguments of ``DncPPO`` that depend on the rewards."""

    gamma: float
    gae_lambda: float
    ent_coef: float


def settings_for(noise: float, progress_remaining: float) -> Settings:
    """Choose settings. Noisy rewards are those of answers, and the rewards of later steps would drown an answer's own.

    The horizon is then short while the memory finds its use, and grows to about a dozen steps by the end of training.
    The entropy bonus starts high, or the answers that are seldom right would never be tried again.
    """
    calm, remaining = 1 / (1 + (noise / _HALVING_NOISE) ** 2), max(progress_remaining, 0)
    shortening = (1 - calm) * (1 + remaining**2) / 2
    horizon = _LONGEST_HORIZON * (_SHORTEST_HORIZON / _LONGEST_HORIZON) ** shortening
    entropy = _CALM_ENTROPY * calm + _NOISY_ENTROPY * (1 - calm) * remaining
    return Settings(1 - 1 / horizon, _LARGEST_LAMBDA * calm, entropy)


def novelty_advantages(features: Tensor, episode_starts: np.ndarray) -> np.ndarray:
    """Return how much more unusual than its own the observations are that follow each step.

    :param features: those of a rollout's observations, ``[steps * n_envs, features]``
    :param episode_starts: flags that are true at an episode's first step
    """
    centered = (features - features[0]).double().cpu().numpy()
    centered -= centered.mean(axis=0)
    distances = (centered**2 / np.maximum(centered.var(axis=0), 1e-300)).sum(axis=1)
    novelty = np.log1p(distances).reshape(episode_starts.shape)
    advantages = np.zeros(episode_starts.shape, np.float32)
    for t in reversed(range(len(novelty) - 1)):
        gain = novelty[t + 1] - novelty[t] + _LARGEST_LAMBDA * advantages[t + 1]
        advantages[t] = gain * (1 - episode_starts[t + 1])
    return advantages
