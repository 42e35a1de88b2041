"""The DNC as a torch module, and its compiled path against the plain one."""

from copy import deepcopy

import numba
import numpy as np
import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.func import functional_call

from benchmarks import copy_task
from sb3_ext.compiled import lanes
from sb3_ext.dnc import DNC, LSTM, DncState, layer
from sb3_ext.dnc.compiled import frame

REPAIRS = {"masked_lookup": True, "wipe_freed": True, "sharpen_links": True}
SMALL = {"hidden_size": 5, "n_cells": 4, "cell_size": 3, "n_read_heads": 2}
SHAPES = st.fixed_dictionaries(
    {name: st.integers(1, 11) for name in ("input_size", "hidden_size", "n_cells", "cell_size")}
    | {"n_read_heads": st.integers(1, 5), "n_controller_layers": st.integers(1, 3), "n_layers": st.integers(1, 2)}
    | {name: st.booleans() for name in REPAIRS}
)
both_paths = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "plain"])


def scrambled(net):
    """The first weights keep most gates wide open or shut, where a wrong gradient would hide."""
    for parameter in net.parameters():
        parameter.data.normal_(std=0.6)
    return net


def plain_twin(net):
    twin = deepcopy(net)
    for module in twin.modules():
        module.compiled = False
    return twin


def used_state(net, batch):
    with th.no_grad():
        return net(th.randn(6, batch, net.input_size).to(next(net.parameters())))[1]


def results(net, inputs, state, resets, with_state=True):
    """The outputs, the last state, and the gradients of one fixed random mix of them."""
    sources = [tensor.clone().requires_grad_() for tensor in (inputs, *state)]
    outputs, last = net(sources[0], sources[1:], resets)
    values, generator = [outputs, *(last if with_state else ())], th.Generator().manual_seed(0)
    loss = sum((value * th.randn(value.shape, generator=generator)).sum() for value in values)
    return [*values, *th.autograd.grad(loss, [*sources, *net.parameters()], materialize_grads=True)]


