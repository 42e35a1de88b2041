"""Hierarchical imitation learning (Le et al., ICML 2018): a meta-controller over a low-level policy."""

from sb3_ext.hierarchy.discovery import discover_subgoals
from sb3_ext.hierarchy.extractors import DigitsExtractor, DropoutCNN, LocalView, RoomPlanner
from sb3_ext.hierarchy.hg_dagger import HgDAgger
from sb3_ext.hierarchy.meta_controller import MetaController
from sb3_ext.hierarchy.policies import HierarchicalPolicy, LowLevel, MetaPolicy, OptionState

Pursuit = OptionState  # a released name

__all__ = [
    "DigitsExtractor",
    "DropoutCNN",
    "HgDAgger",
    "HierarchicalPolicy",
    "LocalView",
    "LowLevel",
    "MetaController",
    "MetaPolicy",
    "OptionState",
    "Pursuit",
    "RoomPlanner",
    "discover_subgoals",
]
