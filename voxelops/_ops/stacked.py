"""Grouping and blending in the layouts of the drop-ins. `codegen/stacked` describes the ops."""

from torch import Tensor

from voxelops import _kernels
from voxelops._ops.scatter import widened
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient, linear


def group_channels(src: Tensor, index: Tensor) -> Tensor:
    src = checks.tensor("features", src, checks.MOVABLE, "N, C")
    index = checks.tensor("indices", index, checks.INTEGERS, "M, K")
    checks.same_device(features=src, indices=index)
    return _kernels.group_channels(src, index)


@gradient(_kernels.group_channels, ("index",))
def _(call: Call, grad: Tensor) -> Tensors:
    rows, size = grad.transpose(1, 2).flatten(0, 1), call.shapes["src"][0]
    return {"src": _kernels.scatter(rows, call.index.flatten(), size, "sum", False, False)[0]}


linear(_kernels.group_channels, "src")


def blend_channels(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """`group_points` with weights, from [B, N, C] to [B, C, M], with no transposing copy."""
    features = checks.tensor("features", features, checks.FLOATS, "B, N, C")
    indices = checks.tensor("indices", indices, checks.INTEGERS, "B, M, K")
    weights = checks.tensor("weights", weights, checks.FLOATS, "B, M, K")
    checks.same_device(features=features, indices=indices, weights=weights)
    checks.same_rows("indices", indices, features.shape[0], "features")
    rows = _kernels.batch_rows(indices.flatten(1), features.shape[1], False).view(indices.shape)
    src = widened(features).flatten(0, 1)
    return _kernels.blend_channels(src, rows, weights.to(src.dtype)).to(features.dtype)


@gradient(_kernels.blend_channels, ("src", "index", "weights"))
def _(call: Call, grad: Tensor) -> Tensors:
    rows, index = grad.transpose(1, 2).contiguous().flatten(0, 1), call.index.flatten(0, 1)
    found = {}
    if call.needs["src"]:
        found["src"] = _kernels.weighted_scatter(
            rows, index, call.weights.flatten(0, 1), len(call.src), 1
        ).squeeze(2)
    if call.needs["weights"]:
        found["weights"] = _kernels.row_products(call.src, index, rows).view_as(call.weights)
    return found


linear(_kernels.blend_channels, "src", "weights")
