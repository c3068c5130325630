"""Inputs so small that the time is all in calling: a layer and the backbone on a few rows."""

from collections.abc import Iterator
from functools import partial

import torch

import voxelops
import voxelops.compat.spconv.pytorch as compat
from benchmarks.backbone import SHAPE, channels_last, second_backbone
from benchmarks.conv import assert_agree, peer_layers, run_backbone
from benchmarks.harness import Case, copy_floor
from benchmarks.workloads import WORKLOADS

ROWS = 8


def _layer_case() -> Case:
    """The rows form a cube of two, so that every offset has a pair."""
    cube = torch.cartesian_prod(*[torch.arange(2, dtype=torch.int32)] * 3)
    coords, features = torch.nn.functional.pad(cube, (1, 0)), torch.randn(ROWS, 16)
    x = voxelops.SparseTensor(features, coords, (2, 2, 2), 1)
    layer, peer = voxelops.nn.SubMConv3d(16, 16, 3), torch.nn.Conv1d(16, 16, 3)
    weight, bias = layer.weight_and_bias()
    dense = torch.nn.functional.conv3d(x.dense(), weight, bias, padding=1)
    torch.testing.assert_close(layer(x).dense(), dense)
    for module in (layer, peer):
        module.requires_grad_(False)
    x = layer(x).with_features(features)  # a result keeps its map
    line = features.t()[None].contiguous()
    floor = copy_floor(features, features, weight)
    name = f"cached submanifold 16→16, {ROWS} rows"
    return Case(name, partial(layer, x), "torch's Conv1d", partial(peer, line), floor, 1 / 1.5)


def cases(device: torch.device) -> Iterator[Case]:
    if device.type != "cpu":
        return
    yield _layer_case()
    work, peer = WORKLOADS["kitti"], peer_layers(device)
    voxels = voxelops.voxelize(work.points, work.grid, work.max_points, ROWS, reduce="mean")
    model, twin = second_backbone(voxelops.nn).eval(), second_backbone(peer, keys=True).eval()
    twin.load_state_dict(channels_last(model.state_dict()))
    drop_in = second_backbone(compat, keys=True).eval()
    drop_in.load_state_dict(twin.state_dict())
    theirs = partial(run_backbone, twin, peer.SparseConvTensor, voxels, 1)
    for name, network, tensor in [
        ("", model, voxelops.SparseTensor),
        (", drop-in", drop_in, compat.SparseConvTensor),
    ]:
        ours = partial(run_backbone, network, tensor, voxels, 1)
        assert_agree(ours(), theirs(), 1e-3)
        floor = copy_floor(*(weight.detach() for weight in network.parameters()))
        yield Case(f"backbone forward, {ROWS} voxels{name}", ours, "spconv", theirs, floor, 5)
    for rows in (ROWS, 200):
        few = voxelops.voxelize(work.points, work.grid, work.max_points, rows, reduce="mean")
        x = voxelops.SparseTensor(few.features, few.coords, SHAPE, 1)
        plain, frozen, int8 = (
            partial(run_backbone, made, voxelops.SparseTensor, few, 1)
            for made in (model, voxelops.freeze(model), voxelops.quantize(model, [x]))
        )
        torch.testing.assert_close(frozen().features, plain().features)
        for name, run in [("frozen", frozen), ("int8", int8)]:
            yield Case(f"{name} backbone, {rows} voxels", run, "not frozen", plain, floor)
