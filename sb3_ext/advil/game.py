"""The gradients of one round of AdVIL's game, by autograd or, for ReLU networks, written out."""

from typing import Any, NamedTuple

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.advil import losses
from sb3_ext.advil.policies import Actor, AdVILPolicy, Critic
from sb3_ext.common.mlp import DirectMlp, relu_backward


class Rules(NamedTuple):
    """``AdVIL``'s arguments of these names."""

    bc_coef: float
    orthogonal_coef: float
    penalty_coef: float
    penalty_target: float
    one_sided_penalty: bool
    clip_actions: bool


class Batch(NamedTuple):
    features: Tensor  # [B, F], as the actor sees the states
    critic_features: Tensor  # [B, F]
    expert_actions: Tensor  # [B, A], one-hot or in [-1, 1]
    mix: Tensor  # [B, 1]: where the penalty's point lies between the expert's action, 0, and the policy's, 1


class Outcome(NamedTuple):
    """What the losses are computed from, for the log."""

    actions: Tensor  # [B, A]
    costs: Tensor  # [B]
    expert_costs: Tensor  # [B]
    slopes: Tensor  # [B, F + A], the critic's gradient at the penalty's points


def _may_move(outputs: Tensor, grad: Tensor) -> Tensor:
    """A clipped action passes on the gradient that leads back inside, and none that leads further out."""
    return grad * ((outputs.abs() <= 1) | (outputs * grad > 0))


class _Clip(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor) -> Tensor:
        ctx.save_for_backward(outputs)
        return outputs.clamp(-1, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _may_move(ctx.saved_tensors[0], grad)


class Game:
    """Sets the ``grad`` of both players' parameters, for any networks. Both see the other as it was before."""

    def __init__(self, policy: AdVILPolicy) -> None:
        self.policy = policy
        self.parameters, self.critic_parameters = (
            [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
            for optimizer in (policy.optimizer, policy.critic_optimizer)
        )
        self.matrices = [p for p in policy.actor.parameters() if p.ndim == 2]

    def backward(self, batch: Batch, rules: Rules) -> Outcome:
        policy, states, expert = self.policy, batch.critic_features, batch.expert_actions
        actions = policy.actor(batch.features)
        if not policy.squash_output:
            actions = actions.softmax(dim=1)
        elif rules.clip_actions:
            actions = _Clip.apply(actions)
        costs, expert_costs = policy.critic(states, actions), policy.critic(states, expert)
        policy_loss = losses.policy_loss(costs, actions, expert, rules.bc_coef)
        if rules.orthogonal_coef and self.matrices:
            policy_loss = policy_loss + rules.orthogonal_coef * losses.orthogonality(self.matrices)

        point = [states.detach().requires_grad_(), th.lerp(expert, actions.detach(), batch.mix).requires_grad_()]
        parts = th.autograd.grad(policy.critic(*point).sum(), point, create_graph=True, materialize_grads=True)
        slopes = th.cat(parts, dim=1)
        penalty = losses.gradient_penalty(slopes, rules.penalty_target, rules.one_sided_penalty)
        critic_loss = rules.penalty_coef * penalty - losses.moment_gap(costs, expert_costs)

        policy.zero_grad()
        policy_loss.backward(inputs=self.parameters, retain_graph=True)
        critic_loss.backward(inputs=self.critic_parameters)
        return Outcome(actions.detach(), costs.detach(), expert_costs.detach(), slopes.detach())


class DirectGame(Game):
    """The same gradients from one pass up the critic and one down, where autograd makes nine."""

    def __init__(self, policy: AdVILPolicy) -> None:
        super().__init__(policy)
        actor: Any = policy.actor
        critic: Any = policy.critic
        self.actor = DirectMlp(actor.net)
        self.layers = [(layer.weight, layer.bias) for layer in critic.net if isinstance(layer, nn.Linear)]

    @staticmethod
    def supports(policy: AdVILPolicy) -> bool:
        standard = (policy.actor_class, policy.critic_class, policy.activation_fn) == (Actor, Critic, nn.ReLU)
        return standard and not policy.encoder.learns and all(p.requires_grad for p in policy.parameters())

    @th.no_grad()
    def backward(self, batch: Batch, rules: Rules) -> Outcome:
        expert, size = batch.expert_actions, len(batch.features)
        tape: list[Any] = []
        actions = outputs = self.actor(batch.features, tape)
        if not self.policy.squash_output:
            actions = outputs.softmax(dim=1)
        elif rules.clip_actions:
            actions = outputs.clamp(-1, 1)
        all_actions = th.cat([expert, actions, th.lerp(expert, actions, batch.mix)])
        costs, slopes = self._critic_backward(th.cat([batch.critic_features.repeat(3, 1), all_actions], dim=1), rules)

        grad = slopes[size : 2 * size, -expert.shape[1] :] / size
        grad.add_(actions - expert, alpha=2 * rules.bc_coef / expert.numel())
        if not self.policy.squash_output:
            grad = actions * (grad - (grad * actions).sum(dim=1, keepdim=True))
        elif rules.clip_actions:
            grad = _may_move(outputs, grad)
        self.actor.backward(tape, grad)
        for weight in self.matrices if rules.orthogonal_coef else ():
            overlaps = weight.t().mm(weight).fill_diagonal_(0)
            weight.grad.addmm_(weight, overlaps, alpha=4 * rules.orthogonal_coef)  # type: ignore[union-attr]
        return Outcome(actions, costs[size : 2 * size], costs[:size], slopes[2 * size :])

    def _critic_backward(self, pairs: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
        """Set the critic's gradients. Returns the costs, [3B], and their gradients by ``pairs``, [3B, F + A].

        pairs: the expert's, then the policy's, then the penalty's points.
        """
        size, inputs = len(pairs) // 3, [pairs]
        for weight, bias in self.layers[:-1]:
            inputs.append(F.linear(inputs[-1], weight, bias).relu_())
        costs = F.linear(inputs[-1], *self.layers[-1]).squeeze(1)
        deltas = [costs.new_ones(len(pairs), 1)]  # of a row's cost, by each layer's output
        for (weight, _), hidden in zip(self.layers[:0:-1], inputs[:0:-1], strict=True):
            deltas.insert(0, relu_backward(deltas[0].mm(weight), hidden, 0))
        slopes = deltas[0].mm(self.layers[0][0])

        # Between its kinks the critic is linear, so the penalty's gradient is that of the cost along one direction.
        # That direction passes up the network in place of the points' own activations.
        norms = slopes[2 * size :].norm(dim=1, keepdim=True)
        excess = (norms - rules.penalty_target).relu_() if rules.one_sided_penalty else norms - rules.penalty_target
        direction = slopes[2 * size :] * excess.mul_(2 * rules.penalty_coef).div_(norms.clamp_(min=1e-12))
        for index, ((weight, bias), x, delta) in enumerate(zip(self.layers, inputs, deltas, strict=True)):
            if index:
                direction = relu_backward(F.linear(direction, self.layers[index - 1][0]), x[2 * size :], 0)
            x[2 * size :] = direction
            delta[size : 2 * size].neg_()
            weight.grad, bias.grad = delta.t().mm(x).div_(size), delta[: 2 * size].sum(dim=0).div_(size)
        return costs, slopes
