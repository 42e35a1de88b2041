"""Features extractors for hierarchical tasks. Any SB3 policy takes them, so a flat learner can have the same."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.envs.maze import MOVES, PITCH


class DropoutCNN(BaseFeaturesExtractor):
    """The image network of Le et al. (2018): SB3's ``NatureCNN`` with dropout after every layer.

    :param observation_space: images of ``uint8``, channels first, of at least 36×36 pixels
    :param features_dim: the width of the final linear layer
    :param dropout: the probability of dropping a unit in training
    :param channels: the output channels of the three convolutions
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int = 512,
        dropout: float = 0.5,
        channels: tuple[int, int, int] = (32, 64, 64),
    ) -> None:
        super().__init__(observation_space, features_dim)
        if not is_image_space(observation_space) or min(observation_space.shape[1:]) < 36:
            raise ValueError(f"DropoutCNN takes uint8 images of at least 36×36, not {observation_space}.")
        layers: list[nn.Module] = []
        widths = (observation_space.shape[0], *channels)
        for before, after, size, stride in zip(widths, channels, (8, 4, 3), (4, 2, 1), strict=False):
            layers += [nn.Conv2d(before, after, size, stride), nn.ReLU(inplace=True), nn.Dropout(dropout)]
        self.cnn = nn.Sequential(*layers, nn.Flatten())
        with th.no_grad():
            size = self.cnn(th.zeros(1, *observation_space.shape)).shape[1]
        self.linear = nn.Sequential(nn.Linear(size, features_dim), nn.ReLU(), nn.Dropout(dropout))

    def forward(self, observations: Tensor) -> Tensor:
        """Extract the features.

        :param observations: preprocessed images, [B, C, H, W]
        :return: the features, [B, features_dim]
        """
        return self.linear(self.cnn(observations))


