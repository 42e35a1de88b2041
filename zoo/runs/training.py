"""The one training path, which every algorithm takes.

``start`` and ``resume`` are the entry points. Below them come the four stages of a run, in order: ``_build``,
``_learn``, ``_save`` and ``_score``.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_ext.common.devices import build_on
from sb3_ext.common.storage.files import atomic_write, remove_partial_files, write_text
from zoo.agents.agent_file import Agent, History
from zoo.agents.loading import load_agent
from zoo.agents.models import build_model, check_device, set_threads, with_policy
from zoo.config.options import Options, read_options
from zoo.config.run_config import SCRIPTED, RunConfig, check
from zoo.config.trust import distrust, trusting
from zoo.config.yaml_file import Located, dump_yaml, read_yaml
from zoo.envs.normalization import normalizers, read_statistics
from zoo.errors import InputError, Stopped, blame_input
from zoo.runs.checkpoint import Checkpoint
from zoo.runs.demonstrations import read_lone_log
from zoo.runs.display import Observer, ObserverCallback, ProgressBar, make_logger, quiet_event_threads
from zoo.runs.ending import RunCallbacks, TrainingEnded, UserCallbacks
from zoo.runs.evaluation import EvalAndSaveCallback, make_final_scorer, make_interim_scorer
from zoo.runs.experts import ExpertTrainer
from zoo.runs.explaining import explain_interruptions
from zoo.runs.folder import RunFolder
from zoo.runs.resume_callback import ResumeCallback
from zoo.runs.run import Run
from zoo.runs.signals import StopRequest
from zoo.runs.tracking import tracked
from zoo.runs.training_data import TrainingData, plain_warnings
from zoo.runs.training_env import make_training_env
from zoo.runs.warm_start import FreezeDistilledActor, load_trained_agent, warm_start
from zoo.scoring.episodes import Scores
from zoo.scoring.failure import signs_of_failure
from zoo.scoring.logs import LogScorer
from zoo.scoring.provenance import git_state, make_result
from zoo.scoring.result import Result, read_result
from zoo.scoring.sampling import samples_actions


def start(
    config: RunConfig,
    options: Options,
    logs: Path,
    command: str = "sb3-zoo train",
    job: str | None = None,
    observe: Observer | None = None,
) -> tuple[RunFolder, Result]:
    """Train in a new folder under ``logs``, which is made only once everything has been built.

    :param command: how the user starts training, for the message that says how to resume
    :param job: the key by which a sweep recognizes the run
    :param observe: is called with the run as it progresses
    """
    with ExitStack() as stack:
        run = _new_run(config, options, logs, job, stack)
        return run.folder, _train(run, None, command, observe)


def resume(
    folder: RunFolder, changes: dict[str, Any], command: str = "sb3-zoo train", observe: Observer | None = None
) -> Result:
    """Train a stopped run up to its ``n_timesteps``, with ``changes`` to its options. A finished run stays as it is."""
    distrust(folder.config)
    settings = read_yaml(folder.config)
    if "format" not in settings:
        raise InputError(f"Another program wrote {folder.path}, so it has no checkpoint. Train on from it with -i.")
    with ExitStack() as stack:
        stack.enter_context(folder.locked())
        if folder.result.exists():
            print(f"{folder.path} has already reached its budget. To train on from it, use -i.", file=sys.stderr)
            return read_result(folder.result)
        config, options = check(settings), replace(read_options(folder.arguments), **changes)
        checkpoint = Checkpoint.read(folder.checkpoint, config) if folder.checkpoint.exists() else None
        if checkpoint is not None and checkpoint.config is not config:  # defaults have changed since the run began
            config = checkpoint.config
            write_text(folder.config, config.to_yaml())  # as the next checkpoint will have it
        run = _build(config, options, stack, folder, n_envs=len(checkpoint.envs) if checkpoint else None)
        if checkpoint is None:
            run.say(f"{folder.path} has no checkpoint, so it starts again from step 0.")
            warm_start(run)
        remove_partial_files(folder.path)
        folder.failure.unlink(missing_ok=True)
        run.folder, run.stop = folder, stack.enter_context(StopRequest())
        return _train(run, checkpoint, command, observe)


def _build(
    config: RunConfig,
    options: Options,
    stack: ExitStack,
    resumed: RunFolder | None = None,
    n_envs: int | None = None,
    train_expert: ExpertTrainer | None = None,
) -> Run:
    """Make the environments, the training data and the model. ``stack`` closes them.

    :param resumed: the run's folder, if it has one already
    :param n_envs: the number of training environments that the run's checkpoint has
    :param train_expert: what to call instead of training an expert that the cache lacks
    """
    git_state()  # it is cached now, as the checkout may change while the run lasts
    with plain_warnings():
        config, log = (config, None) if resumed else read_lone_log(config)
    scorer, config = make_final_scorer(config, options, is_new=resumed is None)
    stack.callback(_quietly, scorer.close)
    interim_scorer = stack.enter_context(make_interim_scorer(config, scorer))
    for own in {scorer, interim_scorer}:
        own.info_keywords += options.info_keywords or []
    set_threads(scorer.env.observation_space, options.num_threads, config.spec.source.takes_all_cores)
    device = check_device(options.device)

    # An expert is trained and recorded in environments of its own, and a simulator may allow only one at a time.
    task, pool = scorer.eval_env.task, scorer.eval_env.pool
    with pool.released() if config.expert not in (None, SCRIPTED) else nullcontext():
        trainer = train_expert or partial(_train_expert, options)
        data = TrainingData(config, task, trainer, resumed, log, lambda: load_trained_agent(config.select()).model)
    config = data.config
    if isinstance(scorer, LogScorer):
        scorer.log = data.demos

    env, monitor = make_training_env(config, n_envs, options, pool, data.has_expert)
    stack.callback(_quietly, env.close)
    config = with_policy(config, env.observation_space)
    model = build_on(device, lambda device: build_model(config, env, device, **data.model_kwargs(env)))

    remedy = "Check the settings, and that its observations fit its observation_space."
    with blame_input(f"{config.spec.name} cannot take a step in {config.env}", remedy):
        scorer.try_step(Agent(model, config, read_statistics(normalizers(env)), History()))

    history = History(train_seconds=0.0, given=data.counts(model))
    callbacks = [callback.build() for callback in config.callbacks]
    return Run(config, options, model, monitor, data, scorer, interim_scorer, history, callbacks)


def _new_run(config: RunConfig, options: Options, logs: Path, job: str | None, stack: ExitStack) -> Run:
    """Build a run, give it a folder with all that a resume needs, and tell the user what is about to be trained."""
    run = _build(config, options, stack)
    warm_start(run)
    config, model = run.config, run.model  # building has added the policy to the configuration
    if options.tensorboard_log:
        with blame_input(f"--tensorboard-log {options.tensorboard_log} cannot be made"):
            Path(options.tensorboard_log).mkdir(parents=True, exist_ok=True)
    run.stop = stack.enter_context(StopRequest())
    run.folder = folder = RunFolder.create(logs, config.spec.name, config.env, job, options.uuid)
    stack.enter_context(folder.locked())
    write_text(folder.arguments, dump_yaml(asdict(options)))
    run.data.save(folder)
    write_text(folder.config, config.to_yaml())  # last, as a folder that has it can be resumed

    run.say(f"Training {config.describe()} in {folder.path}")
    for line in run.data.describe(model):
        run.say(line)
    # SB3 reads a schedule after the rollout, and so reads its end if one rollout takes all the time steps.
    rollout = model.n_steps * model.n_envs if isinstance(model, OnPolicyAlgorithm) else 0
    if rollout >= config.n_timesteps and not model.lr_schedule(0):
        run.warn(f"Warning: nothing will be learned, as the learning rate is 0 after a rollout of {rollout:,}.")
    if options.save_replay_buffer and getattr(model, "replay_buffer", None) is None:
        run.warn(f"Warning: --save-replay-buffer writes nothing, as {config.spec.name} has no replay buffer.")
    if run.monitor.num_envs != config.n_envs:
        run.say(f"{config.spec.name} plays its candidates in turn, so n_envs changes neither its steps nor its speed.")
    return run


def _train(run: Run, checkpoint: Checkpoint | None, command: str, observe: Observer | None) -> Result:
    """Learn, save and score, from the checkpoint if there is one."""
    evaluation, freezer = EvalAndSaveCallback(run), FreezeDistilledActor(run)
    # Checkpoints store these objects under these names, so the names must stay.
    run_state = {"history": run.history, "ledger": evaluation.state, "callbacks": run.callbacks}
    resumer = ResumeCallback(run, run_state | freezer.run_state(checkpoint), checkpoint)
    with explain_interruptions(run, resumer, command), plain_warnings(), quiet_event_threads(), ExitStack() as stack:
        tracking = stack.enter_context(tracked(run))
        run.model.set_logger(make_logger(run, checkpoint.steps if checkpoint else None, tracking))
        stack.callback(_quietly, run.model.logger.close)
        displays: list[BaseCallback] = []
        if run.options.progress or (run.options.verbose == 1 and sys.stderr.isatty()):
            displays.append(bar := ProgressBar(run.config.n_timesteps))
            stack.callback(_quietly, bar.close)
        if observe:
            displays.append(ObserverCallback(run, observe))
        users = UserCallbacks(run.callbacks, before_end=resumer.end)

        _learn(run, RunCallbacks([freezer, users, evaluation, *displays, resumer], users), users)
        _save(run)
        result = _score(run)
        tracking.add_result(result)
        return result


def _learn(run: Run, callback: BaseCallback, users: UserCallbacks) -> None:
    """Call ``model.learn``. A resumed run also asks for all its time steps, so that schedules keep their span."""
    model, n_timesteps, every = run.model, run.config.n_timesteps, run.options.log_interval
    # As in RL Zoo, -1 is the algorithm's default interval, and anything lower is never.
    log_interval: dict[str, Any] = {} if every in (-1, 0) else {"log_interval": every if every > 0 else None}
    try:
        model.learn(n_timesteps, callback, **log_interval)
    except TrainingEnded:
        callback.on_training_end()
    counted, model.num_timesteps = model.num_timesteps, run.steps
    if counted != run.steps:
        run.warn(f"Warning: the model counted {counted:,} steps, but {run.steps:,} were taken. The result has those.")
    if users.asked_to_end and counted < n_timesteps:
        run.say(f"A callback ended training at step {run.steps:,} of {n_timesteps:,}.")
    model.logger.dump(model.num_timesteps)


def _save(run: Run) -> None:
    """Write the final model, and what a later run can start from. A request to stop waits until they are whole."""
    with run.stop.shield():
        run.save_agent(run.folder.model)
        if (normalizer := run.model.get_vec_normalize_env()) is not None:  # for scripts that were written for RL Zoo
            with atomic_write(run.folder.normalization) as file:
                pickle.dump(normalizer, file)
        run.config.spec.source.save_experience(run.model, run.folder.path, run.options.save_replay_buffer)


def _score(run: Run) -> Result:
    """Score the saved file, which is all that the user keeps, and write ``result.json``, which marks a finished run."""
    folder, options, scorer = run.folder, run.options, run.scorer
    with trusting():
        agent = load_agent(folder.model, Located(), options.device, options.num_threads)
    scores = Scores(options.final_seed, deterministic=not samples_actions(run.config.settings))
    with closing(scorer.play(agent, scores, options.final_episodes or scorer.final_episodes)) as steps:
        for _ in steps:
            if run.stop.signum:  # nothing is lost, as a resume only has to play these episodes again
                raise Stopped(run.stop.signum)
    run.stop.settle()
    result = make_result(agent, scores)
    write_text(folder.result, result.to_json())
    for path in folder.only_for_resuming:
        _quietly(path.unlink)  # Windows refuses while it is open elsewhere
    with suppress(SystemExit):  # an environment may exit when it is given random actions
        for warning in signs_of_failure(scorer.eval_env.first, scores):
            run.warn(warning)
    return result


def _train_expert(options: Options, config: RunConfig, logs: Path, folder: RunFolder | None) -> RunFolder:
    """Train the expert of a run that has ``options``, in a run of its own. If that has a ``folder``, resume it."""
    print(f"The expert, {config.spec.name}, is trained first. Later runs will find it in {logs}.", file=sys.stderr)
    shared = {name: getattr(options, name) for name in ("device", "num_threads", "verbose", "progress")}
    try:
        folder, result = (folder, resume(folder, shared)) if folder else start(config, Options(**shared), logs)
    except Stopped as stop:
        raise Stopped(stop.signum, "The same command goes on with the expert where it stopped.") from None
    print(f"The expert is {result.summary()}", file=sys.stderr)
    return folder


def prepare(config: RunConfig, options: Options, logs: Path, job: str) -> RunFolder:
    """Do as ``start`` up to the first step. The folder holds all the data, so any machine can ``resume`` it."""
    with ExitStack() as stack:
        run = _new_run(config, options, logs, job, stack)
    if run.stop.signum:
        raise Stopped(run.stop.signum)
    return run.folder


class _NeedsExpertError(Exception):
    """A dry run has come to an expert that would have to be trained."""


def dry_run(config: RunConfig, options: Options) -> BasePolicy | None:
    """Build a run without training it or making its folder, in order to raise the errors that ``start`` would.

    :return: the untrained policy, or None if an expert would have to be trained first. Its run is checked instead.
    """

    def check_expert(expert: RunConfig, *_: object) -> NoReturn:
        dry_run(expert, options)
        raise _NeedsExpertError

    with ExitStack() as stack, suppress(_NeedsExpertError):
        return _build(config, options, stack, train_expert=check_expert).model.policy
    return None


def _quietly(close: Callable[[], object]) -> None:
    """Tidy up without raising. An error there, as on a full disk, must not hide the one that ended the run."""
    with suppress(OSError, SystemExit):
        close()
