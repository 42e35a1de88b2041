"""The bases of this project's policies."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor

from sb3_ext.common.compat import first_values


def gumbel_like(logits: Tensor, generator: th.Generator | None = None) -> Tensor:
    """Finite noise with which the argmax of ``logits`` is a sample of their softmax. ``generator`` is a CPU's."""
    draws = th.empty(logits.shape, dtype=logits.dtype).exponential_(generator=generator)
    return draws.clamp_(min=th.finfo(logits.dtype).tiny).log_().neg_().to(logits.device)


class ExtPolicy(BasePolicy):
    """What this project's policies share."""

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    own_arguments: ClassVar[str]
    """The constructor's arguments beyond SB3's, each kept as an attribute of that name."""

    def set_training_mode(self, mode: bool) -> None:
        if mode != self.training:  # SB3 calls this for every prediction, and visiting each module costs more
            self.train(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        common = "features_extractor_class features_extractor_kwargs optimizer_class optimizer_kwargs"
        own = {name: getattr(self, name) for name in f"{common} {self.own_arguments}".split()}
        return super()._get_constructor_parameters() | own | {"lr_schedule": self._dummy_schedule}


class ActorCriticPair(ExtPolicy):
    """What policies with a ``pi`` and a ``qf`` network share."""

    default_net_arch: ClassVar[dict[str, list[int]]]

    @classmethod
    def widths(cls, net_arch: list[int] | dict[str, list[int]] | None) -> dict[str, list[int]]:
        """The hidden widths of both networks, from a list for both or from a mapping."""
        if net_arch is not None and not isinstance(net_arch, dict):
            net_arch = {"pi": net_arch, "qf": net_arch}
        widths = cls.default_net_arch | (net_arch or {})
        if len(widths) != 2:
            raise ValueError(
                f"net_arch has the keys {list(net_arch or {})}, but it takes 'pi' (actor) and 'qf' (critic)."
            )
        return widths

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self._predict(obs, deterministic)

    def _choose(self, logits: Tensor, deterministic: bool) -> Tensor:
        """Discrete actions, [B], from logits, [B, A]."""
        scores = logits if deterministic else logits + gumbel_like(logits)
        return scores.argmax(dim=1) + int(first_values(self.action_space))