class DigitsExtractor(BaseFeaturesExtractor):
    """Encodes a ``Discrete`` observation by its digits in every mixed radix. It has no parameters.

    Many environments pack several quantities into one number, as Taxi's ``((row * 5 + column) * 5 + passenger) * 4 +
    destination`` does. One-hot, no two such states have anything in common. Here each ``observation // a % b`` for
    which ``a * b`` divides the number of states is one-hot, so the quantities are among the features whatever their
    sizes. A prime number of states stays one-hot.

    :param observation_space: a ``Discrete`` space
    :param max_base: the largest ``b``. A larger prime factor of the number of states is a base all the same.
    """

    digits: Tensor  # [3, features]: each feature's a, b and value

    def __init__(self, observation_space: spaces.Space, max_base: int = 32) -> None:
        if not isinstance(observation_space, spaces.Discrete):
            raise ValueError(f"DigitsExtractor takes Discrete observations, not {observation_space}.")
        n = int(observation_space.n)
        divisors = [d for d in range(2, n + 1) if n % d == 0]
        bases = [b for b in divisors if b <= max_base or all(b % d for d in divisors if d < b)]
        digits = [(a, b, value) for a in (1, *divisors) for b in bases if n % (a * b) == 0 for value in range(b)]
        super().__init__(observation_space, len(digits) or 1)
        self.register_buffer("digits", th.tensor(digits or [(1, 1, 0)]).T.contiguous(), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        """Extract the features.

        :param observations: one-hot observations, [B, n]
        :return: the features, [B, features_dim]
        """
        units, bases, values = self.digits
        return (observations.flatten(1).argmax(dim=1, keepdim=True) // units % bases == values).float()


def _check_planes(space: spaces.Space, name: str) -> tuple[int, ...]:
    if len(shape := space.shape or ()) != 3 or shape[0] < 2:
        raise ValueError(f"{name} takes planes, [C, H, W], of which the last marks the agent; not {space}.")
    return shape


class LocalView(BaseFeaturesExtractor):
    """Extracts the square of cells around the agent in a grid world, flattened. It has no parameters.

    :param observation_space: planes of shape [C, H, W]. The last one marks the agent's cell, and is left out.
    :param radius: how many cells the agent sees in each direction
    """

    offsets: Tensor

    def __init__(self, observation_space: spaces.Space, radius: int = 3) -> None:
        planes, _, width = _check_planes(observation_space, type(self).__name__)
        side = th.arange(2 * radius + 1)
        super().__init__(observation_space, (planes - 1) * len(side) ** 2)
        self.radius, self.width = radius, width
        self.register_buffer("offsets", (side[:, None] * (width + 2 * radius) + side).flatten(), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        """Extract the features.

        :param observations: planes, [B, C, H, W]
        :return: the features, [B, features_dim]
        """
        cell = observations[:, -1].flatten(1).argmax(dim=1)
        corner = cell + cell // self.width * 2 * self.radius  # of the window, in the padded planes
        planes = F.pad(observations[:, :-1], (self.radius,) * 4).flatten(2)
        return planes.gather(2, (corner[:, None, None] + self.offsets).expand(-1, planes.shape[1], -1)).flatten(1)


class RoomPlanner(BaseFeaturesExtractor):
    """A value iteration network (Tamar et al., 2016) over a grid of rooms, read out in the agent's room.

    A room's cells give it a learned cost of stopping there, and a wall's cells a learned cost of passing it. The
    network is told where the rooms lie, but its weights start at random, so it must learn what a door or a goal looks
    like. The features say how good the four ways out of the room, and stopping in it, are.

    :param observation_space: planes of shape [C, H, W], of which the last marks the agent's cell
    :param n_plans: the number of plans that are made side by side with weights of their own, best a multiple of four
    :param radius: the radius of a ``LocalView`` that is appended to the features, or 0 for none
    :param pitch: the distance from one wall to the next, in cells
    """

    cells: Tensor
    beside: Tensor
    GAIN = 3.0  # a wall must cost more than a long way round, which small weights would be slow to reach

    def __init__(self, observation_space: spaces.Space, n_plans: int = 8, radius: int = 0, pitch: int = PITCH) -> None:
        planes, height, width = _check_planes(observation_space, type(self).__name__)
        view = LocalView(observation_space, radius) if radius else None
        super().__init__(observation_space, n_plans * (len(MOVES) + 1) + (view.features_dim if view else 0))
        self.view, self.pitch = view, pitch
        self.passing, self.stopping = nn.Linear(planes - 1, n_plans), nn.Linear(planes - 1, n_plans)
        # Only one of four choices of signs leads anywhere, and training seldom flips one. So each four plans have all.
        plans = th.arange(n_plans)
        for layer, is_flipped in ((self.passing, plans % 2), (self.stopping, plans // 2 % 2)):
            layer.weight.data = layer.weight.data[plans - plans % 4] * (1 - 2 * is_flipped[:, None])
        rooms = th.cartesian_prod(th.arange((height - 1) // pitch), th.arange((width - 1) // pitch))
        moves = th.tensor([*MOVES, (0, 0)])
        # Each row sums the cells of one wall of a room, or those of its floor.
        middles = (rooms[:, None, None] + (moves[:, None] + 1) / 2) * pitch
        away = (th.cartesian_prod(th.arange(height), th.arange(width)) - middles).abs()
        cells = (away < th.where(moves == 0, pitch / 2, 1)[:, None]).all(dim=3)
        self.register_buffer("cells", cells.flatten(0, 1).float(), persistent=False)
        # Beyond the outer walls lies the room itself.
        is_next = (rooms[:, None, None] + moves[:-1, None] == rooms).all(dim=3)
        beside = th.where(is_next.any(dim=2), is_next.int().argmax(dim=2), th.arange(len(rooms))[:, None])
        self.register_buffer("beside", beside, persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        """Extract the features.

        :param observations: planes, [B, C, H, W]
        :return: the features, [B, features_dim]
        """
        n_rooms = len(self.beside)
        sums = (observations[:, :-1].flatten(2) @ self.cells.T).unflatten(2, (n_rooms, -1)).permute(2, 3, 0, 1)
        walls, floors = sums[:, :-1], sums[:, -1]  # [room, move, B, plane] and [room, B, plane]
        passing = 1 + n_rooms * (self.GAIN * self.passing(walls - walls.mean(dim=(0, 1)))).sigmoid()
        stopping = 2 * n_rooms * (self.GAIN * self.stopping(floors - floors.mean(dim=0))).sigmoid()
        onward = self._plan(passing, stopping)
        here = F.max_pool2d(observations[:, -1:], self.pitch + 1, self.pitch).flatten(1)  # a door is in two rooms
        options = (th.cat([onward, stopping[:, None]], dim=1) / -2).softmax(dim=1)
        features = th.einsum("rmbp,br->bpm", options, F.normalize(here, p=1)).flatten(1)
        return features if self.view is None else th.cat([features, self.view(observations)], dim=1)

    def _plan(self, passing: Tensor, stopping: Tensor) -> Tensor:
        """Compute the cost of each way out of each room, [room, move, B, plan], by value iteration."""
        is_traced = th.compiler.is_compiling()
        parts: Any = passing, stopping, self.beside
        xp: Any = th
        if not (is_traced or passing.requires_grad) and passing.device.type == "cpu":
            parts, xp = [part.numpy() for part in parts], np  # the same sums, in calls that cost a fifth
        passing, stopping, beside = parts
        costs = stopping
        for _ in range(len(beside)):
            onward = passing + costs[beside]
            best = onward.min(1)
            costs, before = xp.minimum(stopping, best if xp is np else best.values), costs
            if not is_traced and (costs == before).all():
                break
        return th.as_tensor(onward)
