import copy

import pytest
import torch as th
from torch import nn

from sb3_ext import AlphaZero
from sb3_ext.alphazero import Soap
from sb3_ext.common import soap
from sb3_ext.common.optim import FusedAdam
from sb3_ext.games import LineGame, Pig
from tests.driver import same


def test_the_first_step_by_hand():
    weight, bias = nn.Parameter(th.ones(1, 2)), nn.Parameter(th.ones(1))
    weight.grad, bias.grad = th.tensor([[3.0, 4.0]]), th.tensor([-2.0])
    Soap([weight, bias], lr=0.3, eps=1e-2, weight_decay=0.5).step()
    # The matrix takes a thirtieth of the rate, along the gradient's own direction, where Adam would go along (1, 1).
    along = 0.01 * 5 / 5.01
    assert weight[0].tolist() == pytest.approx([0.995 - 0.6 * along, 0.995 - 0.8 * along], abs=2e-5)
    assert bias.item() == pytest.approx(0.85 + 0.3 * 2 / 2.01)


def fit(optimizer_class, steps=200):
    """Fit a linear map to inputs that are nearly all one direction."""
    generator = th.Generator().manual_seed(0)
    inputs, weight = 1 + 0.02 * th.randn(256, 8, generator=generator), nn.Parameter(th.zeros(3, 8))
    targets, optimizer = inputs @ th.randn(8, 3, generator=generator), optimizer_class([weight], weight_decay=0)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / steps)
        optimizer.zero_grad()
        (loss := (inputs @ weight.T - targets).square().mean()).backward()
        optimizer.step()
    return loss.item(), optimizer.state[weight]


def test_correlated_inputs_do_not_slow_it():
    loss, state = fit(Soap)
    assert loss < fit(FusedAdam)[0] / 100
    assert th.allclose(state["basis_1"].T @ state["basis_1"], th.eye(8), atol=1e-5)
    assert state["basis_1"][:, 0].abs().tolist() == pytest.approx([8**-0.5] * 8, abs=0.01)


def test_a_matrix_too_wide_to_rotate_gets_adam(monkeypatch):
    for name, value in (("_MOST_OUTPUTS", 2), ("_MOST_INPUTS", 7), ("_WARM_UP", 1)):
        monkeypatch.setattr(soap, name, value)
    adam = fit(lambda params, **options: th.optim.AdamW(params, betas=(0.9, 0.99), eps=1e-7, **options), 10)
    assert fit(Soap, 10)[0] == pytest.approx(adam[0], rel=1e-4)


def test_no_gradient_leaves_a_weight_as_it_is():
    weight = nn.Parameter(th.ones(4, 4))
    optimizer = Soap([weight], weight_decay=0)
    for _ in range(3):
        weight.grad = th.zeros(4, 4)
        optimizer.step()
    assert th.equal(weight, th.ones(4, 4))


def test_it_is_the_default_for_longer_games_and_starts_with_small_batches():
    model, short = AlphaZero("MlpPolicy", Pig()), AlphaZero("MlpPolicy", LineGame())
    assert (type(model.policy.optimizer), model.gradient_steps, model.batch_size) == (Soap, 1, 1024)
    assert (type(short.policy.optimizer), short.gradient_steps, short.batch_size) == (FusedAdam, 4, 256)
    assert model.learn(256)._n_updates == 4
    model._n_updates = 1000
    assert model.learn(256)._n_updates == 1001


def test_training_goes_on_exactly_from_a_file_and_from_adams_state(tmp_path):
    settings = {"n_games": 8, "n_simulations": 2, "seed": 0}
    model = AlphaZero("MlpPolicy", Pig(), policy_kwargs={"net_arch": [8]}, **settings).learn(40)
    model.save(tmp_path / "model", include=["replay_buffer"])
    loaded = AlphaZero.load(tmp_path / "model")
    assert same(loaded.learn(80).policy.state_dict(), model.learn(80).policy.state_dict())
    adam = AlphaZero("MlpPolicy", Pig(), policy_kwargs={"net_arch": [8], "optimizer_class": FusedAdam}, **settings)
    model.set_parameters(copy.deepcopy(adam.learn(40).get_parameters()))
    assert not same(model.learn(16).policy.state_dict(), adam.policy.state_dict())
