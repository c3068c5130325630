"""pytorch3d's two functions that splat points into volumes. `_python` changes nothing."""

from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops.compat._core import checks

__all__ = ["add_pointclouds_to_volumes", "add_points_features_to_volume_densities_features"]


def add_points_features_to_volume_densities_features(
    points_3d: Tensor,
    points_features: Tensor,
    volume_densities: Tensor,
    volume_features: Tensor | None,
    mode: str = "trilinear",
    min_weight: float = 1e-4,
    mask: Tensor | None = None,
    grid_sizes: Tensor | None = None,
    rescale_features: bool = True,
    _python: bool = False,
    align_corners: bool = True,
) -> tuple[Tensor, Tensor]:
    """Adds to both volumes in place and returns (features, densities); see `points_to_volumes`."""
    densities = checks.tensor("volume_densities", volume_densities, axes="B, 1, D, H, W")
    features = checks.tensor("points_features", points_features, axes="B, P, C")
    shape = densities.shape[2:]
    if volume_features is None:
        volume_features = densities.new_zeros(densities.shape[0], features.shape[2], *shape)
    return voxelops.points_to_volumes(
        points_3d,
        features,
        shape,
        mode=mode,
        mask=mask,
        grid_sizes=grid_sizes,
        align_corners=align_corners,
        normalize=rescale_features,
        min_weight=min_weight,
        out=(volume_features, densities),
    )


def add_pointclouds_to_volumes(
    pointclouds: Any,
    initial_volumes: Any,
    mode: str = "trilinear",
    min_weight: float = 1e-4,
    rescale_features: bool = True,
    _python: bool = False,
) -> Any:
    """The same for pytorch3d's `Pointclouds` and `Volumes`; returns new `Volumes`."""
    if len(pointclouds) != len(initial_volumes):
        raise ValueError(
            f"initial_volumes must hold {len(pointclouds)} volumes like pointclouds, "
            f"got {len(initial_volumes)}"
        )
    features = pointclouds.features_padded()
    if features is None:
        raise ValueError("pointclouds must have features, got None")
    places = torch.arange(features.shape[1], device=features.device)
    features, densities = add_points_features_to_volume_densities_features(
        initial_volumes.world_to_local_coords(pointclouds.points_padded()),
        features,
        initial_volumes.densities(),
        initial_volumes.features(),
        mode,
        min_weight,
        places < pointclouds.num_points_per_cloud()[:, None],
        initial_volumes.get_grid_sizes(),
        rescale_features,
        # Older releases have no such setting.
        align_corners=getattr(initial_volumes, "get_align_corners", lambda: True)(),
    )
    return initial_volumes.update_padded(new_densities=densities, new_features=features)
