"""One step of the evolution strategy, against scoring the members one by one and against a plain forward pass."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch as th
from torch import Tensor, nn

from benchmarks.timing import in_turns, parser_with_device
from sb3_ext.common.evolution import EvolutionStrategy, z_score
from sb3_ext.common.mlp import make_mlp
from sb3_ext.qep.losses import actor_loss

SIGMA = 0.1
SIZES = {"the original's": ([125, 125], True, 500, 32), "QEP's default": ([32, 32], False, 64, 128)}


def member_by_member(net: nn.Module, x: Tensor, loss_fn: Callable, population: int, copy_each: bool) -> None:
    """Perturb a copy of the network, score it, and weigh the noise. The lean form reuses one copy."""
    noises, losses, member = [], [], deepcopy(net)
    for _ in range(population):
        member = deepcopy(net) if copy_each else member
        noises.append([th.randn_like(parameter) for parameter in net.parameters()])
        for target, parameter, noise in zip(member.parameters(), net.parameters(), noises[-1], strict=True):
            th.add(parameter, noise, alpha=SIGMA, out=target)
        losses.append(loss_fn(member(x)[None]))
    weights = z_score(th.cat(losses)) / (population * SIGMA)
    for parameter, noise in zip(net.parameters(), zip(*noises, strict=True), strict=True):
        parameter.grad = th.tensordot(weights, th.stack(noise), dims=1)


def make_ways(device: str, hidden: list[int], layer_norm: bool, population: int, batch: int) -> dict[str, Callable]:
    net, x = make_mlp(4, hidden, 2, nn.ReLU, layer_norm).to(device), th.randn(batch, 4, device=device)
    loss_fn = partial(actor_loss, q=th.randn(batch, 2, device=device), uniformity_weight=0.01)
    return {
        "batched, rank-one noise (default)": partial(EvolutionStrategy(net, population, SIGMA).backward, x, loss_fn),
        "batched, full noise": partial(EvolutionStrategy(net, population, SIGMA, noise="full").backward, x, loss_fn),
        "member by member, one reused copy": partial(member_by_member, net, x, loss_fn, population, copy_each=False),
        "member by member, a copy for each": partial(member_by_member, net, x, loss_fn, population, copy_each=True),
        "plain forward pass of as many rows": partial(net, x.repeat(population, 1)),
    }


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    th.set_grad_enabled(False)
    for label, (hidden, layer_norm, population, batch) in SIZES.items():
        times = in_turns(make_ways(args.device, hidden, layer_norm, population, batch), args.rounds, warm=True)
        print(f"{label} sizes: layers {hidden}, population {population}, batch {batch}")
        default = next(iter(times.values()))
        for name, seconds in times.items():
            print(f"  {name:36} {seconds * 1000:8.2f} ms  {seconds / default:6.2f} × the default")


if __name__ == "__main__":
    main()
