"""A layer's whole sequence as one compiled call, with a backward pass of its own.

Eight sequences run at once, one in each lane of a SIMD register (``sb3_ext.compiled.lanes``), so the kernels read as
if for one. All that a step computes lies in one frame, and its gradients in another of the same layout. The tape is
the frames of all steps, which the forward pass keeps for the backward one.
"""

from sb3_ext.dnc.compiled.function import can_compile, run_compiled

__all__ = ["can_compile", "run_compiled"]
