"""The fast layer: small networks, their optimizers and replay, as numba kernels on the memory of torch's parameters.

Its modules import numba, and nothing else of this project. Every kernel has a twin in torch or NumPy, which defines it.
"""
