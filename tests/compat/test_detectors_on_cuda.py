"""mmdetection3d's SECOND, unedited, with CUDA tensors beside the CPU's."""

import copy
from pathlib import Path

import pytest
import torch

import voxelops.compat
from tests.compat import detectors
from tests.support.processes import python

pytestmark = [pytest.mark.cuda, pytest.mark.integration]
RANGE = [0, -3.2, -3, 6.4, 3.2, 1]


def small_second():
    """On a few metres and with a narrow dense half, whose products the simulator is slow at."""
    voxelops.compat.install()
    import mmdet3d.registry
    import mmengine

    folder = Path(mmdet3d.__file__).parent / ".mim" / "configs"
    model = mmengine.Config.fromfile(folder / detectors.CONFIGS["second"]).model
    model.data_preprocessor.voxel_layer.point_cloud_range = RANGE
    model.middle_encoder.sparse_shape = [41, 128, 128]
    model.backbone.update(layer_nums=[1, 1], out_channels=[16, 16])
    model.neck.update(in_channels=[16, 16], out_channels=[16, 16])
    model.bbox_head.update(in_channels=32, feat_channels=32)
    model.bbox_head.anchor_generator.ranges = [[0, -3.2, -1, 6.4, 3.2, -1]] * 3
    model.test_cfg.update(score_thr=0.0)
    mmengine.init_default_scope("mmdet3d")
    torch.manual_seed(0)
    return mmdet3d.registry.MODELS.build(model)


@torch.backends.cudnn.flags(allow_tf32=False)
def compare():
    model, cars = small_second(), torch.tensor([[3.0, 0.2, -1.7, 3.9, 1.6, 1.5, 0.1]])
    points = torch.rand(300, 4) * torch.tensor([2, 1, 0.5, 1]) + torch.tensor([2, 0, -1.5, 0])
    results = []
    for device in ("cpu", "cuda"):
        placed = copy.deepcopy(model).to(device)
        losses = placed(
            **placed.data_preprocessor(detectors.batch(points, cars), True), mode="loss"
        )
        total = placed.parse_losses(losses)[0]
        assert total.device.type == device
        results.append([total, *torch.autograd.grad(total, placed.parameters())])
    for expected, found in zip(*results, strict=True):
        assert (found.cpu() - expected).norm() < 1e-3 * expected.norm()
    boxes = detectors.predict(placed.eval(), points).bboxes_3d.tensor
    assert boxes.is_cuda
    assert len(boxes) > 0


def test_a_training_step_has_the_cpus_loss_and_gradients():
    """In another process, since other tests import the real spconv."""
    python("-m", "tests.compat.test_detectors_on_cuda")


if __name__ == "__main__":
    compare()
