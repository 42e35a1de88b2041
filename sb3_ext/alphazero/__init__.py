"""AlphaZero, which learns a game by self-play with a tree search that a network guides."""

from sb3_ext.alphazero.alphazero import AlphaZero, Analysis
from sb3_ext.alphazero.checkpoints import Checkpoints
from sb3_ext.alphazero.policies import AlphaZeroPolicy, AutoPolicy, LinePolicy, MlpPolicy, ResNetPolicy
from sb3_ext.common.soap import Soap

__all__ = [
    "AlphaZero",
    "AlphaZeroPolicy",
    "Analysis",
    "AutoPolicy",
    "Checkpoints",
    "LinePolicy",
    "MlpPolicy",
    "ResNetPolicy",
    "Soap",
]
