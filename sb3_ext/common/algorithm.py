"""The base of this project's algorithms."""

from typing import Any

import numpy as np
import torch as th

from sb3_ext.common.saving import PickleFreeAlgorithm


class SeededAlgorithm(PickleFreeAlgorithm):
    """Has generators of its own, ``_rng`` and ``_torch_generator``, which are saved with it.

    Training draws from these alone, so that a prediction in a callback does not change it.
    """

    def _setup_generators(self) -> None:
        """Call in ``_setup_model``. A loaded model's generators go on where they were, unless it got a new seed."""
        if not hasattr(self, "_rng"):
            self._rng = np.random.default_rng()
            self._torch_generator = th.Generator().manual_seed(int(self._rng.integers(2**63)))
            self._generators_seed: int | None = None
        if self.seed == self._generators_seed:
            super().set_random_seed(self.seed)
        else:
            self.set_random_seed(self.seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
            self._torch_generator.manual_seed(int(self._rng.integers(2**63)))
            self._generators_seed = self.seed

    def _refuse_normalized_env(self) -> None:
        if self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs:
            raise ValueError(
                f"{self.algorithm_name} standardizes observations itself, and its policy keeps the statistics. "
                "Leave out VecNormalize (the setting `normalize`)."
            )

    def _make_policy(self, **defaults: Any) -> Any:
        policy_class: Any = self.policy_class
        arguments = defaults | self.policy_kwargs
        return policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments).to(self.device)
