"""pyg-lib's point operators, which PyTorch Geometric calls through `torch.ops.pyg`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops.compat.torch_cluster import _clouds, grid_cluster

_library = torch.library.Library("pyg", "FRAGMENT")


def _fps(src: Tensor, ptr: Tensor, ratio: float, random_start: bool) -> Tensor:
    share = torch.full([1], ratio, dtype=torch.float32, device=src.device)
    return _clouds.sampled_rows(src, ptr, share, random_start)


_CLOUDS = "Tensor x, Tensor y, Tensor? ptr_x, Tensor? ptr_y"
_OPERATORS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "fps": ("Tensor src, Tensor ptr, float ratio, bool random_start", _fps),
    "grid_cluster": ("Tensor pos, Tensor size, Tensor? start, Tensor? end", grid_cluster),
    "knn": (
        f"{_CLOUDS}, int k, bool cosine, int num_workers",
        lambda *args: _clouds.knn_edges(*args[:-1]),
    ),
    "nearest": (_CLOUDS, _clouds.nearest_rows),
    "radius": (
        f"{_CLOUDS}, float r, int max_num_neighbors, int num_workers, bool ignore_same_index",
        lambda x, y, p, q, r, k, _, ignore: _clouds.radius_edges(x, y, p, q, r, k, ignore),
    ),
}


def declare_extensions(typing: Any) -> None:
    """Corrects the module in which PyG notes what is installed."""
    # Without torch_scatter, PyG reduces with torch alone. That also traces, and a saved script
    # needs no operator of ours, so the drop-in must not pass for an installation.
    if typing.WITH_TORCH_SCATTER and not typing.torch_scatter.__spec__.origin:
        typing.WITH_TORCH_SCATTER, typing.torch_scatter = False, object
    for name, (arguments, function) in _OPERATORS.items():
        flag = f"WITH_{name.upper()}"
        if hasattr(typing, flag) and not hasattr(torch.ops.pyg, name):
            _library.define(f"{name}({arguments}) -> Tensor", alias_analysis="CONSERVATIVE")
            _library.impl(name, function, "CompositeImplicitAutograd")
            setattr(typing, flag, True)
