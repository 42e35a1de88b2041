"""AlphaZero for any number of players: self-play with search, and updates on the positions that it stores."""

import json
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.alphazero import losses, sizing
from sb3_ext.alphazero.game_source import describe_game, game_of, rebuild_game
from sb3_ext.alphazero.history import extend_history
from sb3_ext.alphazero.inference import make_evaluator
from sb3_ext.alphazero.networks import CellNetwork
from sb3_ext.alphazero.player import SearchPlayer
from sb3_ext.alphazero.policies import AlphaZeroPolicy, AutoPolicy, LinePolicy, MlpPolicy, ResNetPolicy
from sb3_ext.alphazero.replay import PositionBuffer
from sb3_ext.alphazero.workers import Search, SelfPlayGames
from sb3_ext.common.algorithm import SeededAlgorithm
from sb3_ext.common.checks import check_at_least, check_choice, check_positive, check_unit_interval
from sb3_ext.common.compat import tensors_only, wrap_env
from sb3_ext.common.schedules import linear
from sb3_ext.common.soap import Soap
from sb3_ext.common.storage.files import write_text
from sb3_ext.common.storage.serialization import decode, encode
from sb3_ext.common.vec_env import as_vec_env
from sb3_ext.envs.game_env import GameEnv, game_spaces
from sb3_ext.games import Game, PettingZooGame, Position
from sb3_ext.games.chance import CHANCE
from sb3_ext.games.petting_zoo import is_petting_zoo
from sb3_ext.games.search import Gumbel, Puct, Rule, draw
from sb3_ext.games.symmetry import symmetry_tables
from sb3_ext.state import stateful

PLAYING_SIMULATIONS = 200
_SMALL_BATCH, _EARLY_UPDATES = 256, 1000
_OF_THE_MLP = ("net_arch", "activation_fn", "knots")
_SIZED = {
    "n_simulations": 32,
    "buffer_size": 50_000,
    "value_lambda": 0.8,
    "prior_temperature": 1.25,
    "c_scale": 0.1,
    "blunder_rate": 0.0,
    "playing_blunder_rate": 0.0,
}
"""The arguments for which None means a value that suits the game, with the fixed defaults of model format 1."""


class Analysis(NamedTuple):
    """What search makes of one position.

    :param action: the best move
    :param policy: the search's policy, ``[n_actions]``, which is 0 for illegal actions
    :param values: each player's expected outcome, ``[n_players]``, with player 0's first
    """

    action: int
    policy: np.ndarray
    values: np.ndarray


