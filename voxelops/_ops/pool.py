"""Sparse pooling over a kernel map. Only active inputs take part."""

from torch import Tensor

from voxelops import _kernels
from voxelops._ops.maps import KernelMap, checked_features
from voxelops._ops.scatter import widened
from voxelops._runtime.gradients import Call, Tensors, gradient, linear, no_gradient


def sparse_max_pool(
    features: Tensor, map: KernelMap, *, from_zero: bool = False, all_ties: bool = False
) -> Tensor:
    """The maximum of each output's inputs. NaN propagates; the first maximum gets the gradient.

    With `from_zero` no result is negative. With `all_ties` every maximum gets the whole gradient.
    """
    features = checked_features(features, map)
    return _kernels.pool_max(features, map._table, bool(from_zero), bool(all_ties))


def sparse_avg_pool(features: Tensor, map: KernelMap) -> Tensor:
    """The mean of each output's inputs, divided by their number and not by the kernel's volume."""
    return _kernels.sum_pool(checked_features(features, map), map._table, True)


def sparse_sum_pool(features: Tensor, map: KernelMap) -> Tensor:
    """The sum of each output's inputs."""
    return _kernels.sum_pool(checked_features(features, map), map._table, False)


@gradient(_kernels.pool_max, ("features", "table"))
def _(call: Call, grad: Tensor) -> Tensors:
    rule = call.from_zero, call.all_ties
    return {"features": _kernels.pool_max_gradient(call.features, call.table, *rule, grad)}


no_gradient(_kernels.pool_max_gradient, "sparse_max_pool has no second derivative")


@gradient(_kernels.sum_pool, ("table",))
def _(call: Call, grad: Tensor) -> Tensors:
    shares = widened(grad)
    if call.average:
        shares = shares / (call.table >= 0).sum(1, keepdim=True).clamp(min=1)
    reverse = _kernels.reverse_table(call.table, call.shapes["features"][0])
    return {"features": _kernels.sum_pool(shares, reverse, False).to(grad.dtype)}


linear(_kernels.sum_pool, "features")
