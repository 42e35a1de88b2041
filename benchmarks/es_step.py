"""One step of the evolution strategy in the kernels, against its torch twin and against scoring members one by one."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch as th
from torch import nn

from benchmarks.timing import in_turns, parser_with_device
from sb3_ext import QEP
from sb3_ext.common.evolution import z_score

SIZES = {"the original's": ([125, 125], True, 500, 32), "a small actor's": ([32, 32], False, 64, 128)}


@th.no_grad()
def member_by_member(net: nn.Module, x: th.Tensor, population: int, sigma: float = 0.1) -> None:
    """Perturb a copy of the network, score it, and weigh the noise."""
    noises, losses, member, q = [], [], deepcopy(net), th.randn(len(x), 2, device=x.device)
    for _ in range(population):
        noises.append([th.randn_like(parameter) for parameter in net.parameters()])
        for target, parameter, noise in zip(member.parameters(), net.parameters(), noises[-1], strict=True):
            th.add(parameter, noise, alpha=sigma, out=target)
        losses.append(-(member(x).softmax(dim=1) * q).sum())
    weights = z_score(th.stack(losses)) / (population * sigma)
    for parameter, noise in zip(net.parameters(), zip(*noises, strict=True), strict=True):
        parameter.grad = th.tensordot(weights, th.stack(noise), dims=1)


def make_ways(device: str, hidden: list[int], layer_norm: bool, population: int, batch: int) -> dict[str, Callable]:
    """Each of QEP's steps comes with one update of a linear critic, which the loop is spared."""

    def make(**options: object) -> QEP:
        policy_kwargs = {"net_arch": {"pi": hidden, "qf": []}, "actor_layer_norm": layer_norm}
        own = {"es_interval": 1, "batch_size": batch, "fitness": "expected", "device": device} | options
        return QEP("MlpPolicy", "CartPole-v1", policy_kwargs=policy_kwargs, **own).learn(500)

    rank_one = {"es_noise": "rank_one", "population_size": population}
    return {
        "kernels, rank-one noise": partial(make(**rank_one).train, 1, batch),
        "torch, rank-one noise": partial(make(**rank_one, compiled=False).train, 1, batch),
        "member by member": partial(
            member_by_member, make().policy.actor, th.randn(batch, 4, device=device), population
        ),
        "kernels, node noise, 4 members": partial(make(fitness="greedy").train, 1, batch),
    }


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    for label, (hidden, layer_norm, population, batch) in SIZES.items():
        times = in_turns(make_ways(args.device, hidden, layer_norm, population, batch), args.rounds, warm=True)
        print(f"{label} sizes: layers {hidden}, population {population}, batch {batch}")
        first = next(iter(times.values()))
        for name, seconds in times.items():
            print(f"  {name:32} {seconds * 1000:8.2f} ms  {seconds / first:6.2f} × the first")


if __name__ == "__main__":
    main()
