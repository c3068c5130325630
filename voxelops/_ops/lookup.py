"""Finding given sites among others, and reading features through the rows found."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.maps import Geometry, geometry
from voxelops._ops.scatter import gather, ordered_sum
from voxelops._runtime import checks, torch_private
from voxelops._runtime.gradients import Call, Tensors, gradient, tangent


def map_onto(
    coords: Tensor, shape: Sequence[int], batch_size: int, targets: Tensor, window: Geometry
) -> Tensor:
    """The window's [M, K] table from int32 `coords` to int32 `targets`."""
    kind, kernel, stride, padding, dilation, _ = window
    if kind == "submanifold":
        padding = tuple(k // 2 * d for k, d in zip(kernel, dilation, strict=True))
    sizes = kernel, stride, padding, dilation
    return _kernels.map_onto(coords, shape, batch_size, targets, *sizes, kind == "transposed")


def find_rows(coords: Tensor, shape: Sequence[int], batch_size: int, wanted: Tensor) -> Tensor:
    """The row of `coords` that equals each row of `wanted`, or -1."""
    if wanted.dtype != torch.int32:
        wanted = wanted.clamp(-1, checks.MAX_EXTENT).int()
    window = geometry(len(shape), "regular", 1)
    return map_onto(coords, shape, batch_size, wanted, window)[:, 0]


def corners(
    coords: Tensor, shape: Sequence[int], batch_size: int, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows of the 2 ** D sites around each position, last axis fastest, and their weights."""
    positions = positions.to(torch.promote_types(positions.dtype, torch.float32))
    # What is not finite lands outside the grid. The bound is the last float32 below 2 ** 31.
    bounded = positions.nan_to_num(-2, -2, -2).clamp(-2, 2**31 - 128)
    lowest = bounded.detach().floor()
    table = map_onto(coords, shape, batch_size, lowest.int(), geometry(len(shape), "regular", 2))
    weights = torch.ones_like(bounded[:, :1])
    for upper in (bounded - lowest)[:, 1:].unbind(1):
        weights = (weights[:, :, None] * torch.stack([1 - upper, upper], 1)[:, None]).flatten(1)
    return table, weights


def blend_rows(features: Tensor, table: Tensor, weights: Tensor) -> Tensor:
    """For each row of an int32 [M, K] table, the weighted sum of the features that it names."""
    wide = torch.promote_types(features.dtype, torch.float32)
    return _kernels.blend_rows(features.to(wide), table, weights.to(wide)).to(features.dtype)


def spread_rows(values: Tensor, table: Tensor, weights: Tensor, rows: int) -> Tensor:
    """The transpose of `blend_rows`."""
    wide = torch.promote_types(values.dtype, torch.float32)
    return _kernels.spread_rows(values.to(wide), table, weights.to(wide), rows).to(values.dtype)


def _to_weights(features: Tensor, table: Tensor, values: Tensor) -> Tensor:
    return ordered_sum(gather(features, table, check=False) * values[:, None], 2)


def _saved(call: Call) -> Tensors:
    """The rows themselves are needed only for the weights' derivative."""
    name = "features" if "features" in vars(call) else "values"
    needed = call.weights.requires_grad or torch_private.in_forward_mode()
    rows = getattr(call, name) if needed else None
    return {"table": call.table, "weights": call.weights, name: rows}


@gradient(_kernels.blend_rows, _saved)
def _(call: Call, grad: Tensor) -> Tensors:
    inputs, needs = call.shapes["features"][0], call.needs
    return {
        "features": _kernels.spread_rows(grad, call.table, call.weights, inputs)
        if needs["features"]
        else None,
        "weights": _to_weights(call.features, call.table, grad) if needs["weights"] else None,
    }


@gradient(_kernels.spread_rows, _saved)
def _(call: Call, grad: Tensor) -> Tensors:
    return {
        "values": _kernels.blend_rows(grad, call.table, call.weights),
        "weights": _to_weights(grad, call.table, call.values) if call.needs["weights"] else None,
    }


def _pairs(rows: Tensor, weights: Tensor, *tangents: Tensor | None) -> list[tuple[Tensor, Tensor]]:
    """The terms of the product rule."""
    terms = (tangents[0], weights), (rows, tangents[1])
    return [(a, b) for a, b in terms if a is not None and b is not None]


@tangent(_kernels.blend_rows)
def _(call: Call, tangents: Tensors) -> Tensor:
    pairs = _pairs(call.features, call.weights, tangents["features"], tangents["weights"])
    return torch.stack([_kernels.blend_rows(a, call.table, b) for a, b in pairs]).sum(0)


@tangent(_kernels.spread_rows)
def _(call: Call, tangents: Tensors) -> Tensor:
    pairs = _pairs(call.values, call.weights, tangents["values"], tangents["weights"])
    terms = [_kernels.spread_rows(a, call.table, b, call.inputs) for a, b in pairs]
    return torch.stack(terms).sum(0)
