"""The built-in policy-value networks.

Each maps observations, ``[B, *shape]``, to logits, ``[B, n_actions]``, and values between -1 and 1, ``[B, n_players]``.
The value of the player to move comes first, and the others follow in the order of their seats.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.alphazero.patterns import LinePatterns
from sb3_ext.alphazero.thermometer import Knots, Thermometer
from sb3_ext.common.checks import check_at_least
from sb3_ext.common.mlp import make_mlp


class MlpNetwork(nn.Module):
    """An MLP on flattened observations, whose last layer gives both the logits and the values.

    With ``knots``, it first encodes the observations as ``Thermometer`` does.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        n_actions: int,
        n_players: int,
        net_arch: Sequence[int] = (256, 256),
        activation_fn: type[nn.Module] = nn.ReLU,
        knots: Knots = (),
    ) -> None:
        super().__init__()
        self.n_actions = n_actions
        self.encoder = Thermometer(math.prod(shape), knots)
        self.layers = make_mlp(
            self.encoder.n_features, net_arch, n_actions + n_players, activation_fn, layer_norm=False
        )
        for layer in self.layers:
            if isinstance(layer, nn.ReLU):
                layer.inplace = True

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.layers(self.encoder(observations.flatten(1)))
        return outputs[:, : self.n_actions], outputs[:, self.n_actions :].tanh()


class LineNetwork(nn.Module):
    """``LinePatterns`` on a board with a plane for each kind of piece, then an MLP over the features of all cells."""

    def __init__(
        self,
        shape: tuple[int, ...],
        n_actions: int,
        n_players: int,
        line_length: int = 4,
        n_features: int = 8,
        net_arch: Sequence[int] = (128, 64),
    ) -> None:
        super().__init__()
        _check_planes(shape, "A line network")
        self.patterns = LinePatterns(shape, line_length, n_features)
        self.mlp = MlpNetwork((*shape[1:], n_features), n_actions, n_players, net_arch)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.mlp(self.patterns(observations).relu_())


class CellNetwork(nn.Module):
    """A few narrow convolutions, for boards on which each action belongs to a cell.

    A cell's features give the logits of its own actions, with weights that all cells share. A hidden layer over the
    whole board adds to those, and gives the values and the logits of any actions that come after the cells' ones.
    """

    def __init__(
        self, shape: tuple[int, ...], n_actions: int, n_players: int, n_channels: int = 16, n_layers: int = 3
    ) -> None:
        super().__init__()
        _check_planes(shape, "A cell network")
        check_at_least(1, n_channels=n_channels, n_layers=n_layers)
        self.n_actions, n_cells = n_actions, shape[1] * shape[2]
        # Kernels are held as matrices, [outputs, 3 * 3 * inputs], so that `Soap` rotates them.
        self.kernels: Any = nn.ModuleList(
            nn.Linear(9 * (n_channels if k else shape[0]), n_channels) for k in range(n_layers)
        )
        self.places = nn.Parameter(th.zeros(*shape[1:], n_channels))  # which tell a cell where on the board it lies
        self.cell_head = nn.Linear(n_channels, n_actions // n_cells)
        self.board_head = make_mlp(n_channels * n_cells, [64], n_actions + n_players, nn.ReLU, layer_norm=False)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        x = observations.contiguous(memory_format=th.channels_last)
        for k, kernel in enumerate(self.kernels):
            y = F.conv2d(x, kernel.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2), kernel.bias, padding=1)
            x = x + y.relu_() if k else y.add_(self.places.permute(2, 0, 1)).relu_()
        cells = x.permute(0, 2, 3, 1)
        own, outputs = self.cell_head(cells).flatten(1), self.board_head(cells.flatten(1))
        logits = outputs[:, : self.n_actions] + F.pad(own, (0, self.n_actions - own.shape[1]))
        return logits, outputs[:, self.n_actions :].tanh()


class ResNetwork(nn.Module):
    """AlphaZero's residual tower with a policy head and a value head, for ``[planes, rows, columns]``."""

    def __init__(
        self,
        shape: tuple[int, ...],
        n_actions: int,
        n_players: int,
        n_blocks: int = 3,
        n_channels: int = 32,
        squeeze_excitation: bool = False,
    ) -> None:
        super().__init__()
        _check_planes(shape, "A residual network")
        check_at_least(0, n_blocks=n_blocks)
        check_at_least(1, n_channels=n_channels)
        blocks = [_Block(n_channels, squeeze_excitation) for _ in range(n_blocks)]
        self.trunk = nn.Sequential(_convolution(shape[0], n_channels, 3), nn.ReLU(True), *blocks)
        head_channels = max(n_channels // 4, 1)
        self.squeeze = nn.Sequential(_convolution(n_channels, head_channels, 1), nn.ReLU(True), nn.Flatten())
        width = head_channels * shape[1] * shape[2]
        self.policy_head = nn.Linear(width, n_actions)
        self.value_head = make_mlp(width, [64], n_players, nn.ReLU, layer_norm=False).append(nn.Tanh())

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        # With the channels last in memory, a CPU's convolutions are faster.
        features = self.squeeze(self.trunk(observations.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)))
        return self.policy_head(features), self.value_head(features)


class _Block(nn.Module):
    """A residual block of two convolutions, with an optional squeeze-and-excitation gate (Hu et al., 2018)."""

    def __init__(self, n_channels: int, squeeze_excitation: bool) -> None:
        super().__init__()
        first, second = (_convolution(n_channels, n_channels, 3) for _ in range(2))
        self.layers = nn.Sequential(first, nn.ReLU(True), second)
        hidden = [max(n_channels // 4, 1)]
        self.gate = make_mlp(n_channels, hidden, n_channels, nn.ReLU, layer_norm=False) if squeeze_excitation else None

    def forward(self, x: Tensor) -> Tensor:
        change = self.layers(x)
        if self.gate is not None:
            change = change * self.gate(change.mean(dim=(2, 3))).sigmoid()[:, :, None, None]
        return (x + change).relu_()


def _check_planes(shape: tuple[int, ...], who: str) -> None:
    if len(shape) != 3:
        raise ValueError(f"{who} needs observations of [planes, rows, columns], not {list(shape)}. Use MlpPolicy.")


def _convolution(n_inputs: int, n_outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(n_inputs, n_outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(n_outputs))
