"""Each mechanism of the memory, and PPO's loss, on numbers worked by hand."""

import math

import pytest
import torch as th

from sb3_ext.dnc import addressing, losses


def one(*rows):
    """A batch of one."""
    return th.tensor([rows], dtype=th.float64)


def close(actual, expected, tolerance=1e-5):
    th.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_content_weights_are_a_softmax_of_cosines_whatever_the_lengths():
    memory = one([100, 0], [0, 50], [-30, 0])  # cosines 1, 0 and -1, so the terms are 2, 1 and 1/2
    close(addressing.content_weights(memory, one([70, 0]), one(math.log(2))), one([4 / 7, 2 / 7, 1 / 7]))


def test_an_empty_memory_or_key_matches_all_cells_alike_with_finite_gradients():
    memory, keys = th.zeros(1, 4, 2, requires_grad=True), th.tensor([[[0.0, 0], [1, 2]]], requires_grad=True)
    weights = addressing.content_weights(memory, keys, th.full((1, 2), 50.0))
    close(weights, th.full((1, 2, 4), 0.25))
    assert all(grad.isfinite().all() for grad in th.autograd.grad(weights[0, :, 0].sum(), (memory, keys)))


def test_a_mask_hides_part_of_both_key_and_cell():
    # With a tenth of the second number, the key is (30, 0) and the cells (30, 40) and (0, 40): cosines 0.6 and 0.
    weights = addressing.content_weights(one([30, 400], [0, 400]), one([30, 0]), one(math.log(3) / 0.6), one([1, 0]))
    close(weights, one([0.75, 0.25]))


def test_usage_rises_with_writes_and_falls_where_a_head_frees_what_it_read():
    retained = addressing.retention(one(1, 0.5), one([1, 0, 0.5], [0, 0.4, 0.4]))
    close(retained, one(0, 0.8, 0.4))
    close(addressing.next_usage(one(1, 0.5, 0), one(0, 0.5, 0.25), retained), one(0, 0.6, 0.1))


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ((0.5, 0.2, 0.9), (0.1, 0.8, 0.01)),  # 0.5 * 0.2, 0.8, 0.1 * 0.2 * 0.5
        ((0.5, 0.5, 0.5), (0.5, 0.25, 0.125)),
        ((0, 0, 0), (1, 0, 0)),
        ((1, 1, 1), (0, 0, 0)),
    ],
)
def test_allocation_prefers_the_least_used_cell_and_has_finite_gradients(usage, expected):
    usage = one(*usage).requires_grad_()
    weights = addressing.allocation_weights(usage)
    close(weights, one(*expected))
    assert th.autograd.grad(weights @ th.tensor([1, 2, 3.0]).double(), usage)[0].isfinite().all()


def test_the_gates_mix_and_scale_the_write():
    close(addressing.mix_write_weights(one(1, 0), one(0.2, 0.8), one(0.75), one(0.5)), one(0.4, 0.1))


def test_a_write_erases_and_then_adds():
    memory = addressing.write(one([2, 4], [6, 8], [1, 1]), one(1, 0.5, 0), one(1, 0.5), one(10, 20))
    close(memory, one([10, 22], [8, 16], [1, 1]))


def test_links_lead_through_the_cells_in_the_order_of_writing():
    link, precedence, cells = th.zeros(1, 3, 3).double(), one(0, 0, 0), th.eye(3).double()
    for cell in (2, 0, 1):
        link = addressing.next_link(link, precedence, cells[None, cell])
        precedence = addressing.next_precedence(precedence, cells[None, cell])
    close(precedence, one(0, 1, 0))
    backward, forward = addressing.follow_links(link, one([1, 0, 0])).unbind(dim=1)
    close(backward, one(0, 0, 1))
    close(forward, one(0, 1, 0))


def test_a_partial_write_fades_old_links_and_links_no_cell_to_itself():
    # 0.5 * 0.4 + 0.2 * 0.5 and 0.5 * 0.6 + 0.3 * 0.5
    close(addressing.next_link(one([0, 0.4], [0.6, 0]), one(0.5, 0.5), one(0.2, 0.3)), one([0, 0.3], [0.45, 0]))
    close(addressing.next_precedence(one(0.5, 0.5), one(0.2, 0.3)), one(0.45, 0.55))


def test_sharpening_raises_to_a_power_and_normalizes():
    close(addressing.sharpen(one([0.1, 0.3, 0], [0, 0, 0]), one(2, 5)), one([0.1, 0.9, 0], [1 / 3] * 3))


def test_the_modes_mix_backward_content_and_forward():
    mixed = addressing.mix_read_weights(one([1, 0]), one([0.5, 0.5]), one([0, 1]), one([0.1, 0.2, 0.7]))
    close(mixed, one([0.2, 0.8]))


def test_the_surrogate_clips_only_what_would_gain():
    log_ratio, advantages = th.tensor([2, 2, 0.5, 0.5]).log(), th.tensor([1.0, -1, 1, -1])
    assert losses.clipped_surrogate_loss(log_ratio, advantages, 0.2) == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4)
    assert losses.approximate_kl(log_ratio) == pytest.approx(0.25)  # the mean of r - 1, as the logarithms cancel
