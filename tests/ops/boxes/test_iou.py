"""The values of box_iou, box_iou_rotated and box_iou_3d."""

import math

import numpy as np
import pytest
import torch

import voxelops
from tests.support.backends import SANITIZE
from tests.support.box_references import KINDS, exact_area, moved, pairs, scene, shapely_area

OPS = {4: voxelops.box_iou, 5: voxelops.box_iou_rotated, 7: voxelops.box_iou_3d}
MODES = ["iou", "iof", "overlap"]
every_op = pytest.mark.parametrize("columns", OPS)

# fmt: off
CASES = {
    "self-large": ([0, 0, 180.64222717285156, 136.36337280273438, 0.9559648633003235],) * 2 + (1,),
    "sliver": (
        [135.07000732421875, 406.7200012207031, 7.944499884615652e-07, 1971.0999755859375,
         1.770799994468689],
        [151.00799560546875, 436.21728515625, 302.0158996582031, 313.7347106933594,
         3.1184000968933105], 2.5966447869814937e-09),
    "concentric": (
        [0, 0, 5, 10, 0.5235987901687622], [0, 0, 10, 5, 1.0471975803375244], 0.40582742435736885),
    "shared-edge": ([0, 0, 2, 2, 0], [0, 2, 2, 2, 0], 0),
    "nested-corner": ([4, 5, 8, 10, 0], [3, 4, 6, 8, 0], 0.6),
    "tiny-0": (
        [903.34, 1034.4, 1.81e-07, 1e-07, -0.312], [215.25, 75.75, 33.204, 12.649, 0.32175], 0),
    "tiny-2": (
        [903.34, 1034.4, 1.81e-07, 1e-07, -0.312], [848.87, 699.89, 468.54, 307.43, -1.4008], 0),
    "near-same-big": (
        [2563.74462890625, 1436.7901611328125, 2174.703369140625, 214.09500122070312,
         -2.0091941356658936],
        [2563.74462890625, 1436.790283203125, 2174.702880859375, 214.09495544433594,
         -2.0091943740844727], 0.999998506771304),
    "angle-sign": (
        [1010.5, 860.0001220703125, 12.206555366516113, 48.82622528076172, -0.9600703716278076],
        [1022.0, 870.4999389648438, 10.816651344299316, 43.26660919189453, -0.9827936887741089],
        0.36875864816719905),
    "self-gpu-only": ([50.7325, 50.7325, 100.7325, 300.7325, 0.0593411959707737],) * 2 + (1,),
    "flipped-heading": (
        [39.97, 13.05, 5.09, 1.61, -2.95], [39.97, 13.05, 5.09, 1.61, 0.19159269332885742],
        0.9999998479806681),
    "swapped-sides": (
        [30.23, 18.25, 5.36, 2.45, 0.72], [30.23, 18.25, 2.45, 5.36, 2.2907962799072266],
        0.9999999001598995),
    "negative-size": ([0, 0, -5, 10, math.pi / 6], [0, 0, -10, 5, math.pi / 3], 0),
}
# fmt: on


def reference(a, b, mode):
    """[N, M] in float64, from shapely and plain intervals."""
    a, b = a.astype(np.float64)[:, None], b.astype(np.float64)[None]
    if a.shape[-1] == 4:
        sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
        common = sides.clip(0).prod(-1)
        first, second = ((x[..., 2:] - x[..., :2]).prod(-1) for x in (a, b))
    elif a.shape[-1] == 5:
        common, first, second = shapely_area(a, b), a[..., 2:4].prod(-1), b[..., 2:4].prod(-1)
    else:
        top = np.minimum(a[..., 2] + a[..., 5] / 2, b[..., 2] + b[..., 5] / 2)
        bottom = np.maximum(a[..., 2] - a[..., 5] / 2, b[..., 2] - b[..., 5] / 2)
        above = [0, 1, 3, 4, 6]
        common = shapely_area(a[..., above], b[..., above]) * (top - bottom).clip(0)
        first, second = a[..., 3:6].prod(-1), b[..., 3:6].prod(-1)
    return common / {"iou": first + second - common, "iof": first, "overlap": 1}[mode]


def boxes(count, columns, device, seed=0):
    return torch.tensor(scene(count, columns, seed), device=device)


