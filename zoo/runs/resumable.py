"""An environment's part in a stop and a resume, in whichever process it lives."""

import signal
import sys
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.env_util import unwrap_wrapper

from zoo.agents.randomness import global_states, set_global_states
from zoo.errors import describe
from zoo.runs.signals import STOP_SIGNALS
from zoo.runs.snapshot import MismatchError, Snapshot, Variables, capture
from zoo.streams import LastingStream


def prepare_worker() -> None:
    """A terminal or a scheduler signals the whole group, and the run needs its workers in order to save."""
    for signum in STOP_SIGNALS:
        signal.signal(signum, signal.SIG_IGN)
    sys.stdout, sys.stderr = LastingStream(sys.stdout), LastingStream(sys.stderr)


class Resumable(gym.Wrapper):
    """Saves and restores the state of an environment and its wrappers."""

    def __init__(self, env: gym.Env, own_process: bool) -> None:
        super().__init__(env)
        self.own_process = own_process
        self.variables = Variables(env)

    @property
    def latest_observation(self) -> Any:
        """``Latest``'s. Older Gymnasium warns if a wrapper is asked for an attribute of one below it."""
        return self.env.get_wrapper_attr("latest_observation")

    def step(self, action: Any) -> Any:
        try:
            return self.env.step(action)
        except SystemExit as error:
            self._announce(error)
            raise

    def reset(self, **kwargs: Any) -> Any:
        try:
            return self.env.reset(**kwargs)
        except SystemExit as error:
            self._announce(error)
            raise

    def _announce(self, error: SystemExit) -> None:
        if self.own_process:  # which would end without a word
            print(f"An environment ends its process: {describe(error)}.", file=sys.stderr, flush=True)

    def capture_state(self, shared: dict[str, Any] | None = None) -> Snapshot:
        """``shared`` is that of a ``Survey`` of this process's variables, if another snapshot holds those."""
        roots = {"env": self.env, "generators": self.own_process and global_states()}
        if shared is None:
            return self.variables.survey().capture(roots, (EnvSpec,))
        return capture(roots, (EnvSpec,), variables=shared)

    def restore_state(self, snapshot: Snapshot) -> list[str]:
        """Returns what could not be restored. If there is any, the episode must restart."""
        try:
            restored = self.variables.restore(snapshot, {"env": self.env})
        except MismatchError as error:
            return snapshot.missing or [str(error)]
        if restored.get("generators"):
            set_global_states(restored["generators"])
        if restored.lost and (lives := unwrap_wrapper(self.env, EpisodicLifeEnv)):
            lives.was_real_done = True  # type: ignore[attr-defined]  # or `reset` would go on with the game
        return restored.lost
