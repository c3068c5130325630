"""Four models that take raw points and give tensors, which is all that an export needs."""

from typing import Any

import torch
from torch import Tensor, nn

import voxelops
from examples import detect, pointnet, segment


class Detector(nn.Module):
    """One of mmdetection3d's anchor-based detectors, from a scan's [N, 4] points to its boxes.

    The layers are its own. Its `predict` is not, since that builds Python objects and branches on
    the scores, which no graph can do.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, layer = model, model.data_preprocessor.voxel_layer
        self.grid = voxelops.VoxelGrid(layer.voxel_size, layer.point_cloud_range)
        self.limits = layer.max_num_points, layer.max_voxels[1]

    def predictions(self, points: Tensor) -> list[Tensor]:
        """The head's maps of class scores, box offsets and directions."""
        model, voxels = self.model, voxelops.voxelize(points, self.grid, *self.limits)
        features = model.voxel_encoder(voxels.features, voxels.counts, voxels.coords)
        from_above = model.middle_encoder(features, voxels.coords, 1)
        return [level[0][0] for level in model.bbox_head(model.neck(model.backbone(from_above)))]

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        head, settings, maps = self.model.bbox_head, self.model.test_cfg, self.predictions(points)
        anchors = head.prior_generator.grid_anchors([maps[0].shape[1:]], device=points.device)[0]
        logits, offsets, sides = (
            values.permute(1, 2, 0).reshape(-1, width)
            for values, width in zip(maps, (head.num_classes, 7, 2), strict=True)
        )
        scores, labels = logits.sigmoid().max(1)
        rows = (scores > settings.score_thr).nonzero()[:, 0]
        boxes = head.bbox_coder.decode(anchors.reshape(-1, 7)[rows], offsets[rows])
        keep = voxelops.nms_rotated(
            boxes[:, [0, 1, 3, 4, 6]],
            scores[rows],
            settings.nms_thr,
            groups=labels[rows],
            max_keep=settings.max_num,
        )
        boxes, rows = boxes[keep], rows[keep]
        turns = (boxes[:, 6] - head.dir_offset) / torch.pi
        turns = turns - (turns + head.dir_limit_offset).floor() + (sides[rows, 1] > sides[rows, 0])
        boxes = torch.cat([boxes[:, :6], turns[:, None] * torch.pi + head.dir_offset], 1)
        heatmap = maps[0].amax(0).sigmoid()
        return {"boxes": boxes, "scores": scores[rows], "labels": labels[rows], "heatmap": heatmap}


class Segmenter(nn.Module):
    """The U-Net of `examples.segment`: class scores for each of [N, 4] points."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = segment.street_model()

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        return {"logits": self.unet(points[:, :3], points[:, 3:])}


class PointNet(nn.Module):
    """The PointNet++ of `examples.pointnet`, on a batch of [B, N, 3] points."""

    def __init__(self) -> None:
        super().__init__()
        self.network = pointnet.PointNet2()

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        return {"logits": self.network(points)}


def build(name: str) -> nn.Module:
    if name in ("second", "pointpillars"):
        return Detector(detect.build(name))
    return Segmenter() if name == "unet" else PointNet()


@torch.no_grad()
def stand_in_for_training(model: nn.Module, points: Tensor) -> None:
    """Random weights let the signal die out. Scales from one scan keep it alive in every layer."""

    def fit(layer: Any, inputs: tuple[Tensor]) -> None:
        channels = inputs[0].transpose(0, 1).flatten(1)
        layer.running_mean.copy_(channels.mean(1))
        # By the peak, since a map is mostly empty and its variance tiny.
        layer.running_var.fill_((channels.abs().max() / 8) ** 2)

    norms = [m for m in model.modules() if isinstance(m, (nn.BatchNorm1d, nn.BatchNorm2d))]
    hooks = [layer.register_forward_pre_hook(fit) for layer in norms]
    if isinstance(model, Detector):
        # The best 500 anchors of this scan pass the threshold.
        logits, head = model.predictions(points)[0], model.model.bbox_head
        bar = torch.tensor(model.model.test_cfg.score_thr).logit()
        head.conv_cls.bias += bar - logits.flatten().topk(500).values[-1]
    else:
        model(points)
    for hook in hooks:
        hook.remove()
