"""``predict(deterministic=True)`` for each kind of policy, written on tensors alone. B is the batch size."""

from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BaseModel, BasePolicy
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.common.compat import action_distribution, predict_tensors
from sb3_ext.dnc.policies import DncPolicy
from sb3_ext.hierarchy.policies import HierarchicalPolicy, LowLevel


class Step(nn.Module):
    """One decision of a feed-forward policy. Subclasses add a recurrent state."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        self.first_state: dict[str, Tensor] = {}
        """The initial value of each part of the state, by name: zeros of shape [1, ...]."""

    def forward(self, obs: Any, masks: Tensor | None, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the flat actions and the next state. masks: [B, options] or None; each part of the state: [B, ...]."""
        return predict_tensors(self.policy, obs, True, *([] if masks is None else [masks])), []


class _LstmStep(Step):
    """``RecurrentPPO``'s policy, written out because sb3-contrib's code branches on values, which a graph cannot."""

    def __init__(self, policy: RecurrentActorCriticPolicy) -> None:
        super().__init__(policy)
        shape = (1, policy.lstm_actor.num_layers, policy.lstm_actor.hidden_size)
        self.first_state = {"hidden": th.zeros(shape), "cell": th.zeros(shape)}

    def forward(self, obs: Any, masks: Tensor | None, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        policy, hidden, cell = self.policy, [], []
        x = BaseModel.extract_features(policy, obs, policy.pi_features_extractor)
        for k, (below, own, *biases) in enumerate(policy.lstm_actor.all_weights):
            i, f, g, o = (F.linear(x, below) + F.linear(state[0][:, k], own) + sum(biases)).chunk(4, dim=1)
            cell.append(f.sigmoid() * state[1][:, k] + i.sigmoid() * g.tanh())
            hidden.append(x := o.sigmoid() * cell[-1].tanh())
        distribution = action_distribution(policy, policy.mlp_extractor.forward_actor(x))
        return distribution.mode(), [th.stack(hidden, dim=1), th.stack(cell, dim=1)]


class _DncStep(Step):
    """``DncPPO``'s policy, whose whole state is packed into one tensor."""

    def __init__(self, policy: DncPolicy) -> None:
        super().__init__(policy)
        self.first_state = {"core": policy.pack(None, 1)}

    def forward(self, obs: Any, masks: Tensor | None, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        no_starts = th.zeros(1, state[0].shape[0], dtype=th.bool)
        distribution, _, packed = self.policy(obs, state[0], no_starts, masks)
        actions = self.policy.distribution.mode(distribution)
        self.policy.remember(packed, actions)
        return actions, [packed]


class _OptionStep(Step):
    """A two-level policy. Its state is the current subgoal and the number of steps spent on it."""

    def __init__(self, meta: BasePolicy, low: LowLevel) -> None:
        super().__init__(meta)
        self.low = low
        self.first_state = {"subgoal": th.zeros(1, dtype=th.int64), "steps": th.zeros(1, dtype=th.int64)}

    def forward(self, obs: Any, masks: Tensor | None, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (subgoal, steps), (scores, endings) = state, self.low(obs)
        is_over = (endings.gather(1, subgoal[:, None])[:, 0] > 0) | (steps >= self.low.max_subgoal_steps) | (steps == 0)
        subgoal = th.where(is_over, self.policy(obs).argmax(dim=1), subgoal)
        actions = scores.argmax(dim=2).gather(1, subgoal[:, None])
        return actions, [subgoal, th.where(is_over, 0, steps) + 1]


def make_step(model: BaseAlgorithm) -> Step:
    """Choose the ``Step`` for a model's policy."""
    match model.policy:
        case RecurrentActorCriticPolicy():
            return _LstmStep(model.policy)
        case DncPolicy():
            return _DncStep(model.policy)
        case HierarchicalPolicy():
            return _OptionStep(model.policy.meta, model.policy.low)
    low = getattr(model, "controllers", None)
    return _OptionStep(model.policy, low) if isinstance(low, LowLevel) else Step(model.policy)


def fit_actions(actions: Tensor, policy: BasePolicy) -> Tensor:
    """Reshape actions to the policy's action space, and rescale or clip them to its bounds, as ``predict`` does."""
    space: Any = policy.action_space
    actions = actions.reshape(-1, *space.shape)
    if not isinstance(space, spaces.Box):
        return actions
    low, high = (th.as_tensor(bound, dtype=actions.dtype) for bound in (space.low, space.high))
    return low + (actions + 1) / 2 * (high - low) if policy.squash_output else actions.clamp(low, high)
