"""The derivatives of the box overlaps, and their place in torch's compiler."""

import math
from functools import partial

import pytest
import torch

import voxelops
from tests.support.box_references import KINDS, pairs, scene

OPS = {4: voxelops.box_iou, 5: voxelops.box_iou_rotated, 7: voxelops.box_iou_3d}
every_op = pytest.mark.parametrize("columns", OPS)
every_mode = pytest.mark.parametrize("mode", ["iou", "iof", "overlap"])


def crowd(count, columns, device, seed=0, side=3):
    return torch.tensor(scene(count, columns, seed, side), device=device)


def gradients(op, a, b, weights=None, **options):
    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    result = op(a, b, **options)
    return torch.autograd.grad(
        result, (a, b), torch.ones_like(result) if weights is None else weights
    )


@every_op
@every_mode
@pytest.mark.parametrize("aligned", [False, True])
def test_gradcheck(columns, mode, aligned, device):
    n, m = (12, 12) if aligned else (2, 3)
    a = crowd(2 * n, columns, device).double().view(2, n, columns).requires_grad_()
    b = crowd(m, columns, device, seed=1).double().requires_grad_()
    assert torch.autograd.gradcheck(partial(OPS[columns], aligned=aligned, mode=mode), (a, b))


def test_gradcheck_on_parallel_boxes(device):
    a, b = (crowd(20, 5, device, seed).double() for seed in (0, 1))
    b[:, 4] = a[:, 4] + torch.arange(20, device=device).double() * (math.pi / 2)
    op = partial(voxelops.box_iou_rotated, aligned=True)
    assert torch.autograd.gradcheck(op, (a.requires_grad_(), b.requires_grad_()))


@every_op
def test_long_rows_sum_their_pairs(columns, device):
    a, b = crowd(3, columns, device).double(), crowd(2500, columns, device, 1, side=9).double()
    weights = torch.randn(3, 2500, dtype=torch.float64, device=device)
    listed = a.repeat_interleave(2500, 0), b.repeat(3, 1), weights.flatten()
    each_a, each_b = gradients(OPS[columns], *listed, aligned=True)
    expected = each_a.view(3, 2500, -1).sum(1), each_b.view(3, 2500, -1).sum(0)
    torch.testing.assert_close(gradients(OPS[columns], a, b, weights), expected)


@every_op
def test_long_rows_of_float32(columns, device):
    a, b = crowd(3, columns, device), crowd(2500, columns, device, 1, side=9)
    expected = [grad.float() for grad in gradients(OPS[columns], a.double(), b.double())]
    torch.testing.assert_close(gradients(OPS[columns], a, b), expected, rtol=1e-4, atol=1e-4)


@every_mode
@pytest.mark.parametrize("kind", KINDS)
def test_finite_on_awkward_pairs(kind, mode, device):
    a, b = (torch.tensor(x, device=device) for x in pairs(kind, 5000))
    for grad in gradients(voxelops.box_iou_rotated, a, b, aligned=True, mode=mode):
        assert grad.isfinite().all()


@every_op
@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_zero_for_identical_boxes(columns, mode, device):
    a = crowd(500, columns, device)
    for grad in gradients(OPS[columns], a, a, aligned=True, mode=mode):
        assert not grad.any()


def test_coincident_edges_count_half(device):
    a = torch.tensor([[1.0, 2.0, 4.0, 2.0, 0.7]], device=device)
    for grad in gradients(voxelops.box_iou_rotated, a, a, mode="overlap"):
        assert grad.tolist() == [[0, 0, 1, 2, 0]]


@every_op
@every_mode
@pytest.mark.parametrize("side", [0, -1])
def test_boxes_without_area_overlap_nothing(columns, mode, side, device):
    a = crowd(8, columns, device)
    flat = a.clone()
    flat[:, 3] = side + (a[:, 1] if columns == 4 else 0)
    flat[0] = 0
    for first, second in ((flat, a), (a, flat), (flat, flat)):
        assert not OPS[columns](first, second, mode=mode).any()
        assert not torch.cat(gradients(OPS[columns], first, second, mode=mode)).any()


@every_op
def test_a_nan_box_leaves_other_gradients_alone(columns, device):
    a, b = crowd(5, columns, device), crowd(6, columns, device, seed=1)
    b[5, 1] = math.nan
    grad_a, grad_b = gradients(OPS[columns], a, b)
    assert grad_b[5].isnan().all()
    torch.testing.assert_close((grad_a, grad_b[:5]), gradients(OPS[columns], a, b[:5]))


def test_the_same_bits_at_every_thread_count_and_schedule(threads, device):
    a, b = crowd(70, 7, device, side=9), crowd(1500, 7, device, 1, 9)
    weights, results = torch.randn(70, 1500).to(device), []
    for count in (1, 3):  # the simulator's schedule is another one in each launch
        threads(count)
        results.append(gradients(voxelops.box_iou_3d, a, b, weights))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_second_derivatives_are_refused():
    a = crowd(3, 5, "cpu").requires_grad_()
    (grad,) = torch.autograd.grad(voxelops.box_iou_rotated(a, a).sum(), a, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        grad.sum().backward()


def test_compiles_as_one_graph():
    def step(a, b):
        keep = voxelops.nms_rotated(a, a[:, 0], 0.2, groups=(a[:, 2] > 0).int(), max_keep=5)
        inside = voxelops.points_in_boxes(a[:, :3], b)
        return voxelops.box_iou_3d(a, b).sum() + keep.sum() + inside.sum()

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for count in (9, 14):
        a, b = crowd(count, 7, "cpu"), crowd(6, 7, "cpu", seed=1)
        torch.testing.assert_close(compiled(a, b), step(a, b))
        torch.testing.assert_close(gradients(compiled, a, b), gradients(step, a, b))
