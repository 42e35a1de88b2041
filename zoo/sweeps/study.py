"""The search for hyperparameters: Optuna chooses and prunes the trials, and a pool carries out their runs."""

import hashlib
import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from zoo.config.options import SELECTION_SEED, Options
from zoo.config.sources import format_pairs
from zoo.config.yaml_file import Located
from zoo.errors import InputError, blame_input, need
from zoo.runs.folder import folder_name
from zoo.scoring.result import RESULT_FILE, read_result
from zoo.sweeps.jobs import Job
from zoo.sweeps.pool import Ending, Headway, LocalPool
from zoo.sweeps.progress import Display
from zoo.sweeps.space import Space
from zoo.sweeps.sweep import next_news, stopping

TRIAL_SEED = 1000
"""A trial's runs have this seed and the next ones."""


@dataclass(frozen=True)
class Plan:
    """How to search. Each field is a flag of ``tune``."""

    n_trials: int = 30
    seeds: int = 2
    n_evaluations: int = 4
    n_startup_trials: int = 8
    sampler: str = "tpe"
    pruner: str = "median"
    storage: str | None = None
    study_name: str | None = None
    seed: int | None = None


@dataclass
class _Trial:
    """One that is under way. It runs its seeds in turn."""

    handle: Any
    point: dict[str, Any]
    folder: tempfile.TemporaryDirectory
    scores: list[float] = field(default_factory=list)
    reported: int = 0