@pytest.mark.parametrize("kind", KINDS)
def test_100_000_pairs_agree_with_shapely(kind):
    a, b = pairs(kind, 5_000 if SANITIZE else 100_000)
    iou = voxelops.box_iou_rotated(a, b, aligned=True).numpy()
    a, b = a.astype(np.float64), b.astype(np.float64)
    both = a[:, 2] * a[:, 3] + b[:, 2] * b[:, 3]
    common = shapely_area(a, b)
    # shapely itself fails on a few pairs whose edges nearly coincide.
    doubtful = np.flatnonzero(abs(iou - common / (both - common)) > 1e-5)
    assert len(doubtful) < len(a) / 10
    common[doubtful] = [exact_area(a[i], b[i]) for i in doubtful]
    np.testing.assert_allclose(iou, common / (both - common), rtol=0, atol=1e-5)
    assert 0 <= iou.min() <= iou.max() <= 1


@pytest.mark.parametrize("name", CASES)
def test_known_hard_pairs(name, device):
    a, b, expected = (torch.tensor(x, dtype=torch.float32, device=device) for x in CASES[name])
    for aligned in (False, True):
        iou = voxelops.box_iou_rotated(a[None], b[None], aligned=aligned).item()
        assert iou == pytest.approx(expected.item(), abs=0 if expected in (0, 1) else 1e-6)


@every_op
@pytest.mark.parametrize("mode", MODES)
def test_every_pair_in_every_mode(columns, mode, device):
    a, b = boxes(37, columns, device), boxes(71, columns, device, seed=1)
    expected = reference(a.cpu().numpy(), b.cpu().numpy(), mode)
    single = OPS[columns](a, b, mode=mode)
    np.testing.assert_allclose(single.cpu(), expected, rtol=1e-5, atol=1e-5)
    double = OPS[columns](a.double(), b.double(), mode=mode)
    np.testing.assert_allclose(double.cpu(), expected, rtol=0, atol=1e-12)
    listed = OPS[columns](a.repeat_interleave(71, 0), b.repeat(37, 1), aligned=True, mode=mode)
    assert torch.equal(listed, single.flatten())


@every_op
def test_exchanging_the_arguments_keeps_the_bits(columns, device):
    a, b = boxes(200, columns, device), boxes(2100, columns, device, seed=1)
    if columns == 5:
        b[:200, 2:4] = a[:, 2:4]
    assert torch.equal(OPS[columns](a, b), OPS[columns](b, a).T)


def test_separated_boxes_give_exactly_zero(device):
    a, _ = pairs("random", 5000)
    b = moved(a, a[:, 2] + 1e-3, a[:, 3] * np.linspace(-1, 1, 5000, dtype=np.float32))
    a, b = torch.tensor(a, device=device), torch.tensor(b, device=device)
    assert not voxelops.box_iou_rotated(a, b, aligned=True).any()


def test_a_speck_inside_a_large_box_is_fully_covered(device):
    speck = torch.tensor([[31.0, -17.0, 1e-5, 2e-5, 0.3]], device=device)
    field = torch.tensor([[0.0, 0.0, 900.0, 700.0, 1.1]], device=device)
    assert voxelops.box_iou_rotated(speck, field, mode="iof").item() == pytest.approx(1, abs=1e-6)


@every_op
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_iou_does_not_depend_on_the_unit(columns, scale, device):
    a = boxes(40, columns, device)
    scaled = a * scale if columns == 4 else torch.cat([a[:, :-1] * scale, a[:, -1:]], 1)
    assert torch.equal(OPS[columns](scaled, scaled), OPS[columns](a, a))


@every_op
def test_extreme_values_stay_within_zero_and_one(columns, device):
    values = torch.tensor([0, 1e-45, 1e-38, 1e-20, 1, -1, 1e20, -1e38, 1e38])
    a = values[torch.randint(len(values), (300, columns))].to(device)
    iou = OPS[columns](a, a)
    assert ((iou >= 0) & (iou <= 1)).all()
    assert torch.equal(
        iou.flatten(), OPS[columns](a.repeat_interleave(300, 0), a.repeat(300, 1), aligned=True)
    )


