from sb3_ext.hierarchy.extractors import DropoutCNN, LocalView, RoomPlanner
from sb3_ext.hierarchy.hg_dagger import HgDAgger
from sb3_ext.hierarchy.meta_controller import MetaController
from sb3_ext.hierarchy.policies import HierarchicalPolicy, LowLevel, MetaPolicy
from sb3_ext.hierarchy.pursuit import Pursuit

__all__ = [
    "DropoutCNN",
    "HgDAgger",
    "HierarchicalPolicy",
    "LocalView",
    "LowLevel",
    "MetaController",
    "MetaPolicy",
    "Pursuit",
    "RoomPlanner",
]
