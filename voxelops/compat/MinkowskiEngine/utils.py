"""`MinkowskiEngine.utils`: batching, quantising and initialising."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxelops._runtime import checks
from voxelops.compat._unsupported import missing
from voxelops.compat.MinkowskiEngine._manager import CoordinateManager, first_and_inverse
from voxelops.sparse.scaled import from_scaled, whole_cells


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """The clouds' rows behind their batch indices, on the CPU by default. Integers round down."""
    clouds = [checks.tensor("coords", cloud, None, "N, D") for cloud in coords]
    if len(widths := {cloud.shape[1] for cloud in clouds}) != 1:
        raise ValueError(f"coords must be clouds with one number of columns, got {sorted(widths)}")
    if not dtype.is_floating_point:
        clouds = [cloud.floor() if cloud.is_floating_point() else cloud for cloud in clouds]
    return torch.cat(
        [
            torch.nn.functional.pad(cloud.to(device or "cpu", dtype), (1, 0), value=b)
            for b, cloud in enumerate(clouds)
        ]
    )


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """Batched coordinates, with the features and any labels joined."""
    first = coords[0].device if len(coords) and isinstance(coords[0], Tensor) else None
    rows = batched_coordinates(coords, dtype, device or first)
    features = torch.cat([checks.tensor("feats", part) for part in feats])
    checks.same_rows("feats", features, len(rows), "coords")
    if labels is None:
        return rows, features
    if not isinstance(labels[0], (Tensor, np.ndarray)):
        return rows, features, list(labels)
    return rows, features, torch.cat([checks.tensor("labels", part) for part in labels])


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    """`sparse_collate` of (coords, feats) or (coords, feats, labels) samples, for a DataLoader."""
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """`batch_sparse_collate` of as many samples as stay within a positive `limit_numpoints`."""

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        totals = np.cumsum([len(sample[0]) for sample in list_data])
        if 0 < self.limit_numpoints < totals[0]:
            raise ValueError(
                f"limit_numpoints must hold the first sample's {totals[0]} points, "
                f"got {self.limit_numpoints}"
            )
        if self.limit_numpoints > 0:
            list_data = list_data[: (totals <= self.limit_numpoints).sum()]
        return batch_sparse_collate(list_data, self.dtype, self.device)


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """The distinct cells with their first points' features, in order of first appearance.

    A cell whose `labels` disagree gets `ignore_label`.
    """
    points = checks.tensor("coordinates", coordinates, None, "N, D")
    if quantization_size is not None:
        size = quantization_size
        if not np.isscalar(size):
            is_array = isinstance(coordinates, np.ndarray)
            size = np.asarray(size) if is_array else torch.as_tensor(size).float().to(points.device)
        points = checks.tensor("coordinates", coordinates / size)
    cells = whole_cells(points).to(device)
    # Four axes can only follow a batch index.
    rows = cells if cells.shape[1] == 5 else torch.nn.functional.pad(cells, (1, 0))
    first, inverse = first_and_inverse(from_scaled(rows, (1,) * (rows.shape[1] - 1)))
    if return_maps_only and labels is None:
        return (first, inverse) if return_inverse else first

    def like(values: Tensor) -> Any:
        """With labels, MinkowskiEngine answers arrays with int32 arrays."""
        return values.int().cpu().numpy() if isinstance(labels, np.ndarray) else values

    results = [like(cells[first])]
    if features is not None:
        checks.same_rows("features", features, len(cells), "coordinates")
        results.append(features[first.cpu().numpy() if isinstance(features, np.ndarray) else first])
    if labels is not None:
        given = checks.tensor("labels", labels, checks.WHOLE, "N").to(first)
        checks.same_rows("labels", given, len(cells), "coordinates")
        kept = given[first]
        kept[inverse[kept[inverse] != given]] = ignore_label
        results.append(like(kept))
    results += [like(first)] * return_index + [like(inverse)] * return_inverse
    return results[0] if len(results) == 1 else tuple(results)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu"
) -> Tensor:
    """He initialisation of a [K, Cin, Cout] kernel. A matrix counts as [out, in], as in torch."""
    checks.choice("mode", mode.lower(), ("fan_in", "fan_out"))
    if tensor.ndim not in (2, 3):
        raise ValueError(f"tensor must have 2 or 3 axes, got shape {list(tensor.shape)}")
    fans = tensor.shape[::-1] if tensor.ndim == 2 else [len(tensor) * n for n in tensor.shape[1:]]
    gain = torch.nn.init.calculate_gain(nonlinearity, a)
    return torch.nn.init.normal_(tensor, 0, gain / math.sqrt(fans[mode.lower() == "fan_out"]))


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Any = 1) -> tuple[Tensor, Tensor]:
    """The first row of each distinct row of batch index and position, and each row's place."""
    manager = CoordinateManager(coordinates.shape[1] - 1)
    return manager.insert_and_map(coordinates, tensor_stride)[1]


__getattr__ = partial(missing, "MinkowskiEngine.utils")
