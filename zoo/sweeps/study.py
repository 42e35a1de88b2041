"""The search for hyperparameters: Optuna chooses and prunes the trials, and a pool trains their runs."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.trial import FixedTrial, TrialState

from sb3_ext.common.storage.files import atomic_write
from zoo.config.options import SELECTION_SEED, Options
from zoo.config.sources import format_pairs
from zoo.config.yaml_file import Located
from zoo.errors import InputError
from zoo.runs.folder import folder_name
from zoo.sweeps.confirmation import objective
from zoo.sweeps.jobs import Job, find_runs
from zoo.sweeps.pool import JobOutcome, JobProgress, LocalPool
from zoo.sweeps.space import Space
from zoo.sweeps.storage import opening_storage
from zoo.sweeps.sweep import Supervisor
from zoo.sweeps.trials import LatestMedianPruner, Trial, fail_killed_trials

TRIAL_SEED = 1000
"""A trial's runs have this seed and the next ones."""


@dataclass(frozen=True)
class StudyOptions:
    """The options of a search. Each field is the flag of ``tune`` with the same name."""

    n_trials: int = 30
    n_jobs: int | None = None
    seeds: int = 2
    n_evaluations: int = 4
    n_startup_trials: int = 8
    sampler: str = "tpe"
    pruner: str = "median"
    storage: str | None = None
    study_name: str | None = None
    seed: int | None = None
    optimization_log_path: Path | None = None


