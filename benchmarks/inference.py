"""Wide layers beside spconv, and the frozen and int8 backbones."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxelops
from benchmarks.backbone import SHAPE, channels_last, second_backbone
from benchmarks.conv import assert_agree, backbone_flops, peer_layers, run_backbone
from benchmarks.harness import Case, sgemm_floor
from benchmarks.peak import peak_floor
from benchmarks.workloads import WORKLOADS


def _wide_cases(coords: Tensor, shape: Any, channels: int) -> Iterator[Case]:
    """Both sides keep their map, and read their weights anew in each call."""
    peer, features = peer_layers(coords.device), torch.randn(len(coords), channels)
    layer = voxelops.nn.SubMConv3d(channels, channels, 3, bias=False).eval()
    twin = peer.SubMConv3d(channels, channels, 3, bias=False, indice_key="kept").eval()
    twin.load_state_dict(channels_last(layer.state_dict()))
    x = layer(voxelops.SparseTensor(features, coords, shape, 1)).with_features(features)
    y = twin(peer.SparseConvTensor(features, coords, list(shape), 1)).replace_feature(features)
    ours, theirs = partial(torch.no_grad()(layer), x), partial(torch.no_grad()(twin), y)
    assert_agree(ours(), theirs(), 1e-4)
    pairs = int((voxelops.kernel_map(coords, shape, 3, kind="submanifold").neighbors >= 0).sum())
    name = f"submanifold {channels}→{channels}, {len(coords):,} rows"
    floor = peak_floor(2 * pairs * channels**2)
    # Either target will do: where spconv is near the floor, the first is out of reach.
    yield Case(name, ours, "spconv", theirs, floor, 1.5)
    yield Case(name, ours, "the floor", floor, floor, 1 / 1.15)


def _with_statistics(model: Any, voxels: Any) -> Any:
    """The normalisations take this scan's statistics, so that no activation dwindles away."""
    for layer in model[1::3]:
        layer.momentum = None
    with torch.no_grad():
        model(voxelops.SparseTensor(voxels.features, voxels.coords, SHAPE, 1))
    return model.eval()


def cases(device: torch.device) -> Iterator[Case]:
    work, on_cpu = WORKLOADS["kitti"], device.type == "cpu"
    voxels = voxelops.voxelize(
        work.points.to(device), work.grid, work.max_points, work.max_voxels, reduce="mean"
    )
    model = _with_statistics(second_backbone(voxelops.nn).to(device), voxels)
    if not on_cpu:
        model, voxels = model.half(), voxels._replace(features=voxels.features.half())
    x = voxelops.SparseTensor(voxels.features, voxels.coords, SHAPE, 1)
    plain, frozen, int8 = (
        partial(run_backbone, made, voxelops.SparseTensor, voxels, 1)
        for made in (model, voxelops.freeze(model), voxelops.quantize(model, [x]))
    )
    flops, expected = backbone_flops(model, voxels, 1), plain().features.float()
    for run, error in [(frozen, 1e-4 if on_cpu else 0.02), (int8, 0.3)]:
        assert (run().features - expected).norm() < error * expected.norm()
    if not on_cpu:
        floor = sgemm_floor(flops, voxels.features)
        yield Case("frozen backbone, float16", frozen, "not frozen", plain, floor)
        yield Case("int8 backbone", int8, "our frozen", frozen, floor)
        return

    peer, floor = peer_layers(device), peak_floor(flops)
    twin = second_backbone(peer, keys=True)
    twin.load_state_dict(channels_last(model.state_dict()))
    theirs = partial(run_backbone, twin, peer.SparseConvTensor, voxels, 1)
    assert_agree(frozen(), theirs(), 1e-3)
    yield Case("frozen backbone", frozen, "the floor", floor, floor, 1 / 1.2)
    yield Case("frozen backbone", frozen, "spconv", theirs, floor, 4)
    has_vnni = any("vnni" in name for name in voxelops.build_info()["instruction_sets"])
    yield Case("int8 backbone", int8, "our frozen", frozen, floor, 1.8 if has_vnni else None)
    sgemm = sgemm_floor(flops, voxels.features)
    yield Case("sgemm of the backbone's size", sgemm, "one thread", sgemm, sgemm, threads=2)
    for name, run in [("backbone forward", plain), ("frozen backbone", frozen)]:
        yield Case(name, run, "one thread", run, sgemm, 1.7, threads=2)

    with torch.no_grad():
        deep = model[:-3](x)
    for rows in (500, 5000):
        for channels in (128, 256, 512):
            yield from _wide_cases(deep.coords[:rows].clone(), deep.spatial_shape, channels)