@stateful(
    "AlphaZero", "n_players", "loss_history", "replay_buffer", "mlp_defaults", game_description="_game_description"
)
class AlphaZero(SeededAlgorithm):
    """AlphaZero (Silver et al., 2018) with a value for each player (Petosa and Balch, 2019), and Gumbel search.

    A time step is one player's move in self-play, so chance's moves do not count. A rollout is one move in each of
    ``n_games`` games, and ``gradient_steps`` updates go with it. Arguments that are None, and the size of an MLP, are
    chosen from a few random games. An MLP is trained by ``Soap``, unless games are short. Training takes as many cores
    as torch has threads, up to four. From 128 games up, its result does not depend on their number.

    :param policy: ``"AutoPolicy"``, ``"MlpPolicy"``, ``"LinePolicy"``, ``"ResNetPolicy"`` (or ``"CnnPolicy"``), or a
        policy class
    :param env: a ``Game``, the environment of one or its id, or a turn-based environment of PettingZoo. Only the game
        is used, never the environment's opponents. It is None only while a model is loaded.
    :param learning_rate: the optimizer's learning rate, or a function of the remaining progress (from 1 to 0). The
        default falls linearly from 0.005 to 0.
    :param search: the rule of search in self-play and afterwards, ``"gumbel"`` (Danihelka et al., 2022) or ``"puct"``
    :param n_simulations: the simulations for each move of self-play. None means 8 to 32, by the number of legal moves.
    :param n_games: the games that are played side by side, and so the size of the network's batches in search
    :param buffer_size: the number of latest positions that the replay buffer holds. A position takes 5 bytes for each
        action, and 1 (booleans) or 4 for each entry of its observation. None means 50,000, or what fits in 400 MB.
    :param batch_size: the positions in each minibatch. None means 256, but with ``Soap``, whose steps cost more, as
        many more as it takes for a rollout's updates to read four times its positions, or twice with convolutions.
        The first 1,000 updates of ``Soap`` take the same positions in minibatches of about 256.
    :param gradient_steps: the updates after each rollout. None means 4, but 1 with ``Soap`` and no ``batch_size``.
    :param gamma: the discount for each move, in search and in the value targets. Below 1, players hasten a win and put
        off a loss, and values are no longer expected outcomes.
    :param value_lambda: the λ of the value target's λ-return. At 1 the target is the game's outcome, and at 0 the
        search's value of the position. None means 0.9, but 0.8 in a short game, and 0.95 in one with chance.
    :param prior_temperature: divides the logits in self-play, where the priors would otherwise sharpen without end.
        None means 1.25, or 1.5 in a game with ten legal moves or more.
    :param opening_moves: the number of moves at the start of each game that are random with probability 0.5
    :param exploration_eps: the probability that a later move is random
    :param vf_coef: the weight of the value loss
    :param illegal_coef: the weight of the loss on illegal actions, which keeps ``predict`` legal without masks
    :param symmetries: whether to augment minibatches with the game's symmetries, if it has any
    :param c_scale: the weight of Q against the logits in Gumbel search, during self-play. None means 0.5, but 0.1
        in a short game, and 1 in one with chance, where a move changes the expected outcome less.
    :param playing_c_scale: ``c_scale`` outside self-play. A higher one plays better, but gives noisier targets.
    :param c_visit: the visit count at which the weight of Q starts in Gumbel search
    :param max_considered: the number of the root's actions with which Gumbel search starts its sequential halving
    :param c_puct: the weight of PUCT's exploration term. An unvisited action has its parent's mean value as its Q.
    :param dirichlet_alpha: the concentration of the Dirichlet noise on the root's priors, with PUCT
    :param noise_fraction: the share of the root's priors that this noise replaces
    :param stats_window_size: the number of latest games over which the ``rollout/`` metrics are averaged
    :param tensorboard_log: the folder for TensorBoard's logs, or None for no logs
    :param policy_kwargs: more arguments for the policy's constructor
    :param verbose: 0 for no output, 1 for the tables of metrics, 2 for debug messages too
    :param seed: the seed of all randomness, or None for a different run each time
    :param device: where the network runs. ``"auto"`` takes a GPU only for a network that gains from it.
    :param _init_setup_model: whether to build the policy now. ``load`` does that later.
    :param blunder_rate: the probability of a random move that each player expects of the others in self-play, which
        also makes such moves. The network's values then allow for them. None means 0 for up to two players, and
        otherwise about one such move by each player in a game, but at most 0.1.
    :param playing_blunder_rate: ``blunder_rate`` outside self-play, against opponents whose moves in this game have
        looked weak to the network. Any others are expected to make none. None means 0 for up to two players, and
        otherwise 0.8.
    :ivar mlp_defaults: the ``policy_kwargs`` that were chosen from the game
    :ivar loss_history: at most 1,000 entries that span the run, each with the mean ``policy_loss`` and ``value_loss``
        of some ``rollouts`` up to the time step ``steps``
    """

    algorithm_name = "AlphaZero"
    model_format = 2
    derived_attributes = ("_game", "_symmetries")
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "AutoPolicy": AutoPolicy,
        "MlpPolicy": MlpPolicy,
        "LinePolicy": LinePolicy,
        "ResNetPolicy": ResNetPolicy,
        "CnnPolicy": ResNetPolicy,
    }
    policy: AlphaZeroPolicy

    def __init__(
        self,
        policy: str | type[AlphaZeroPolicy],
        env: Game | GymEnv | str | None,
        learning_rate: float | Schedule = linear(5e-3),
        search: Literal["gumbel", "puct"] = "gumbel",
        n_simulations: int | None = None,
        n_games: int = 256,
        buffer_size: int | None = None,
        batch_size: int | None = None,
        gradient_steps: int | None = None,
        gamma: float = 1.0,
        value_lambda: float | None = None,
        prior_temperature: float | None = None,
        opening_moves: int = 4,
        exploration_eps: float = 0.03,
        vf_coef: float = 1.0,
        illegal_coef: float = 0.1,
        symmetries: bool = True,
        c_scale: float | None = None,
        playing_c_scale: float = 0.4,
        c_visit: float = Gumbel.c_visit,
        max_considered: int = Gumbel.max_considered,
        c_puct: float = Puct.c_puct,
        dirichlet_alpha: float = Puct.dirichlet_alpha,
        noise_fraction: float = Puct.noise_fraction,
        stats_window_size: int = 1000,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        blunder_rate: float | None = None,
        playing_blunder_rate: float | None = None,
    ) -> None:
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate,
            policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            supported_action_spaces=(spaces.Discrete,),
        )
        self.search = search
        self.n_simulations: Any = n_simulations
        self.n_games = n_games
        self.buffer_size: Any = buffer_size
        self.batch_size: Any = batch_size
        self.gradient_steps: Any = gradient_steps
        self.gamma = gamma
        self.value_lambda: Any = value_lambda
        self.prior_temperature: Any = prior_temperature
        self.opening_moves = opening_moves
        self.exploration_eps = exploration_eps
        self.vf_coef = vf_coef
        self.illegal_coef = illegal_coef
        self.symmetries = symmetries
        self.c_scale: Any = c_scale
        self.playing_c_scale = playing_c_scale
        self.c_visit, self.max_considered = c_visit, max_considered
        self.c_puct, self.dirichlet_alpha, self.noise_fraction = c_puct, dirichlet_alpha, noise_fraction
        self.blunder_rate: Any = blunder_rate
        self.playing_blunder_rate: Any = playing_blunder_rate
        self.mlp_defaults: dict[str, Any] = {}
        self.loss_history: list[dict[str, Any]] = []
        self.replay_buffer: PositionBuffer | None = None
        self._game: Game | None = None
        self._game_description: dict[str, Any] = {}
        self._finish_init(_init_setup_model)

    @staticmethod
    def _wrap_env(env: Game | GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, type) and issubclass(env, Game):
            raise ValueError(f"env is the class {env.__name__}, but it must be a game made from it: {env.__name__}().")
        env = PettingZooGame(env) if is_petting_zoo(env) else env
        return wrap_env(GameEnv(env) if isinstance(env, Game) else as_vec_env(env), verbose, monitor_wrapper)

    def _check_arguments(self) -> None:
        def given(*names: str) -> dict[str, Any]:
            return {name: value for name in names if (value := getattr(self, name)) is not None}

        check_choice(("gumbel", "puct"), search=self.search)
        check_at_least(1, n_games=self.n_games, max_considered=self.max_considered, **given("n_simulations"))
        check_at_least(1, **given("batch_size", "gradient_steps", "buffer_size"))
        check_at_least(0, opening_moves=self.opening_moves, vf_coef=self.vf_coef, illegal_coef=self.illegal_coef)
        check_at_least(0, playing_c_scale=self.playing_c_scale, **given("c_scale"))
        check_at_least(0, c_visit=self.c_visit, c_puct=self.c_puct)
        check_unit_interval(gamma=self.gamma, **given("value_lambda", "blunder_rate", "playing_blunder_rate"))
        check_unit_interval(exploration_eps=self.exploration_eps, noise_fraction=self.noise_fraction)
        check_positive(dirichlet_alpha=self.dirichlet_alpha, **given("prior_temperature"))

    def _setup_model(self) -> None:
        if isinstance(self.replay_buffer, dict):  # as a file holds it
            self.replay_buffer = PositionBuffer.from_state(self.replay_buffer)
        if self.env is not None:
            self._use_game(game_of(self.env))
        elif not self._game_description:
            raise ValueError("AlphaZero needs a Game, or the environment of one, as env.")
        self._setup_basics()
        self.policy = self._make_policy(n_players=self.n_players, **self.mlp_defaults)
        is_soap = isinstance(self.policy.optimizer, Soap)
        self.gradient_steps = self.gradient_steps or (1 if is_soap and self.batch_size is None else 4)
        reads = 2 if isinstance(self.policy.network, CellNetwork) else 4  # for each new position
        self.batch_size = self.batch_size or max(_SMALL_BATCH, is_soap * reads * self.n_games // self.gradient_steps)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        game = self.game
        if self.env is None:
            self.set_env(game)
        if self.replay_buffer is not None and not self.replay_buffer.fits(self.buffer_size, self.n_games):
            self._drop_positions("buffer_size or n_games")
        if self.replay_buffer is None:
            sizes = (self.buffer_size, self.n_games, game_spaces(game)[0], game.n_actions, game.n_players)
            self.replay_buffer = PositionBuffer(*sizes)
        cells, actions = symmetry_tables(game)
        self._symmetries = (cells, actions) if self.symmetries else (cells[:1], actions[:1])
        return super()._setup_learn(*args, **kwargs)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 20,
        tb_log_name: str = "AlphaZero",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train by self-play. Games that an earlier call left unfinished go on.

        :param total_timesteps: the number of moves to play, rounded up to whole rollouts of ``n_games`` moves
        :param callback: SB3 callbacks. As in SB3, they get one step for each ``n_envs`` time steps.
        :param log_interval: the rollouts between logs of the metrics
        :param tb_log_name: the name of the run in TensorBoard
        :param reset_num_timesteps: whether to count time steps from 0 again
        :param progress_bar: whether to show a progress bar, which needs tqdm and rich
        :return: the trained model
        """
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())
        assert self.replay_buffer is not None
        with SelfPlayGames(self.game, self._open_moves, self.device.type == "cpu") as games:
            callback.update_locals(locals())
            while self.num_timesteps < total_timesteps:
                self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
                callback.on_rollout_start()
                if not self._step_callback(callback, dones=self._rollout(games)):
                    break
                callback.on_rollout_end()
                if log_interval and self.replay_buffer.n_added % log_interval == 0:
                    self.dump_logs()
        if log_interval and self.replay_buffer.n_added % log_interval:
            self.dump_logs()
        callback.on_training_end()
        return self

    def _open_moves(self) -> list[list[int]]:
        assert self.replay_buffer is not None
        return self.replay_buffer.open_moves()

    def _rollout(self, games: SelfPlayGames) -> np.ndarray:
        """Search, store and play one move in each game. Restart those that end, and return their flags, [n_games]."""
        buffer, positions = self.replay_buffer, games.positions
        assert buffer is not None
        self._roll(games)
        while len(unplayed := np.flatnonzero(positions.over)):  # chance ended them before anybody had moved
            buffer.end_games(unplayed, positions.outcome[unplayed], self.value_lambda, self.gamma)
            games.play(unplayed, None)
            self._roll(games)
        self.policy.set_training_mode(False)
        task = Search(
            make_evaluator(self.policy, self.prior_temperature),
            self._rule(self.c_scale, self.blunder_rate),
            self.n_simulations,
        )
        # The updates use the earlier rollouts, so that they need not wait for this one. The first has none before it.
        update, is_first = partial(self.train, *self._updates()), not buffer.n_added
        n_left = (self._total_timesteps - self.num_timesteps) // self.n_games
        result = games.search(task, self._rng, None if is_first else update, n_left)
        self.logger.record("time/processes", games.n_processes, exclude="tensorboard")
        explores = self._rng.random(self.n_games) < np.where(
            buffer.are_within(self.opening_moves), 0.5, self.exploration_eps
        )
        has_won = result.values[np.arange(self.n_games), positions.player] > 0.99
        blunders = ~explores & ~has_won & (self._rng.random(self.n_games) < self.blunder_rate)
        actions = np.where(explores | blunders, draw(positions.legal, self._rng), result.actions)
        buffer.add(positions, result, actions, ~(explores | blunders), blunders)
        if is_first:
            update()
        games.play(np.arange(self.n_games), actions)
        self._roll(games)
        dones = positions.over.copy()
        if len(ended := np.flatnonzero(dones)):
            outcomes = positions.outcome[ended]
            lengths = buffer.end_games(ended, outcomes, self.value_lambda, self.gamma)
            games.play(ended, None)
            self._episode_num += len(ended)
            assert isinstance(self.ep_info_buffer, deque)
            self.ep_info_buffer.extend(
                {"r": outcome[0], "l": length, "draw": min(outcome) == max(outcome)}
                for outcome, length in zip(outcomes.tolist(), lengths.tolist(), strict=True)
            )
        return dones

    def _updates(self) -> tuple[int, int]:
        """Return a rollout's gradient steps and batch size. An untrained network gains more from many small steps."""
        is_early = isinstance(self.policy.optimizer, Soap) and self._n_updates < _EARLY_UPDATES
        parts = max(self.batch_size // _SMALL_BATCH, 1) if is_early else 1
        return self.gradient_steps * parts, self.batch_size // parts

    def _roll(self, games: SelfPlayGames) -> None:
        """Let chance move in each game, until it is a player's turn or the game is over."""
        assert self.replay_buffer is not None
        positions = games.positions
        while len(slots := np.flatnonzero((positions.player == CHANCE) & ~positions.over)):
            outcomes = draw(positions.chance(slots), self._rng)
            self.replay_buffer.add_chance(slots, outcomes)
            games.play(slots, outcomes)

    def _rule(self, c_scale: float, blunder_rate: float = 0.0) -> Rule:
        if self.search == "puct":
            return Puct(self.c_puct, self.dirichlet_alpha, self.noise_fraction, self.gamma, blunder_rate)
        return Gumbel(c_scale, self.c_visit, self.max_considered, self.gamma, blunder_rate)

    def _step_callback(self, callback: BaseCallback, dones: np.ndarray) -> bool:
        """Count a rollout's moves, with a step of the callback for each ``n_envs``. Return False if it stops training.

        The first of those steps reports all the games that ended.
        """
        for first in range(0, self.n_games, self.n_envs):
            if first <= self.n_envs:
                callback.update_locals({"dones": dones & (first == 0)})
            self.num_timesteps += min(self.n_envs, self.n_games - first)
            if not callback.on_step():
                return False
        return True

    def train(self, gradient_steps: int, batch_size: int) -> None:
        """Fit the network to the search's policies and to the value targets in the replay buffer.

        :param gradient_steps: the number of updates
        :param batch_size: the positions in each minibatch
        """
        assert self.replay_buffer is not None
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        totals = th.zeros(3, device=self.device)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, self._symmetries, self._rng)
            observations, legal, policies, targets = (th.from_numpy(array).to(self.device) for array in batch)
            logits, values = self.policy(observations)
            policy_loss, illegal_loss = losses.policy_losses(logits, legal, policies)
            value_loss = losses.value_loss(values, targets)
            self.policy.optimizer.zero_grad()
            (policy_loss + self.vf_coef * value_loss + self.illegal_coef * illegal_loss).backward()
            self.policy.optimizer.step()
            totals += th.stack([policy_loss, value_loss, illegal_loss]).detach()
        self.policy.set_training_mode(False)
        self._n_updates += gradient_steps
        means = (totals / gradient_steps).tolist()
        extend_history(self.loss_history, self.num_timesteps, *means[:2])
        for name, mean in zip(("policy_loss", "value_loss", "illegal_loss"), means, strict=True):
            self.logger.record(f"train/{name}", mean)

    def dump_logs(self) -> None:
        """Write the metrics to the logger's outputs."""
        if self.ep_info_buffer:
            self.logger.record("rollout/draw_rate", np.mean([game["draw"] for game in self.ep_info_buffer]))
        self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        self._dump_progress()

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Choose actions with the network alone, without search.

        :param observation: one observation or a batch
        :param state: unused, as the network is not recurrent
        :param episode_start: unused, likewise
        :param deterministic: whether to take the most likely action instead of sampling
        :param action_masks: true for the legal actions, ``[n_actions]`` or ``[B, n_actions]``, as sb3-contrib's
            ``MaskablePPO`` takes them. With None, the action may be illegal.
        :return: the actions, and ``state`` unchanged
        """
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def as_player(self, n_simulations: int = PLAYING_SIMULATIONS, deterministic: bool = True) -> SearchPlayer:
        """Combine the policy with search, for a ``Match`` or as the opponent in a game's environment.

        :param n_simulations: the simulations for each move. With 0, the network plays alone among the legal moves.
        :param deterministic: whether to play the search's best move instead of sampling from its policy
        :return: a player that shares the model's network, and so follows any further training
        """
        for_weak = self._rule(self.playing_c_scale, self.playing_blunder_rate) if self.playing_blunder_rate else None
        return SearchPlayer(self.policy, self._rule(self.playing_c_scale), n_simulations, deterministic, for_weak)

    def analyze(self, moves: Iterable[int] = (), n_simulations: int = PLAYING_SIMULATIONS) -> Analysis:
        """Search one position, expecting no blunders.

        :param moves: the actions and chance's outcomes that lead to it from the start. A player must move next.
        :param n_simulations: the size of the search. With 0, the result is the network's own.
        :return: the best move, the search's policy and each player's value
        """
        result = self.as_player(n_simulations).search([Position.after(self.game, moves)])
        return Analysis(int(result.actions[0]), result.policies[0], result.values[0])

    def _use_game(self, game: Game) -> None:
        """Take a game for self-play. The stored positions are dropped if its rules differ from the last one's."""
        if game.n_players != getattr(self, "n_players", game.n_players):
            raise ValueError(f"The model is for {self.n_players} players, but {game} has {game.n_players}.")
        description = describe_game(game)
        if description["fingerprint"] != self._game_description.get("fingerprint"):
            self._drop_positions("The game")
        unset = [name for name in _SIZED if getattr(self, name) is None]
        sizes_mlp = not self._game_description and _is_mlp(self.policy_class, self.policy_kwargs)
        if unset or sizes_mlp:
            sample = sizing.sample_game(game)
            vars(self).update(
                {name: value for name, value in sizing.default_arguments(game, sample).items() if name in unset}
            )
            if sizes_mlp:
                is_free = self.policy_class is AutoPolicy and self.policy_kwargs.keys().isdisjoint(_OF_THE_MLP)
                self.mlp_defaults = (sizing.default_network if is_free else sizing.default_mlp)(game, sample)
        self.n_players: int = game.n_players
        self._game, self._game_description = game, description

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Load parameters as SB3 does. An MLP that was sized from the game takes the size that they have.

        :param load_path_or_dict: a model's file, or what ``get_parameters`` returned
        :param exact_match: whether they must be those of all of the model's modules and optimizers
        :param device: where to load a file's tensors
        """
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            with tensors_only():
                parameters = load_from_zip_file(load_path_or_dict, load_data=False, device=device)[1]
        sizes = sizing.mlp_in(parameters.get("policy", {})) if "net_arch" in self.mlp_defaults and exact_match else None
        if sizes and sizes != sizing.mlp_in(self.policy.state_dict()):
            self.mlp_defaults = self.mlp_defaults | sizes
            self.policy = self._make_policy(n_players=self.n_players, **self.mlp_defaults)
        super().set_parameters(parameters, exact_match, device)

    def _drop_positions(self, changed: str) -> None:
        if self.replay_buffer is not None:
            warnings.warn(f"{changed} has changed, so the stored positions are dropped.", stacklevel=4)
        self.replay_buffer = None

    def set_env(self, env: Game | GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)  # type: ignore[arg-type]
        assert self.env is not None
        self._use_game(game_of(self.env))

    @property
    def game(self) -> Game:
        """The game that the model learns. If it was loaded without one, it is rebuilt on first use.

        :return: the environment's game, or one made from the class and the arguments in the model file
        """
        if self._game is None:
            self._game = rebuild_game(self._game_description)
        return self._game

    def save_replay_buffer(self, path: str | Path) -> None:
        """Save the stored positions and the unfinished games.

        :param path: the file to write, which is JSON whatever its suffix
        """
        if self.replay_buffer is None:
            raise ValueError("There are no positions to save before the model has learned.")
        write_text(Path(path), json.dumps(self._encode_attribute("replay_buffer")))

    def load_replay_buffer(self, path: str | Path) -> None:
        """Replace the stored positions and the unfinished games.

        :param path: a file that ``save_replay_buffer`` wrote for the same game
        """
        buffer = PositionBuffer.from_state(decode(json.loads(Path(path).read_bytes())))
        if buffer.observations.shape[2:] != self.observation_space.shape:
            raise ValueError(f"{path} holds the positions of another game.")
        self.replay_buffer = buffer

    @classmethod
    def former_defaults(cls, model_format: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give a model of format 1 the defaults that it was made under, which did not depend on the game.

        :param model_format: the format of the stored model
        :param given: the arguments or attributes that were stored
        :return: the arguments to add to those
        """
        if model_format > 1:
            return {}
        former = _SIZED | {"batch_size": 256, "gradient_steps": 4}
        missing = {name: value for name, value in former.items() if name not in given}
        policy = given.get("policy_class") or cls.policy_aliases.get(given.get("policy", "MlpPolicy"))
        if _is_mlp(policy, policy_kwargs := given.get("policy_kwargs") or {}):
            return missing | {
                "policy_kwargs": {"net_arch": None, "knots": None, "optimizer_class": None} | policy_kwargs
            }
        return missing

    def _encode_attribute(self, name: str) -> Any:
        if name == "replay_buffer" and self.replay_buffer is not None:
            return encode(self.replay_buffer.state())
        return super()._encode_attribute(name)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []


def _is_mlp(policy_class: type | None, policy_kwargs: Mapping[str, Any]) -> bool:
    return policy_class in (AlphaZeroPolicy, AutoPolicy) and "network_class" not in policy_kwargs
