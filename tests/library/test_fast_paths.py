"""Each fast path against torch's ordinary one."""

from copy import deepcopy

import pytest
import torch as th
from torch import nn

from sb3_ext.common.mlp import DirectMlp, RunningStandardizer, make_mlp
from sb3_ext.common.optim import FusedAdam


@pytest.mark.parametrize("layer_norm", [True, False])
@pytest.mark.parametrize("hidden", [[], [9, 5]])
def test_direct_mlp_agrees_with_autograd(hidden, layer_norm):
    net, x, slope = make_mlp(4, hidden, 3, nn.ReLU, layer_norm), th.randn(11, 4), th.randn(11, 3)
    expected = th.autograd.grad(net(x), list(net.parameters()), slope)
    direct, tape = DirectMlp(net), []
    with th.no_grad():
        th.testing.assert_close(direct(x, tape), net(x))
        direct.backward(tape, slope)
    th.testing.assert_close([parameter.grad for parameter in net.parameters()], list(expected))


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
def test_fused_adam_agrees_with_adamw_across_a_reload(weight_decay):
    ours, x = nn.Linear(4, 2), th.randn(8, 4)
    theirs = deepcopy(ours)
    reference, state = th.optim.AdamW(theirs.parameters(), lr=0.05, weight_decay=weight_decay), None
    for _ in range(5):
        fused = FusedAdam(ours.parameters(), lr=0.05, weight_decay=weight_decay)
        if state:
            fused.load_state_dict(state)
        for net, optimizer in ((ours, fused), (theirs, reference)):
            optimizer.zero_grad()
            net(x).square().sum().backward()
            optimizer.step()
        state = fused.state_dict()
    th.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_running_statistics_are_those_of_all_the_data():
    x, standardizer = th.randn(100, 3) * th.tensor([1.0, 0.01, 50]) + 7, RunningStandardizer(3)
    for part in x.split([1, 30, 69]):
        standardizer.update(part)
    th.testing.assert_close(standardizer(x), (x - x.mean(dim=0)) / x.std(dim=0, unbiased=False), atol=1e-3, rtol=1e-3)
