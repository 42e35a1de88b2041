"""Scores an agent by the returns of seeded episodes."""

import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from sb3_ext.common import nests
from zoo.agents.agent_file import Agent
from zoo.config.options import N_EVAL_ENVS
from zoo.config.run_config import RunConfig
from zoo.envs.factory import WrapperFactory, make_env, wrap_vec_env
from zoo.envs.normalization import apply_statistics
from zoo.envs.seeding import temporary_seed
from zoo.errors import RunError, suggest
from zoo.scoring.eval_vec_env import EvalVecEnv
from zoo.scoring.result import LogEvaluation, MatchRecord, Metric


@dataclass
class Scores:
    """The scores of an evaluation, which a ``Scorer`` fills in as it plays.

    :param seed: episode i starts from ``seed + i``
    :param deterministic: whether the agent takes its best action, and does not sample one
    :param cap: the steps after which an episode was stopped, or None if that was left to the environment
    :param returns: each episode's score, in the unit that ``metric`` names
    :param capped: how many episodes were stopped at the cap
    :param info: for each of the scorer's ``info_keywords``, its value at the end of each episode that gave a number
    :param match: the wins, draws and losses, if the episodes were games
    :param log: all that a log says of the agent, if it was judged on one and played no episode
    :param reports_success: whether the environment has ever reported ``is_success``, which a time limit does not
    :param varied: whether any action differed from ``first_action``
    """

    seed: int
    deterministic: bool = True
    cap: int | None = None
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    capped: int = 0
    info: dict[str, list[float]] = field(default_factory=dict)
    match: MatchRecord | None = None
    log: LogEvaluation | None = None
    metric: Metric = "return"
    reports_success: bool = False
    first_action: Any = None
    varied: bool = False

    def note_actions(self, actions: np.ndarray, rows: Iterable[int]) -> None:
        """Update ``varied`` from those ``rows`` of a batch of actions that belong to running episodes."""
        if not self.varied:
            taken = actions[list(rows)]
            self.first_action = taken[0] if self.first_action is None else self.first_action
            self.varied = bool((taken != self.first_action).any())

    @property
    def mean(self) -> float:
        return fmean(self.returns)


