"""Builds a model from a configuration, chooses where it runs, and copies weights into it."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common.compat import torch_save_params
from sb3_ext.common.nests import leaves
from sb3_ext.demos import DemonstrationError
from zoo.config.arguments import SUPPLIED
from zoo.config.run_config import RunConfig
from zoo.envs.spaces import observation_kind
from zoo.errors import InputError, blame_input

_NOISES: dict[str, Any] = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


def set_threads(space: spaces.Space, num_threads: int, takes_all: bool = False) -> None:
    """Set torch's threads. Below 1 means one, which is fastest, but torch's default for images or ``takes_all``."""
    if num_threads > 0 or not (takes_all or any(observation_kind(leaf) == "image" for _, leaf in leaves(space))):
        th.set_num_threads(max(num_threads, 1))


def check_device(device: str) -> th.device | str:
    """Refuse a ``--device`` that does not work here. ``"auto"`` is returned as it is, for ``build_on`` to settle."""
    with blame_input(f"--device {device} cannot be used here", "Try --device cpu."):
        return device if device == "auto" else th.zeros(1, device=device).cpu().to(device).device


def with_policy(config: RunConfig, observation_space: spaces.Space) -> RunConfig:
    """Return the configuration with a ``policy`` that suits the observations, unless it already has one."""
    policies, kind = config.spec.policies, observation_kind(observation_space)
    # A tuple or a nested observation has become a Dict, which the policy for vectors cannot read.
    if "policy" not in config.settings or (kind == "dict" and config.policy == policies.get("vector")):
        return config.replace(policy=policies[kind])
    return config


def build_model(config: RunConfig, env: VecEnv, device: th.device | str, **supplied: Any) -> BaseAlgorithm:
    """Build an untrained model. This is the only place where the zoo calls an algorithm's constructor for a run.

    :param config: a configuration that names its policy, as ``with_policy`` returns it
    :param env: the training environments, with all their wrappers
    :param device: where the model runs
    :param supplied: the arguments that no setting gives, such as ``demonstrations`` or ``expert``
    """
    policy, policy_kwargs = config.policy_class_and_kwargs(config.policy)
    kwargs = config.model_kwargs | ({"policy_kwargs": policy_kwargs} if policy_kwargs else {})
    if config.noise_type:
        if not isinstance(env.action_space, spaces.Box):
            raise InputError(f"{config.origin('noise_type')}: action noise needs Box actions. Remove noise_type.")
        zeros: Any = np.zeros(env.action_space.shape)
        kwargs["action_noise"] = _NOISES[config.noise_type](zeros, zeros + config.noise_std)
    algorithm: Any = config.spec.load_class()
    failure = f"{config.spec.name} cannot be built for {config.env} with these settings"
    with blame_input(failure), config.locating_arguments():
        try:
            return algorithm(policy, env, seed=config.seed, device=device, **kwargs, **supplied)
        except DemonstrationError as error:
            raise InputError(str(error)) from error


def copy_weights(source: BaseAlgorithm, model: BaseAlgorithm) -> None:
    """Copy the networks, the optimizers' moments, and lone tensors such as SAC's entropy coefficient."""
    parameters: Any = source.get_parameters()
    for name, own_state in model.get_parameters().items():
        if "param_groups" in own_state:  # an optimizer takes the moments, but keeps this run's hyperparameters
            parameters[name]["param_groups"] = own_state["param_groups"]
        elif name in SUPPLIED:  # such as controllers, which this run was given
            parameters[name] = own_state
    model.set_parameters(parameters, device=model.device)
    if isinstance(getattr(model, "weights", None), th.Tensor):  # ARS trains a flat copy of the policy's parameters
        vars(model)["weights"] = th.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
    for name in torch_save_params(source)[1]:
        tensor, own = (recursive_getattr(side, name, None) for side in (source, model))
        if isinstance(tensor, th.Tensor) and isinstance(own, th.Tensor):
            own.data.copy_(tensor.detach())
