"""The former home of ``SumTree``, by which pickled replay buffers still name it."""

from sb3_ext.compiled.sum_tree import SumTree

__all__ = ["SumTree"]
