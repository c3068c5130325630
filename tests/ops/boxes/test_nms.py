"""nms and nms_rotated against a plain greedy loop."""

import math

import numpy as np
import pytest
import torch

import voxelops
from tests.support import internals
from tests.support.box_references import greedy, scene, shapely_area

OPS = {4: voxelops.nms, 5: voxelops.nms_rotated}
IOUS = {4: voxelops.box_iou, 5: voxelops.box_iou_rotated}
every_op = pytest.mark.parametrize("columns", OPS)


def tied_scores(count):
    return np.random.default_rng(1).integers(-20, 20, count).astype(np.float32)


def run(boxes, scores, threshold, device, groups=None, op=None, **options):
    boxes, scores = torch.tensor(boxes, device=device), torch.tensor(scores, device=device)
    groups = None if groups is None else torch.tensor(groups, device=device)
    keep = (op or OPS[boxes.shape[1]])(boxes, scores, threshold, groups=groups, **options)
    assert keep.dtype == torch.int64
    return keep.tolist()


def test_rotated_against_shapely(device):
    boxes, scores = scene(150, 5).astype(np.float64), tied_scores(150)
    common, areas = shapely_area(boxes[:, None], boxes[None]), boxes[:, 2] * boxes[:, 3]
    iou = common / (areas[:, None] + areas - common)
    assert run(boxes, scores, 0.2, device) == greedy(iou, scores, 0.2)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("threshold", [0, 0.25, 0.5])
def test_whole_pixels_whose_iou_can_equal_the_threshold(offset, threshold, device):
    boxes, scores = scene(400, 4).round(), tied_scores(400)
    low, high = boxes[:, :2], boxes[:, 2:] + offset
    common = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(2)
    areas = (high - low).prod(1)
    iou = common / (areas[:, None] + areas - common).clip(1)
    assert run(boxes, scores, threshold, device, offset=offset) == greedy(iou, scores, threshold)


@every_op
@pytest.mark.parametrize("count", [1, 2, 33, 64, 65, 700])
@pytest.mark.parametrize("threshold", [-0.5, 0, 0.3, 1, math.inf])
def test_sizes_and_thresholds(columns, count, threshold, device):
    boxes, scores = scene(count, columns), tied_scores(count)
    boxes[count // 2] = boxes[0]
    iou = IOUS[columns](torch.tensor(boxes, device=device), torch.tensor(boxes, device=device))
    assert run(boxes, scores, threshold, device) == greedy(iou.cpu(), scores, threshold)


@pytest.fixture(scope="module", params=list(OPS))
def large(request):
    """Enough boxes for three strips on CUDA, some of them huge, flat or NaN."""
    boxes = scene(8400, request.param, side=70)
    boxes[::500, 2:4] *= 30
    boxes[1::500, 2] = 0
    boxes[2::500, 1] = math.nan
    return boxes, tied_scores(8400), IOUS[request.param](boxes, boxes).numpy()


@pytest.mark.parametrize("labels", [None, np.int32([-7, 3]), np.arange(-200, 200) << 55])
def test_many_boxes_with_groups_and_limits(large, labels, device):
    boxes, scores, iou = large
    groups = None if labels is None else np.random.default_rng(2).choice(labels, len(boxes))
    expected = greedy(iou, scores, 0.1, groups)
    assert run(boxes, scores, 0.1, device, groups) == expected
    assert run(boxes, scores, 0.1, device, groups, max_keep=50) == expected[:50]


def test_more_than_one_strip_of_float64(large, device):
    boxes, scores = large[0][:4300].astype(np.float64), large[1][:4300]
    iou = IOUS[boxes.shape[1]](torch.tensor(boxes), torch.tensor(boxes)).numpy()
    assert run(boxes, scores, 0.1, device) == greedy(iou, scores, 0.1)


def test_every_instruction_set_and_thread_count(large, isa, threads):
    boxes, scores, iou = large
    threads(3)
    for groups in (None, np.arange(len(boxes)) % 7):
        assert run(boxes, scores, 0.3, "cpu", groups) == greedy(iou, scores, 0.3, groups)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_order_of_special_scores(dtype, device):
    scores = [math.nan, -0.0, -math.inf, 0.0, -math.nan, math.inf, -2, -0.0, 3, -1]
    scores = torch.tensor(scores, dtype=dtype, device=device)
    boxes = torch.zeros(1, 4, dtype=dtype, device=device).expand(10, 4)
    assert voxelops.nms(boxes, scores, 0.5).tolist() == [5, 8, 1, 3, 7, 9, 6, 2, 0, 4]


def test_known_cases(device):
    assert run([[0.0, 0, 1, 1, 0], [5, 5, 1, 1, 0]], [0.9, 0.8], 0.0, device) == [0, 1]
    boxes = [[0.5, 0.5, 1, 1, 0], [0.5, 0.5, 1, 1, 0], [5.5, 5.5, 1, 1, 0]]
    assert run(boxes, [0.9, 0.8, 0.7], 0.5, device) == [0, 2]


def test_seven_columns_are_seen_from_above(device):
    scores = tied_scores(200)
    from_above = run(scene(200, 5), scores, 0.1, device)
    assert run(scene(200, 7), scores, 0.1, device, op=voxelops.nms_rotated) == from_above


@every_op
def test_nothing_to_keep(columns, device):
    assert run(scene(0, columns), tied_scores(0), 0.5, device, np.zeros(0, int)) == []
    assert run(scene(9, columns), tied_scores(9), 0.5, device, max_keep=0) == []


def test_one_synchronisation(count_syncs):
    boxes, scores = torch.tensor(scene(300, 5)).cuda(), torch.tensor(tied_scores(300)).cuda()
    groups = torch.arange(300).cuda() % 3
    assert count_syncs(lambda: voxelops.nms_rotated(boxes, scores, 0.5, groups=groups)) == 1


def test_200_000_boxes_need_little_memory(device):
    # The simulator is slow, and a limit leaves the workspace as it is.
    count, options = (200_000, {}) if device.type == "cpu" else (20_000, {"max_keep": 1})
    with internals.scratch_sizes() as sizes:
        assert run(scene(count, 4, side=500), tied_scores(count), 0.5, device, **options)
    assert 0 < sum(sizes) < 250 * count


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"threshold": math.nan}, ValueError, "threshold must be a number, got NaN"),
        ({"threshold": "0.5"}, TypeError, "threshold must be a number"),
        ({"boxes": torch.ones(3, 5)}, ValueError, r"boxes must have shape \[N, 4\], got \[3, 5\]"),
        ({"scores": torch.ones(2)}, ValueError, r"scores must have shape \[3\], got \[2\]"),
        ({"scores": torch.ones(3, 1)}, ValueError, r"scores must have shape \[N\]"),
        ({"groups": torch.ones(4).long()}, ValueError, r"groups must have shape \[3\], got \[4\]"),
        ({"groups": torch.ones(3)}, TypeError, "groups must have dtype"),
        ({"max_keep": -1}, ValueError, "max_keep must be from 0"),
        ({"offset": 2}, ValueError, "offset must be from 0 to 1"),
    ],
)
def test_bad_arguments(change, error, message):
    arguments = {"boxes": torch.ones(3, 4), "scores": torch.ones(3), "threshold": 0.5}
    with pytest.raises(error, match=message):
        voxelops.nms(**arguments | change)
