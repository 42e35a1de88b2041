"""Starts a new run from a trained agent (``-i``): from its weights, or by distillation if it is another algorithm's."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.save_util import save_to_pkl

from sb3_ext.finetune import FreezeActorCallback, can_distill_into, distill
from sb3_ext.finetune.critics import as_critic
from zoo.agents.agent_file import Agent
from zoo.agents.expert import AgentExpert
from zoo.agents.foreign.unpickling import read_pickle
from zoo.agents.loading import load_agent
from zoo.agents.models import copy_weights
from zoo.agents.space_checks import check_spaces
from zoo.config.yaml_file import Located
from zoo.envs.normalization import apply_statistics
from zoo.errors import InputError, blame_input, blame_run
from zoo.runs.checkpoint import Checkpoint
from zoo.runs.experts import check_wrappers
from zoo.runs.run import Run

_DISTILLATION_STEPS = 20_000
_FROZEN_FRACTION = 0.2  # of n_timesteps
_FROZEN_BESIDE_CRITIC = 0.5  # if the critic explores by itself, as QEP's does, a frozen actor does not hold it back


def load_trained_agent(settings: Located) -> Agent:
    """Load the ``trained_agent`` that the settings name, configured for their environment."""
    task = settings.only("algo", "env", "gym_packages", "vecnormalize")
    return load_agent(Path(str(settings["trained_agent"])), task, device=None, any_imitator=True)


def warm_start(run: Run) -> None:
    """Start the model from the configuration's ``trained_agent``, if it has one."""
    if not run.config.trained_agent:
        return
    agent = load_trained_agent(run.config.select())
    run.model.set_random_seed(run.model.seed)  # loading the agent seeded the generators with the agent's seed
    if agent.config.spec == run.config.spec:
        _continue_from(agent, Path(run.config.trained_agent), run)
    else:
        _distill_from(agent, run)


def _distill_from(agent: Agent, run: Run) -> None:
    """Teach the model the behaviour of an imitator, in order to fine-tune it."""
    config, model, teacher_name = run.config, run.model, agent.config.spec.name
    config.spec.source.check_student(teacher_name, can_distill_into(model))
    assert model.env is not None
    check_wrappers(agent, config)
    teacher = AgentExpert(agent, run.scorer.eval_env.task, model.env)
    run.set_clock(running=True)
    with blame_run(f"{config.spec.name} cannot learn from the agent of {teacher_name}"):
        run.history.given["environment_steps"] = distill(teacher, model, min(_DISTILLATION_STEPS, config.n_timesteps))
    run.set_clock(running=False)
    run.monitor.steps = 0


class FreezeDistilledActor(FreezeActorCallback):
    """Freezes the actor at the start of a run that began with distillation, and does nothing in any other."""

    def __init__(self, run: Run) -> None:
        super().__init__((_FROZEN_BESIDE_CRITIC if as_critic(run.model) else _FROZEN_FRACTION) * run.config.n_timesteps)
        self.run = run

    def run_state(self, checkpoint: Checkpoint | None) -> dict[str, Any]:
        """Return what checkpoints must hold of this callback, by name. Only a distilled DQN has any such state."""
        is_new = isinstance(self.run.model, DQN) and "environment_steps" in self.run.history.given
        return {"rollback": self.rollback} if is_new or (checkpoint and "rollback" in checkpoint.learner.tree) else {}

    def _on_rollout_start(self) -> None:
        # This is not known earlier, as a resumed run gets its history back when training starts.
        if self.run.config.spec.source.collects_rollouts and "environment_steps" in self.run.history.given:
            super()._on_rollout_start()


def _continue_from(agent: Agent, path: Path, run: Run) -> None:
    """Copy the agent's weights and normalization statistics, and any experience that was saved beside it."""
    config, model = run.config, run.model
    assert model.env is not None
    check_spaces(agent, model.env)
    with blame_input(f"The agent in {path} does not fit this run", "Keep its policy_kwargs and normalize."):
        copy_weights(agent.model, model)
        apply_statistics(model.env, agent.statistics, frozen=False)
    previous = agent.model if agent.config.has_same_env(config) else None
    load_buffer = partial(_load_replay_buffer, model, truncate=run.options.truncate_last_trajectory)
    config.spec.source.load_experience(model, previous, path.parent, load_buffer)


def _load_replay_buffer(model: Any, path: Path, truncate: bool) -> None:
    """Load a saved replay buffer, and refuse one that was made with other settings than this run's.

    The model's ``load_replay_buffer`` gets a checked copy, as unpickling the file itself can run code.
    """
    from sb3_ext.compiled.sum_tree import SumTree

    wanted, remedy = _buffer_settings(model.replay_buffer), "Move it away to start with an empty buffer."
    with blame_input(f"{path} cannot be loaded", remedy), TemporaryDirectory() as folder:
        buffer = read_pickle(path, (BaseBuffer, SumTree), leave=("device",))
        buffer.device = model.device
        hindsight = {"truncate_last_traj": truncate} if isinstance(buffer, HerReplayBuffer) else {}
        if hindsight:
            buffer.env = None  # its __getstate__ deletes this
        save_to_pkl(checked := Path(folder, path.name), buffer)
        del buffer  # it may be most of the memory
        model.load_replay_buffer(checked, **hindsight)
    for key, value in _buffer_settings(model.replay_buffer).items():
        if value != wanted[key]:
            raise InputError(
                f"The {key} of {path} is {value}, but this run's is {wanted[key]}. "
                "Use the settings that made it, or move it away to start with an empty buffer."
            )
    print(f"The replay buffer starts as {path}.", file=sys.stderr)


def _buffer_settings(buffer: object) -> dict[str, object]:
    """Return the settings that a buffer was made with, as far as it keeps them."""
    names = ("n_envs", "buffer_size", "n_steps", "gamma", "alpha", "n_sampled_goal", "goal_selection_strategy")
    return {"class": type(buffer).__name__} | {name: getattr(buffer, name, None) for name in names}
