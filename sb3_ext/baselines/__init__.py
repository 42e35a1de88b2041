"""The learners of the ``imitation`` package as SB3 algorithms. They need the extra ``imitation``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sb3_ext.common.extras import require

if TYPE_CHECKING:
    from sb3_ext.baselines.adversarial import AIRL, GAIL
    from sb3_ext.baselines.bc import BC
    from sb3_ext.baselines.dagger import DAgger
    from sb3_ext.baselines.sqil import SQIL

require("imitation", "imitation", "Training or loading bc, dagger, gail, airl or sqil")

__all__ = ["AIRL", "BC", "GAIL", "SQIL", "DAgger"]

# Each loads on first use: DAgger's imports alone take seconds.
_MODULES = {"AIRL": "adversarial", "BC": "bc", "DAgger": "dagger", "GAIL": "adversarial", "SQIL": "sqil"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
