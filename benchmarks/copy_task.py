"""The copy task of Graves et al.: see random bit vectors and a mark, then repeat them. Trained on 1 to 8 vectors."""

import argparse
import time
from collections.abc import Callable

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.dnc import DNC

BITS, LONGEST, BATCH = 8, 8, 16


class Lstm(nn.Module):
    """With a few more parameters than the default DNC."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.output = nn.LSTM(BITS + 2, 100), nn.Linear(100, BITS)

    def forward(self, inputs: Tensor) -> tuple[Tensor, None]:
        return self.output(self.lstm(inputs)[0]), None


NETS: dict[str, tuple[Callable[[], nn.Module], float, int]] = {
    "DNC": (lambda: DNC(BITS + 2, output_size=BITS), 3e-3, 4000),
    "LSTM": (Lstm, 2e-2, 4000),
    "LSTM, trained for longer": (Lstm, 2e-2, 20_000),
}
"""Each with its learning rate and its updates."""


def answer(net: nn.Module, length: int, batch: int) -> tuple[Tensor, Tensor]:
    """The net's logits for new sequences, and the right bits: both [length, batch, bits]."""
    bits = th.randint(2, (length, batch, BITS)).float()
    inputs = th.zeros(2 * length + 1, batch, BITS + 2)
    inputs[:length, :, :BITS] = 2 * bits - 1
    inputs[:length, :, BITS] = inputs[length, :, BITS + 1] = 1
    return net(inputs)[0][-length:], bits


def train(net: nn.Module, rate: float, updates: int) -> None:
    optimizer = th.optim.Adam(net.parameters(), rate)
    schedule = th.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
    for _ in range(updates):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(*answer(net, int(th.randint(1, LONGEST + 1, ())), BATCH)).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.step()
        schedule.step()


@th.no_grad()
def accuracy(net: nn.Module, length: int) -> float:
    logits, bits = answer(net, length, 256)
    return ((logits > 0) == bits).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    th.set_num_threads(1)
    for name, (make, rate, updates) in NETS.items():
        print(f"{name}, {sum(p.numel() for p in make().parameters()):,} parameters: bits right at length 8, 16 and 64")
        for seed in args.seeds:
            th.manual_seed(seed)
            net, began = make(), time.perf_counter()
            train(net, rate, updates)
            seconds, scores = time.perf_counter() - began, [accuracy(net, 8), accuracy(net, 16)]
            if isinstance(net, DNC):
                net.resize(160)  # a cell for each of the 129 steps
            scores.append(accuracy(net, 64))
            print(f"  seed {seed}: {', '.join(f'{score:.2%}' for score in scores)} after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
