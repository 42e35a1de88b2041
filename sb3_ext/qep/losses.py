"""QEP's mathematics. B is the batch, A the actions, P the population."""

from torch import Tensor


def critic_loss(errors: Tensor, weights: Tensor | None) -> Tensor:
    """The mean squared TD error, weighted by importance if there are weights. Both are [B, 1]."""
    return (errors.square() if weights is None else weights * errors.square()).mean()


def critic_loss_gradient(errors: Tensor, weights: Tensor | None, actions: Tensor, n_actions: int) -> Tensor:
    """The gradient of ``critic_loss`` in the Q-values, [B, A], where errors = Q(s, action) − target.

    errors, weights, actions: [B, 1].
    """
    slope = (errors if weights is None else weights * errors) * (2 / len(errors))
    return errors.new_zeros(len(errors), n_actions).scatter_(1, actions, slope)


def unit_advantages(q: Tensor) -> Tensor:
    """Shift and scale each state's values to mean 0 and mean size 1, which keeps their order. [B, A] to [B, A]."""
    advantages = q - q.mean(dim=1, keepdim=True)
    return advantages / (advantages.abs().mean(dim=1, keepdim=True) + 1e-6)


def actor_loss(logits: Tensor, q: Tensor, uniformity_weight: float, draws: Tensor | None = None) -> Tensor:
    """Each member's ``mean[w · Σ_a |π(a|s) − 1/A| − (1 − w) · Q(s, a ~ π)]``.

    logits: [P, B, A]. q: [B, A]. Q is the exact expectation over π, unless ``draws``, uniform numbers [P, B], pick
    one action for each member and state. Returns [P].
    """
    batch_size, n_actions = q.shape
    # Actions go first because a softmax over a short last axis is many times slower.
    probs = logits.transpose(1, 2).contiguous().softmax(dim=1)
    if draws is None:
        value = probs.flatten(1) @ q.t().flatten()
    else:
        actions = (probs.cumsum(dim=1)[:, :-1] <= draws[:, None]).sum(dim=1)
        value = q.t().gather(0, actions).sum(dim=1)
    distance = (probs - 1 / n_actions).abs_().sum(dim=(1, 2))
    return (uniformity_weight * distance - (1 - uniformity_weight) * value) / batch_size
