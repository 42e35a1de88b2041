"""The loop that keeps a pool full until every job has ended, and the ``Supervisor`` that tuning shares with it."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column

from zoo.errors import Stopped, printable
from zoo.runs.signals import StopRequest
from zoo.scoring.result import RESULT_FILE, read_result
from zoo.sweeps.jobs import Job, finished_runs
from zoo.sweeps.pool import JobOutcome, JobProgress, Messages, Pool


def run_jobs(jobs: Sequence[Job], pool: Pool, keep: Callable[[Path], object] = lambda _: None) -> dict[Job, JobOutcome]:
    """Run the jobs that are not yet finished, and return the outcomes of all.

    :param keep: is called with the folder of each job's finished run, as soon as there is one
    """
    outcomes = {}
    for job, folder in finished_runs(jobs).items():
        outcomes[job] = JobOutcome(folder.path)
        keep(folder.path)
    waiting = deque(job for job in jobs if job not in outcomes)
    if outcomes:
        print(f"{len(outcomes)} of the {len(jobs)} runs are done already.", file=sys.stderr)
    with Supervisor(pool, "runs", len(jobs), len(outcomes)).watching() as supervisor:
        while len(outcomes) < len(jobs):
            while waiting and pool.has_room():
                pool.submit(waiting.popleft())
            for job, message in supervisor.poll():
                if isinstance(message, JobOutcome):
                    outcomes[job] = message
                    supervisor.count(f"{job.name}: {_summary(message)}")
                    if message.folder:
                        keep(message.folder)
    return outcomes


def _summary(outcome: JobOutcome) -> str:
    if outcome.folder is None:
        return f"failed. {outcome.error}"
    result = read_result(outcome.folder / RESULT_FILE)
    return f"{result.metric.replace('_', ' ')} {result.mean:.2f}, in {outcome.folder}"


class Supervisor:
    """Watches a pool: shows the progress of its jobs on standard error, and stops them when a signal comes.

    A terminal gets a live bar for the whole sweep or study, and one for each running job.

    :param what: the label of the overall bar, such as ``runs``
    :param total: how many there are in all
    :param done: how many were done before this command
    """

    def __init__(self, pool: Pool, what: str, total: int, done: int) -> None:
        self.pool, self.total, self.done = pool, total, done
        self._stop = StopRequest()
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=44)),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            auto_refresh=False,  # its thread might hold a lock just as a worker is forked
            redirect_stdout=False,
            redirect_stderr=False,
            transient=True,
        )
        self._all = self._bars.add_task(what, total=total, completed=done)
        self._tasks: dict[Job, TaskID] = {}

    @contextmanager
    def watching(self) -> Iterator[Self]:
        """Show the bars in the block, and then close the pool, which lets its runs save."""
        try:
            with self._stop, closing(self.pool), self._bars if self._bars.console.is_terminal else nullcontext():
                try:
                    yield self
                finally:
                    self._stop.settle()
        except Stopped as stopped:
            raise Stopped(stopped.signum, "The same command goes on where this stopped.") from None

    def poll(self) -> Messages:
        """Return the pool's next messages after showing their progress, or raise ``Stopped`` if a signal has come."""
        messages = self.pool.wait()
        if self._stop.signum:  # first, as the runs that the same signal ended have not failed
            raise Stopped(self._stop.signum)
        for job, message in messages:
            if isinstance(message, JobProgress):
                if job not in self._tasks:
                    label, total = printable(f"  {job.name}"), job.settings["n_timesteps"]
                    self._tasks[job] = self._bars.add_task(label, total=total)
                self._bars.update(self._tasks[job], completed=message.steps)
            else:
                self.drop(job)
        self._bars.refresh()
        return messages

    def drop(self, job: Job) -> None:
        """Remove a job's bar."""
        if job in self._tasks:
            self._bars.remove_task(self._tasks.pop(job))

    def count(self, line: str) -> None:
        """Count one more as done, and print a line about it."""
        self.done += 1
        self._bars.update(self._all, completed=self.done)
        self._bars.console.print(printable(f"[{self.done}/{self.total}] {line}"), soft_wrap=True)
