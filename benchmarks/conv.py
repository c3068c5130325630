"""Convolution beside torch's sgemm, and the backbone and pooling beside spconv."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxelops
import voxelops.compat.spconv.pytorch as compat
from benchmarks.backbone import SHAPE, channels_last, second_backbone
from benchmarks.harness import Call, Case, copy_floor, sgemm_floor
from benchmarks.workloads import WORKLOADS


def peer_layers(device: torch.device) -> Any:
    if device.type == "cuda":
        import spconv_triton.pytorch

        return spconv_triton.pytorch
    import spconv.pytorch

    spconv.pytorch.ops.get_current_stream = lambda: 0  # its CPU backward asks for a CUDA stream
    return spconv.pytorch


def run_backbone(model: Any, tensor: Any, voxels: Any, batch_size: int, train: bool = False) -> Any:
    """A new sparse tensor for each pass, so that every map is built again."""
    with torch.set_grad_enabled(train):
        if model.training != train:
            model.train(train)
        out = model(tensor(voxels.features, voxels.coords, list(SHAPE), batch_size))
        if train:
            model.zero_grad()
            out.features.float().square().mean().backward()
    return out


def _by_site(features: Tensor, coords: Tensor) -> Tensor:
    return features[coords.unique(dim=0, return_inverse=True)[1].argsort()].detach()


def assert_agree(ours: Any, theirs: Any, tolerance: float) -> None:
    coords = ours.coords
    mine, other = _by_site(ours.features, coords), _by_site(theirs.features, theirs.indices)
    torch.testing.assert_close(mine, other, rtol=0, atol=tolerance * float(other.abs().max()))


def _layer_cases() -> Iterator[Case]:
    for name in ("kitti", "street"):
        coords, shape = WORKLOADS[name].voxels().coords, WORKLOADS[name].grid.shape
        mapped = voxelops.kernel_map(coords, shape, 3, kind="submanifold")
        for channels, target in [(16, 0.5), (32, 0.7), (64, 0.85)]:
            x, weight = torch.randn(len(coords), channels), torch.randn(channels, channels, 3, 3, 3)
            ours = partial(voxelops.sparse_conv, x, weight, mapped)
            rows = torch.nn.functional.pad(x, (0, 0, 0, 1))[mapped.neighbors[:, :2000]]
            expected = torch.einsum("kmi,oik->mo", rows, weight.flatten(2))
            torch.testing.assert_close(ours()[:2000], expected, rtol=0, atol=1e-3)
            sgemm = sgemm_floor(2 * int((mapped.neighbors >= 0).sum()) * channels**2, x)
            label = f"submanifold {channels}→{channels}, {name}"
            yield Case(label, ours, "sgemm", sgemm, sgemm, target)
            if (name, channels) == ("street", 64):
                yield _bfloat16_case(label, x.bfloat16(), weight.bfloat16(), mapped, sgemm)


def _bfloat16_case(
    label: str, x: Tensor, weight: Tensor, mapped: voxelops.KernelMap, floor: Call
) -> Case:
    ours = partial(voxelops.sparse_conv, x, weight, mapped)
    single = partial(voxelops.sparse_conv, x.float(), weight.float(), mapped)
    torch.testing.assert_close(ours(), single().bfloat16(), rtol=2**-7, atol=1e-3)
    target = 1.5 if voxelops.build_info()["instruction_set"] == "amx" else None
    return Case(f"{label}, bfloat16", ours, "our float32", single, floor, target)


def backbone_flops(model: Any, voxels: Any, batch_size: int) -> int:
    coords, shape, flops = voxels.coords, SHAPE, 0
    for conv in list(model)[::3]:
        kind = "submanifold" if isinstance(conv, voxelops.nn.SubMConv3d) else "regular"
        window = conv.kernel_size, conv.stride, conv.padding
        mapped = voxelops.kernel_map(coords, shape, *window, kind=kind, batch_size=batch_size)
        flops += 2 * int((mapped.neighbors >= 0).sum()) * conv.in_channels * conv.out_channels
        coords, shape = mapped.out_coords, mapped.out_shape  # type: ignore[assignment]
    return flops


def _backbone_cases(device: torch.device, batch_size: int) -> Iterator[Case]:
    on_cpu, peer = device.type == "cpu", peer_layers(device)
    dtype, work = torch.float32 if on_cpu else torch.float16, WORKLOADS["kitti"]
    clouds = [work.points.to(device)] * batch_size
    voxels = voxelops.voxelize(clouds, work.grid, work.max_points, work.max_voxels, reduce="mean")
    voxels = voxels._replace(features=voxels.features.to(dtype))
    model, twin = second_backbone(voxelops.nn), second_backbone(peer, keys=True)
    twin.load_state_dict(channels_last(model.state_dict()))
    drop_in = second_backbone(compat, keys=True)
    drop_in.load_state_dict(twin.state_dict())
    model, twin = model.to(device, dtype), twin.to(device, dtype)
    flops = backbone_flops(model, voxels, batch_size)
    for train, label, targets in [
        (False, "forward", (1.8, 3)),
        (True, "training step", (3, 2.7)),
    ]:
        ours = partial(run_backbone, model, voxelops.SparseTensor, voxels, batch_size, train)
        theirs = partial(run_backbone, twin, peer.SparseConvTensor, voxels, batch_size, train)
        assert_agree(ours(), theirs(), 1e-3 if on_cpu else 5e-2)
        floor = sgemm_floor(flops * (3 if train else 1), voxels.features)
        if not on_cpu:
            name = f"backbone {label}, float16, batch {batch_size}"
            yield Case(name, ours, "spconv-triton", theirs, floor, 1.3)
            continue
        for threads, target in enumerate(targets, 1):
            yield Case(f"backbone {label}", ours, "spconv", theirs, floor, target, threads)
        adapted = partial(run_backbone, drop_in, compat.SparseConvTensor, voxels, batch_size, train)
        assert_agree(ours(), adapted(), 1e-3)
        yield Case(f"backbone {label}, drop-in", adapted, "native layers", ours, floor, 0.91)
        if train:
            yield Case(f"backbone {label}", ours, "sgemm", floor, floor, 1 / 1.25)
            yield _autocast_case(f"backbone {label}", ours, floor)


def _autocast_case(label: str, single: Any, floor: Call) -> Case:
    ours, expected = torch.autocast("cpu", torch.bfloat16)(single), single().features
    assert (ours().features - expected).norm() < 0.1 * expected.norm()
    target = 2.2 if voxelops.build_info()["instruction_set"] == "amx" else None
    return Case(f"{label}, bfloat16 autocast", ours, "our float32", single, floor, target)


def _pool_case() -> Case:
    coords, shape = WORKLOADS["street"].voxels().coords, list(WORKLOADS["street"].grid.shape)
    peer, x = peer_layers(coords.device), torch.rand(len(coords), 64)
    pool, twin = voxelops.nn.SparseMaxPool3d(2), peer.SparseMaxPool3d(2, 2)

    def ours() -> Any:
        return pool(voxelops.SparseTensor(x, coords, shape, 1))

    def theirs() -> Any:
        return twin(peer.SparseConvTensor(x, coords, shape, 1))

    assert_agree(ours(), theirs(), 0)
    floor = copy_floor(x, coords, ours().features)
    return Case("max pool 2×2×2, 64 channels, street", ours, "spconv", theirs, floor, 3.0)


def cases(device: torch.device) -> Iterator[Case]:
    if device.type == "cuda":
        yield from _backbone_cases(device, 1)
        yield from _backbone_cases(device, 8)
        return
    yield from _layer_cases()
    yield from _backbone_cases(device, 1)
    yield _pool_case()