class Study:
    """Trials of the ``base`` settings, changed within a ``space``. It is stored in ``folder``, unless the plan says."""

    def __init__(self, base: Located, space: Space, plan: Plan, options: Options, logs: Path) -> None:
        self._optuna = optuna = need("optuna", "optuna", "Tuning")
        self.base, self.space, self.plan = base, space, plan
        gap = max(base["n_timesteps"] // plan.n_evaluations, 1)
        self.options = replace(options, eval_freq=gap, final_seed=SELECTION_SEED)
        question = [base, repr(space), plan.seeds, plan.n_evaluations, options.eval_episodes, options.final_episodes]
        digest = hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()[:8]
        default_name = f"{base['algo']}-{folder_name(base['env'])}-{digest}"
        self.name, self.folder = plan.study_name or default_name, logs / ".tuning" / default_name
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.folder.mkdir(parents=True, exist_ok=True)
        with blame_input("The study cannot be opened", "--storage takes a file, or the URL of a database."):
            self._study = optuna.create_study(
                study_name=self.name, storage=self._storage(), direction="maximize", load_if_exists=True
            )
        if self._study.user_attrs.get("digest", None if self._study.trials else digest) != digest:
            raise InputError(
                f"The study {self.name} has other settings, seeds or another search space, so its scores do not "
                "compare. Choose another --study-name."
            )
        self._study.set_user_attr("digest", digest)
        self._study.sampler, self._study.pruner = self._sampler(), self._pruner()

    def search(self, pool: LocalPool) -> None:
        """Until the study has its number of trials, counting those of earlier commands and of other processes."""
        live: dict[Job, _Trial] = {}
        with stopping(pool) as stop, Display("trials", self.plan.n_trials, self._count_ended()) as display:
            try:
                while True:
                    while pool.has_room() and self._count_ended() + len(live) < self.plan.n_trials:
                        self._start_run(self._new_trial(), live, pool)
                    if not live:
                        return
                    for job, news in next_news(pool, stop, display):
                        outcome = self._hear(live[job], news)
                        if outcome or isinstance(news, Ending):
                            pool.abandon(job)
                            display.drop(job)
                            trial = live.pop(job)
                            if outcome:
                                trial.folder.cleanup()
                                display.count(f"trial {trial.handle.number}: {outcome}")
                            else:
                                self._start_run(trial, live, pool)
            finally:
                for job, trial in live.items():
                    pool.abandon(job)
                    self._study.tell(trial.handle, state=self._optuna.trial.TrialState.FAIL, skip_if_finished=True)
                    trial.folder.cleanup()

    def best(self, count: int) -> dict[int, Located]:
        """The settings of the best complete trials, by their numbers."""
        complete = self._study.get_trials(False, [self._optuna.trial.TrialState.COMPLETE])
        return {
            trial.number: self.space.apply(self.space.draw(self._optuna.trial.FixedTrial(trial.params)), self.base)
            for trial in sorted(complete, key=lambda trial: -trial.value)[:count]
        }

    def _count_ended(self) -> int:
        """One that was stopped or killed has no outcome, and is made up for."""
        return sum("outcome" in trial.user_attrs for trial in self._study.get_trials(False))

    def _new_trial(self) -> _Trial:
        handle = self._study.ask()
        return _Trial(handle, self.space.draw(handle), tempfile.TemporaryDirectory(dir=self.folder, prefix=".trial-"))

    def _start_run(self, trial: _Trial, live: dict[Job, _Trial], pool: LocalPool) -> None:
        settings, seed = self.space.apply(trial.point, self.base), TRIAL_SEED + len(trial.scores)
        settings.put("seed", seed, "a trial's seed")
        name = f"trial {trial.handle.number}, seed {seed}"
        job = Job(f"{trial.handle.number}-{seed}", name, settings, self.options, Path(trial.folder.name))
        trial.reported, live[job] = 0, trial
        pool.submit(job)

    def _hear(self, trial: _Trial, news: Headway | Ending) -> str | None:
        """The trial's outcome, if this ends it."""
        states, handle = self._optuna.trial.TrialState, trial.handle
        if isinstance(news, Headway):
            for score in news.curve[trial.reported : self.plan.n_evaluations]:
                trial.reported += 1
                step = len(trial.scores) * self.plan.n_evaluations + trial.reported
                handle.report(fmean([*trial.scores, score]), step)
                # After the last evaluation, all that is left is to score it.
                if step < self.plan.seeds * self.plan.n_evaluations and handle.should_prune():
                    return self._end(trial, "pruned", state=states.PRUNED)
            return None
        if news.folder is None:
            return self._end(trial, f"failed. {news.error}", state=states.FAIL)
        trial.scores.append(read_result(news.folder / RESULT_FILE).mean)
        if len(trial.scores) < self.plan.seeds:
            return None
        mean = fmean(trial.scores)
        return self._end(trial, f"{mean:.2f} with {format_pairs(trial.point)}", values=mean)

    def _end(self, trial: _Trial, outcome: str, **verdict: Any) -> str:
        trial.handle.set_user_attr("outcome", outcome)
        self._study.tell(trial.handle, **verdict)
        return outcome

    def _storage(self) -> Any:
        storage, journal = self.plan.storage or str(self.folder / "study.log"), self._optuna.storages.journal
        if "://" in storage:
            return storage
        path = Path(storage).expanduser()
        if path.is_file() and path.stat().st_size and not path.read_bytes().startswith(b'{"op_code"'):
            raise InputError(f"--storage {storage} is no journal of Optuna's. For SQLite, pass sqlite:///{storage}.")
        return journal.JournalStorage(journal.JournalFileBackend(str(path)))

    def _sampler(self) -> Any:
        plan, samplers = self.plan, self._optuna.samplers
        seed = plan.seed if plan.seed is None else (plan.seed + len(self._study.trials)) % 2**32  # or a resume repeats
        if plan.sampler == "random":
            return samplers.RandomSampler(seed)
        return samplers.TPESampler(n_startup_trials=plan.n_startup_trials, seed=seed)

    def _pruner(self) -> Any:
        plan, pruners = self.plan, self._optuna.pruners
        if plan.pruner == "median":  # not before half of the first run: slow starters may end well
            return pruners.MedianPruner(plan.n_startup_trials, n_warmup_steps=plan.n_evaluations // 2)
        return pruners.SuccessiveHalvingPruner(min_resource=1) if plan.pruner == "halving" else pruners.NopPruner()
