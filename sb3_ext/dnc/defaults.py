"""The arguments that ``DncPPO`` gives its policy, and the defaults of model format 1.

They are not the policy's own defaults, on which stored policies and users' subclasses rely.
"""

from collections.abc import Mapping
from typing import Any

from sb3_ext.common.soap import Soap
from sb3_ext.common.storage.names import find_class, is_named
from sb3_ext.dnc.cores import DNC
from sb3_ext.dnc.policies import DncPolicy

_CORE = {"n_cells": 64, "n_read_heads": 2, "masked_lookup": True, "sharpen_links": True}
_SOAP = {"betas": (0.9, 0.999), "weight_decay": 0.0}

_FORMER_CORE = {"n_cells": 32, "n_read_heads": 4, "masked_lookup": False, "sharpen_links": False}
_FORMER_POLICY = {"unit_free": False, "history": False, "optimizer_class": None}
_FORMER = {
    "learning_rate": 1e-3,
    "n_steps": 512,
    "batch_size": 256,
    "sequence_length": 32,
    "n_epochs": 4,
    "gamma": 0.99,
    "gae_lambda": 0.9,
    "normalize_advantage": True,
    "ent_coef": 0.0,
    "vf_coef": 0.5,
    "explore_until": 0,
}


def policy_arguments(policy_class: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Complete the ``policy_kwargs`` that a user gave."""
    if not _takes_defaults(policy_class):
        return dict(given)
    arguments = {"unit_free": True, "history": True, **_with_core(given, _CORE)}
    if "optimizer_class" not in given:
        arguments |= {"optimizer_class": Soap, "optimizer_kwargs": _SOAP | (given.get("optimizer_kwargs") or {})}
    return arguments


def former_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what builds a model of format 1 today. ``given`` has its attributes, or settings with classes by name."""
    missing = {name: value for name, value in _FORMER.items() if name not in given}
    policy = given.get("policy_class") or given.get("policy") or DncPolicy
    if isinstance(policy, str):
        policy = find_class(policy, DncPolicy) if "." in policy or ":" in policy else DncPolicy
    if not _takes_defaults(policy):
        return missing
    return missing | {"policy_kwargs": _FORMER_POLICY | _with_core(given.get("policy_kwargs") or {}, _FORMER_CORE)}


def _takes_defaults(policy_class: type) -> bool:
    """A subclass with one of these methods of its own may not know of the history, or of the arguments."""
    return all(getattr(policy_class, name) is getattr(DncPolicy, name) for name in ("__init__", "forward", "step"))


def _with_core(given: Mapping[str, Any], sizes: dict[str, Any]) -> dict[str, Any]:
    core = given.get("core_class", DNC)
    is_dnc = is_named(DNC, core) if isinstance(core, str) else core is DNC
    return {**given, "core_kwargs": sizes | (given.get("core_kwargs") or {})} if is_dnc else dict(given)
