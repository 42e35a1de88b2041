"""What ``device="auto"`` means, for this project's algorithms and for the zoo."""

import torch as th

GPU_PARAMETERS = 1_000_000


def is_heavy(policy: th.nn.Module) -> bool:
    """Whether its arithmetic outweighs the transfers to a GPU, and the loss of the kernels compiled for the CPU."""
    convolves = any(isinstance(module, th.nn.Conv2d | th.nn.Conv3d) for module in policy.modules())
    return convolves or sum(parameter.numel() for parameter in policy.parameters()) >= GPU_PARAMETERS


def auto_device(policy: th.nn.Module) -> th.device:
    """A GPU if there is one and the policy is heavy, and else the CPU."""
    return th.device("cuda" if is_heavy(policy) and th.cuda.is_available() else "cpu")
