"""Takes plain data out of the pickles that SB3 and RL Zoo write, without running them."""

from zoo.agents.pickles.plain import read_plain
from zoo.agents.pickles.tree import NotPlainError

__all__ = ["NotPlainError", "read_plain"]