@settings(max_examples=40)
@given(SHAPES, st.integers(1, 6), st.integers(1, 18), st.integers(0, 999))
def test_the_compiled_path_has_the_outputs_and_gradients_of_the_plain_one(shape, steps, batch, seed):
    th.manual_seed(seed)
    net = scrambled(DNC(**shape)).double()
    case = th.randn(steps, batch, net.input_size).double(), used_state(net, batch), th.rand(steps, batch) < 0.2
    # After a reset the empty cells are tied, and rounding decides which of them is written next. Nothing but the
    # order of the cells in the state depends on that.
    th.testing.assert_close(results(net, *case, False), results(plain_twin(net), *case, False), atol=1e-7, rtol=1e-6)
    case = (*case[:2], None)
    th.testing.assert_close(results(net, *case), results(plain_twin(net), *case), atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("make", [DNC, LSTM, lambda width: DNC(width, **REPAIRS)], ids=["DNC", "LSTM", "repaired"])
def test_they_agree_in_single_precision_at_the_default_sizes(make):
    net = make(10)
    case = th.randn(20, 9, 10), net.unpack(net.pack(None, 9)), th.rand(20, 9) < 0.05
    fast, slow = results(net, *case, False), results(plain_twin(net), *case, False)
    n_parameters = len(list(net.parameters()))
    for ours, theirs in zip(fast[:2] + fast[-n_parameters:], slow[:2] + slow[-n_parameters:], strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm()


@pytest.mark.parametrize(
    "options", [{}, pytest.param(REPAIRS | {"n_controller_layers": 2, "n_layers": 2}, marks=pytest.mark.long)]
)
def test_gradcheck(options):
    net = scrambled(DNC(2, **SMALL, **options)).double()
    names, resets = [name for name, _ in net.named_parameters()], th.tensor([[0, 0], [0, 0], [0, 1]])

    def run(inputs, state, *parameters):
        outputs, last = functional_call(
            net, dict(zip(names, parameters, strict=True)), (inputs, net.unpack(state), resets)
        )
        return outputs, net.pack(last, 2)

    sources = (th.randn(3, 2, 2).double(), net.pack(used_state(net, 2), 2), *net.parameters())
    assert th.autograd.gradcheck(run, [source.detach().requires_grad_() for source in sources])


def test_the_compiled_path_is_the_default(monkeypatch):
    monkeypatch.setattr(layer, "addressing", None)
    assert DNC(3)(th.ones(2, 1, 3))[0].shape == (2, 1, 64)
    with pytest.raises(AttributeError):
        DNC(3, compiled=False)(th.ones(2, 1, 3))


def test_the_default_state_has_nine_parts_and_1952_numbers():
    state = DNC(3)(th.ones(2, 5, 3))[1]
    assert isinstance(state, DncState)
    assert (len(state), sum(part[0].numel() for part in state)) == (9, 1952)


def test_the_controller_is_torchs_lstm():
    ours, theirs = scrambled(LSTM(3, 4)), th.nn.LSTM(3, 4)
    theirs.weight_ih_l0.data, theirs.weight_hh_l0.data = ours.layer.weight.data.split([3, 4], dim=1)
    theirs.bias_ih_l0.data, theirs.bias_hh_l0.data = ours.layer.bias.data[0], th.zeros(16)
    inputs = th.randn(7, 2, 3)
    th.testing.assert_close(ours(inputs)[0], theirs(inputs)[0])


@both_paths
def test_a_sequence_may_be_cut_anywhere_and_a_reset_forgets_everything(compiled):
    net = scrambled(DNC(3, **SMALL, n_layers=2, compiled=compiled)).double()
    inputs, resets = th.randn(8, 2, 3).double().requires_grad_(), th.zeros(8, 2)
    th.testing.assert_close(net(inputs[3:], net(inputs[:3])[1])[0], net(inputs)[0][3:])
    resets[5, 1] = 1
    outputs = net(inputs, None, resets)[0]
    th.testing.assert_close(outputs[:, 0], net(inputs)[0][:, 0])
    th.testing.assert_close(outputs[5:, 1], net(inputs[5:])[0][:, 1])
    reach = th.autograd.grad(outputs[-1].sum(), inputs)[0].abs().sum(dim=2) > 0
    assert reach.T.tolist() == [[True] * 8, [False] * 5 + [True] * 3]


@pytest.mark.parametrize("wipe_freed", [False, True])
@both_paths
def test_a_freed_cell_is_wiped_on_request(compiled, wipe_freed):
    net = DNC(1, **SMALL, wipe_freed=wipe_freed, compiled=compiled).requires_grad_(False)
    net.layers[0].interface.weight.zero_()
    told = layer.split(net.layers[0].interface.bias, net.layers[0].sizes.interface)
    told.free_gates.fill_(30)
    told.write_gate.fill_(-30)
    state = net.unpack(net.pack(None, 1))
    state.memory.fill_(1)
    state.usage.fill_(1)
    state.read_weights[..., 0, 2] = 1
    after = net(th.zeros(1, 1, 1), state)[1]
    assert after.usage.flatten().tolist() == pytest.approx([1, 1, 0, 1])
    assert after.memory[0, 0, :, 0].tolist() == pytest.approx([1, 1, 1 - wipe_freed, 1], abs=1e-6)


@pytest.mark.parametrize("scale", [0, 1e30])
@pytest.mark.parametrize("options", [{}, REPAIRS], ids=["plain", "repaired"])
def test_ten_thousand_zero_or_huge_inputs_leave_the_memory_finite(options, scale):
    net = scrambled(DNC(4, **options))
    with th.no_grad():
        state = net(scale * th.randn(10_000, 2, 4), None)[1]
    assert all(part.isfinite().all() for part in state)
    for weights in (state.usage, state.write_weights.sum(-1), state.read_weights.sum(-1), state.link.sum(-1)):
        assert -1e-3 < weights.min() <= weights.max() < 1.001
    net(scale * th.randn(20, 2, 4), state)[0].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


@pytest.mark.parametrize("name", ["n_cells", "cell_size", "n_read_heads", "hidden_size", "n_layers"])
@pytest.mark.parametrize("size", [0, 2.5])
def test_a_size_below_one_or_with_a_fraction_is_refused(name, size):
    with pytest.raises(ValueError, match=f"{name} is {size}, but it must be a whole number of at least 1"):
        DNC(3, **{name: size})


def test_inputs_and_states_that_do_not_fit_are_refused():
    net, inputs = DNC(3), th.ones(2, 5, 3)
    for arguments, message in [
        ((inputs[0],), r"not \[steps, batch, 3\]"),
        ((inputs[:0],), "at least one step"),
        ((inputs, None, th.zeros(5, 2)), r"resets has the shape \[5, 2\]"),
        ((inputs, used_state(net, 4)), "for a batch of 4, but this batch has 5"),
        ((inputs, used_state(DNC(3, n_cells=8), 5)), "another model: its memory"),
        ((inputs, used_state(LSTM(3), 5)), "another model: this one's has the parts"),
    ]:
        with pytest.raises(ValueError, match=message):
            net(*arguments)


@numba.njit
def _exp_and_log(numbers, table):
    row, other = frame.frame_at(numbers[0], table).everything[0], frame.frame_at(numbers[1], table).everything[0]
    for i in range(len(row)):
        row[i] = lanes.exp(row[i])
        other[i] = lanes.log(row[i])


def test_the_vector_exp_and_log_are_accurate():
    table, length = frame.frame_table(DNC(1).layers[0].sizes)
    numbers = np.linspace(-80, 80, length * lanes.WIDTH, dtype=np.float32).reshape(length, -1)
    out = np.stack([numbers, numbers])
    _exp_and_log(out, table)
    np.testing.assert_allclose(out[0], np.exp(numbers.astype(float)), rtol=5e-7)
    np.testing.assert_allclose(out[1], np.log(out[0].astype(float)), rtol=3e-7, atol=2e-7)


@pytest.mark.long
def test_it_learns_to_copy_more_than_its_memory_held_in_training():
    make, rate, updates = copy_task.NETS["DNC"]
    copy_task.train(net := make(), rate, updates)
    net.resize(96)
    assert copy_task.accuracy(net, 40) > 0.95


def test_a_tape_is_not_used_again_while_a_graph_needs_it():
    net, (first, second) = DNC(3, hidden_size=4, n_cells=3), th.randn(2, 5, 2, 3)

    def gradient(loss, **options):
        return th.autograd.grad(loss, net.layers[0].weight, **options)[0]

    wanted = gradient(net(first)[0].sum())
    kept = net(first)[0].sum()
    for _ in range(2):
        gradient(net(second)[0].sum())
        assert th.equal(gradient(kept, retain_graph=True), wanted)
