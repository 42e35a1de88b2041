"""What the parts of a run in progress share."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm

from zoo.agents.agent_file import Agent, History
from zoo.agents.normalization import normalizers, read_statistics
from zoo.config.options import Options
from zoo.config.run_config import RunConfig
from zoo.errors import RunError
from zoo.runs.folder import RunFolder
from zoo.runs.signals import StopRequest
from zoo.runs.watch import Watch
from zoo.scoring.episodes import Scorer, Scores


@dataclass
class Run:
    """It gets its ``folder`` and ``stop`` once all else has been built."""

    config: RunConfig
    options: Options
    model: BaseAlgorithm
    watch: Watch
    scorer: Scorer
    history: History
    folder: RunFolder = field(init=False)
    stop: StopRequest = field(init=False)
    _clock: float | None = None

    def say(self, message: str) -> None:
        if self.options.verbose > 0:
            self.warn(message)

    def warn(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def set_clock(self, running: bool) -> None:
        """Start or stop counting ``train_seconds``."""
        now = time.perf_counter()
        if self._clock is not None:
            self.history.train_seconds = (self.history.train_seconds or 0.0) + now - self._clock
        self._clock = now if running else None

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        was_running = self._clock is not None
        self.set_clock(False)
        try:
            yield
        finally:
            self.set_clock(was_running)

    def agent(self) -> Agent:
        """The agent as it is now. One with broken weights is refused, so that it never replaces a good file."""
        self.check_weights()
        assert self.model.env is not None
        return Agent(self.model, self.config, read_statistics(normalizers(self.model.env)), self.history)

    def keep(self, path: Path) -> None:
        """Save the agent. A self-play model's own file holds its positions, if the replay buffer is to be kept."""
        with_positions = self.options.save_replay_buffer and self.config.spec.self_play
        self.agent().save(path, ["replay_buffer"] if with_positions else None)

    def check_weights(self) -> None:
        for name, parameter in self.model.policy.named_parameters():
            if not parameter.isfinite().all():
                raise self.diverged(f"the loss has made the weights {name} NaN or infinite")

    def diverged(self, what: str) -> RunError:
        return RunError(f"At step {self.model.num_timesteps:,}, {what}. A lower learning_rate or `normalize` may help.")

    def score(self, agent: Agent, episodes: int, seed: int) -> Scores | None:
        """None if a request to stop came first."""
        scores = Scores(seed, True, self.scorer.stage.cap)
        for _ in self.scorer.play(agent, scores, episodes):
            if self.stop.signum:
                return None
        return scores
