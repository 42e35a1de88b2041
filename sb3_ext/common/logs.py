"""What every algorithm logs, under SB3's names."""

import time

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import safe_mean


def dump_progress(model: BaseAlgorithm) -> None:
    """Add the speed, the counts and the recent episodes to what the logger holds, and write it out."""
    logger, seconds = model.logger, max((time.time_ns() - model.start_time) / 1e9, 1e-9)
    if model.ep_info_buffer:
        logger.record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in model.ep_info_buffer]))
        logger.record("rollout/ep_len_mean", safe_mean([episode["l"] for episode in model.ep_info_buffer]))
    if model.ep_success_buffer:
        logger.record("rollout/success_rate", safe_mean(list(model.ep_success_buffer)))
    logger.record("time/fps", int((model.num_timesteps - model._num_timesteps_at_start) / seconds))
    logger.record("time/total_timesteps", model.num_timesteps, exclude="tensorboard")
    if model._n_updates:
        logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
    logger.dump(model.num_timesteps)
