"""A run's progress bar and logs."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger, TensorBoardOutputFormat
from torch.utils.tensorboard import SummaryWriter

from sb3_ext.common.storage.files import naming
from zoo.runs.run import Run

Observer = Callable[[Run], None]


class ObserverCallback(BaseCallback):
    """Calls an observer, such as a sweep, with the run: at its start, after each evaluation, and twice a second."""

    def __init__(self, run: Run, observe: Observer) -> None:
        super().__init__()
        self.run, self.observe = run, observe
        self.due, self.evaluations = 0.0, 0
        observe(run)

    def _on_step(self) -> bool:
        if time.monotonic() >= self.due or len(self.run.history.curve) > self.evaluations:
            self.observe(self.run)
            self.due, self.evaluations = time.monotonic() + 0.5, len(self.run.history.curve)
        return True


class ProgressBar(BaseCallback):
    """A progress bar on standard error. Unlike SB3's, it starts from the step at which a run is resumed."""

    def __init__(self, n_timesteps: int) -> None:
        super().__init__()
        columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
        self.progress = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4)
        self.task = self.progress.add_task("training", total=n_timesteps)
        self.stride = max(n_timesteps // 1000, 1)
        self.due = 0

    def _on_step(self) -> bool:
        if self.num_timesteps >= self.due:
            self.progress.update(self.task, completed=self.num_timesteps)
            self.progress.start()
            self.due = self.num_timesteps + self.stride
        return True

    def _on_training_end(self) -> None:
        self.progress.update(self.task, completed=self.model.num_timesteps)
        self.close()

    def close(self) -> None:
        if self.progress.live.is_started:
            self.progress.stop()


class _TensorBoardOutput(TensorBoardOutputFormat):
    """SB3's TensorBoard output, which can go on from a checkpoint and names its file when a write fails."""

    def __init__(self, folder: Path, resumed_at: int | None) -> None:
        # With `purge_step`, TensorBoard hides what was logged between the checkpoint and the interruption.
        self.files = folder / "events.out.tfevents.*"
        purge_step = None if resumed_at is None else resumed_at + 1
        with naming(self.files):
            self.writer = SummaryWriter(str(folder), purge_step=purge_step, flush_secs=10)  # for `plot`
        self._is_closed = False

    def write(self, *args: Any, **kwargs: Any) -> None:
        with naming(self.files):
            super().write(*args, **kwargs)


@contextmanager
def quiet_event_threads() -> Iterator[None]:
    """Keep TensorBoard's threads from printing the traceback of a failed write, as the logger raises it too."""

    def report(failure: threading.ExceptHookArgs) -> None:
        if not type(failure.thread).__module__.startswith("tensorboard."):
            before(failure)

    before, threading.excepthook = threading.excepthook, report
    try:
        yield
    finally:
        threading.excepthook = before


def make_logger(run: Run, resumed_at: int | None, *others: KVWriter) -> Logger:
    """Log to TensorBoard in the run's folder and under ``--tensorboard-log``, and as tables with ``--verbose 2``."""
    outputs: list[KVWriter] = [_TensorBoardOutput(run.folder.path, resumed_at), *others]
    if run.options.tensorboard_log:
        name = f"{run.config.spec.name.upper()}_{run.folder.path.resolve().name.rpartition('_')[2]}"
        outputs.append(_TensorBoardOutput(Path(run.options.tensorboard_log) / run.folder.name / name, resumed_at))
    if run.options.verbose > 1:
        outputs.append(HumanOutputFormat(sys.stderr))
    return Logger(str(run.folder.path), outputs)
