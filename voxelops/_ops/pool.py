"""Sparse pooling over a kernel map. Only active inputs take part."""

from torch import Tensor

from voxelops import _kernels
from voxelops._ops.maps import KernelMap, checked_features
from voxelops._ops.scatter import widened
from voxelops._runtime.gradients import Call, Tensors, gradient, linear, no_gradient


def sparse_max_pool(
    features: Tensor, map: KernelMap, *, from_zero: bool = False, all_ties: bool = False
) -> Tensor:
    """[M, C]: the maximum of each output's inputs. NaN propagates.

    Args:
        features: [N, C].
        map: From `kernel_map`.
        from_zero: No result is negative.
        all_ties: Every maximum gets the whole gradient, and not just the first.

    ```python
    map = voxelops.kernel_map(torch.tensor([[0, 0, 0], [0, 1, 1]]), (4, 4), 2, stride=2)
    voxelops.sparse_max_pool(torch.rand(2, 4), map)  # [1, 4]
    ```
    """
    features = checked_features(features, map)
    return _kernels.pool_max(features, map._table, bool(from_zero), bool(all_ties))


def sparse_avg_pool(features: Tensor, map: KernelMap) -> Tensor:
    """[M, C]: each output's mean of the `features` [N, C]. Empty cells do not count.

    ```python
    map = voxelops.kernel_map(torch.tensor([[0, 0, 0], [0, 1, 1]]), (4, 4), 2, stride=2)
    voxelops.sparse_avg_pool(torch.rand(2, 4), map)  # [1, 4]
    ```
    """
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
