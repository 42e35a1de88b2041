"""AlphaZero's policies: a policy-value network, as an SB3 policy and as the search's evaluator."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from sb3_ext.alphazero.losses import from_seat
from sb3_ext.alphazero.networks import LineNetwork, MlpNetwork, ResNetwork
from sb3_ext.alphazero.thermometer import Knots
from sb3_ext.common.optim import FusedAdam
from sb3_ext.games import Positions


class AlphaZeroPolicy(BasePolicy):
    """A policy-value network for any game: an MLP, or a module of your own. ``MlpPolicy`` is another name for it.

    :param observation_space: the game's observation space
    :param action_space: the game's action space
    :param lr_schedule: the learning rate as a function of the remaining progress
    :param n_players: the number of players, and so of values
    :param net_arch: the widths of the MLP's hidden layers. None means ``[256, 256]``. ``AlphaZero`` sizes them from
        the game, unless ``policy_kwargs`` has them.
    :param activation_fn: the MLP's activation. None means ReLU.
    :param network_class: a module to use in place of the MLP, built as ``network_class(shape, n_actions, n_players,
        **network_kwargs)``. It maps observations to logits and values, as ``forward`` does.
    :param network_kwargs: more arguments for ``network_class``
    :param optimizer_class: the optimizer. None means Adam in a single fused call. ``AlphaZero`` may pass ``Soap`` for
        the MLP, unless ``policy_kwargs`` has this key.
    :param optimizer_kwargs: more arguments for the optimizer, such as ``weight_decay``
    :param knots: for each entry of the flattened observation, the rising values between which the MLP's thermometer
        code of it steps, or none. ``AlphaZero`` takes them from random play, unless ``policy_kwargs`` has them. With
        None, the MLP gets the observation as it is.
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        n_players: int,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] | None = None,
        network_class: type[nn.Module] = MlpNetwork,
        network_kwargs: dict[str, Any] | None = None,
        optimizer_class: type[th.optim.Optimizer] | None = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
        knots: Knots | None = None,
    ) -> None:
        optimizer_class = optimizer_class or FusedAdam
        super().__init__(observation_space, action_space, optimizer_class=optimizer_class, normalize_images=False)
        self.optimizer_kwargs = optimizer_kwargs or {}
        self.n_players, self.network_class = n_players, network_class
        named = {"net_arch": net_arch, "activation_fn": activation_fn, "knots": knots}
        given = {name: value for name, value in named.items() if value is not None}
        self.network_kwargs = given | (network_kwargs or {})
        self.network = network_class(observation_space.shape, int(action_space.n), n_players, **self.network_kwargs)
        self._check_outputs(observation_space.shape, int(action_space.n))
        options: dict[str, Any] = {"lr": lr_schedule(1)} | self.optimizer_kwargs
        self.optimizer = optimizer_class(self.parameters(), **options)

    @th.no_grad()
    def _check_outputs(self, shape: tuple[int, ...], n_actions: int) -> None:
        self.set_training_mode(False)
        outputs = self.network(th.zeros(2, *shape))
        found = [list(output.shape) for output in outputs] if isinstance(outputs, tuple | list) else "one tensor"
        if found != [[2, n_actions], [2, self.n_players]]:
            raise ValueError(
                f"For 2 observations, {self.network_class.__name__} must give logits of [2, {n_actions}] and values of "
                f"[2, {self.n_players}], but it gave {found}."
            )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = ["observation_space", "action_space", "n_players", "network_class", "network_kwargs"]
        names += ["optimizer_class", "optimizer_kwargs"]
        return {name: getattr(self, name) for name in names} | {"lr_schedule": self._dummy_schedule}

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network.

        :param observations: a batch of observations, ``[B, *shape]``
        :return: logits for all actions, legal or not, ``[B, n_actions]``, and values between -1 and 1,
            ``[B, n_players]``. The value of the player to move is first, and the others follow in seat order.
        """
        return self.network(observations.float())

    def evaluate(
        self, positions: Positions, slots: np.ndarray, temperature: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate positions for search, as an ``Evaluator``. Call ``set_training_mode(False)`` first.

        :param positions: a batch of positions
        :param slots: those to evaluate, ``[B]``
        :param temperature: divides the logits
        :return: logits, ``[B, n_actions]``, and values, ``[B, n_players]`` with player 0's first
        """
        with th.inference_mode():
            logits, values = self(th.from_numpy(positions.observe(slots)).to(self.device))
        return logits.cpu().numpy() / temperature, from_seat(values.cpu().numpy(), -positions.player[slots])

    def _predict(self, observation: Any, deterministic: bool = False, masks: Tensor | None = None) -> Tensor:
        logits = self(observation)[0]
        if masks is not None:
            logits = logits.masked_fill(~masks, -th.inf)
        return logits.argmax(dim=1) if deterministic else th.multinomial(logits.softmax(dim=1), 1).squeeze(1)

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
        if action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        self.set_training_mode(False)
        batch: Any
        batch, is_batch = self.obs_to_tensor(observation)
        masks = th.as_tensor(np.asarray(action_masks, bool), device=self.device)
        shape = (len(batch), spaces.flatdim(self.action_space))
        if masks.numel() != shape[0] * shape[1]:
            wanted = shape if is_batch else shape[1:]
            raise ValueError(f"action_masks has the shape {tuple(masks.shape)}, but it must be {wanted}.")
        if not (masks := masks.reshape(shape)).any(dim=1).all():
            raise ValueError("action_masks allows no action. Is the game over?")
        with th.no_grad():
            actions = self._predict(batch, deterministic, masks).cpu().numpy()
        return actions if is_batch else actions.squeeze(axis=0), state


