"""A folder of numbered checkpoints."""

import re
from pathlib import Path
from typing import Any

from sb3_ext.alphazero.alphazero import AlphaZero


class Checkpoints:
    """A checkpoint's number is its step. The files are named as those of SB3's ``CheckpointCallback`` and the zoo."""

    def __init__(self, folder: str | Path, name_prefix: str = "rl_model") -> None:
        self.folder, self.name_prefix = Path(folder), name_prefix

    def numbers(self) -> list[int]:
        pattern = re.compile(re.escape(self.name_prefix) + r"_(\d+)_steps\.zip")
        return sorted(int(found[1]) for path in self.folder.glob("*.zip") if (found := pattern.fullmatch(path.name)))

    def path(self, number: int) -> Path:
        return self.folder / f"{self.name_prefix}_{number}_steps.zip"

    def save(self, model: AlphaZero) -> int:
        """Keep the network, the optimizer, the loss history, the positions and the open games. Returns the number."""
        model.save(self.path(model.num_timesteps), include=["replay_buffer"])
        return model.num_timesteps

    def load(self, number: int | None = None, **kwargs: Any) -> AlphaZero:
        """That one, or the latest. ``kwargs`` are those of ``AlphaZero.load``."""
        numbers = self.numbers()
        if not numbers or number not in (None, *numbers):
            has = ", ".join(map(str, numbers)) or "none"
            raise FileNotFoundError(
                f"{self.folder} has no checkpoint{'' if number is None else f' {number}'}. It has: {has}."
            )
        return AlphaZero.load(self.path(numbers[-1] if number is None else number), **kwargs)
