"""Evaluation during a run: the scorers that it uses, and the callback that evaluates and saves the agent."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_ext.common.storage.files import atomic_write
from sb3_ext.state import stateful
from zoo.agents.space_checks import layout
from zoo.config.env_ids import is_log
from zoo.config.options import SELECTION_SEED, Options
from zoo.config.run_config import RunConfig
from zoo.envs.normalization import sparing_flags
from zoo.envs.spaces import has_frames, unknown_images
from zoo.errors import InputError, located
from zoo.runs.run import Run
from zoo.scoring.episodes import Scorer
from zoo.scoring.logs import LogScorer, why_not_steppable
from zoo.scoring.matches import make_scorer
from zoo.scoring.provenance import given_to
from zoo.scoring.sampling import samples_actions

_DEFAULT_HOLDOUT = 0.2
_LOGGED_AS = {"success": "eval/success_rate", "agreement": "eval/agreement"}
_DEFAULT_EVALUATIONS = 10
_MIN_DEFAULT_EVAL_FREQ = 4000  # any more often, and evaluation may play more steps than training does


def make_final_scorer(config: RunConfig, options: Options, is_new: bool) -> tuple[Scorer, RunConfig]:
    """Make the scorer of a run's task, whose environment is the first that the run makes.

    :return: the scorer, and the configuration to train with. That of a new run has ``frames_as_channels`` if the
        environment turns out to give stacked images, and a CNN is to read them. It has ``holdout`` if there is no
        environment to step, so that the run is judged on its log. Its ``normalize`` leaves out arrays of flags.
    """
    if config.holdout is not None or is_log(config.env):
        config = config.replace(holdout=_DEFAULT_HOLDOUT) if config.holdout is None else config
        return LogScorer(config), config
    may_have_frames = is_new and "frames_as_channels" not in config.settings and _gets_default_cnn(config)
    # The setting is on before the spaces are known, so that the environment is made only once.
    scorer = make_scorer(config.replace(frames_as_channels=True) if may_have_frames else config, options.n_eval_envs)
    if is_new and config.demos and config.spec.source.is_offline and (why := why_not_steppable(scorer.eval_env.first)):
        print(f"Warning: {config.env} only lends its spaces, as it cannot be stepped ({why}).", file=sys.stderr)
        scorer.close()
        return make_final_scorer(config.replace(holdout=_DEFAULT_HOLDOUT), options, is_new)
    space = scorer.eval_env.task.observation_space
    if is_new and not config.trained_agent and (normalize := sparing_flags(config.normalize, space)):
        scorer.close()
        return make_final_scorer(config.replace(config.origin("normalize"), normalize=normalize), options, is_new)
    for part in unknown_images(space) if may_have_frames else []:
        message = f"The observations {part} are flattened. A CNN takes only images of uint8 from 0 to 255."
        warnings.warn(message, stacklevel=1)
    # With these, RL Zoo makes one instance. A second of some simulators hangs, or takes the first one's connection.
    if config.n_envs == options.n_eval_envs == 1 and options.eval_freq is not None and options.eval_freq <= 0:
        scorer.eval_env.pool.is_single = True
    return scorer, scorer.config if has_frames(space) else config


def _gets_default_cnn(config: RunConfig) -> bool:
    """Tell whether an image would get SB3's CNN. The user's own policy or extractor gets the frames as they come."""
    policies = config.spec.policies
    if "image" not in policies or "features_extractor_class" in config.policy_kwargs:
        return False
    is_default = config.policy in (policies["image"], policies.get("dict"))
    return not config.policy or (is_default and not config.trained_agent)  # a trained agent keeps its own layout


@contextmanager
def make_interim_scorer(config: RunConfig, final: Scorer) -> Iterator[Scorer]:
    """Yield the scorer of the learning curve and the best model, which is ``final`` without ``eval_env_kwargs``."""
    if not config.eval_env_kwargs:
        yield final
        return
    origin = config.origin("eval_env_kwargs")
    with located(origin):
        scorer = make_scorer(config.for_evaluation(), final.n_envs)
    with closing(scorer):
        for what in ("observation", "action"):
            trained, evaluated = (getattr(side.env, f"{what}_space") for side in (final, scorer))
            if layout(trained) != layout(evaluated):  # bounds may differ, as they do with a motor's strength
                raise InputError(
                    f"{origin}: evaluation would have the {what}s {evaluated}, but training has {trained}. "
                    "These arguments replace env_kwargs, so repeat those that set the spaces."
                )
        yield scorer


@stateful("EvaluationState", "evaluated_at", "saved_at", "best", "returns", "lengths")
@dataclass
class EvaluationState:
    """The state of ``EvalAndSaveCallback``, which a checkpoint holds."""

    evaluated_at: int = 0
    saved_at: int = 0
    best: float = -math.inf
    returns: list[list[float]] = field(default_factory=list)
    lengths: list[list[int]] = field(default_factory=list)


class EvalAndSaveCallback(BaseCallback):
    """Does the work of SB3's ``EvalCallback`` and ``CheckpointCallback``, with frequencies that count time steps.

    Every ``eval_freq`` steps it adds a point to the learning curve and keeps the best model, and every ``save_freq``
    steps it saves a model. Neither counts as training time.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run
        self.state = EvaluationState()
        options, n_timesteps, source = run.options, run.config.n_timesteps, run.config.spec.source
        default = max(n_timesteps // _DEFAULT_EVALUATIONS, min(_MIN_DEFAULT_EVAL_FREQ, n_timesteps))
        self.n_timesteps = n_timesteps  # the configuration is slow to read at every step
        self.eval_freq = default if options.eval_freq is None else options.eval_freq
        self.save_freq = source.default_save_freq(default) if options.save_freq is None else options.save_freq

    @property
    def _shares_env(self) -> bool:
        """Whether training steps the evaluation's only instance. Then evaluation waits for the end of an episode."""
        return self.run.scorer.eval_env.pool.is_lent and self.run.config.spec.source.collects_rollouts

    def _on_training_start(self) -> None:
        if self._shares_env:
            self.training_env.set_attr("between_episodes", self._evaluate_if_due)

    def _on_training_end(self) -> None:
        if self._shares_env:
            self._evaluate_if_due()

    def _on_step(self) -> bool:
        if not self._shares_env:
            self._evaluate_if_due()
        if _is_due(self.num_timesteps, self.state.saved_at, self.save_freq):
            with self.run.off_the_clock(), self.run.true_count():
                self.run.save_agent(self.run.folder.model_at(self.run.steps))
            self.state.saved_at = self.num_timesteps
        return True

    def _evaluate_if_due(self) -> None:
        steps = self.model.num_timesteps
        # The last rollout may run far past a small n_timesteps, with a policy that does not change.
        if _is_due(min(steps, self.n_timesteps), self.state.evaluated_at, self.eval_freq):
            with self.run.off_the_clock(), self.run.true_count():
                self._evaluate(self.run.steps)
            self.state.evaluated_at = steps

    def _evaluate(self, steps: int) -> None:
        """Score the agent, add it to the learning curve, and keep it if it is the best so far.

        A request to stop waits for this, as the next checkpoint is of a later step and so of another policy.
        """
        run, state, scorer = self.run, self.state, self.run.interim_scorer
        agent, episodes = run.agent(), run.options.eval_episodes or scorer.interim_episodes
        scores = scorer.score(agent, episodes, SELECTION_SEED, not samples_actions(run.config.settings))

        state.returns.append(scores.returns)
        state.lengths.append(scores.lengths)
        point = {"steps": steps, "seconds": run.history.train_seconds, "mean": scores.mean}
        run.history.curve.append(point | {"expert_labels": given_to(agent).expert_labels})
        with atomic_write(run.folder.evaluations) as file:
            timesteps = [point["steps"] for point in run.history.curve]
            np.savez(file, timesteps=timesteps, results=state.returns, ep_lengths=state.lengths)
        if scores.mean >= state.best:  # of two equal scores, the later model has learned more
            state.best = scores.mean
            run.config.spec.source.save_best_agent(agent, run.folder.best_model)

        self.logger.record(_LOGGED_AS.get(scores.metric, "eval/mean_reward"), scores.mean)
        if scores.lengths:
            self.logger.record("eval/mean_ep_length", float(np.mean(scores.lengths)))
        for name, values in scores.info.items():
            self.logger.record(f"eval/info/{name}", float(np.mean(values)))
        self.logger.dump(steps)
        capped = (
            f", {scores.capped} of the episodes stopped at the cap of {scores.cap:,} steps" if scores.capped else ""
        )
        score = f"{scores.metric.replace('_', ' ')} {scores.mean:.2f}"
        run.say(f"step {steps:>{len(f'{run.config.n_timesteps:,}')},}: {score}, best {state.best:.2f}{capped}")


def _is_due(steps: int, last_steps: int, freq: int) -> bool:
    """Tell whether a multiple of ``freq`` has been passed since ``last_steps``. With a ``freq`` below 1, none is."""
    return freq > 0 and steps // freq > last_steps // freq
