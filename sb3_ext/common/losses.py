"""Mathematics that several methods share. B is the batch and A the actions."""

import torch as th
from torch import Tensor


def double_q_target(reward: Tensor, discount: Tensor, q_online: Tensor, q_target: Tensor) -> Tensor:
    """The reward plus the target network's value of the action that the online network prefers.

    reward, discount: [B, 1], discount being 0 after termination. q_online, q_target: [B, A]. Returns [B, 1].
    """
    return th.addcmul(reward, discount, q_target.gather(1, q_online.argmax(dim=1, keepdim=True)))
