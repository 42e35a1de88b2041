"""QEP's updates in torch. They define the method, and serve whatever the kernels cannot."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor, nn

from sb3_ext.common import buffers
from sb3_ext.common.compat import discounts_of
from sb3_ext.common.evolution import EvolutionStrategy, Noise
from sb3_ext.qep import losses
from sb3_ext.qep.actors import Search
from sb3_ext.qep.tree import Tree

if TYPE_CHECKING:
    from sb3_ext.qep.qep import QEP


class Learner:
    """It holds no state of its own. B is the batch, N an action's branches, and H the critic's horizons."""

    def __init__(self, model: "QEP") -> None:
        self.model, actor = model, model.policy.actor
        is_mlp, discrete = isinstance(actor, nn.Sequential), not model.policy.branches.continuous
        self.fitness = model.fitness or ("greedy" if is_mlp and discrete else "expected")
        # Node noise follows a softmax's value so closely that it saturates on the critic's first, wrong choices.
        saturates = model.es_noise == "node" and discrete and self.fitness != "greedy"
        self.noise: Noise = "rank_one" if saturates else model.es_noise
        default_size = 256 if isinstance(actor, Tree) else 4 if is_mlp and self.noise == "node" else 64
        self.population_size = model.population_size or default_size
        settings = self.population_size, model.sigma, model.mirrored, self.noise, model.fitness_shaping
        self.strategy = EvolutionStrategy(actor, *settings) if isinstance(actor, nn.Sequential) else None

    def is_current(self, batch_size: int) -> bool:
        """Whether it can go on serving its model."""
        return True

    def gammas(self, gamma: float) -> list[float]:
        """Each horizon's discount."""
        return [gamma, min(gamma, self.model.short_gamma)][: self.model.policy.n_horizons]

    @th.no_grad()
    def evaluate(self, observations: Any, masks: np.ndarray, needs_actor: bool) -> tuple[np.ndarray, np.ndarray]:
        """The critic's best actions, [H, n_envs, N], and the actor's outputs, [n_envs, n], if they are needed."""
        policy, device = self.model.policy, self.model.device
        values = policy.by_horizon(policy.q_net(policy.encoder(obs_as_tensor(observations, device))))
        greedy = [policy.branches.greedy(own, th.as_tensor(masks, device=device))[0] for own in values.unbind(1)]
        return th.stack(greedy).cpu().numpy(), self._actor_outputs(observations, needs_actor)

    def _actor_outputs(self, observations: Any, needed: bool) -> np.ndarray:
        model = self.model
        if not needed:
            return np.zeros((model.n_envs, model.policy.branches.n_actor_outputs), np.float32)
        with th.no_grad():
            return model.policy.action_logits(obs_as_tensor(observations, model.device)).contiguous().cpu().numpy()

    @th.no_grad()
    def train(self, gradient_steps: int, batch_size: int) -> None:
        model, policy, before = self.model, self.model.policy, self.model._n_updates
        for _ in range(gradient_steps):
            samples = self._sample(batch_size)
            with th.set_grad_enabled(policy.encoder.learns):
                features = policy.encoder(samples.observations, observe=True)
            errors = self._update_critic(samples, features)
            model._n_updates += 1
            if model.use_target_network and model._n_updates % model.target_update_interval == 0:
                th._foreach_lerp_(policy.critic_tensors(target=True), policy.critic_tensors(target=False), model.tau)
            if isinstance(model.replay_buffer, buffers.PrioritizedReplayBuffer):
                model.replay_buffer.update_priorities(samples.indices, errors[:, 0].cpu().numpy())
            if self.strategy and model._n_updates % model.es_interval == 0:
                self._update_actor(samples, features.detach())
        if not self.strategy:
            self._evolve_apart(before, batch_size)

    def _sample(self, size: int) -> Any:
        return self.model.replay_buffer.sample(size, env=self.model.get_vec_normalize_env())

    def _returns(self, samples: Any) -> tuple[Tensor, Tensor]:
        """The rewards and the discounts, which are 0 after termination. Both are [B, H]."""
        model, buffer = self.model, self.model.replay_buffer
        if isinstance(buffer, buffers.MultiStepReplayBuffer):
            env = model.get_vec_normalize_env()
            pairs = [buffer.returns(samples.indices, gamma, env)[:2] for gamma in self.gammas(buffer.gamma)[1:]]
            pairs = [(samples.rewards, samples.discounts), *pairs]
        else:
            own = discounts_of(samples)  # a buffer that sums its own returns has one discount
            pairs = [
                (samples.rewards, th.full_like(samples.rewards, g) if own is None else own)
                for g in self.gammas(model.gamma)
            ]
        rewards, discounts = (th.cat(column, dim=1) for column in zip(*pairs, strict=True))
        return rewards, discounts * (1 - samples.dones)

    def _greedy_basis(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """That of each horizon's best action: [B, H, n] to [B, H, n]."""
        branches = self.model.policy.branches
        return th.stack([branches.basis(branches.greedy(own, masks)[0]) for own in outputs.unbind(1)], dim=1)

    def _target_outputs(self, observations: Any, features: Tensor) -> Tensor:
        """[B, H, n]. ``features`` are the online encoder's."""
        policy = self.model.policy
        if not self.model.use_target_network:
            return policy.by_horizon(policy.q_net(features))
        return policy.by_horizon(
            policy.q_net_target(features if policy.encoder_target is None else policy.encoder_target(observations))
        )

    def _update_critic(self, samples: Any, features: Tensor) -> Tensor:
        """One gradient step. Returns the TD errors, [B, H]."""
        model, policy = self.model, self.model.policy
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

    def _lesson(self, samples: Any, features: Tensor) -> losses.Lesson:
        model = self.model
        outputs = self._target_outputs(samples.observations, features)[:, model.horizon]
        masks = getattr(samples, "action_masks", None)
        return losses.make_lesson(model.policy.branches, outputs, masks, model.normalize_advantage)

    def _loss_fn(self, lesson: losses.Lesson) -> Any:
        model, draws = self.model, None
        if self.fitness == "sampled":
            shape = (self.population_size, len(lesson.branches), len(lesson.best))
            draws = th.rand(shape, generator=model._torch_generator).to(model.device)
        return partial(
            losses.member_losses,
            lesson=lesson,
            fitness=self.fitness,
            uniformity_weight=model.uniformity_weight,
            draws=draws,
        )

    def _update_actor(self, samples: Any, features: Tensor) -> None:
        """One step of the evolution strategy."""
        assert self.strategy is not None
        policy, lesson = self.model.policy, self._lesson(samples, features)
        # The noise is drawn before the sampled actions, as on the compiled path.
        members = self.strategy.backward(
            features, lambda outputs: self._loss_fn(lesson)(outputs), self.model._torch_generator
        )
        self.record("actor_loss", members.mean().item())
        self.record("actor_agreement", losses.agreement(policy.actor(features), lesson))
        policy.actor_optimizer.step()

    @th.no_grad()
    def _evolve_apart(self, before: int, batch_size: int) -> None:
        """Improve an actor that is no MLP, on batches of its own, for the critic's updates since number ``before``."""
        model, policy = self.model, self.model.policy
        actor: Any = policy.actor
        interval = model.es_interval * actor.steps_per_call
        search = Search(
            self.population_size,
            model.sigma,
            model.mirrored,
            model.fitness_shaping,
            model._torch_generator,
            policy.actor_optimizer,
        )
        for _ in range(math.ceil(before / interval), math.ceil(model._n_updates / interval)):
            samples = self._sample(actor.batch_factor * batch_size)
            lesson = self._lesson(samples, policy.encoder(samples.observations))
            inputs = policy.actor_inputs(samples.observations)
            self.record("actor_loss", actor.evolve(inputs, lesson, self._loss_fn(lesson), search))
            self.record("actor_agreement", losses.agreement(actor(inputs), lesson))

    def record(self, name: str, value: float) -> None:
        """Log a metric, or stop the run if it is not finite."""
        if not math.isfinite(value):
            raise FloatingPointError(
                f"At step {self.model.num_timesteps:,}, train/{name} is {value}. Every observation and reward was "
                "finite, so the weights have diverged or a number is too large for float32. Try a lower learning rate."
            )
        self.model.logger.record(f"train/{name}", float(value))