class Scorer:
    """Plays episodes in environments made as for training, and sums the environment's own rewards.

    An environment whose metadata has ``"metric": "success"`` is scored by the last ``info["is_success"]`` instead.

    :param n_envs: the most episodes played at once, which changes the speed but not the scores
    :param wrappers: ``inner_wrapper`` and ``outer_wrapper``, as ``make_env`` takes them
    """

    metric: Metric = "return"
    final_episodes = 100
    interim_episodes = 5

    def __init__(
        self, config: RunConfig, n_envs: int = N_EVAL_ENVS, render_mode: str | None = None, **wrappers: WrapperFactory
    ) -> None:
        self.config = config
        self.n_envs = n_envs
        self.info_keywords = [*config.monitor_kwargs.get("info_keywords", ())]
        make = partial(make_env, config, render_mode, **wrappers)
        self.eval_env = EvalVecEnv(make, N_EVAL_ENVS, config.eval_max_steps)
        self.env = wrap_vec_env(self.eval_env, config)
        if self.eval_env.first.is_scored_by_success:  # a success rate needs more episodes than a mean return
            self.metric, self.final_episodes, self.interim_episodes = "success", 500, 100

    def score(self, agent: Agent, episodes: int, seed: int, deterministic: bool = True) -> Scores:
        """Play that many episodes, of which the i-th starts from ``seed + i``."""
        scores = Scores(seed, deterministic)
        for _ in self.play(agent, scores, episodes):
            pass
        return scores

    def try_step(self, agent: Agent) -> None:
        """Let the agent take one step, which finds the wrong arguments that constructors let through."""
        with closing(self.play(agent, Scores(seed=0), 1)) as steps:
            list(islice(steps, 2))

    def play(self, agent: Agent, scores: Scores, episodes: int) -> Generator[Any, None, None]:
        """Play that many episodes step by step, and add them to ``scores``. The global generators are not advanced.

        Before each step of the environment, this yields the recurrent state that the agent has after its action.
        """
        for batch in self.batches(agent, scores, episodes):
            yield from batch

    def batches(self, agent: Agent, scores: Scores, episodes: int) -> Iterator[Iterator[Any]]:
        """Do as ``play``, with an iterator for each batch of episodes that are played at once.

        A batch's i-th episode is played on the i-th instance. Exhaust each iterator before taking the next.
        """
        apply_statistics(self.env, agent.statistics, frozen=True)
        before = len(scores.returns)
        while (played := len(scores.returns) - before) < episodes:
            row = played % N_EVAL_ENVS
            rows = range(row, min(row + self.n_envs, row + episodes - played, N_EVAL_ENVS))
            yield self._play_rows(agent, scores, scores.seed + played - row, rows)

    def _play_rows(self, agent: Agent, scores: Scores, seed: int, rows: Sequence[int]) -> Iterator[Any]:
        """Play an episode in each of the first ``rows``, for as many of them as there are instances."""
        model, eval_env = agent.model, self.eval_env
        masked = self.config.spec.action_masks and eval_env.has_masks
        action_space, model.action_space = model.action_space, deepcopy(model.action_space)
        model.action_space.seed(seed)  # DQN explores with it
        try:
            with temporary_seed(seed):
                eval_env.set_episode_seeds({row: seed + row for row in rows})
                observation: Any = self.env.reset()
                rows = list(eval_env.live)
                state, starts = None, np.ones(N_EVAL_ENVS, dtype=bool)
                while eval_env.live:
                    self._check_finite("observation", observation)
                    masks: dict[str, Any] = {"action_masks": eval_env.action_masks()} if masked else {}
                    actions, state = model.predict(observation, state, starts, scores.deterministic, **masks)
                    scores.note_actions(actions, eval_env.live)
                    yield state
                    observation, rewards, starts, _ = self.env.step(actions)
                    self._check_finite("reward", rewards, rows)
        finally:
            model.action_space = action_space
        if not np.isfinite(eval_env.returns[rows]).all():  # a wrapper hid it from the check at each step
            raise RunError(f"{self.config.env} gave a NaN or infinite reward in an evaluation episode.")
        scores.metric, scores.cap, scores.reports_success = self.metric, eval_env.cap, eval_env.reports_success
        scores.returns += (eval_env.successes if self.metric == "success" else eval_env.returns)[rows].tolist()
        scores.lengths += eval_env.lengths[rows].tolist()
        scores.capped += int(eval_env.capped[rows].sum())
        for row in rows:
            self._note_info(scores, eval_env.last_infos[row])

    def _note_info(self, scores: Scores, info: dict[str, Any]) -> None:
        for name in dict.fromkeys(self.info_keywords):
            if _is_number(info.get(name)):
                scores.info.setdefault(name, []).append(np.asarray(info[name], float).item())
            elif name not in self.config.monitor_kwargs.get("info_keywords", ()):  # which may be any text
                numbers = [str(key) for key, value in info.items() if _is_number(value)]
                hint = suggest(name, numbers, list_up_to=12)
                message = f"An episode's last info has no finite number {name}, so it is left out of that mean.{hint}"
                warnings.warn(message, stacklevel=1)

    def _check_finite(self, what: str, batch: Any, rows: Sequence[int] | None = None) -> None:
        for _, part in nests.leaves(batch):
            if part.dtype.kind == "f" and not np.isfinite(part).all():
                for row in self.eval_env.live if rows is None else rows:
                    if not np.isfinite(part[row]).all():
                        raise RunError(
                            f"{self.config.env} gave a NaN or infinite {what} at step {self.eval_env.lengths[row]} "
                            "of an evaluation episode."
                        )

    def close(self) -> None:
        self.env.close()


def _is_number(value: Any) -> bool:
    is_numeric = isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf"
    return is_numeric and np.size(value) == 1 and bool(np.isfinite(value))
