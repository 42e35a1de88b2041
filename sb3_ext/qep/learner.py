"""QEP's updates in torch. They define the method, and serve every model that the compiled kernels cannot.

B is the batch size, N the number of an action's branches, H that of the critic's horizons and P the population size.
"""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor, nn

from sb3_ext.common import buffers
from sb3_ext.common.compat import discounts_of, polyak_update
from sb3_ext.common.evolution import EvolutionStrategy, Noise
from sb3_ext.qep import losses
from sb3_ext.qep.actors import Search
from sb3_ext.qep.policies import QEPPolicy
from sb3_ext.qep.tree import Tree

_MANY_FEATURES = 128


class Learner:
    """Trains a model's networks from its replay buffer. It has no state of its own, so it can be replaced freely.

    :param model: the ``QEP`` model, of which it reads the public attributes and sets none
    """

    def __init__(self, model: Any) -> None:
        self.model, actor = model, model.policy.actor
        self.policy: QEPPolicy = model.policy
        is_mlp, discrete = isinstance(actor, nn.Sequential), not model.policy.branches.continuous
        self.fitness: losses.Fitness = model.fitness or ("greedy" if is_mlp and discrete else "expected")
        # Node noise follows a softmax's value so closely that it saturates on the critic's first, wrong choices.
        saturates = model.es_noise == "node" and discrete and self.fitness != "greedy"
        self.noise: Noise = "rank_one" if saturates else model.es_noise
        # With many inputs, four members' noise keeps the actor far below its critic, and more of them cost little.
        node_size = 32 if self.policy.encoder.size > _MANY_FEATURES else 4
        default_size = 256 if isinstance(actor, Tree) else node_size if is_mlp and self.noise == "node" else 64
        self.population_size = model.population_size or default_size
        settings = self.population_size, model.sigma, model.mirrored, self.noise, model.fitness_shaping
        self.strategy = EvolutionStrategy(actor, *settings) if isinstance(actor, nn.Sequential) else None

    def is_current(self, batch_size: int) -> bool:
        """Whether this learner still fits its model. If not, the model makes a new one."""
        return self.policy is self.model.policy

    def gammas(self, gamma: float) -> list[float]:
        """Return the discount factor of each horizon."""
        return [gamma, min(gamma, self.model.short_gamma)][: self.policy.n_horizons]

    @th.no_grad()
    def evaluate(self, observations: Any, masks: np.ndarray, needs_actor: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the critic's greedy actions, [H, n_envs, N], and the actor's outputs, [n_envs, n], or else zeros."""
        policy, device = self.policy, self.model.device
        values = policy.by_horizon(policy.q_net(policy.encoder(obs_as_tensor(observations, device))))
        greedy = [policy.branches.greedy(own, th.as_tensor(masks, device=device))[0] for own in values.unbind(1)]
        return th.stack(greedy).cpu().numpy(), self._actor_outputs(observations, needs_actor)

    def _actor_outputs(self, observations: Any, needed: bool) -> np.ndarray:
        if not needed:
            return np.zeros((self.model.n_envs, self.policy.branches.n_actor_outputs), np.float32)
        with th.no_grad():
            return self.policy.action_logits(obs_as_tensor(observations, self.model.device)).contiguous().cpu().numpy()

    @th.no_grad()
    def train(self, gradient_steps: int, batch_size: int, n_updates: int, generator: th.Generator) -> None:
        """Update the critic ``gradient_steps`` times, and the target network and the actor at their intervals.

        Those intervals count from ``n_updates``, the critic's earlier updates. ``generator`` draws the actor's noise.
        """
        model, policy = self.model, self.policy
        updates = range(n_updates, n_updates + gradient_steps)
        for update in updates:
            samples = self._sample(batch_size)
            with th.set_grad_enabled(policy.encoder.learns):
                features = policy.encoder(samples.observations, observe=True)
            errors = self._update_critic(samples, features)
            if model.use_target_network and (update + 1) % model.target_update_interval == 0:
                polyak_update(policy.critic_tensors(target=False), policy.critic_tensors(target=True), model.tau)
            if isinstance(model.replay_buffer, buffers.PrioritizedReplayBuffer):
                model.replay_buffer.update_priorities(samples.indices, errors[:, 0].cpu().numpy())
            if self.strategy and (update + 1) % model.es_interval == 0:
                self._update_actor(samples, features.detach(), generator)
        if not self.strategy:
            self._update_gradient_free_actor(updates, batch_size, generator)

    def _sample(self, size: int) -> Any:
        return self.model.replay_buffer.sample(size, env=self.model.get_vec_normalize_env())

    def _returns(self, samples: Any) -> tuple[Tensor, Tensor]:
        """Return each horizon's n-step rewards and discounts, both [B, H]. A discount is 0 after termination."""
        model, buffer = self.model, self.model.replay_buffer
        if isinstance(buffer, buffers.MultiStepReplayBuffer):
            env = model.get_vec_normalize_env()
            pairs = [buffer.returns(samples.indices, gamma, env)[:2] for gamma in self.gammas(buffer.gamma)[1:]]
            pairs = [(samples.rewards, samples.discounts), *pairs]
        else:
            own = discounts_of(samples)  # a buffer that sums its own returns has one discount
            gammas = self.gammas(model.gamma)
            pairs = [(samples.rewards, th.full_like(samples.rewards, g) if own is None else own) for g in gammas]
        rewards, discounts = (th.cat(column, dim=1) for column in zip(*pairs, strict=True))
        return rewards, discounts * (1 - samples.dones)

    def _greedy_basis(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """Return ``Branches.basis`` of each horizon's greedy action. The outputs and the result are [B, H, n]."""
        branches = self.policy.branches
        return th.stack([branches.basis(branches.greedy(own, masks)[0]) for own in outputs.unbind(1)], dim=1)

    def _target_outputs(self, observations: Any, features: Tensor) -> Tensor:
        """Return the target critic's outputs, [B, H, n]. ``features`` are those of the online encoder."""
        policy = self.policy
        if not self.model.use_target_network:
            return policy.by_horizon(policy.q_net(features))
        if policy.encoder_target is not None:
            features = policy.encoder_target(observations)
        return policy.by_horizon(policy.q_net_target(features))

    def _update_critic(self, samples: Any, features: Tensor) -> Tensor:
        """Take one gradient step toward the Double-DQN targets, and return the TD errors, [B, H]."""
        model, policy = self.model, self.policy
        next_features = policy.encoder(samples.next_observations)
        next_outputs = policy.by_horizon(policy.q_net(next_features))
        best = self._greedy_basis(next_outputs, getattr(samples, "next_action_masks", None))
        next_values = (self._target_outputs(samples.next_observations, next_features) * best).sum(dim=2)
        rewards, discounts = self._returns(samples)
        if policy.popart is None:
            targets = rewards + discounts * next_values
        else:
            targets = rewards + discounts * policy.popart.denormalize(next_values)
            self.record("critic_loss", 0 * targets.sum().item())  # before NaN could get into the weights
            heads = [policy.q_net[-1], policy.q_net_target[-1]][: 1 + model.use_target_network]
            policy.popart.update(targets, heads, policy.branches.constant())
            targets = policy.popart.normalize(targets)
        taken = policy.branches.basis(policy.branches.from_space(samples.actions.flatten(1)))
        policy.optimizer.zero_grad()
        with th.enable_grad():
            outputs = policy.by_horizon(policy.q_net(features))
            best = self._greedy_basis(outputs.detach(), getattr(samples, "action_masks", None))
            values, best_values = (outputs * taken[:, None]).sum(dim=2), (outputs * best).sum(dim=2)
            errors = losses.td_errors(values, best_values, targets, model.advantage_learning)
            loss = losses.critic_loss(errors, getattr(samples, "weights", None))
            self.record("critic_loss", loss.item())
            loss.backward()
        if model.max_grad_value is not None:
            nn.utils.clip_grad_value_(policy.critic_tensors(target=False), model.max_grad_value, foreach=True)
        policy.optimizer.step()
        return errors.detach()

    def _read_critic(self, samples: Any, features: Tensor) -> losses.CriticValues:
        """Return the target critic's values for the batch, at the horizon that the actor is trained against."""
        outputs = self._target_outputs(samples.observations, features)[:, self.model.horizon]
        masks = getattr(samples, "action_masks", None)
        return losses.read_critic(self.policy.branches, outputs, masks, self.model.normalize_advantage)

    def _loss_fn(self, critic: losses.CriticValues, generator: th.Generator) -> Any:
        """Return the function from a population's outputs, [P, B, n], to its losses, [P, B]."""
        model, draws = self.model, None
        if self.fitness == "sampled":
            shape = (self.population_size, len(critic.branches), len(critic.best))
            draws = th.rand(shape, generator=generator).to(model.device)
        return lambda outputs: losses.member_losses(outputs, critic, self.fitness, model.uniformity_weight, draws)

    def _update_actor(self, samples: Any, features: Tensor, generator: th.Generator) -> None:
        """Take one step of the evolution strategy on an MLP actor."""
        assert self.strategy is not None
        policy, critic = self.policy, self._read_critic(samples, features)
        # The noise is drawn before the sampled actions, as on the compiled path.
        members = self.strategy.backward(features, lambda outputs: self._loss_fn(critic, generator)(outputs), generator)
        self.record("actor_loss", members.mean().item())
        self.record("actor_agreement", losses.agreement(policy.actor(features), critic))
        policy.actor_optimizer.step()

    @th.no_grad()
    def _update_gradient_free_actor(self, updates: range, batch_size: int, generator: th.Generator) -> None:
        """Evolve a tree or a user's module, on batches of its own, as often as is due for these critic updates."""
        model, policy = self.model, self.policy
        actor: Any = policy.actor
        interval = model.es_interval * actor.steps_per_call
        population = self.population_size, model.sigma, model.mirrored, model.fitness_shaping
        for _ in range(math.ceil(updates.start / interval), math.ceil(updates.stop / interval)):
            samples = self._sample(actor.batch_factor * batch_size)
            critic = self._read_critic(samples, policy.encoder(samples.observations))
            inputs = policy.actor_inputs(samples.observations)
            search = Search(critic, self._loss_fn(critic, generator), *population, generator, policy.actor_optimizer)
            self.record("actor_loss", actor.evolve(inputs, search))
            self.record("actor_agreement", losses.agreement(actor(inputs), critic))

    def record(self, name: str, value: float) -> None:
        """Log a metric, or stop the run if it is not finite."""
        if not math.isfinite(value):
            raise FloatingPointError(
                f"At step {self.model.num_timesteps:,}, train/{name} is {value}. Every observation and reward was "
                "finite, so the weights have diverged or a number is too large for float32. Try a lower learning rate."
            )
        self.model.logger.record(f"train/{name}", float(value))
