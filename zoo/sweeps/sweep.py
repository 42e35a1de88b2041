"""Keeps a pool full until each job has ended."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from zoo.errors import Stopped
from zoo.runs.signals import StopRequest
from zoo.scoring.result import RESULT_FILE, read_result
from zoo.sweeps.jobs import Job, finished_runs
from zoo.sweeps.pool import Ending, Headway, Pool
from zoo.sweeps.progress import Display


def run_jobs(jobs: Sequence[Job], pool: Pool) -> dict[Job, Ending]:
    """Those that are done already are skipped."""
    endings = {job: Ending(folder.path) for job, folder in finished_runs(jobs).items()}
    waiting = deque(job for job in jobs if job not in endings)
    if endings:
        print(f"{len(endings)} of the {len(jobs)} runs are done already.", file=sys.stderr)
    with stopping(pool) as stop, Display("runs", len(jobs), len(endings)) as display:
        while len(endings) < len(jobs):
            while waiting and pool.has_room():
                pool.submit(waiting.popleft())
            for job, news in next_news(pool, stop, display):
                if isinstance(news, Ending):
                    endings[job] = news
                    display.count(f"{job.name}: {_outcome(news)}")
    return endings


@contextmanager
def stopping(pool: Pool) -> Iterator[StopRequest]:
    """A signal lets the runs save, and says how to go on."""
    try:
        with StopRequest() as stop, closing(pool):
            try:
                yield stop
            finally:
                stop.settle()
    except Stopped as stopped:
        raise Stopped(stopped.signum, "The same command goes on where this stopped.") from None


def next_news(pool: Pool, stop: StopRequest, display: Display) -> list[tuple[Job, Headway | Ending]]:
    news = pool.wait()
    if stop.signum:  # first, as the runs that the same signal ended have not failed
        raise Stopped(stop.signum)
    for job, message in news:
        if isinstance(message, Headway):
            display.advance(job, message.steps)
        else:
            display.drop(job)
    display.refresh()
    return news


def _outcome(ending: Ending) -> str:
    if ending.folder is None:
        return f"failed. {ending.error}"
    result = read_result(ending.folder / RESULT_FILE)
    return f"{result.metric.replace('_', ' ')} {result.mean:.2f}, in {ending.folder}"