class Study:
    """An Optuna study whose trials are runs of the zoo. A study with the same settings and space is continued.

    :param base: the settings of every trial, without a seed
    :param space: what the trials change in them
    :param plan: how to search
    :param options: the options of each run
    :param logs: the folder under which the study is stored, unless ``plan`` names a storage
    """

    def __init__(self, base: Located, space: Space, plan: StudyOptions, options: Options, logs: Path) -> None:
        self.base, self.space, self.plan = base, space, plan
        self._pool = LocalPool(plan.n_jobs)
        self._live: dict[Job, Trial] = {}
        gap = max(base["n_timesteps"] // plan.n_evaluations, 1)
        self.options = replace(options, eval_freq=gap, final_seed=SELECTION_SEED)
        question = [base, repr(space), plan.seeds, plan.n_evaluations, options.eval_episodes, options.final_episodes]
        digest = hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()[:8]
        default_name = f"{base['algo']}-{folder_name(base['env'])}-{digest}"
        self.name, self.folder = plan.study_name or default_name, logs / ".tuning" / default_name
        self.storage = plan.storage or str(self.folder / "study.log")
        self.folder.mkdir(parents=True, exist_ok=True)
        with opening_storage(self.storage, create=True) as storage:
            self._study = optuna.create_study(
                study_name=self.name, storage=storage, direction="maximize", load_if_exists=True
            )
        if self._study.user_attrs.get("digest", None if self._study.trials else digest) != digest:
            raise InputError(
                f"The study {self.name} has other settings, seeds or another search space, so its scores do not "
                "compare. Choose another --study-name."
            )
        self._study.set_user_attr("digest", digest)
        self._study.set_user_attr("algo", base["algo"])
        fail_killed_trials(self._study)
        self._study.sampler, self._study.pruner = self._sampler(), self._pruner()

    def search(self) -> None:
        """Run trials until the study has enough, counting those of earlier commands and of other processes."""
        with Supervisor(self._pool, "trials", self.plan.n_trials, self.count_ended()).watching() as supervisor:
            try:
                while True:
                    while self._pool.has_room() and self.count_ended() + len(self._live) < self.plan.n_trials:
                        handle = self._study.ask()
                        self._start_run(Trial(handle, self.space.draw(handle), self.folder))
                    if not self._live:
                        return fail_killed_trials(self._study)  # those of other processes, meanwhile
                    for job, message in supervisor.poll():
                        outcome = self._report(self._live[job], message)
                        if outcome or isinstance(message, JobOutcome):
                            self._end_run(job, outcome, supervisor)
            finally:
                for job, trial in self._live.items():
                    self._pool.abandon(job)
                    self._study.tell(trial.handle, state=TrialState.FAIL, skip_if_finished=True)
                    trial.close()

    def best(self, count: int) -> dict[int, Located]:
        """Return the settings of the best complete trials, by their numbers."""
        complete = self._study.get_trials(False, [TrialState.COMPLETE])
        return {
            trial.number: self.space.apply(self.space.draw(FixedTrial(trial.params)), self.base)
            for trial in sorted(complete, key=lambda trial: -trial.value)[:count]
        }

    def count_ended(self) -> int:
        """Count the trials that have an outcome. One that was stopped or killed has none, so another replaces it."""
        return sum("outcome" in trial.user_attrs for trial in self._study.get_trials(False))

    def _start_run(self, trial: Trial) -> None:
        """Submit the trial's run with its next seed."""
        settings, seed = self.space.apply(trial.point, self.base), TRIAL_SEED + len(trial.scores)
        settings.put("seed", seed, "a trial's seed")
        name = f"trial {trial.handle.number}, seed {seed}"
        job = Job(f"{trial.handle.number}-{seed}", name, settings, self.options, trial.folder)
        trial.reported, self._live[job] = 0, trial
        self._pool.submit(job)

    def _end_run(self, job: Job, outcome: str | None, supervisor: Supervisor) -> None:
        """Put away a run that has ended or was pruned. A trial without an ``outcome`` goes on with its next seed."""
        self._pool.abandon(job)
        supervisor.drop(job)
        trial = self._live.pop(job)
        self._keep_log(trial, job)
        if outcome is None:
            return self._start_run(trial)
        trial.close()
        supervisor.count(f"trial {trial.handle.number}: {outcome}")

    def _report(self, trial: Trial, message: JobProgress | JobOutcome) -> str | None:
        """Report a job's message to Optuna, and return the trial's outcome if that ends the trial."""
        handle = trial.handle
        if isinstance(message, JobProgress):
            for score in message.curve[trial.reported : self.plan.n_evaluations]:
                trial.reported += 1
                step = len(trial.scores) * self.plan.n_evaluations + trial.reported
                handle.report(fmean([*trial.scores, score]), step)
                # After the last evaluation, all that is left is to score it.
                if step < self.plan.seeds * self.plan.n_evaluations and handle.should_prune():
                    return self._end_trial(trial, "pruned", state=TrialState.PRUNED)
            return None
        if message.folder is None:
            return self._end_trial(trial, f"failed. {message.error}", state=TrialState.FAIL)
        trial.scores.append(objective(message.folder))
        if len(trial.scores) < self.plan.seeds:
            return None
        mean = fmean(trial.scores)
        return self._end_trial(trial, f"{mean:.2f} with {format_pairs(trial.point)}", values=mean)

    def _end_trial(self, trial: Trial, outcome: str, **verdict: Any) -> str:
        trial.handle.set_user_attr("outcome", outcome)
        self._study.tell(trial.handle, **verdict)
        return outcome

    def _keep_log(self, trial: Trial, job: Job) -> None:
        """Copy a run's evaluations and best model to ``trial_N``, as RL Zoo does. Later seeds get folders in it."""
        if self.plan.optimization_log_path is None or (run := find_runs([job]).get(job)) is None:
            return
        seed, kept = job.settings["seed"], self.plan.optimization_log_path / f"trial_{trial.handle.number}"
        kept = kept if seed == TRIAL_SEED else kept / f"seed_{seed}"
        kept.mkdir(parents=True, exist_ok=True)
        for file in filter(Path.exists, (run.evaluations, run.best_model if run.best_model.exists() else run.model)):
            with atomic_write(kept / file.name) as copy:
                copy.write(file.read_bytes())

    def _sampler(self) -> Any:
        plan, samplers = self.plan, optuna.samplers
        seed = plan.seed if plan.seed is None else (plan.seed + len(self._study.trials)) % 2**32  # or a resume repeats
        if plan.sampler == "random":
            return samplers.RandomSampler(seed)
        return samplers.TPESampler(n_startup_trials=plan.n_startup_trials, seed=seed)

    def _pruner(self) -> Any:
        plan, pruners = self.plan, optuna.pruners
        if plan.pruner == "median":
            return LatestMedianPruner(plan.n_startup_trials, plan.n_evaluations)
        return pruners.SuccessiveHalvingPruner(min_resource=1) if plan.pruner == "halving" else pruners.NopPruner()
