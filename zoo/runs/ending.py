"""The end of training, which the user's callbacks may bring about early."""

from collections.abc import Callable

from stable_baselines3.common.callbacks import BaseCallback, CallbackList


class TrainingEnded(BaseException):
    """Leaves ``learn`` between rollouts, as there is nothing more to train."""


class UserCallbacks(CallbackList):
    """One that returns False ends training, even that of an algorithm which ignores it, as ARS does.

    :param before_end: called before they learn that training has ended
    """

    def __init__(self, callbacks: list[BaseCallback], before_end: Callable[[], None]) -> None:
        super().__init__(callbacks)
        self.before_end = before_end
        self.asked_to_end = False

    def _on_rollout_start(self) -> None:
        if self.asked_to_end:
            raise TrainingEnded
        super()._on_rollout_start()

    def _on_step(self) -> bool:
        self.asked_to_end |= not super()._on_step()
        return not self.asked_to_end

    def _on_training_end(self) -> None:
        self.before_end()
        super()._on_training_end()