MlpPolicy = AlphaZeroPolicy


class AutoPolicy(AlphaZeroPolicy):
    """Lets ``AlphaZero`` choose: small convolutions for a board whose cells have the actions, and otherwise the MLP.

    It takes the arguments of ``AlphaZeroPolicy``. Any that describes a network makes the choice for you.
    """


class _FixedNetworkPolicy(AlphaZeroPolicy):
    """A policy of one network class, whose constructor takes that network's arguments by name."""

    def _get_constructor_parameters(self) -> dict[str, Any]:
        parameters = super()._get_constructor_parameters()
        del parameters["network_class"]
        return parameters.pop("network_kwargs") | parameters


class ResNetPolicy(_FixedNetworkPolicy):
    """AlphaZero's residual network, for observations of ``[planes, rows, columns]``. It is slow without a GPU.

    :param observation_space: the game's observation space
    :param action_space: the game's action space
    :param lr_schedule: the learning rate as a function of the remaining progress
    :param n_players: the number of players, and so of values
    :param n_blocks: the number of residual blocks, each of two 3×3 convolutions with batch normalization
    :param n_channels: the channels of each convolution
    :param squeeze_excitation: whether each block has a squeeze-and-excitation gate (Hu et al., 2018)
    :param optimizer_class: the optimizer, by default Adam in a single fused call
    :param optimizer_kwargs: more arguments for the optimizer, such as ``weight_decay``
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        n_players: int,
        n_blocks: int = 3,
        n_channels: int = 32,
        squeeze_excitation: bool = False,
        optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            n_players,
            network_class=ResNetwork,
            network_kwargs={"n_blocks": n_blocks, "n_channels": n_channels, "squeeze_excitation": squeeze_excitation},
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )


class LinePolicy(_FixedNetworkPolicy):
    """A network for boards on which straight lines matter, with a boolean plane for each kind of piece.

    It looks up the contents of every line in a learned table, as n-tuple networks do, sums the results for each cell,
    and passes them to an MLP.

    :param observation_space: the game's observation space
    :param action_space: the game's action space
    :param lr_schedule: the learning rate as a function of the remaining progress
    :param n_players: the number of players, and so of values
    :param line_length: the cells in a line, usually the length that wins the game
    :param n_features: the features that each cell gets from the table
    :param net_arch: the widths of the MLP's hidden layers. None means ``[128, 64]``.
    :param optimizer_class: the optimizer, by default Adam in a single fused call
    :param optimizer_kwargs: more arguments for the optimizer, such as ``weight_decay``
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        n_players: int,
        line_length: int = 4,
        n_features: int = 8,
        net_arch: list[int] | None = None,
        optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if observation_space.dtype != np.int8:
            raise ValueError("A line network needs observations of booleans, a plane for each kind of piece.")
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            n_players,
            net_arch,
            network_class=LineNetwork,
            network_kwargs={"line_length": line_length, "n_features": n_features},
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
