"""Keeps the import of every module that has moved since a release. Pickles and model files use the old names too."""

from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

MOVED_MODULES: dict[str, tuple[str, ...]] = {
    "sb3_ext.advil.game": ("sb3_ext.advil.update",),
    "sb3_ext.alphazero.soap": ("sb3_ext.common.soap",),
    "sb3_ext.common.archives": ("sb3_ext.common.storage.archives",),
    "sb3_ext.common.files": ("sb3_ext.common.storage.files",),
    "sb3_ext.common.logs": ("sb3_ext.common.algorithm",),
    "sb3_ext.common.names": ("sb3_ext.common.storage.names",),
    "sb3_ext.common.serialization": ("sb3_ext.common.storage.serialization",),
    "sb3_ext.common.simd": ("sb3_ext.compiled.cache",),
    "sb3_ext.common.simd.lanes": ("sb3_ext.compiled.lanes",),
    "sb3_ext.common.simd.matrices": ("sb3_ext.compiled.matrices",),
    "sb3_ext.common.simd.views": ("sb3_ext.compiled.views",),
    "sb3_ext.common.sum_tree": ("sb3_ext.compiled.sum_tree",),
    "sb3_ext.demos.formats.native": ("sb3_ext.demos.reading", "sb3_ext.demos.native"),
    "sb3_ext.demos.trees": ("sb3_ext.common.nests", "sb3_ext.demos.arrays"),
    "sb3_ext.dnc.core": ("sb3_ext.dnc.cores",),
    "sb3_ext.hierarchy.pursuit": ("sb3_ext.hierarchy.policies",),
    "sb3_ext.hierarchy.stretches": ("sb3_ext.hierarchy.options",),
    "sb3_ext.games.position": ("sb3_ext.games.game",),
    "sb3_ext.games.positions": ("sb3_ext.games.python_rules", "sb3_ext.games.game"),
    "sb3_ext.games.search.waves": ("sb3_ext.games.search.mcts",),
}
"""The modules that now hold what each former module did."""

RENAMED: dict[str, dict[str, str]] = {
    "sb3_ext.advil.game": {
        "Game": "sb3_ext.advil.update:AdversarialUpdate",
        "DirectGame": "sb3_ext.advil.update:AdversarialUpdate",
        "Rules": "sb3_ext.advil.update:LossSettings",
        "Outcome": "sb3_ext.advil.update:Outputs",
    },
    "sb3_ext.common.logs": {"dump_progress": "sb3_ext.common.algorithm:SeededAlgorithm._dump_progress"},
    "sb3_ext.demos.formats.native": {"write_native": "sb3_ext.demos:Demonstrations.save"},
    "sb3_ext.demos.trees": {"Tree": "sb3_ext.common.nests:Nest"},
    "sb3_ext.hierarchy.pursuit": {
        "Pursuit": "sb3_ext.hierarchy.policies:OptionState",
        "pursue": "sb3_ext.hierarchy.policies:predict_with_options",
        "delegate": "sb3_ext.hierarchy.policies:predict_with_agents",
    },
    "sb3_ext.hierarchy.stretches": {
        "Stretch": "sb3_ext.hierarchy.options:Option",
        "Trail": "sb3_ext.hierarchy.options:Trajectory",
    },
}
"""By former module, the names that changed in the move."""


class MovedModuleImporter:
    """For ``sys.meta_path``, where it comes last, and so is asked only for a module that has no file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in MOVED_MODULES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in map(import_module, MOVED_MODULES[module.__name__]):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})
        vars(module).update({old: resolve_name(new) for old, new in RENAMED.get(module.__name__, {}).items()})
