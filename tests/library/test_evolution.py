from copy import deepcopy

import pytest
import torch as th
from torch import nn

from sb3_ext.common.evolution import EvolutionStrategy, rank_score, z_score
from sb3_ext.common.mlp import make_mlp


def test_shaping_by_hand():
    assert z_score(th.tensor([1.0, 1, 5, 5])).tolist() == [-1, -1, 1, 1]
    assert z_score(th.tensor([3.0, 3])).tolist() == [0, 0]
    assert rank_score(th.tensor([1e9, -4, 0])).tolist() == pytest.approx([1.5**0.5, -(1.5**0.5), 0])


@pytest.mark.parametrize("noise", ["rank_one", "full"])
@pytest.mark.parametrize("mirrored", [True, False])
@pytest.mark.parametrize(("batch", "width", "activation"), [(2, 24, nn.ReLU), (40, 6, nn.Tanh), (700, 130, nn.ReLU)])
def test_a_step_agrees_with_scoring_member_by_member(noise, mirrored, batch, width, activation):
    net, x = make_mlp(7, [width, width], 3, activation, layer_norm=True).double(), th.randn(batch, 7).double()
    strategy = EvolutionStrategy(net, 10, 0.2, mirrored, noise)
    losses = strategy.backward(x, lambda y: y.sin().mean(dim=(1, 2)), th.Generator().manual_seed(1))

    drawn = [perturbation.dense() for perturbation in strategy.sample(th.Generator().manual_seed(1))]
    expected = th.zeros(10).double()
    for member in range(10):
        twin = deepcopy(net).requires_grad_(False)
        for parameter, epsilon in zip(twin.parameters(), drawn, strict=True):
            parameter += 0.2 * epsilon[member]
        expected[member] = twin(x).sin().mean()
    th.testing.assert_close(losses, expected)
    scores = (expected - expected.mean()) / expected.std(unbiased=False)
    for parameter, epsilon in zip(net.parameters(), drawn, strict=True):
        th.testing.assert_close(parameter.grad, sum(s * e for s, e in zip(scores, epsilon, strict=True)) / (10 * 0.2))
        assert th.equal(epsilon[:5], -epsilon[5:]) == mirrored


@pytest.mark.parametrize("layer_norm", [True, False])
@pytest.mark.parametrize("noise", ["node", "rank_one", "full"])
def test_the_estimate_points_along_the_true_gradient(noise, layer_norm):
    net, x = make_mlp(3, [4], 2, nn.Tanh, layer_norm), th.randn(16, 3)
    true = th.cat([g.flatten() for g in th.autograd.grad(net(x).square().mean(), list(net.parameters()))])
    EvolutionStrategy(net, 4000, 0.01, noise=noise).backward(x, lambda y: y.square().mean(dim=2))
    assert th.cosine_similarity(true, th.cat([p.grad.flatten() for p in net.parameters()]), dim=0) > 0.98


def test_it_lowers_a_loss_that_has_no_gradient():
    net, x = make_mlp(2, [], 2, nn.ReLU, layer_norm=False), th.randn(200, 2)
    labels, strategy = (x[:, 0] > x[:, 1]).long(), EvolutionStrategy(net, 32, shaping="rank")
    optimizer = th.optim.SGD(net.parameters(), lr=0.02)
    for _ in range(100):
        strategy.backward(x, lambda y: (y.argmax(dim=2) != labels).float().mean(dim=1))
        optimizer.step()
    assert (net(x).argmax(dim=1) == labels).float().mean() > 0.95


@pytest.mark.parametrize(
    ("layer", "kwargs", "message"),
    [
        (nn.ReLU(), {"population_size": 7}, "even"),
        (nn.ReLU(), {"sigma": 0}, "sigma"),
        (nn.ReLU(), {"noise": "pink"}, "rank_one"),
        (nn.PReLU(), {}, "cannot be evolved"),
    ],
)
def test_bad_arguments(layer, kwargs, message):
    with pytest.raises(ValueError, match=message):
        EvolutionStrategy(nn.Sequential(nn.Linear(1, 1), layer), **kwargs)