@every_op
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_box_that_is_not_finite_spoils_only_its_own_results(columns, bad, device):
    clean = boxes(20, columns, device)
    a = clean.clone()
    a[:columns].fill_diagonal_(bad)
    iou = OPS[columns](a, a)
    assert iou[:columns].isnan().all()
    assert iou[:, :columns].isnan().all()
    assert torch.equal(iou[columns:, columns:], OPS[columns](clean, clean)[columns:, columns:])


@every_op
def test_leading_dimensions_broadcast(columns, device):
    a = boxes(24, columns, device).view(2, 1, 1, 3, 4, columns)
    b = boxes(30, columns, device, seed=1).view(5, 1, 6, columns)
    iou = OPS[columns](a, b)
    assert iou.shape == (2, 1, 5, 3, 4, 6)
    for i, j, k in np.ndindex(2, 5, 3):
        assert torch.equal(iou[i, 0, j, k], OPS[columns](a[i, 0, 0, k], b[j, 0]))
    aligned = OPS[columns](a, b[..., :4, :], aligned=True)
    assert torch.equal(aligned, iou.diagonal(dim1=-2, dim2=-1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_boxes_compute_in_float32(dtype, device):
    a = boxes(30, 7, device).to(dtype)
    wide = voxelops.box_iou_3d(a.float(), a.float())
    torch.testing.assert_close(voxelops.box_iou_3d(a, a), wide.to(dtype), rtol=0, atol=0)
    torch.testing.assert_close(voxelops.box_iou_3d(a, a.float()), wide, rtol=0, atol=0)


def test_strided_and_expanded_boxes(device):
    a, b = boxes(30, 7, device)[::2, 2:], boxes(1, 5, device).expand(4, 5)
    assert torch.equal(
        voxelops.box_iou_rotated(a, b), voxelops.box_iou_rotated(a.contiguous(), b.contiguous())
    )


@pytest.mark.parametrize(("batch", "n", "m"), [(2, 0, 3), (2, 3, 0), (0, 3, 3), (1, 0, 0)])
def test_empty_input(batch, n, m, device):
    a, b = (torch.ones(batch, k, 5, device=device, requires_grad=True) for k in (n, m))
    iou = voxelops.box_iou_rotated(a, b)
    assert iou.shape == (batch, n, m)
    iou.sum().backward()
    assert torch.equal(a.grad, torch.zeros_like(a))
    assert torch.equal(b.grad, torch.zeros_like(b))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_target_gives_the_same_bits(dtype, isa, device, threads):
    a, b = (
        torch.tensor(np.vstack(x)).to(dtype)
        for x in zip(*(pairs(k, 900) for k in KINDS), strict=True)
    )

    def run(a, b):
        leaf = a.clone().requires_grad_()
        aligned = voxelops.box_iou_rotated(leaf, b, aligned=True)
        aligned.sum().backward()
        return aligned, leaf.grad, voxelops.box_iou_rotated(a[::30], b[::15])

    expected = [result.cpu() for result in run(a.to(device), b.to(device))]
    for count in (1, 3):
        threads(count)
        torch.testing.assert_close(run(a, b), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "message"),
    [
        (torch.ones(3, 4), torch.ones(3, 5), {}, ValueError, r"a must have shape \[..., N, 5\]"),
        (torch.ones(3, 5), torch.ones(5), {}, ValueError, r"b must have shape .* got \[5\]"),
        (torch.ones(3, 5), torch.ones(2, 5), {"aligned": True}, ValueError, "got 3 and 2"),
        (torch.ones(2, 1, 5), torch.ones(3, 1, 5), {}, ValueError, "must broadcast"),
        (torch.ones(3, 5), torch.ones(3, 5), {"mode": "giou"}, ValueError, "mode must be"),
        (torch.ones(3, 5).long(), torch.ones(3, 5), {}, TypeError, "a must have dtype"),
        (torch.ones(3, 5), [[1.0] * 5], {}, TypeError, "b must be a tensor"),
        (torch.ones(3, 5), torch.ones(3, 5, device="meta"), {}, ValueError, "b must be on cpu"),
        (torch.ones(1, 5).expand(2**31, 5), torch.ones(1, 5), {}, ValueError, "at most"),
    ],
)
def test_bad_arguments(a, b, options, error, message):
    with pytest.raises(error, match=message):
        voxelops.box_iou_rotated(a, b, **options)
