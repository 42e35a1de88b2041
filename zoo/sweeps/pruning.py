"""Median pruning for trials that run several seeds in turn."""

from statistics import median

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState


class LatestMedianPruner(BasePruner):
    """Prunes a trial whose latest value is below the median of the complete trials at the same step.

    Optuna's ``MedianPruner`` compares the trial's best value so far, so a good first seed hides a collapse of the next.

    :param n_startup_trials: complete trials that are needed before any is pruned
    :param n_evaluations: steps in the run of one seed. The first step of a trial is 1.
    """

    def __init__(self, n_startup_trials: int, n_evaluations: int) -> None:
        self.n_startup_trials = n_startup_trials
        self.n_evaluations = n_evaluations

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        step, complete = trial.last_step, study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        if step is None or len(complete) < self.n_startup_trials:
            return False
        if (step - 1) % self.n_evaluations + 1 < self.n_evaluations // 2:  # slow starters may end well
            return False
        others = [other.intermediate_values[step] for other in complete if step in other.intermediate_values]
        return bool(others) and trial.intermediate_values[step] < median(others)
