"""A detector without anchors and without a dense map."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from voxelops import nn
from voxelops._ops.boxes import nms_rotated, points_in_boxes
from voxelops._runtime import checks
from voxelops.models._blocks import activated
from voxelops.sparse import SparseTensor

# After the class scores: the way to the box's center, its height, the logarithms of its sizes,
# the sine and cosine of twice its yaw, and whether it faces the other way.
_BOX_CHANNELS = 9


class Detections(NamedTuple):
    """The boxes of one cloud, best first."""

    boxes: Tensor
    """[M, 7]: cx, cy, cz, dx, dy, dz and yaw."""
    scores: Tensor
    """[M], from 0 to 1."""
    labels: Tensor
    """[M] int64 classes."""


class SparseDetector(nn.SparseModule):
    """A small, fully sparse detector of 3D boxes, whose cost follows the points and not the range.

    A 3D encoder is collapsed along the height. Each site of that bird's-eye view then predicts the
    box that it lies in, and suppression keeps the best.

    Args:
        in_channels: The columns of a point: x, y, z and any others.
        classes: How many there are.
        voxel_size: One size, or those along x, y and z.
        widths: The stem's channels, then one number for each level down.
        min_score: Weaker boxes are left out.
        max_overlap: The greatest IoU from above between two boxes of one class.

    ```py
    model = SparseDetector(4, classes=3)
    model.loss([points], [boxes], [labels]).backward()
    boxes, scores, labels = model.eval()(points)
    ```
    """

    def __init__(
        self,
        in_channels: int,
        classes: int,
        voxel_size: float | Sequence[float] = 0.2,
        widths: Sequence[int] = (16, 32, 64),
        *,
        min_score: float = 0.1,
        max_overlap: float = 0.1,
    ) -> None:
        super().__init__()
        self.in_channels = checks.integer("in_channels", in_channels, 3)
        self.classes, self.voxel_size = checks.integer("classes", classes, 1), voxel_size
        self.min_score, self.max_overlap = min_score, max_overlap
        widths = checks.integers("widths", widths, None, 1)
        self.encoder = activated(nn.SubMConv3d(in_channels + 1, widths[0], 3, bias=False))
        for width, wider in pairwise(widths):
            self.encoder.extend(activated(nn.SparseConv3d(width, wider, 2, 2, bias=False)))
            self.encoder.extend(activated(nn.SubMConv3d(wider, wider, 3, bias=False)))
        # The first layer spreads the sites from an object's faces into it.
        self.head = activated(nn.SparseConv2d(widths[-1], widths[-1], 3, padding=1, bias=False))
        for _ in range(3):
            self.head.extend(activated(nn.SubMConv2d(widths[-1], widths[-1], 3, bias=False)))
        self.head.append(last := nn.SubMConv2d(widths[-1], classes + _BOX_CHANNELS, 1))
        assert last.bias is not None
        torch.nn.init.constant_(last.bias[:classes], -4)  # objects are rare

    def predictions(self, points: Tensor | Sequence[Tensor]) -> SparseTensor:
        """The bird's-eye sites of one cloud or of a list, with their class logits and raw boxes."""
        x = SparseTensor.from_points(points, self.voxel_size)[0]
        means = x.features
        if means.shape[1] != self.in_channels:
            raise ValueError(f"points must have {self.in_channels} columns, got {means.shape[1]}")
        # The place within the voxel, and the height: nothing says where in the scene it is.
        features = torch.cat([4 * (means[:, :3] - x.centers()), means[:, 2:]], 1).float()
        out: SparseTensor = self.head(self.encoder(x.with_features(features)).collapse(0))
        return out

    def forward(self, points: Tensor) -> Detections:
        """The boxes among the [N, in_channels] points of one cloud."""
        out = self.predictions(checks.tensor("points", points, checks.FLOATS, "N, C"))
        scores, labels = out.features[:, : self.classes].float().sigmoid().max(1)
        rows = (scores > self.min_score).nonzero()[:, 0]
        boxes = _decoded(out.features[rows, self.classes :].float(), out.centers()[rows])
        scores, labels = scores[rows], labels[rows]
        keep = nms_rotated(boxes, scores, self.max_overlap, groups=labels)
        return Detections(boxes[keep], scores[keep], labels[keep])

    def loss(
        self, clouds: Sequence[Tensor], boxes: Sequence[Tensor], labels: Sequence[Tensor]
    ) -> Tensor:
        """The loss of a batch, from each cloud's points, its [M, 7] boxes and [M] classes."""
        out = self.predictions(list(clouds))
        centers, batch = out.centers(), out.batch_indices()
        cell = (centers.new_ones(3) * centers.new_tensor(self.voxel_size))[0] * out.stride[-1]
        scores = torch.zeros_like(out.features[:, : self.classes], dtype=torch.float32)
        box_loss, positives = scores.new_zeros(()), 0
        for index, (_, truth, classes) in enumerate(zip(clouds, boxes, labels, strict=True)):
            # Widened, so that a box smaller than a cell still has sites.
            footprints = truth[:, [0, 1, 3, 4, 6]] + cell * truth.new_tensor([0, 0, 1.5, 1.5, 0])
            rows = (batch == index).nonzero()[:, 0]
            owner = points_in_boxes(centers[rows], footprints.to(centers.dtype))
            rows, owner = rows[owner >= 0], owner[owner >= 0]
            wanted = _encoded(truth[owner], centers[rows]).float()
            found = out.features[rows, self.classes :].float()
            # Sites near the center see the most of a box, so theirs should be the ones kept.
            off_center = wanted[:, :2].norm(dim=1) / footprints[owner, 2:4].norm(dim=1)
            scores[rows, classes[owner]] = (1 - off_center).float()
            box_loss = box_loss + (found[:, :-1] - wanted[:, :-1]).abs().sum() / 4
            box_loss = box_loss + _cross_entropy(found[:, -1], wanted[:, -1]).sum() / 10
            positives += len(rows)
        logits = out.features[:, : self.classes].float()
        # The quality focal loss of Li and others (2020).
        focal = _cross_entropy(logits, scores) * (logits.sigmoid() - scores).square()
        return (4 * focal.sum() + box_loss) / max(positives, 1)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _encoded(boxes: Tensor, centers: Tensor) -> Tensor:
    yaw = boxes[:, 6:]
    heading = [(2 * yaw).sin(), (2 * yaw).cos(), yaw.cos() < 0]
    return torch.cat([boxes[:, :2] - centers, boxes[:, 2:3], boxes[:, 3:6].log(), *heading], 1)


def _decoded(values: Tensor, centers: Tensor) -> Tensor:
    yaw = torch.atan2(values[:, 6:7], values[:, 7:8]) / 2 + math.pi * (values[:, 8:] > 0).float()
    sizes = values[:, 3:6].clamp(max=8).exp()
    return torch.cat([values[:, :2] + centers, values[:, 2:3], sizes, yaw], 1)
