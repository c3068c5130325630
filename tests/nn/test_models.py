"""The ready networks."""

import copy
import math
import pickle

import pytest
import torch
from torch.nn import functional

import voxelops
from voxelops import SparseTensor
from voxelops.models import MinkUNet, SparseDetector


def dense_unet(state, dense):
    """Two levels and one block, in torch's dense layers, masked to the sites."""

    def layer(x, name, mask, convolve=functional.conv3d, **options):
        weight = state[f"{name}.weight"]
        prefix, index = name.rsplit(".", 1)
        norm = [
            state[f"{prefix}.{int(index) + 1}.{k}"]
            for k in ("running_mean", "running_var", "weight", "bias")
        ]
        x = convolve(x, weight, **(options or {"padding": weight.shape[-1] // 2}))
        return functional.batch_norm(x, *norm) * mask

    def block(x, name, mask):
        body = layer(layer(x, f"{name}.body.0", mask).relu(), f"{name}.body.3", mask)
        return (body + layer(x, f"{name}.shortcut.0", mask)).relu()

    fine = dense.any(1, keepdim=True).to(dense.dtype)
    coarse = functional.max_pool3d(fine, 2)
    stem = layer(dense, "stem.0", fine).relu()
    below = block(layer(stem, "down.0.0.0", coarse, stride=2).relu(), "down.0.1", coarse)
    up = layer(below, "up.0.0", fine, functional.conv_transpose3d, stride=2).relu()
    merged = block(torch.cat([up, stem], 1), "merge.0.0", fine)
    return functional.conv3d(merged, state["head.weight"], state["head.bias"]) * fine


def test_minkunet_is_its_dense_twin(device):
    torch.manual_seed(0)
    dense = torch.randn(2, 3, 6, 8, 10).double() * (torch.rand(2, 1, 6, 8, 10) < 0.2)
    model = MinkUNet(3, 5, (4, 6), blocks=1).double()
    model(SparseTensor.from_dense(dense))  # for running statistics
    wanted = dense_unet(model.eval().state_dict(), dense)
    found = pickle.loads(pickle.dumps(model)).to(device)(SparseTensor.from_dense(dense.to(device)))
    torch.testing.assert_close(found.dense().cpu(), wanted)


def test_minkunet_keeps_the_sites_of_an_odd_grid():
    x = SparseTensor.from_dense(torch.ones(1, 2, 3, 5, 7))
    out = MinkUNet(2, 4, (4, 4, 8, 8)).eval()(x)
    assert torch.equal(out.coords, x.coords)
    assert out.features.shape == (105, 4)
    with pytest.raises(ValueError, match="at least one level"):
        MinkUNet(2, 4, (8,))


BOXES = torch.tensor([[3.0, -2, 0.5, 3, 1.6, 1.4, 2.6], [-4, 5, 1, 1, 1, 2, -0.4]])


def cloud(boxes):
    local = (torch.rand(len(boxes), 300, 3) - 0.5) * boxes[:, None, 3:6]
    flat = torch.view_as_complex(local[..., :2].contiguous()) * torch.exp(1j * boxes[:, 6:])
    return (torch.cat([torch.view_as_real(flat), local[..., 2:]], 2) + boxes[:, None, :3]).flatten(
        0, 1
    )


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    model, points = SparseDetector(3, 2, 0.25, (8, 24)), cloud(BOXES)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=120)
    for _ in range(120):
        optimizer.zero_grad()
        labels = torch.tensor([1, 0])
        model.loss([points, points[:0]], [BOXES, BOXES[:0]], [labels, labels[:0]]).backward()
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False), points


def test_the_detector_learns_boxes_classes_and_headings(trained, device):
    model, points = trained
    boxes, scores, labels = (
        part.cpu() for part in copy.deepcopy(model).to(device)(points.to(device))
    )
    assert sorted(labels[scores > 0.5].tolist()) == [0, 1]
    errors = boxes[:2] - BOXES[1 - labels[:2]]
    errors[:, 6] = (errors[:, 6] + math.pi) % math.tau - math.pi
    assert errors.abs().max() < 0.2


def test_the_detector_follows_a_cloud_to_map_coordinates(trained):
    model, points = trained
    shift = torch.tensor([512_000, 5_412_000, 0], dtype=torch.float64)
    near, far = model(points.double()), model(points + shift)
    torch.testing.assert_close(far.boxes[:, :3] - shift, near.boxes[:, :3], rtol=0, atol=1e-4)
    assert model(points[:0]).boxes.shape == (0, 7)


@pytest.mark.integration
def test_the_detector_exports(trained, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, points = trained
    voxelops.onnx.export(voxelops.freeze(model), (points,), tmp_path / "a.onnx")
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(voxelops.onnx.library_path())
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx", options)
    for some in (points[:450], points[:0]):
        found = [*map(torch.from_numpy, session.run(None, {"points": some.numpy()}))]
        torch.testing.assert_close(found, [*model(some)], rtol=0, atol=1e-4)
