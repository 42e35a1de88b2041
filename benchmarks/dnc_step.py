"""Forward and backward through 64 steps at the default sizes, against the dnc package, plain torch and an LSTM."""

import argparse
import time
from statistics import median

import dnc
import torch as th
from torch import nn

from sb3_ext.dnc import DNC

STEPS, WIDTH = 64, 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 1, 64])
    args = parser.parse_args()
    th.set_num_threads(1)
    sizes = {"nr_cells": 32, "cell_size": 16, "read_heads": 4}
    nets: dict[str, nn.Module] = {
        "compiled (default)": DNC(WIDTH),
        "compiled, with the three repairs": DNC(WIDTH, masked_lookup=True, wipe_freed=True, sharpen_links=True),
        "plain torch": DNC(WIDTH, compiled=False),
        "the dnc package": dnc.DNC(WIDTH, WIDTH, num_layers=1, num_hidden_layers=1, batch_first=False, **sizes),
        "torch's LSTM of 64": nn.LSTM(WIDTH, WIDTH),
    }
    for batch in args.batches:
        inputs = th.randn(STEPS, batch, WIDTH)
        times: dict[str, list[float]] = {name: [] for name in nets}
        for _ in range(args.rounds + 1):  # in turns, so that a slow spell of the machine hits them all
            for name, net in nets.items():
                began = time.perf_counter()
                net(inputs)[0].square().mean().backward()
                times[name].append(time.perf_counter() - began)
        medians = {name: median(seconds[1:]) for name, seconds in times.items()}  # the first round compiles
        print(f"batch {batch}")
        for name, seconds in medians.items():
            print(f"  {name:34} {seconds * 1000:7.1f} ms  {seconds / medians['compiled (default)']:5.1f} × the default")


if __name__ == "__main__":
    main()
